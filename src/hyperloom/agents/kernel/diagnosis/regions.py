"""A region: the stretches of a kernel whose cycles are added up under one name."""

from collections.abc import Sequence
from dataclasses import dataclass

from hyperloom.records.diagnosis import Lines
from hyperloom.runtime.ir import Block, Operation

LineSpan = Sequence[Operation]
"""Neighbours in one block, which one pair of records can enclose."""
_TERMINATORS = ("tt.return", "scf.yield", "scf.condition", "cf.br", "cf.cond_br")


@dataclass(frozen=True, eq=False)
class Region:
    name: str
    spans: Sequence[LineSpan]
    lines: Lines | None
    parts: Sequence["Region"] = ()


def body(block: Block) -> LineSpan:
    """Nothing may follow a terminator, so no span includes one."""
    return [each for each in block.operations if each.name not in _TERMINATORS]


def bodies(operation: Operation) -> list[LineSpan]:
    return [span for block in operation.blocks if (span := body(block))]


def flat(spans: Sequence[LineSpan]) -> list[Operation]:
    return [each for span in spans for each in span]
