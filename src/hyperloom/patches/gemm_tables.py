"""TunableOp's table as torch reads it, and a GEMM's row as a patch.

A row changes no source. Its patch creates one file, which only the judge and `export` read: a table with
that row alone, or a kernel of ours.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from hyperloom.patches.diff import PatchError, make_diff
from hyperloom.runtime.loading import gemm_rows
from hyperloom.text import read_whole

FOLDER = "hyperloom_gemms"
LARGEST_TABLE = 4 << 20
MOST_GPUS = 16
"""torch reads a file of its own for each."""
_ROW = re.compile(r"(\w+TunableOp_[^\s,]+,[^\s,]+),([^\s,]+)(,.*)?")
_VALIDATOR = re.compile(r"Validator,(\w+),([^\s,](?:[^,]*[^\s,])?)(,.*)?")


@dataclass(frozen=True)
class Table:
    validators: Mapping[str, str]
    rows: Mapping[str, str]
    """The solution for each key, which is a row's first two fields."""

    @property
    def text(self) -> str:
        lines = [f"Validator,{name},{value}" for name, value in sorted(self.validators.items())]
        return "".join(f"{line}\n" for line in (*lines, *map(",".join, self.rows.items())))

    def diff_of_row(self, key: str) -> str:
        return row_diff(key, ".csv", Table(self.validators, {key: self.rows[key]}).text)


def read_table(path: Path) -> Table:
    """What torch could not read is refused, as a verdict on a tidied copy would not hold for the file."""
    try:
        data = read_whole(path, LARGEST_TABLE)
    except ValueError as error:
        raise PatchError(str(error)) from None
    if b"\r" in data or b"\0" in data or data.startswith(b"\xef\xbb\xbf"):
        raise PatchError("torch reads only UTF-8 with Unix line ends and no byte-order mark; save it so")
    return parse_table(data.decode(errors="replace"))


def parse_table(text: str) -> Table:
    validators, rows = dict[str, str](), dict[str, str]()
    for number, line in enumerate(text.split("\n"), 1):
        if found := _VALIDATOR.fullmatch(line):
            validators[found[1]] = found[2]
        elif found := _ROW.fullmatch(line):
            rows.setdefault(found[1], found[2])  # As in torch, the first counts.
        elif "TunableOp_" in line or "Validator" in line:
            raise PatchError(
                f"line {number} is neither `Validator,NAME,VALUE` nor `OPERATOR,SIZES,SOLUTION`, with plain "
                "commas between the fields"
            )
    if not rows:
        raise PatchError("it has no row of TunableOp's; AITER's tables cannot be judged")
    if "PT_VERSION" not in validators:
        raise PatchError("it has no line `Validator,PT_VERSION,...`, without which torch ignores it")
    return Table(validators, rows)


def sizes_of(key: str) -> tuple[int, int, int] | None:
    """M, N and K of `x[m, k] @ w[n, k].T`. BLAS is column-major, so the key has N first."""
    found = re.search(r"[,-][nt]{2}_(\d{1,12})_(\d{1,12})_(\d{1,12})_", key)
    return (int(found[2]), int(found[1]), int(found[3])) if found else None


def row_diff(key: str, suffix: str, text: str) -> str:
    name = re.sub(r"[^\w]", "-", key)[:200] + suffix
    return make_diff(Path(), Path(FOLDER, name), None, text)


def is_row(path: Path | str) -> bool:
    return Path(path).parent.name == FOLDER


def packaged(texts: Mapping[str, str]) -> dict[str, bytes]:
    """The files that serve these rows in an exported package."""
    tables = {path: parse_table(text) for path, text in sorted(texts.items()) if path.endswith(".csv")}
    files, kernels = dict[str, str](), []
    if tables:
        first, *others = tables.values()
        if any(each.validators != first.validators for each in others):
            raise PatchError("its GEMM rows have different validators")
        whole = Table(first.validators, dict(row for each in tables.values() for row in each.rows.items()))
        files = {gemm_rows.TABLE.format(gpu): whole.text for gpu in range(MOST_GPUS)}
    for number, path in enumerate(sorted(texts.keys() - tables.keys())):
        if not (sizes := sizes_of(Path(path).name)):
            raise PatchError(f"{path} is not named after a GEMM")
        files[f"gemm_{number}.py"] = texts[path]
        kernels.append({"weight": sizes[1:], "module": f"gemm_{number}", "path": path})
    files[gemm_rows.MANIFEST] = json.dumps({"schema_version": 1, "rows": [*tables], "kernels": kernels})
    source = Path(gemm_rows.__file__)
    return {name: text.encode() for name, text in files.items()} | {source.name: source.read_bytes()}
