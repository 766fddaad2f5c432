"""Where a workload's time can be saved."""

from typing import Annotated, Literal

from pydantic import Field

from hyperloom.records.base import Record
from hyperloom.records.triage import Frame, Triage


class _Opportunity(Record):
    title: str
    time_us: float
    calls: int
    floor_us: float | None = None
    """The least time that the data sheet allows for this work."""
    is_near_floor: bool = False
    share: float | None = None
    """Of the whole, which is the GPU time and the gaps between kernels."""
    gain_at_best: float | None = None
    """An estimate of the whole's speed-up with this at its floor, or, without a floor, taking no time."""
    gain_achieved: float | None = None
    """The same figure, from the speed-up that a run measured for its kernel."""
    teraflops: float | None = None
    terabytes_per_s: float | None = None
    advice: str
    command: str | None = None
    """COMMAND in it stands for the workload's."""
    kernels: tuple[str, ...] = ()


class TableKey(Record):
    """What a call looks up in a table of tuned solutions."""

    table: str
    key: dict[str, str]
    has_row: bool | None = None
    """None where there is no installed table to look in."""
    row_m: int | None = None
    """The row's own M, which may be a padded one."""


class Plain(_Opportunity):
    kind: Literal["kernel", "attention", "library", "collective", "idle"]


class Fuse(_Opportunity):
    kind: Literal["fuse"] = "fuse"
    function: Frame


class GemmCall(Record):
    """One way in which a shape is called."""

    operator: str
    x_strides: tuple[int, ...] = ()
    w_strides: tuple[int, ...] = ()
    """Of `w[n, k]`. Both are empty where the input has none."""
    w_dtype: str | None
    out_dtype: str | None
    has_bias: bool
    scales: tuple[tuple[int, ...], ...] = ()


class Gemm(_Opportunity):
    """`x[m, k] @ w[n, k].T`, `batch` times in a call."""

    kind: Literal["gemm"] = "gemm"
    m: int
    n: int
    k: int
    batch: int
    dtype: str | None
    forms: tuple[GemmCall, ...]
    tables: tuple[TableKey, ...]


class Moe(_Opportunity):
    kind: Literal["moe"] = "moe"
    tables: tuple[TableKey, ...]


Opportunity = Annotated[Plain | Fuse | Gemm | Moe, Field(discriminator="kind")]


class Plan(Record):
    opportunities: tuple[Opportunity, ...] = ()
    """Most valuable first."""
    data_sheet: str | None = None
    """The GPU that the floors are for."""


class Analysis(Triage, Plan):
    pass
