"""What the tuning database holds. Stored as JSON, so a new field needs a default and none may be renamed."""

from typing import Literal

from hyperloom.records.base import Record
from hyperloom.runtime.wire import Scalar

Knobs = dict[str, Scalar]
"""By name. A source rewrite is one more knob, and so is each of its parameters."""


class ShapeClass(Record):
    sizes: dict[str, tuple[int, ...]]
    """Each tensor's shape, rounded up to powers of two."""
    constants: dict[str, str]
    """The constexprs that are not knobs, and the strides that are 1."""
    widths: tuple[int, ...] | None = None
    """The last axes of its matrices, as they are."""
    guard: tuple[str, ...] | None = None
    """What an entry has in place of `widths` if it is from before there were any: the text of its guard."""


class TritonProblem(Record):
    kernel: str
    source_hash: str
    arch: str
    compute_units: int
    triton: str
    dtypes: dict[str, str]
    shape: ShapeClass
    output_dtypes: tuple[str, ...]
    has_linear_epilogue: bool


class TritonTuning(Record):
    tool: Literal["triton"] = "triton"
    problem: TritonProblem
    shipped: Knobs
    winner: Knobs | None = None
    """What the judge kept. None where the shipped config stays."""
    speedup: float | None = None
    """The winner's, from the judge's confirmation."""
    nearest_miss: Knobs | None = None
    """The best of the rest, where the shipped config stays."""
    is_complete: bool
    """Whether the search ended by itself, and not with its budget."""
    measured_at: str
    searches: int = 1


class RocmlirRow(Record):
    """A row of rocMLIR's tuning file, in the file's own spelling."""

    tool: Literal["rocmlir"] = "rocmlir"
    arch: str
    compute_units: str | None
    chiplets: str | None
    operation: str
    arguments: str
    """The problem without its suffix, which tools do not accept."""
    output_dtype: str
    has_linear_epilogue: bool
    stated_split_k: bool | None
    """None for a row that had no suffix."""
    config: str
    rest: tuple[str, ...]


Tuning = TritonTuning | RocmlirRow


class TuningKey(Record):
    tool: str
    kernel: str
    source_hash: str
    arch: str
    compute_units: str
    version: str
    dtypes: str
    shape: str
    supports_split_k: bool


class Recalled(Record):
    exact: TritonTuning | None = None
    borrowed: tuple[Knobs, ...] = ()
    """The winners of other problems, nearest first."""


class Finding(Record):
    """How the search ended for one class of shapes, before the judge has had its say."""

    problem: TritonProblem
    cases: tuple[str, ...]
    shipped: Knobs
    best: Knobs
    is_gain: bool
    is_complete: bool
    started_from: TritonTuning | None
