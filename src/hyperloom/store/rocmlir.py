"""rocMLIR's tuning file: tab-separated, in any of its three layouts."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator

from hyperloom.errors import InputError
from hyperloom.records.tuning import RocmlirRow
from hyperloom.store.tuning_key import CHIP, tuning_key
from hyperloom.text import shorten

SUFFIX = "-supportsSplitK"
LONGEST_LINE = 1 << 16
_LATER_COLUMNS = ("TFlops", "tuningSpace", "commitId", "timestamp", "durationSec")
_CONV_INPUTS = {"": "f32", "fp16": "f16", "bfp16": "bf16", "int8": "i8"}
_LINEAR_FUSION = re.compile(r"(add|sub|neg|mul|div|ext|trunc)f?|[su]itofp")


class _RowError(Exception):
    pass


def read_rows(text: str, origin: str) -> list[RocmlirRow]:
    """All the rows, or InputError for the first that is wrong."""
    rows = []
    for number, line in enumerate(re.split(r"\r*\n|\r", text), 1):
        try:
            fields = _fields(line)
            if fields and not fields[0].startswith("#") and fields[0].lower() != "arch":
                rows.append(_row(fields))
        except _RowError as error:
            raise InputError(f"{origin}, line {number}: {error}; nothing was imported") from None
    if not rows:
        raise InputError(f"{origin}: holds no tuning rows")
    return rows


def write_rows(rows: Iterable[RocmlirRow]) -> Iterator[str]:
    """Each row keeps its layout, and its suffix or the lack of one: older builds exit on that flag."""
    for header, alike in itertools.groupby(rows, _header):
        yield header
        for row in alike:
            counts = filter(None, (row.compute_units, row.chiplets))
            problem = row.arguments if row.stated_split_k is None else problem_key(row)
            yield "\t".join([row.arch, *counts, problem, row.config, *row.rest])


def problem_key(row: RocmlirRow) -> str:
    return f"{row.arguments} {SUFFIX} {str(tuning_key(row).supports_split_k).lower()}"


def _header(row: RocmlirRow) -> str:
    counts = [name for name, count in (("numCUs", row.compute_units), ("numChiplets", row.chiplets)) if count]
    return "\t".join(["# arch", *counts, "testVector", "perfConfig", *_LATER_COLUMNS[: len(row.rest)]])


def _fields(line: str) -> list[str]:
    if line.lstrip("\ufeff \t").startswith("#"):
        return []
    if len(line) > LONGEST_LINE:
        raise _RowError(f"longer than the limit of {LONGEST_LINE:,} characters")
    try:  # A spreadsheet puts quotes around a field that has commas.
        [cells] = csv.reader([line.lstrip("\ufeff").strip()], delimiter="\t", strict=True)
    except csv.Error as error:
        raise _RowError(f"it cannot be split into fields ({error})".replace("\t", "tab")) from None
    fields = [cell.strip() for cell in cells]
    while fields and not fields[-1]:
        fields.pop()
    return fields


def _row(fields: list[str]) -> RocmlirRow:
    if len(fields) < 3:
        raise _RowError(f"expected arch, problem and perfConfig between tabs, not {shorten(fields[0])!r}")
    if odd := next((char for field in fields for char in field if not " " <= char <= "~"), None):
        raise _RowError(f"it has the character {odd!a}, and rocMLIR writes only printable ASCII")
    width = 0 if len(fields) == 3 else 2 if len(fields) >= 5 and fields[2].isdigit() else 1
    arch, counts, (problem, config, *rest) = fields[0], fields[1 : 1 + width], fields[1 + width :]
    if not CHIP.search(arch):
        raise _RowError(f"{shorten(arch)!r} is not an architecture such as gfx942")
    if not all(re.fullmatch(r"\d{1,9}", count) for count in counts):
        raise _RowError(f"expected the number of CUs after the arch, not {shorten(' '.join(counts))!r}")
    if not config or config.startswith("-"):
        raise _RowError("it has no perfConfig after the problem")
    arguments, stated = _without_suffix(problem)
    words = arguments.replace("=", " ").split()
    flags = {name.lstrip("-"): value for name, value in itertools.pairwise(words) if name.startswith("-")}
    operation = _operation(arguments, flags)
    fusions = flags["outputFusions"].split(",") if "outputFusions" in flags else []
    return RocmlirRow(
        arch=arch,
        compute_units=counts[0] if counts else None,
        chiplets=counts[1] if width == 2 else None,
        operation=operation,
        arguments=arguments,
        output_dtype=flags.get("out_datatype") or _default_output(operation, words[0], flags),
        has_linear_epilogue=all(map(_LINEAR_FUSION.fullmatch, fusions)),
        stated_split_k=stated,
        config=config,
        rest=tuple(rest),
    )


def _without_suffix(problem: str) -> tuple[str, bool | None]:
    arguments, suffix, value = problem.partition(f" {SUFFIX} ")
    if SUFFIX.lower() in arguments.lower() or (suffix and value not in ("true", "false")):
        raise _RowError(f"{SUFFIX} must come once, last in the problem, with true or false after it")
    return arguments, value == "true" if suffix else None


def _operation(arguments: str, flags: dict[str, str]) -> str:
    if arguments.startswith("conv") and flags:
        return "conv"
    if "t" in flags:
        if "seq_len_q" in flags or "transQ" in flags:
            return "attention"
        if "gemmO" in flags:
            return "conv+gemm" if "H" in flags else "gemm+gemm"
        if {"m", "n", "k"} <= flags.keys():
            return "gemm"
    raise _RowError(f"{shorten(arguments)!r} is not a gemm, conv, gemm+gemm or attention problem")


def _default_output(operation: str, first_word: str, flags: dict[str, str]) -> str:
    # In a convolution, -t is MIOpenDriver's timing switch.
    named = first_word.removeprefix("conv")
    dtype = _CONV_INPUTS.get(named, named) if operation == "conv" else flags["t"]
    return "i32" if dtype == "i8" else "f32" if dtype.startswith(("fp8", "bf8", "f8", "f4")) else dtype
