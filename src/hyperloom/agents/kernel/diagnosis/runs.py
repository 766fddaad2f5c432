"""The masking, reduction and store runs of an epilogue."""

import re

from hyperloom.agents.kernel.diagnosis.regions import LineSpan
from hyperloom.runtime.ir import Operation

_STORE = re.compile(
    r"tt\.(store|atomic_\w+|descriptor_(store|reduce|scatter))|amdg(pu)?\.buffer_(store|atomic_\w+)"
    r"|ttng\.async_tma_(copy_local_to_global|reduce|scatter)"
)
_INDEXING = r"tt\.(splat|broadcast|expand_dims|make_range)|arith\.(constant|\w+[^f]i|cmpi)"
_LEADS_UP_TO = {
    "masking": re.compile(rf"{_INDEXING}|arith\.cmpf"),
    "reduction": re.compile(r"tt\.(reshape|trans)|ttg\.convert_layout|arith\.extf"),
    "store": re.compile(
        rf"{_INDEXING}|tt\.(addptr|fp_to_fp)|arith\.truncf|ttg\.(convert_layout|local_alloc|local_store)"
        r"|ttng\.(fence_async_shared|async_tma_store_wait)"
    ),
}


def kind_of(operation: Operation) -> str | None:
    if _STORE.fullmatch(operation.name):
        return "store"
    if operation.name in ("tt.reduce", "tt.scan"):
        return "reduction"
    if operation.name == "arith.select" and re.search(r"tensor<[\dx]+xi1\b", operation.text):
        return "masking"
    return None


def runs_in(span: LineSpan) -> list[tuple[str, LineSpan]]:
    """Each takes in the addresses, comparisons or changes of layout that come just before it."""
    found: list[tuple[str, int, int]] = []
    for index, operation in enumerate(span):
        if not (kind := kind_of(operation)):
            continue
        start, taken = index, found[-1][2] if found else 0
        while start > taken and _LEADS_UP_TO[kind].fullmatch(span[start - 1].name):
            start -= 1
        if found and found[-1][0] == kind and start == taken:
            start = found.pop()[1]
        found.append((kind, start, index + 1))
    return [(kind, span[start:stop]) for kind, start, stop in found]
