"""What the judge asks of a worker process, and the answers."""

import enum
from dataclasses import dataclass, field
from typing import Any, Literal

from hyperloom.runtime.fusion.graph import Graph, Size
from hyperloom.runtime.wire import Case, Host, Launch, Scalar, Target

Overlay = dict[str, str]
"""The patched text of each changed file, by path. Empty for the original."""
MARK = "__hyperloom_ran__"
MOST_TOKENS = 1 << 20
"""A table is followed up to this count."""
Mode = Literal["gpu", "interpret", "compile"]
Method = Literal["graph", "activity"]
Change = Literal["code", "options", "none"]
"""How what a variant ran differed from what the original did."""


@dataclass(frozen=True)
class Setup:
    mode: Mode
    target: Target
    host: Host
    blobs: str
    scratch: str
    builds: str
    has_gpu: bool
    """Whether the run has one, though this worker may not."""


class Failure(str, enum.Enum):
    """Why a request got no answer."""

    RAISED = "raised"
    COMPILATION = "compilation"
    MISCONDUCT = "misconduct"
    STALE_BUILD = "stale_build"
    CAPTURE = "capture"
    OUT_OF_MEMORY = "out_of_memory"
    UNCOMPARABLE = "uncomparable"
    DIED = "died"
    """Or hung."""
    NO_START = "no_start"


@dataclass(frozen=True)
class Resize:
    """A new value for an integer of a call, or a new length for an axis of one of its tensors."""

    leaf: int
    """Its place among the values that the arguments hold."""
    axis: int | None
    """Past the axes come the strides, where those are given."""
    size: int


@dataclass(frozen=True)
class Reindex:
    """Other values for a call's index tensors, once it has its sizes."""

    how: Literal["regrouped", "shorter", "longer", "higher", "shuffled", "negative", "padded"]
    leaf: int = 0
    """The tensor to change. `regrouped` changes all that describe sequences or routes."""
    unit: int = 1
    """Lengths and boundaries become odd multiples of it."""


def longer_length(recorded: int) -> int:
    """What a `longer` change makes of the longest sequence, if there is room."""
    return max(512, 8 * recorded)


@dataclass(frozen=True)
class NewScalar:
    leaf: int
    value: Scalar


@dataclass(frozen=True)
class Trial:
    """The inputs of a check: a case as recorded, or made into one that no backend has seen."""

    kind: Literal["recorded", "refilled", "rotated", "random", "large", "small"] = "recorded"
    """Its values. `refilled` is a second call on the same tensors, with the values of `rotated`."""
    number: int = 0
    """A seed."""
    layout: Literal["recorded", "padded", "transposed", "stepped", "shifted", "aliased", "twinned"] = (
        "recorded"
    )
    """`aliased` passes one tensor for two arguments, and `twinned` a copy of it for the second."""
    sizes: tuple[Resize, ...] = ()
    grid: tuple[int, ...] = ()
    """Of a bare launch at these sizes."""
    spread: Literal["usual", "least", "most", "untouched"] = "usual"
    """How long the longest sequence of a resized call is, and how much its routes are padded.

    With `untouched`, index tensors are only cut or repeated.
    """
    reindex: Reindex | None = None
    scalar: NewScalar | None = None
    is_reversed: bool = False
    """Whether the interpreter runs the programs from the last to the first."""

    @property
    def is_another_call(self) -> bool:
        """Whether more than its values and their layout differ from the recorded call's."""
        return bool(self.sizes or self.reindex or self.scalar)


@dataclass(frozen=True)
class Compile:
    case: Case
    overlay: Overlay
    trial: Trial
    reads_ir: bool = False
    """Whether the answer is to say what the kernels do with their pointers."""


@dataclass(frozen=True)
class Resources:
    registers: int
    spills: int
    shared_memory: int
    warps: int
    programs: int


@dataclass(frozen=True)
class Compiled:
    launches: tuple[Resources, ...]
    updated_bytes: int = 0
    """What the case's kernel both reads and writes."""
    wide_products: dict[str, bool] = field(default_factory=dict)
    """For each pointer parameter, whether its offsets are multiplied in 64 bits."""


@dataclass(frozen=True)
class Preload:
    """Imports what the original needs, which can be a whole framework. Nothing is launched."""

    case: Case


@dataclass(frozen=True)
class Survey:
    """Runs the original alone."""

    case: Case
    trial: Trial


@dataclass(frozen=True)
class Surveyed:
    refusal: str | None
    """Why the original is no reference on these inputs."""
    blind: str | None
    """Why agreeing with it there would prove nothing."""
    moved_bytes: int = 0
    written_bytes: int = 0
    arguments: Any = None
    """As the trial made them, stored like a case's."""
    launches: tuple[Launch, ...] = ()
    reaches_the_end: bool = True
    """Whether it writes to the last row of each output in which the recorded call does."""
    sequence_tables: tuple[int, ...] = ()
    """The places, among the recorded call's leaves, of the sequences' offsets, starts and lengths."""
    has_tiny_values: bool = False
    """In the recorded activation, as dummy weights make them. Attention then hardly depends on its keys."""


@dataclass(frozen=True)
class Sketch:
    """Asks what the original would launch. Nothing is compiled or run."""

    case: Case
    trial: Trial


@dataclass(frozen=True)
class ReadSettings:
    """Asks for the values of expressions, in the module of a case's launcher."""

    case: Case
    expressions: tuple[str, ...]


