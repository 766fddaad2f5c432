"""The calls that a patch may serve. All is pinned to what was judged, but for sizes whose range was tried."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from hyperloom.records.base import Record
from hyperloom.runtime.fusion.graph import with_sums
from hyperloom.runtime.wire import Chain, Scalar, Target

PIN = "if "


class SizeRange(Record):
    """Both ends are in it."""

    low: int
    high: int
    step: int = 1

    @property
    def values(self) -> range:
        return range(self.low, self.high + 1, self.step)

    def __str__(self) -> str:
        return f"{self.low} to {self.high}" + (f" in steps of {self.step}" if self.step > 1 else "")


class Size(Record):
    """`factor` times the `variables`, over `divisor` and rounded up, plus `offset`. Or any size `within`."""

    factor: int = 1
    variables: tuple[str, ...] = ()
    divisor: int = 1
    offset: int = 0
    within: SizeRange | None = None
    or_one: bool = False
    """Of an axis that may be broadcast."""

    def at(self, sizes: Mapping[str, int]) -> int:
        product = self.factor * math.prod(sizes[name] for name in self.variables)
        return -(-product // self.divisor) + self.offset

    def __str__(self) -> str:
        """As Python."""
        if self.within:
            return repr(self.within.values)
        terms = [str(self.factor)] if self.factor != 1 or not self.variables else []
        text = " * ".join([*terms, *self.variables])
        if self.divisor > 1:
            text = f"({text} + {self.divisor - 1}) // {self.divisor}"
        return f"{text} + {self.offset}" if self.offset else text


class Pattern(Record):
    """What one argument has to be."""

    kind: Literal["tensor", "size", "sequence", "dict", "plain", "dtype", "text", "float", "definition"]
    """`text` is for a value that is known by its name: an enum's member, a Triton dtype, a kind of device.

    `float` is for an infinity, which JSON cannot hold. A `definition` is a function or a class, by its name.
    """
    value: Scalar = None
    """Of a plain value. A tensor and a dtype have the dtype's name here."""
    size: Size | None = None
    shape: tuple[Size, ...] = ()
    strides: tuple[Size, ...] | None = None
    """None for a contiguous tensor."""
    on_gpu: bool = True
    items: tuple["Pattern", ...] = ()
    """Of a dict, its pairs."""


class Domain(Record):
    arguments: dict[str, Pattern]
    """By the callee's parameters, in their order."""
    sizes: dict[str, SizeRange] = {}
    """The variables of the patterns. Each is the length of some tensor's axis."""
    sums: dict[str, tuple[Size, ...]] = {}
    """More variables, each of which follows from those before it."""
    products: tuple[Size, ...] = ()
    """Of several variables or of a sum, each `within` a range of its own."""

    def with_sums(self, sizes: Mapping[str, int]) -> dict[str, int]:
        return with_sums(sizes, self.sums)

    def holds(self, sizes: Mapping[str, int]) -> bool:
        return all(sizes[name] in span.values for name, span in self.sizes.items()) and all(
            each.within and each.at(self.with_sums(sizes)) in each.within.values for each in self.products
        )


class GuardRow(Record):
    domain: Domain
    cases: tuple[str, ...]
    """The recorded calls that it was made for."""
    config: dict[str, Scalar] = {}

    @property
    def pins(self) -> list[str]:
        """The kernel's parameters that the launcher tests beside the table, against values in the config."""
        return [key.removeprefix(PIN) for key in self.config if key.startswith(PIN)]


class Guard(Record):
    """The table with which a patch chooses its calls. Any other call runs the shipped code."""

    name: str
    """What the names in its text start with."""
    path: Path
    """The file that holds it."""
    target: Target
    rows: tuple[GuardRow, ...]
    draft: str = ""
    """Of written code, the backend's own diff, before it was made a guarded copy."""
    chain: Chain | None = None
    """The statements that it stands before, if it is a fused kernel's."""
    settings: tuple[str, ...] = ()
    """The globals and switches that the launcher tests beside the table."""
    is_deterministic: bool = False
    """Whether it is judged bit for bit. Others leave a workload that asks for that to the shipped code."""

    @property
    def domains(self) -> tuple[Domain, ...]:
        return tuple(row.domain for row in self.rows)
