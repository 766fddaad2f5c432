"""Names from the user's source, made safe to use."""

import itertools
import keyword
import re
from collections.abc import Container, Iterator

RESERVED = {"float", "libdevice", "program", "self", "tl", "torch", "triton"}
LAUNCH_OPTIONS = {
    *("backend", "debug", "enable_fp_fusion", "grid", "num_ctas", "num_stages", "num_warps"),
    *("options", "params", "specialization", "warmup"),
}
"""Triton's launch path uses these beside a kernel's parameters."""


def free_name(taken: Container[str], *wishes: str) -> str:
    """The first wish that is free, or else the last with a number."""
    plain = [plain_name(each) for each in wishes]
    return next(
        name
        for name in itertools.chain(plain, _numbered(plain[-1]))
        if name not in taken and name not in RESERVED and not keyword.iskeyword(name)
    )


def plain_name(text: str) -> str:
    """In ASCII, since Python takes some other letters for the same, and assemblers take none."""
    name = "_".join(re.findall("[A-Za-z0-9]+", text))
    return name if name[:1].isalpha() else f"v{name}"


def _numbered(name: str) -> Iterator[str]:
    return (f"{name}_{number}" for number in itertools.count(2))
