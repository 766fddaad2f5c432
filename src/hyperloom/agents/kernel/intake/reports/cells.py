"""The small grammars of a report's table cells."""

import html
import math
import re
from typing import Literal

from hyperloom.agents.kernel.intake.spellings import parse_frame
from hyperloom.parsing.dtypes import dtype_name
from hyperloom.records.triage import Frame, Operand

MICROSECONDS = {"ns": 1e-3, "us": 1.0, "\u03bcs": 1.0, "ms": 1e3, "s": 1e6}
_BREAK = re.compile(r"<br\s*/?>", re.IGNORECASE)
_NUMBER = re.compile(
    r"[~\u2248<]?\s*((?:[1-9]\d{0,2}(?:[, ]\d{3})+|\d+)(?:\.\d*)?(?:e[-+]?\d+)?|\.\d+)(?![,.]?\d)\s*(.*)",
    re.IGNORECASE | re.DOTALL,
)
_OPERAND = re.compile(r"[(\[]([\d, ]*)[)\]] *((?:[A-Za-z][\w:.]* ?)*)")
_NO_VALUE = re.compile(r"[\W_]*|n/?a|none|null|tbd|unknown|not[ _]?found", re.IGNORECASE)
_ENTRY_POINT = re.compile(r"""['"]entry_point['"]\s*:\s*['"]([^'"]*)""")
_LARGEST = 1e15


def plain(cell: str) -> str:
    """Without code or bold marks. Underscores and single stars belong to names, so they stay."""
    text = re.sub(r"&(?:lt|gt|amp|nbsp|quot|#\d{1,6});", lambda entity: html.unescape(entity[0]), cell)
    text = " ".join(text.replace("`", "").replace("\\_", "_").split())
    return re.sub(r"^\*\*(.+?)\*\*", r"\1", text)


def is_blank(cell: str) -> bool:
    return bool(_NO_VALUE.fullmatch(cell))


def number(cell: str) -> tuple[float, str] | None:
    """The leading number and the text after it."""
    if not (match := _NUMBER.fullmatch(cell)):
        return None
    value = float(re.sub("[, ]", "", match[1]))
    return (value, match[2]) if math.isfinite(value) and value < _LARGEST else None


def time_us(cell: str, unit: str) -> float | None:
    """A unit in the cell overrides the column's."""
    if not (parsed := number(cell)):
        return None
    written = re.split(r"[\s(\[*]", parsed[1].casefold())[0]
    scale = MICROSECONDS.get(written or unit)
    return parsed[0] * scale if scale else None


def fraction(cell: str) -> float | None:
    parsed = number(cell)
    return parsed[0] / 100 if parsed and parsed[1][:1] in ("", "%") else None


def count(cell: str) -> int | None:
    parsed = number(cell)
    return int(parsed[0]) if parsed and parsed[0].is_integer() and "%" not in parsed[1] else None


def bound(cell: str) -> Literal["compute", "memory"] | None:
    text = cell.lower()
    return "compute" if text.startswith("compute") else "memory" if text.startswith("memory") else None


def operands(cell: str) -> tuple[Operand, ...]:
    found = [
        Operand(
            shape=tuple(map(int, re.findall(r"\d{1,18}", dims))), dtype=dtype_name(dtype.removesuffix("x "))
        )
        for dims, dtype in _OPERAND.findall(_BREAK.sub(";", cell))
    ]
    if found and re.search("[)] *[\u00d7x] *[(]", cell):  # A product, with one dtype for all its factors.
        return tuple(Operand(shape=each.shape, dtype=each.dtype or found[-1].dtype) for each in found)
    return tuple(found)


def kernel_names(cell: str) -> tuple[str, ...]:
    names = []
    for entry in _BREAK.split(cell):
        name = re.sub(r"(?i)^kernel \d+ ?: ?| \([\d.]+ ?%\)$", "", entry.strip()).replace("\u2026", "...")
        if not is_blank(name):
            names.append(name)
    return tuple(dict.fromkeys(names))


def operation(cell: str) -> tuple[str | None, str | None]:
    """The operator, and the device kernel if the cell names one."""
    text = re.sub(r"(?i) ?\(synthetic op\)$", "", cell)
    parent, arrow, kernel = text.partition("->")
    if arrow and not re.search("[(<]", parent):
        return parent.strip() or None, kernel.strip() or None
    # A bracket after a space is a remark. A signature's follows its name directly.
    name = text if text.startswith("void ") else re.sub(r"(?<=\w) [(\[].*", "", text)
    return None if is_blank(name) else name, None


def launcher(cell: str) -> Frame | None:
    if entry := _ENTRY_POINT.search(cell):
        return parse_frame(entry[1])
    return next(filter(None, map(parse_frame, _BREAK.split(cell))), None)


def library(cell: str) -> str | None:
    return cell[: -len("(vendor)")].strip() if cell.lower().endswith("(vendor)") else None
