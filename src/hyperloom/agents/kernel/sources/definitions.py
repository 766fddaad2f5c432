"""What the index knows of one file."""

from typing import Literal

import msgspec


class KernelDefinition(msgspec.Struct, frozen=True, array_like=True):
    function: str
    line: int
    kind: Literal["triton", "hip_cpp", "flydsl"]
    namespace: tuple[str, ...] = ()
    template_arguments: int = 0
    parameters: int = 0
    macros: tuple[str, ...] = ()
    """If there are any, the function is a kernel only if one of them stands for `__global__`."""
    stems: tuple[str, ...] = ()
    """Names given by `repr=` or `name=`. One that ends in `*` may go on with anything."""
    constants: tuple[str, ...] = ()
    """Names that a decorated kernel name may go on with, as in `kernel_BLOCK_M_16`."""


class FileContents(msgspec.Struct, frozen=True, array_like=True):
    definitions: tuple[KernelDefinition, ...] = ()
    kernel_macros: tuple[str, ...] = ()
    """Macros that this file defines as `__global__`."""
    assembly: tuple[str, ...] = ()
    """Symbols of precompiled code objects."""
    problem: str | None = None