@dataclass(frozen=True)
class SettingsRead:
    values: dict[str, Scalar]
    """Code is left out. What is no scalar is given by `repr(...)`."""
    untestable: tuple[str, ...] = ()


@dataclass(frozen=True)
class PickRows:
    """Asks which config a chooser's case would get at each token count. Nothing is launched."""

    case: Case
    overlay: Overlay
    keys: tuple[int, ...]
    """Counts that must be among those tried."""


@dataclass(frozen=True)
class Picked:
    low: int
    high: int
    configs: tuple[dict[str, Any], ...]
    """The distinct ones. SGLang may have a second, for its second product."""


@dataclass(frozen=True)
class FindSolution:
    """Runs TunableOp's tuner on a GEMM. Its choice is a candidate, and its times are not used."""

    case: Case


@dataclass(frozen=True)
class Solutions:
    validators: dict[str, str]
    rows: dict[str, str]
    """By key, all that this worker has."""


@dataclass(frozen=True)
class TraceChain:
    case: Case
    may_broadcast: bool


@dataclass(frozen=True)
class FreeSize:
    """At a place of a call, as for `Resize`."""

    leaf: int
    axis: int | None
    size: Size


@dataclass(frozen=True)
class Bound:
    """On a product of a chain's variables. Past it, the chain's Python takes another way."""

    variables: tuple[str, ...]
    low: int
    high: int


@dataclass(frozen=True)
class ChainForm:
    graph: Graph
    inputs: dict[str, int]
    """The leaf of each of the graph's inputs."""
    sizes: tuple[FreeSize, ...]
    broadcast: dict[str, tuple[int, ...]]
    """The axes of inputs that may have the length 1 in place of their variable's."""
    bounds: tuple[Bound, ...] = ()


@dataclass(frozen=True)
class Check:
    case: Case
    overlay: Overlay
    trial: Trial
    config: int | None = None
    """Makes it a first call, on which the autotuners that the patch changes choose their config so placed."""


@dataclass(frozen=True)
class Checked:
    mismatch: str | None
    change: Change
    is_exact: bool = True
    """Whether all results are equal bit for bit."""
    launches: tuple[Launch, ...] = ()
    configs: int = 0
    """The most that any autotuner has which the patch changes."""
    picked: tuple[int, ...] = ()
    """The token counts for which a chooser read its table."""
    added_bytes: int = 0
    """Of the tensors that the call creates, beyond the original's."""


@dataclass(frozen=True)
class Cover:
    """Asks which lines of some files a call runs."""

    case: Case
    overlay: Overlay
    trial: Trial
    paths: tuple[str, ...]
    copy: int
    """A new number loads the code afresh, so that what runs on import is seen."""
    config: int | None = None


@dataclass(frozen=True)
class Covered:
    lines: dict[str, tuple[int, ...]]
    marks: tuple[int, ...]
    """What the overlay passed to `MARK`."""
    entered: dict[str, tuple[str, ...]]
    """The names of the functions that ran, in any file."""


@dataclass(frozen=True)
class Measure:
    case: Case
    arms: tuple[Overlay, ...]
    blocks: tuple[tuple[int, ...], ...]
    """The order of the arms in each block's first repeat."""
    repeats: int
    method: Method
    audit: bool = False
    """Compares the outputs of the timed calls. The arms are original, again, variant."""
    seed: int | None = None
    """Gives each round other values."""
    graphs: int = 1
    """How many graphs of each arm take turns."""
    with_host: bool = False
    """Also times the host."""

    @property
    def rounds(self) -> list[tuple[int, tuple[int, ...]]]:
        """Each with its block's number. The first call meets an idle GPU, so the order turns each time."""
        return [
            (number, block[turn % len(block) :] + block[: turn % len(block)])
            for number, block in enumerate(self.blocks)
            for turn in range(self.repeats)
        ]


@dataclass(frozen=True)
class Measured:
    samples_us: tuple[tuple[tuple[float, ...], ...], ...]
    """By arm, block and repeat."""
    mismatch: str | None = None
    host_us: tuple[float, ...] = ()
    stalled: float = 0
    """The fraction of a steady load's time that went to something else on the GPU."""


@dataclass(frozen=True)
class AskRoom:
    """Asks what share of the GPU's memory is free."""


@dataclass(frozen=True)
class MeasureCopy:
    """Asks how many microseconds a plain copy takes."""

    size: int


@dataclass(frozen=True)
class Inspect:
    """Asks what the compiler made of a call's launches. With a GPU, the call is also run and checked."""

    case: Case
    overlay: Overlay
    trial: Trial


@dataclass(frozen=True)
class Build:
    launch: Launch
    resources: Resources
    matrix_instructions: dict[str, int]
    ttir: str
    ttgir: str


@dataclass(frozen=True)
class Inspected:
    builds: tuple[Build, ...]
    mismatch: str | None


@dataclass(frozen=True)
class Buffer:
    """Where each program keeps Proton's records."""

    place: Literal["shared", "global"]
    size: int


@dataclass(frozen=True)
class Trace:
    """Runs a call with other IR in place of one launch's own. Nothing is timed."""

    case: Case
    overlay: Overlay
    trial: Trial
    position: int
    """Of that launch among the call's."""
    ttgir: str
    instrumented: str
    buffer: Buffer


@dataclass(frozen=True)
class Scope:
    """Sums over the first warps of all programs."""

    name: str
    entries: int
    cycles: int


@dataclass(frozen=True)
class Traced:
    programs: int
    scopes: tuple[Scope, ...]
    resources: Resources
    """With the records."""
    mismatch: str | None
