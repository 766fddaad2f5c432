"""Small JSON files, read whole into records."""

from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from hyperloom.agents.kernel.intake.files import read_text
from hyperloom.errors import InputError
from hyperloom.records.base import Record

R = TypeVar("R", bound=Record)


def read_document(path: Path, shape: type[R]) -> R:
    try:
        return shape.model_validate_json(read_text(path))
    except ValidationError as error:
        raise InputError(f"{path}: {describe_invalid(error)}") from None


def describe_invalid(error: ValidationError) -> str:
    first = error.errors()[0]
    if first["msg"].startswith("Invalid JSON: EOF"):
        return "truncated: the JSON ends before it is complete"
    place = ".".join(map(str, first["loc"]))
    return f"{place}: {first['msg']}" if place else first["msg"]
