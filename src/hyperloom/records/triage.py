"""Kernels as an input lists them, and as triage leaves them."""

from pathlib import Path
from typing import Literal

from hyperloom.records.base import Record
from hyperloom.runtime.wire import Chain, Target

Status = Literal["patchable", "non_patchable", "unresolved"]
Kind = Literal[
    "triton",
    "hip_cpp",
    "flydsl",
    "chain",
    "inductor_generated",
    "tensile_precompiled",
    "miopen_precompiled",
    "aiter_ck",
    "aiter_asm",
    "vendor_library",
    "aten_native",
    "collective",
    "memory_op",
    "runtime_api",
    "unknown",
]
RouteName = Literal["aiter_jit", "sglang_jit", "torch_extension", "command"]
Vendor = Literal["amd", "nvidia"]
TracedLaunch = Literal["triton", "inductor", "native"]


class Source(Record):
    """Where a kernel is defined."""

    path: Path
    line: int
    function: str


class Frame(Record):
    """A Python frame as the input spells it: the path may be relative, or another machine's."""

    path: str
    line: int | None = None
    function: str | None = None


class Operand(Record):
    shape: tuple[int, ...]
    dtype: str | None = None


class ReportNotes(Record):
    """What a report says of a kernel's hottest row."""

    library: str | None = None
    efficiency: float | None = None
    """Fraction of the roofline, 0 to 1."""
    bound: Literal["compute", "memory"] | None = None
    identification: str | None = None
    reasoning: str | None = None
    resolution: str | None = None


class Fusable(Record):
    """A chain of small torch operators, as a live profile saw it."""

    chain: Chain
    operators: tuple[str, ...]
    ended_by: tuple[str, ...]
    """What keeps the operators beside it out of it."""
    saving: float
    """An estimate, as a fraction of the GPU time. Without a GPU, of the bytes that torch's operators move."""
    is_inner: bool
    """Whether other chains hold nearly all of its calls. It is fused only where they cannot be."""


class HotKernel(Record):
    name: str
    calls: int
    time_us: float
    share: float | None = None
    """Fraction of all GPU time, 0 to 1. None where the input does not tell."""
    operation: str | None = None
    launcher: Frame | None = None
    shapes: tuple[tuple[Operand, ...], ...] = ()
    """One operand list per distinct call, hottest first."""
    observed: Source | None = None
    """The Triton function that the running workload was seen to launch under this name."""
    launch: TracedLaunch | None = None
    """What started the kernel. Set only from a trace's stack, where `launcher` is the very frame that did."""
    callers: tuple[Frame, ...] = ()
    """The frames around `launcher`, innermost first."""
    other_launchers: tuple[Frame, ...] = ()
    given_path: str | None = None
    """A file that the input offers as the source."""
    operation_only: bool = False
    """The input names no device kernel, so `name` is the operation's."""
    timed_with: str | None = None
    """The kernel that carries this one's time, where a report times several as one."""
    notes: ReportNotes | None = None
    """None where no report lists the kernel."""
    fusable: Fusable | None = None
    symbol: str | None = None
    """The device's name for it, where `name` gives its operator and the function that ran that."""


class Argument(Record):
    """One of an operator's. A tensor has a dtype or a shape, and anything else at most a value."""

    shape: tuple[int, ...] = ()
    dtype: str | None = None
    strides: tuple[int, ...] = ()
    value: str = ""


class OperatorCall(Record):
    name: str
    arguments: tuple[Argument, ...] = ()
    """A report gives only the tensors."""
    launches: int = 1
    """The kernels that one such call runs."""

    @property
    def tensors(self) -> list[Argument]:
        return [argument for argument in self.arguments if argument.shape]

    def at(self, position: int) -> Argument:
        return self.arguments[position] if position < len(self.arguments) else Argument()


class Usage(Record):
    """A kernel's launches from one place, with one set of shapes."""

    kernel: str
    calls: float
    time_us: float
    operators: tuple[OperatorCall, ...] = ()
    """The innermost, and then those around it that are not ATen's."""
    frames: tuple[Frame, ...] = ()
    """Innermost first."""


class Gaps(Record):
    """The time between kernels, without long pauses."""

    time_us: float = 0
    before_replays_us: float = 0
    """The part that ends with a graph's kernel."""
    count: int = 0

    @property
    def are_around_replays(self) -> bool:
        return 4 * self.before_replays_us > self.time_us


class Device(Record):
    """A GPU, as far as an input describes it."""

    name: str = ""
    arch: str | None = None
    compute_units: int | None = None
    memory_bytes: int | None = None

    @classmethod
    def of(cls, target: Target) -> "Device":
        return cls(name=target.name, arch=target.arch, compute_units=target.compute_units)


class LoadedLibrary(Record):
    """Compiled C++ that a running workload was seen to load."""

    route: RouteName
    files: tuple[Path, ...]
    calls: int


class Profile(Record):
    kernels: tuple[HotKernel, ...]
    warnings: tuple[str, ...] = ()
    vendor: Vendor | None = None
    libraries: tuple[LoadedLibrary, ...] = ()
    device: Device | None = None
    usages: tuple[Usage, ...] = ()
    gaps: Gaps = Gaps()


class Kernel(HotKernel):
    kind: Kind
    status: Status
    source: Source | None
    method: str | None
    reason: str
    advice: str | None = None
    """What the user can do about a kernel that is not patchable."""
    candidates: tuple[Source, ...] = ()
    """Definitions that were considered and not accepted."""
    build: RouteName | None = None
    """How a C++ kernel is rebuilt."""
    build_missing: str | None = None
    """Why a patchable C++ kernel has no route."""
    gemm_key: str | None = None
    """Set where it stands for the calls of a GEMM: the first two fields of their row in TunableOp's table."""

    @property
    def takes_a_patch(self) -> bool:
        """To its source, or as a row."""
        return bool(self.source or self.gemm_key)


class Triage(Record):
    schema_version: Literal[1] = 1
    warnings: tuple[str, ...] = ()
    kernels: tuple[Kernel, ...]
    vendor: Vendor | None = None
