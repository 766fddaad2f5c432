"""Follows a kernel's pointers back to its parameters."""

import re
from collections.abc import Iterator

from hyperloom.runtime.ir import IrError, Operation, parse
from hyperloom.runtime.wire import Launch

_CARRIED = re.compile(r"(%[\w$.-]+) = (%[\w$.#-]+)")


def updated_bytes(ttir: str, launch: Launch) -> int:
    """The size of the tensors that it both reads and writes, which cross the bus twice."""
    try:
        names = _updated_in_place(parse(ttir).kernel)
    except IrError:
        return 0
    return sum(each.nbytes for name, each in launch.tensors.items() if name in names)


def wide_products(ttir: str) -> dict[str, bool]:
    """For each pointer parameter, whether a product of 64 bits is among its offsets."""
    try:
        kernel = parse(ttir).kernel
    except IrError:
        return {}
    found, wide = dict.fromkeys(_pointers(kernel).values(), False), set[str]()
    for operation, origin in _with_origins(kernel):
        is_product = (
            operation.name in ("arith.muli", "arith.shli") and "i64" in operation.text.partition(" loc(")[0]
        )
        is_wide = is_product or not wide.isdisjoint(operation.operands)
        if operation.name == "tt.addptr" and origin and is_wide:
            found[origin] = True
        if is_wide and operation.name not in ("arith.trunci", "tt.load"):
            wide.add(operation.results)
        wide.update(inner for inner, outer in _CARRIED.findall(operation.text) if outer in wide)
    return found


def _updated_in_place(kernel: Operation) -> set[str]:
    read, written = set[str | None](), set[str | None]()
    for operation, origin in _with_origins(kernel):
        if operation.name.startswith(("tt.load", "tt.atomic_")):
            read.add(origin)
        if operation.name.startswith(("tt.store", "tt.atomic_")):
            written.add(origin)
    return set(filter(None, read & written))


def _pointers(kernel: Operation) -> dict[str, str]:
    return kernel.parameters(r"!tt\.ptr<[^>]*>")


def _with_origins(kernel: Operation) -> Iterator[tuple[Operation, str | None]]:
    """With the parameter that its first operand points into, unless a branch chooses the pointer."""
    origins: dict[str, str | None] = dict(_pointers(kernel))
    for operation in kernel.walk():
        origin = origins.get(operation.operands[0]) if operation.operands else None
        yield operation, origin
        if operation.name in ("scf.for", "scf.while"):
            origins |= {inner: origins.get(outer) for inner, outer in _CARRIED.findall(operation.text)}
        is_derived = "!tt.ptr" in operation.text and operation.name != "tt.load" and not operation.blocks
        origins[operation.results] = origin if is_derived else None
