"""The `tl.assume` calls that prove false in the interpreter.

Triton's own interpreter stops at one. Shipping kernels have some, such as that an unused stride is positive,
so they are noted instead, and only those that a variant adds count against it.
"""

import linecache
import sys
from typing import Any

_false: set[str] = set()


def assume(condition: Any) -> None:
    if not condition:
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals["__name__"].startswith(("triton.", "hyperloom.runtime.")):
            frame = frame.f_back
        _false.add(linecache.getline(frame.f_code.co_filename, frame.f_lineno).strip())


def take_false() -> frozenset[str]:
    """Their lines of source, since the last call."""
    found = frozenset(_false)
    _false.clear()
    return found
