"""Records that cross between Hyperloom and the workload's Python, which may lack pydantic."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Scalar = bool | int | float | str | None
CalleeKind = Literal["triton", "launch", "native", "python", "chain", "gemm"]
"""A function that launches Triton kernels; a bare Triton launch, whose caller cannot be called again; a
function of a C++ library; a Python function whose kernels no hook sees, such as FlyDSL's; a `Chain`; or
one of ATen's matrix products, which has no file."""
LINEAR = "Linear.forward"
"""The site's function, for a product that `nn.Linear` called."""
LONGEST_GRID_AXIS = 65535
"""Of the second and the third, on NVIDIA. The interpreter knows no such limit."""
CLASS, IS_CALLED, LACKS, IMPORTED = "__class__", "__is_called__", "__lacks__", "__imported__"
"""In a chain's arguments, an object is a dict of its attributes and the first three of these keys: its
class's file, module and name; whether it is called as an `nn.Module`; and the attributes that were sought in
vain. A function or a module has only the last, with its module and name."""
ATTRIBUTES, SAVED_TENSORS = "__attributes__", "saved_tensors"
"""In a launcher's arguments, an object is a dict with the first key. That holds what is read, by its path."""
OBJECT = "__object__"
"""An object that is stored whole is a dict of its class, under this key, and then its attributes."""
PAGE_BYTES = 1 << 12


@dataclass(frozen=True)
class Target:
    name: str
    backend: Literal["hip", "cuda"]
    arch: str
    """`gfx950`, or `sm_90`."""
    compute_units: int
    shared_memory: int
    """The most LDS or shared memory that one program may use, in bytes."""
    cache: int
    """The last-level cache, in bytes."""
    warp_size: int


@dataclass(frozen=True)
class Gpu:
    index: int
    """Among the visible ones."""
    uuid: str


@dataclass(frozen=True)
class Machine:
    """What an interpreter has."""

    torch: str
    triton: str
    gpu: Target | None
    gpus: tuple[Gpu, ...]
    """The visible ones that are like the first."""
    package: str | None
    """The folder of the package that was asked for, if it is installed."""
    misses_graph_kernels: bool = False


@dataclass(frozen=True)
class SelfCheck:
    name: str
    passed: bool
    found: str


@dataclass(frozen=True)
class Host:
    """How a workload process was started, so that its launchers can be loaded again."""

    python: str
    cwd: str
    path: tuple[str, ...]
    argv: tuple[str, ...]
    choices: dict[str, int] = field(default_factory=dict)
    """Of its autotuners, as `Choices` knows them."""


@dataclass(frozen=True)
class Definition:
    function: str
    path: str
    line: int


