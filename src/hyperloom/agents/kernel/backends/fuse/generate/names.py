"""Names from the user's source, made safe to use."""

import itertools
import keyword
from collections.abc import Container, Iterator

RESERVED = {"float", "libdevice", "self", "tl", "torch", "triton"}
LAUNCH_OPTIONS = {"backend", "debug", "grid", "num_warps", "options", "params", "specialization", "warmup"}
"""Triton's launch path uses these beside a kernel's parameters."""


def free_name(taken: Container[str], *wishes: str) -> str:
    """The first wish that is free, or else the last with a number."""
    return next(
        name
        for name in itertools.chain(wishes, _numbered(wishes[-1]))
        if name not in taken and name not in RESERVED and not keyword.iskeyword(name)
    )


def _numbered(name: str) -> Iterator[str]:
    return (f"{name}_{number}" for number in itertools.count(2))
