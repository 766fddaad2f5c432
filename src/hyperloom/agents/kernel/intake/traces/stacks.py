"""From a launch event to the Python frames and the operator around it."""

import re
from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from itertools import compress, zip_longest
from typing import Annotated, NamedTuple

import msgspec

from hyperloom.agents.kernel.intake.spellings import parse_frame
from hyperloom.agents.kernel.intake.traces.timeline import HostSpans, Operator, Timeline
from hyperloom.parsing.dtypes import dtype_name
from hyperloom.records.triage import Argument, Frame, Operand, OperatorCall, TracedLaunch

_REMEMBERED = 10_000
_Size = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
_TRITON = re.compile(r"(?:^|/)triton/(?:runtime|backends|compiler|experimental)/")
_INDUCTOR = re.compile(r"(?:^|/)torch/_inductor/(?:runtime/)?(?:triton_heuristics|static_\w+_launcher)\.py")
# Frames that pass a call along and say nothing of whose kernel it is.
_PLUMBING = re.compile(
    r"(?:^|-packages/|/pytorch/)torch/|/torch/(?:_\w+|nn|autograd|cuda|utils)[/.]"
    r"|(?:^|/)(?:tvm_ffi|flydsl)/|(?:^|/)aiter/jit/|(?:^|/)(?:torch_guard|contextlib|\w*profiler)\.py\("
    r"|(?:^|/)\w\w/c[a-z2-7]{51}\.py\(|^<"
)


class CallSite(NamedTuple):
    """Where a kernel was launched from."""

    frames: tuple[Frame, ...]
    """Innermost first."""
    launch: TracedLaunch | None
    operators: tuple[OperatorCall, ...]
    """As a `Usage` has them."""
    operands: tuple[Operand, ...]

    @property
    def operation(self) -> str | None:
        return self.operators[0].name if self.operators else None


def worth_keeping(frame: str) -> bool:
    return ".py(" in frame and bool(_launch_through(frame) or not _PLUMBING.search(frame))


def sites_of(timeline: Timeline, launches: Iterable[int]) -> dict[int, CallSite]:
    """The site of each given row of `timeline.launches`."""
    by_thread = defaultdict(list)
    for row in sorted(set(launches), key=timeline.launches.start.__getitem__):
        by_thread[timeline.launches.thread[row]].append(row)

    labels = list(timeline.labels)
    site_of_stack = cache(lambda stack: _site([(labels[label], count) for label, count in stack]))
    sites = {}
    for thread, rows in by_thread.items():
        for row, stack in zip(rows, _stacks(timeline, thread, rows, labels), strict=True):
            sites[row] = site_of_stack(tuple(stack))
    return sites


def _stacks(
    timeline: Timeline, thread: int, rows: Sequence[int], labels: Sequence[str | Operator]
) -> list[list[tuple[int, int]]]:
    """For each launch, the labels of the spans around it, innermost first. An operator's has its launches."""
    launches, spans = timeline.launches, timeline.spans.get(thread, HostSpans())
    times = [launches.start[row] for row in rows]
    all_times = array("d", sorted(compress(launches.start, map(thread.__eq__, launches.thread))))
    around = []
    for start, end, label in zip(spans.start, spans.end, spans.label, strict=True):
        first = bisect_left(times, start)
        if first < len(times) and times[first] <= end:
            around.append((end - start, -start, label, first, end))
    stacks: list[list[tuple[int, int]]] = [[] for _ in rows]
    for _, before, label, first, end in sorted(around):
        is_operator = isinstance(labels[label], Operator)
        entry = label, bisect_right(all_times, end) - bisect_left(all_times, -before) if is_operator else 0
        for stack in stacks[first : bisect_right(times, end, first)]:
            stack.append(entry)
    return stacks


_frame = cache(parse_frame)


@cache
def _launch_through(frame: str) -> TracedLaunch | None:
    return "triton" if _TRITON.search(frame) else "inductor" if _INDUCTOR.search(frame) else None


def _site(stack: Sequence[tuple[str | Operator, int]]) -> CallSite:
    """`stack` runs from the innermost span outward."""
    operators: list[tuple[Operator, int]] = []
    frames: dict[str, Frame] = {}
    launch: TracedLaunch | None = None
    for label, launches in stack:
        if isinstance(label, Operator):
            if not operators or ("::" in label.name and not label.name.startswith(("aten::", "autograd::"))):
                operators.append((label, launches))
        elif through := _launch_through(label):
            if not frames and launch != "inductor":
                launch = through
        elif frame := _frame(label):
            frames.setdefault(label, frame)
    innermost = operators[0][0] if operators else None
    if innermost and innermost.inductor:
        launch = "inductor"
    return CallSite(
        frames=tuple(frames.values()),
        launch=launch or ("native" if frames else None),
        operators=tuple(_call(operator, launches) for operator, launches in operators),
        operands=_operands(innermost) if innermost else (),
    )


@lru_cache(_REMEMBERED)
def _call(operator: Operator, launches: int) -> OperatorCall:
    return OperatorCall(name=operator.name, arguments=_arguments(operator), launches=launches)


@lru_cache(_REMEMBERED)
def _operands(operator: Operator) -> tuple[Operand, ...]:
    return tuple(Operand(shape=slot.shape, dtype=slot.dtype) for slot in _arguments(operator) if slot.dtype)


@lru_cache(_REMEMBERED)
def _arguments(operator: Operator) -> tuple[Argument, ...]:
    columns = map(_slots, (operator.types, operator.dims, operator.strides, operator.values))
    return tuple(
        Argument(shape=_sizes(shape), dtype=dtype_name(kind), strides=_sizes(strides))
        if kind and isinstance(kind, str) and not kind.endswith(("Scalar", "List"))
        else Argument(value=value if isinstance(value, str) else "")
        for kind, shape, strides, value in zip_longest(*columns)
    )


def _slots(text: bytes) -> list[object]:
    try:
        return msgspec.json.decode(text, type=list[object])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return []  # Recorded without shapes.


def _sizes(slot: object) -> tuple[int, ...]:
    try:
        return msgspec.convert(slot, tuple[_Size, ...], strict=False)
    except msgspec.ValidationError:
        return ()