@dataclass(frozen=True)
class TensorType:
    shape: tuple[int, ...]
    dtype: str

    @property
    def nbytes(self) -> int:
        bits = re.search(r"\d+", self.dtype)
        return math.prod(self.shape) * (-(-int(bits[0]) // 8) if bits else 1)


@dataclass(frozen=True)
class Wrapper:
    """What stands between a launcher and its kernel."""

    kind: Literal["autotune", "heuristics", "other", "helper", "compiled"]
    """Triton's two; a library's own; a function that is given the kernel; or a handle that was kept."""
    supplies: tuple[str, ...]
    keys: tuple[str, ...] = ()
    has_hook: bool = False
    """Whether the config that it chose has a `pre_hook`."""
    inner: str = "fn"
    """The attribute that holds the next layer."""


@dataclass(frozen=True)
class Library:
    """Compiled C++ that a workload loads, and how it is built."""

    route: str
    name: str
    recipe: Any
    """JSON, which only the route reads."""
    sources: tuple[str, ...] = ()
    """Empty where any file of the tree may be one."""
    include_dirs: tuple[str, ...] = ()
    tree: str | None = None
    """A folder that the build needs whole."""
    generated: tuple[str, ...] = ()
    """Sources that the framework wrote into its cache, where a patch would be lost."""
    has_device_code: bool = False
    defines: tuple[str, ...] = ()
    variables: dict[str, str | None] = field(default_factory=dict)


@dataclass(frozen=True)
class Entry:
    """A function of a library."""

    library: Library
    function: str
    """An operator's name has `::` in it."""
    form: Literal["", "converted", "ctypes"] = ""
    """How AITER hands it tensors: as they are, as its own structs, or through the C ABI."""
    hints: tuple[str, ...] = ()
    """For the C ABI, the types of the parameters and then of the result."""


@dataclass(frozen=True)
class Launch:
    """One launch, as the kernel received it. Outside Triton, the call that led to it, with no grid."""

    kernel: Definition
    grid: tuple[int, ...]
    parameters: tuple[str, ...]
    tensors: dict[str, TensorType]
    scalars: dict[str, Scalar]
    constexprs: dict[str, Scalar]
    options: dict[str, Scalar]
    wrappers: tuple[Wrapper, ...]
    """Outermost first."""
    autotuned: dict[str, Scalar]
    """What the wrappers supplied, apart from heuristics."""
    has_grid_function: bool
    helpers: tuple[Definition, ...]
    """The device functions that the kernel reaches, apart from Triton's own."""
    entry: Entry | None = None
    operators: tuple[str, ...] = ()
    """What a chain ran."""
    symbol: str = ""
    """The device's name for it, in a workload on a GPU."""
    alias: str = ""
    """What a patch's new names start from, where another line's patch takes the kernel's own."""
    positional: int = 0
    """How many parameters the launcher gave by position."""

    @classmethod
    def outside_triton(
        cls,
        kernel: Definition,
        parameters: tuple[str, ...],
        tensors: dict[str, TensorType],
        scalars: dict[str, Scalar],
        entry: Entry | None = None,
        operators: tuple[str, ...] = (),
    ) -> "Launch":
        return cls(kernel, (), parameters, tensors, scalars, {}, {}, (), {}, False, (), entry, operators)

    @property
    def axes(self) -> tuple[int, ...]:
        """The grid with all three, as a kept handle is given it."""
        return (*self.grid, 1, 1, 1)[:3]

    @property
    def has_helper(self) -> bool:
        return any(wrapper.kind == "helper" for wrapper in self.wrappers)

    @property
    def is_precompiled(self) -> bool:
        """Whether the launcher itself keeps the compiled kernel, for calls of any kind."""
        return any(wrapper.kind == "compiled" for wrapper in self.wrappers)

    @property
    def widths(self) -> tuple[int, ...]:
        """These belong to a layer of the model, whatever the number of tokens."""
        return tuple(each.shape[-1] for each in self.tensors.values() if len(each.shape) > 1)


@dataclass(frozen=True)
class ProcessSetting:
    """What `getter().attributes` gave in a file of the workload."""

    path: str
    getter: str
    attributes: str
    value: Scalar


@dataclass(frozen=True)
class Picker:
    """A function of plain values that returns the row of a JSON table for a token count."""

    path: str
    function: str
    parameter: str
    """The token count's."""
    files: tuple[str, ...]
    """Those through which the chooser reaches the table's reader, and the launch."""
    settings: tuple[ProcessSetting, ...] = ()


@dataclass(frozen=True)
class Pick:
    """What a chooser asked of its picker."""

    picker: Picker
    tokens: int
    arguments: Any
    """The others, by name, and stored like a case's."""

    @property
    def layer(self) -> str:
        return json.dumps(self.arguments)


@dataclass(frozen=True)
class Site:
    """The line that launched a kernel, and the sizes in scope there."""

    path: str
    function: str
    line: int
    integers: dict[str, int]
    tensors: dict[str, TensorType]
    owner: str = ""
    """The class, if the function is a method that was recorded whole."""
    pick: Pick | None = None
    """Set if the function is a *chooser*: a caller of the launcher, which takes its config from a table."""


@dataclass(frozen=True)
class Lookup:
    """A JSON file that was read, or looked for in vain."""

    path: str
    reader: str
    """The Python file that asked for it."""
    widths: tuple[int, ...] | None = None
    """Those of the launch that followed. None if it was asked for outside the launcher."""
    callers: tuple[str, ...] = ()
    """The files through which the launcher reached the reader."""


@dataclass(frozen=True)
class Storage:
    size: int
    on_gpu: bool
    payload: bool
    blob: str | None
    """None where only shapes were recorded."""
    sample_width: int = 0
    """If not 0, the blob is a sample of values this many bytes wide, to draw the contents from."""
    fill: int | None = None
    """If given, the blob starts with a flag for each page, and leaves out those that hold only this byte."""
    whole_size: int = 0
    """Of the workload's storage, of which this may be a part. 0 in the first release's runs."""


@dataclass(frozen=True)
class Chain:
    """Statements that run small torch operators, moved into a function of their own."""

    name: str
    """The function's. It starts with an underscore."""
    path: str
    package: str
    """Empty if the file was not imported as a part of one."""
    first_line: int
    last_line: int
    call: str
    """The statement that takes the place of those lines."""
    parameters: tuple[str, ...]
    body: str
    """Indented by one step."""

    @property
    def definition(self) -> str:
        return f"def {self.name}({', '.join(self.parameters)}):\n{self.body}"


@dataclass(frozen=True)
class Callee:
    """The unit of work: what the judge calls, as it ships and as a variant has it."""

    kind: CalleeKind
    path: str
    name: str
    chain: Chain | None = None
    owner: str = ""
    """The class of a method."""
    picker: Picker | None = None
    """Of a chooser."""

    @classmethod
    def of(cls, kind: CalleeKind, site: Site, launch: Launch) -> "Callee":
        if kind in ("triton", "python"):
            return cls(
                kind,
                site.path,
                site.function,
                owner=site.owner,
                picker=site.pick.picker if site.pick else None,
            )
        return cls(kind, launch.kernel.path, (launch.entry or launch.kernel).function)

    @property
    def is_triton(self) -> bool:
        """Whether its launches pass the hook on Triton."""
        return self.kind in ("triton", "launch")

    @property
    def is_function(self) -> bool:
        """Whether it is host code in Python."""
        return self.kind in ("triton", "python")

    @property
    def is_operators(self) -> bool:
        """Whether torch does its work, so that a patch brings a kernel in place of changing one."""
        return self.kind in ("chain", "gemm")


@dataclass(frozen=True)
class Case:
    """A recorded call."""

    name: str
    callee: Callee
    site: Site
    launch: Launch
    arguments: Any
    storages: tuple[Storage, ...]
    calls: float
    """0 for a call that is held back from the backends."""
    lookups: tuple[Lookup, ...] = ()
    """Made by any call to its launcher, or else in a `configs` folder."""
    is_deterministic: bool = False
    """Whether the workload had asked for deterministic results."""

    @property
    def size(self) -> int:
        return sum(storage.size for storage in self.storages)


def is_expanded(strides: Sequence[int]) -> bool:
    """Torch calls an expanded scalar contiguous while it has one element, but it does not grow as one."""
    return tuple(strides[-1:]) == (0,)


def dtype_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")
