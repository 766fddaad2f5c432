"""The text of a starter script."""

from collections.abc import Sequence

from hyperloom.agents.kernel.starters.binding import Bound
from hyperloom.agents.kernel.starters.callees import Callee

_TEMPLATE = '''\
"""A starter workload. Check each line that is marked as a guess, and then:

    hyperloom run -- python THIS_FILE

Its tensors are made up. Where their contents decide the work, as lengths do, record the real workload.
"""

from functools import partial

import torch

from hyperloom.runtime import load

launcher = load({path!r}, {name!r}){method}


def tensor(shape, dtype, strides=None):
    if strides:
        size = 1 + sum(max(0, length - 1) * stride for length, stride in zip(shape, strides))
        return tensor((size,), dtype).as_strided(shape, strides)
    if dtype.is_floating_point:
        return torch.randn(shape, device="cuda").to(dtype)
    if dtype == torch.int8:
        return torch.randint(-127, 128, shape, dtype=dtype, device="cuda")
    # Bytes are mostly E8M0 scales, for which 127 is 1.
    return torch.full(shape, 127 if dtype == torch.uint8 else 0, dtype=dtype, device="cuda")


def main():
    calls = [
{calls}
    ]
    for _ in range({rounds}):
        for call in calls:
            call()


if __name__ == "__main__":
    main()
'''


def script_of(callee: Callee, calls: Sequence[Sequence[Bound]], rounds: int) -> str:
    lines = [line for call in calls for line in ("partial(", "    launcher,", *map(_line, call), "),")]
    return _TEMPLATE.format(
        path=str(callee.path),
        name=callee.name,
        method=".apply" if callee.is_autograd else "",
        calls="\n".join(f"        {line}" for line in lines),
        rounds=rounds,
    )


def _line(bound: Bound) -> str:
    name, is_positional = bound.parameter.name, bound.parameter.is_positional_only
    notes = ", ".join(
        filter(None, [name if is_positional else "", bound.guess and f"a guess: {bound.guess}"])
    )
    return f"    {'' if is_positional else f'{name}='}{bound.value},{notes and f'  # {notes}'}"
