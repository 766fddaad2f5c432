"""The compiled kernel that `warmup` or a launch returns, and that a library keeps to launch it directly."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from triton.compiler import CompiledKernel

LEADING_ARGUMENTS = 9
"""Of a handle's `run`: the grid's three axes, the stream, the binary, two of metadata and two hooks."""


@dataclass(frozen=True)
class Origin:
    """What a handle was compiled from. It ignores what a later launch passes for these constants."""

    jit: Any
    constants: dict[str, Any]
    options: dict[str, Any]


def origin_of(handle: Any) -> Origin | None:
    return getattr(handle, "_hyperloom_origin", None)


def with_origin(handle: Any, origin: Origin) -> Any:
    """Where nothing was compiled, a library still gets a handle to keep."""
    handle = handle or Uncompiled(origin.jit)
    handle._hyperloom_origin = origin
    return handle


class Uncompiled(CompiledKernel):  # type: ignore[misc]
    """For a launch that was interpreted or skipped."""

    def __init__(self, jit: Any) -> None:
        self.src, self.name = SimpleNamespace(fn=jit), jit.fn.__name__
        self.metadata = SimpleNamespace(name=self.name, shared=1)
        self.module = self.function = self.packed_metadata = None
        pretend_loaded(self)

    def _init_handles(self) -> None:
        pass


def pretend_loaded(handle: Any) -> None:
    """A launcher may divide by what a kernel needs, to size a persistent grid. Any size is valid there."""
    handle.n_regs, handle.n_spills = 1, 0
