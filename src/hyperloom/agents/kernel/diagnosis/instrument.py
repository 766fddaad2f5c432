"""Puts pairs of Proton records into TTGIR."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hyperloom.agents.kernel.diagnosis.description import line_label
from hyperloom.agents.kernel.diagnosis.locations import Locations
from hyperloom.agents.kernel.diagnosis.ranges import named_regions
from hyperloom.agents.kernel.diagnosis.regions import LineSpan, Region, bodies, flat
from hyperloom.agents.kernel.diagnosis.structure import Structure
from hyperloom.records.diagnosis import LineRange
from hyperloom.runtime.ir import Block, IrError, Module, parse

MOST_PAIRS = 120
"""Proton numbers its scopes in one byte, and the smaller of our buffers holds 128 pairs."""
_RECORD = re.compile(r'(start|end)\s+"([^"]*)"')


@dataclass(frozen=True)
class Pair:
    scope: str
    """Its name in the IR and in Proton's output."""
    region: Region
    span: LineSpan
    depth: int


@dataclass(frozen=True)
class Instrumented:
    text: str
    kernel: Region
    pairs: Sequence[Pair]
    """Outermost first."""
    notes: tuple[str, ...]


def instrument(ttgir: str, ranges: Sequence[LineRange] = ()) -> Instrumented:
    """By the kernel's structure, or else by `ranges`. Raises IrError."""
    module = parse(ttgir)
    _require_suitable(module)
    locations, spans = Locations(module), bodies(module.kernel)
    parts = (
        named_regions(spans, ranges, locations) if ranges else Structure(locations).of_kernel(module.kernel)
    )
    # Proton allows a scope one end, so a kernel with early returns gets a pair in each of its blocks.
    kernel = Region("kernel", spans, locations.lines(flat(spans)), parts)
    pairs, notes = list(_pairs(kernel, "kernel", 0)), []
    while len(pairs) > MOST_PAIRS:
        depth = max(each.depth for each in pairs)
        if ranges or not depth:
            raise IrError(f"its regions need {len(pairs)} pairs of records, and the limit is {MOST_PAIRS}")
        notes = [f"The innermost regions are left out, to stay within {MOST_PAIRS} pairs of records."]
        kernel = _pruned(kernel, depth - 1)
        pairs = list(_pairs(kernel, "kernel", 0))
    text = _with_records(module.lines, pairs)
    require_paired(parse(text))
    return Instrumented(text, kernel, pairs, tuple(notes))


def require_paired(module: Module) -> None:
    """Each scope starts once, and ends in the same block, inside whatever was open when it started."""
    seen: set[str] = set()
    for operation in module.kernel.walk():
        for block in operation.blocks:
            _require_nested(block, seen)


def _require_nested(block: Block, seen: set[str]) -> None:
    opened: list[str] = []
    for operation in block.operations:
        if operation.name != "proton.record" or not (record := _RECORD.match(operation.text)):
            continue
        edge, scope = record.groups()
        if edge == "start" and scope not in seen:
            seen.add(scope)
            opened.append(scope)
        elif edge == "start" or opened[-1:] != [scope]:
            raise IrError(f"the {edge} of {scope!r} on line {operation.first + 1} is unpaired")
        else:
            opened.pop()
    if opened:
        raise IrError(f"the start of {opened[-1]!r} is unpaired")


def _require_suitable(module: Module) -> None:
    for operation in (each for function in module.functions for each in function.walk()):
        if operation.name.startswith(("proton.", "proton_gpu.")):
            try:
                require_paired(module)
            except IrError as error:
                raise IrError(f"it already has Proton records, and {error}") from None
            raise IrError(f"it already has Proton records, the first on line {operation.first + 1}")
    if not any("ttg.num-warps" in line for line in module.lines):
        raise IrError("it is not TTGIR, whose module has a ttg.num-warps; take the .ttgir file of the dump")
    if len(module.functions) > 1:
        raise IrError(f"it has {len(module.functions)} functions, and Proton takes one; inline the helpers")
    if not bodies(module.kernel):
        raise IrError("the kernel is empty")


def _pairs(region: Region, path: str, depth: int) -> Iterator[Pair]:
    label = re.sub(r"[^\w.:-]", "_", line_label(region.lines), flags=re.ASCII)
    for number, span in enumerate(region.spans, 1):
        name = f"{path}#{number}" if number > 1 else path
        yield Pair(f"{name}@{label}" if label else name, region, span, depth)
    for part in region.parts:
        yield from _pairs(part, f"{path}/{part.name}", depth + 1)


def _pruned(region: Region, depth: int) -> Region:
    return dataclasses.replace(region, parts=[_pruned(each, depth - 1) for each in region.parts if depth])


def _with_records(lines: Sequence[str], pairs: Sequence[Pair]) -> str:
    """Where records meet, ends come before starts, and the outer scope stays outermost."""
    placed = [((index, 2, 0), line) for index, line in enumerate(lines)]
    for pair in pairs:
        first, last = pair.span[0].first, pair.span[-1].last
        indent = lines[first].removesuffix(lines[first].lstrip())
        placed.append(((first, 1, pair.depth), f'{indent}proton.record start "{pair.scope}"'))
        placed.append(((last + 1, 0, -pair.depth), f'{indent}proton.record end "{pair.scope}"'))
    return "\n".join(line for _, line in sorted(placed))
