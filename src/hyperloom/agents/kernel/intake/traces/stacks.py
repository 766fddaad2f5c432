"""From a launch event to the Python frames and the operator around it."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache

import msgspec

from hyperloom.agents.kernel.intake.spellings import dtype_name, parse_frame
from hyperloom.agents.kernel.intake.traces.timeline import Operator, Timeline
from hyperloom.records.triage import Frame, Operand, TracedLaunch

_MOST_FRAMES = 6
_TRITON = re.compile(r"(?:^|/)triton/(?:runtime|backends|compiler|experimental)/")
_INDUCTOR = re.compile(r"(?:^|/)torch/_inductor/(?:runtime/)?(?:triton_heuristics|static_\w+_launcher)\.py")
# Frames that pass a call along and say nothing of whose kernel it is.
_PLUMBING = re.compile(
    r"(?:^|-packages/|/pytorch/)torch/|/torch/(?:_\w+|nn|autograd|cuda|utils)[/.]"
    r"|(?:^|/)(?:tvm_ffi|flydsl)/|(?:^|/)aiter/jit/|(?:^|/)(?:torch_guard|contextlib|\w*profiler)\.py\("
    r"|(?:^|/)\w\w/c[a-z2-7]{51}\.py\(|^<"
)


@dataclass(frozen=True)
class CallSite:
    """Where a kernel was launched from."""

    frames: tuple[Frame, ...]
    """Innermost first."""
    launch: TracedLaunch | None
    operation: str | None
    operands: tuple[Operand, ...]


def worth_keeping(frame: str) -> bool:
    return ".py(" in frame and bool(_launch_through(frame) or not _PLUMBING.search(frame))


def sites_of(timeline: Timeline, launches: Iterable[int]) -> dict[int, CallSite]:
    """The site of each given row of `timeline.launches`."""
    by_thread = defaultdict(list)
    for row in sorted(set(launches), key=timeline.launches.start.__getitem__):
        by_thread[timeline.launches.thread[row]].append(row)

    labels = list(timeline.labels)
    site_of_stack = cache(lambda stack: _site([labels[label] for label in stack]))
    sites = {}
    for thread, rows in by_thread.items():
        times = [timeline.launches.start[row] for row in rows]
        stacks: list[list[tuple[float, float, int]]] = [[] for _ in rows]
        if spans := timeline.spans.get(thread):
            for start, end, label in zip(spans.start, spans.end, spans.label, strict=True):
                first = bisect_left(times, start)
                if first < len(times) and times[first] <= end:
                    entry = (end - start, -start, label)
                    for stack in stacks[first : bisect_right(times, end, first)]:
                        stack.append(entry)
        for row, stack in zip(rows, stacks, strict=True):
            sites[row] = site_of_stack(tuple(label for _, _, label in sorted(stack)))
    return sites


_frame = cache(parse_frame)


@cache
def _launch_through(frame: str) -> TracedLaunch | None:
    return "triton" if _TRITON.search(frame) else "inductor" if _INDUCTOR.search(frame) else None


def _site(stack: Sequence[str | Operator]) -> CallSite:
    """`stack` runs from the innermost span outward."""
    operator = next((label for label in stack if isinstance(label, Operator)), None)
    frames: list[Frame] = []
    launch: TracedLaunch | None = None
    for label in stack:
        if isinstance(label, Operator):
            continue
        if through := _launch_through(label):
            if not frames and launch != "inductor":
                launch = through
        elif (frame := _frame(label)) and frame not in frames:
            frames.append(frame)
            if len(frames) == _MOST_FRAMES:
                break
    if operator and operator.inductor:
        launch = "inductor"
    return CallSite(
        frames=tuple(frames),
        launch=launch or ("native" if frames else None),
        operation=operator.name if operator else None,
        operands=_operands(operator.dims, operator.types) if operator else (),
    )


@cache
def _operands(dims: bytes, types: bytes) -> tuple[Operand, ...]:
    try:
        shapes = msgspec.json.decode(dims, type=list[msgspec.Raw])
        slots = zip(shapes, msgspec.json.decode(types, type=list[str]), strict=False)
        return tuple(
            Operand(
                shape=msgspec.json.decode(shape, type=tuple[int, ...], strict=False), dtype=dtype_name(dtype)
            )
            for shape, dtype in slots
            if dtype and not dtype.endswith(("Scalar", "List"))
        )
    except (msgspec.DecodeError, UnicodeDecodeError):
        return ()  # Recorded without shapes.
