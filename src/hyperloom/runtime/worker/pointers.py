"""Follows a kernel's pointers back to its parameters."""

import re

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


def _updated_in_place(kernel: Operation) -> set[str]:
    """A pointer that a branch chooses is not followed."""
    origins: dict[str, str | None] = dict(kernel.parameters(r"!tt\.ptr<[^>]*>"))
    read, written = set[str | None](), set[str | None]()
    for operation in kernel.walk():
        origin = origins.get(operation.operands[0]) if operation.operands else None
        if operation.name.startswith(("tt.load", "tt.atomic_")):
            read.add(origin)
        if operation.name.startswith(("tt.store", "tt.atomic_")):
            written.add(origin)
        if operation.name in ("scf.for", "scf.while"):
            origins |= {inner: origins.get(outer) for inner, outer in _CARRIED.findall(operation.text)}
        is_derived = "!tt.ptr" in operation.text and operation.name != "tt.load" and not operation.blocks
        origins[operation.results] = origin if is_derived else None
    return set(filter(None, read & written))
