"""Calls a launcher as shipped and as patched, and counts what happened."""

import itertools
import random as randomness
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import torch
import triton.language as tl
from auditing import draws
from auditing.callees import Callees
from auditing.compare import difference
from auditing.fences import Fences
from auditing.launches import noting_launches
from auditing.tally import Tally

from hyperloom.runtime import load

INSIDE_SHARE = 0.75


@dataclass(frozen=True)
class Subject:
    name: str
    file: Path
    """From the source root."""
    launcher: str
    sizes: dict[str, int]
    """Of the recorded call. Each is the length of an axis, or a scalar argument."""
    build: Callable[..., dict | None]
    """Valid arguments from `(sizes, random, is_other_width)`. None for sizes that do not fit together."""
    scratch: tuple[str, ...] = ()
    """Arguments in which the launcher may leave anything."""
    wrap: Callable[[Callable, dict], dict] = lambda load, arguments: arguments
    """As in a shipping case: puts arguments into the classes of one copy of the library."""


class DeviceLostError(Exception):
    """After an illegal access, this process cannot use the GPU again."""


@dataclass
class Outcome:
    values: dict = field(default_factory=dict)
    launches: list = field(default_factory=list)
    fault: str | None = None


class Audit:
    """`rows` is None where the patches state no domain."""

    def __init__(self, subject, shipped_root, patched_root, rows, seed):
        self._subject, self._random = subject, randomness.Random(f"{seed} {subject.name}")
        self._callees = Callees(load(shipped_root / subject.file, subject.launcher), shipped_root, rows or ())
        self._patched = load(patched_root / subject.file, subject.launcher)
        self._shipped_root, self._patched_root = shipped_root, patched_root
        self._inside_sizes = []
        self.tally = Tally(subject.name, has_domain=rows is not None)

    def run(self, calls):
        tally, random, recorded = self.tally, self._random, self._subject.sizes
        self._call([recorded])
        if not tally.calls:
            raise RuntimeError(f"the shipped code fails on the recorded call: {tally.refused[0]}")
        boxes = self._callees.admitted(recorded) or [draws.box_around(recorded)]
        for edge in itertools.chain.from_iterable(draws.edges(box, random) for box in boxes):
            self._call(edge)
        # At the recorded sizes, so that each costs one compile a side.
        for _ in range(max(1, calls // 50)):
            self._call([recorded], is_other_width=True)
            self._call([recorded], is_other_dtype=True)
        has_missed = False
        while tally.calls < calls and len(tally.refused) < calls:
            box = random.choice(boxes)
            share = tally.inside / tally.calls if tally.has_domain else random.random()
            if share >= INSIDE_SHARE:
                self._call(draws.outside(box, random))
            elif has_missed and self._inside_sizes:
                has_missed = not self._call(draws.near(random.choice(self._inside_sizes), box, random))
            else:
                has_missed = not self._call(draws.inside(box, random))

    def _call(self, candidates, is_other_width=False, is_other_dtype=False):
        """With the first sizes that fit together. Says whether the call was inside the domain."""
        torch.manual_seed(self._random.getrandbits(32))
        for sizes in candidates:
            if arguments := self._subject.build(sizes, self._random, is_other_width):
                break
        else:
            self.tally.refused.append(f"{sizes}: the sizes do not fit together")
            return False
        label = ", ".join(f"{name}={size}" for name, size in sizes.items())
        if is_other_width:
            label += ", another width"
        if is_other_dtype:
            label, arguments = f"{label}, in float16", _in_float16(arguments)
        self._callees.forget()
        shipped = self._outcome(self._callees.launcher, self._shipped_root, arguments)
        if shipped.fault:
            self.tally.refused.append(f"{label}: {shipped.fault}")
            _require_device()
            return False
        is_inside = self._callees.is_inside()
        if is_inside:
            self._inside_sizes.append(sizes)
        patched = self._outcome(self._patched, self._patched_root, arguments)
        self.tally.count(
            label,
            is_inside=is_inside,
            is_patched=patched.launches != shipped.launches,
            is_recorded_size=sizes == self._subject.sizes,
            fault=patched.fault or difference(shipped.values, patched.values, "call"),
        )
        _require_device()
        return is_inside

    def _outcome(self, launcher, root, arguments):
        fences = Fences()
        own = {name: fences.copy(name, value) for name, value in arguments.items()}
        with noting_launches() as launches:
            try:
                wrapped = self._subject.wrap(lambda file, name: load(root.parent / file, name), own)
                with fences:
                    result = launcher(**wrapped)
                torch.cuda.synchronize()
            except Exception as error:
                reason = " ".join(str(error).split())[-300:]
                return Outcome(launches=launches, fault=f"raised {type(error).__name__}: {reason}")
        values = {name: value for name, value in own.items() if name not in self._subject.scratch}
        return Outcome({"result": result} | values, launches, fences.breach())


def _require_device():
    try:
        torch.cuda.synchronize()
    except RuntimeError as error:
        raise DeviceLostError(str(error).splitlines()[0]) from None


def _in_float16(arguments):
    """Replaces bfloat16, or float32 in a call without any."""
    dtypes = [value.dtype if isinstance(value, torch.Tensor) else value for value in arguments.values()]
    old = torch.bfloat16 if any(dtype is torch.bfloat16 for dtype in dtypes) else torch.float32

    def converted(value):
        if isinstance(value, torch.Tensor):
            return value.half() if value.dtype == old else value
        if value is tl.bfloat16:
            return tl.float16
        return torch.float16 if value is old else value

    return {name: converted(value) for name, value in arguments.items()}
