"""torch.profiler's Chrome trace, from ROCm or CUDA."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import msgspec

from hyperloom.agents.kernel.intake.json_stream import JsonStream, describe_json_error
from hyperloom.agents.kernel.intake.traces.stacks import worth_keeping
from hyperloom.agents.kernel.intake.traces.timeline import (
    NO_CORRELATION,
    HostSpans,
    Lane,
    Numbering,
    Operator,
    Timeline,
)
from hyperloom.errors import InputError

_BATCH_SIZE = re.compile(r"^execute_(?:diffusion_)?(\d{1,9})_|\bbs=(\d{1,9})")
_EMPTY = msgspec.Raw(b"{}")
_Id = int | str | None


class _Event(msgspec.Struct, gc=False):
    cat: str | None = None
    name: str = ""
    pid: _Id = None
    tid: _Id = None
    ts: float | None = None
    dur: float | None = None
    args: msgspec.Raw = _EMPTY


class _Args(msgspec.Struct, gc=False):
    correlation: Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)] | None = None
    kernel: str | None = None
    device: _Id = None
    stream: _Id = None
    kernel_file: str | None = None
    dims: msgspec.Raw = msgspec.field(default=_EMPTY, name="Input Dims")
    types: msgspec.Raw = msgspec.field(default=_EMPTY, name="Input type")

    @property
    def link(self) -> int:
        return NO_CORRELATION if self.correlation is None else self.correlation


class _Distributed(msgspec.Struct):
    rank: int | None = None


class _Header(msgspec.Struct):
    distributed: _Distributed | None = msgspec.field(default=None, name="distributedInfo")
    hip_runtime_version: object = None
    cuda_runtime_version: object = None


_EVENTS = msgspec.json.Decoder(list[_Event], strict=False)
_ARGS = msgspec.json.Decoder(_Args | None, strict=False)


def read_kineto(path: Path) -> Timeline:
    stream = JsonStream(path, {"traceEvents": _EVENTS, "": _EVENTS})
    reader = _Reader()
    key = ""
    try:
        for key, events in stream:  # noqa: B007
            reader.take(events)
    except msgspec.DecodeError as error:
        raise InputError(f"{path}: in an event's args, {describe_json_error(error)}") from None
    timeline = reader.timeline
    header = stream.outline(_Header) if key else _Header()
    timeline.rank = header.distributed.rank if header.distributed else None
    timeline.vendor = (
        "amd" if header.hip_runtime_version else "nvidia" if header.cuda_runtime_version else None
    )
    return timeline


def _args(event: _Event) -> _Args:
    try:
        args: _Args | None = _ARGS.decode(event.args)
    except UnicodeDecodeError:
        args = _ARGS.decode(bytes(event.args).decode(errors="replace"))
    return args or _Args()


class _Reader:
    def __init__(self) -> None:
        self.timeline = Timeline()
        self._threads: Numbering[tuple[_Id, _Id]] = Numbering()
        self._kept_frames: dict[str, bool] = {}
        # The capitalised categories are those of older PyTorch releases.
        self._handlers = {
            "python_function": self._frame,
            "cpu_op": self._operator,
            "Operator": self._operator,
            "kernel": self._kernel,
            "Kernel": self._kernel,
            "cuda_runtime": self._api_call,
            "cuda_driver": self._api_call,
            "Runtime": self._api_call,
            "gpu_memcpy": self._copy,
            "gpu_memset": self._copy,
            "user_annotation": self._annotation,
        }

    def take(self, events: Iterable[_Event]) -> None:
        handler_of = self._handlers.get
        for event in events:
            if handler := handler_of(event.cat or ""):
                handler(event)

    def _frame(self, event: _Event) -> None:
        name = event.name
        if name.startswith("<built-in"):
            return
        if (keep := self._kept_frames.get(name)) is None:
            keep = self._kept_frames[name] = worth_keeping(name)
        if keep:
            self._span(event, name)

    def _operator(self, event: _Event) -> None:
        args = _args(event)
        self._span(event, Operator(event.name, bytes(args.dims), bytes(args.types), bool(args.kernel_file)))

    def _span(self, event: _Event, label: str | Operator) -> None:
        if event.ts is None or event.dur is None:
            return
        thread = self._threads[event.pid, event.tid]
        spans = self.timeline.spans.get(thread) or self.timeline.spans.setdefault(thread, HostSpans())
        spans.label.append(self.timeline.labels[label])
        spans.start.append(event.ts)
        spans.end.append(event.ts + event.dur)

    def _kernel(self, event: _Event) -> None:
        args = _args(event)
        lane = Lane(
            event.pid if args.device is None else args.device,
            event.tid if args.stream is None else args.stream,
        )
        self.timeline.kernels.add(event.name or "(unnamed)", lane, event.ts or 0.0, event.dur, args.link)

    def _api_call(self, event: _Event) -> None:
        name, start = event.name, event.ts or 0.0
        if "GraphLaunch" in name:
            self.timeline.graph_launches.add(_args(event).link)
        elif "Launch" in name and "HostFunc" not in name:
            args = _args(event)
            self.timeline.launches.add(
                args.kernel or "", self._threads[event.pid, event.tid], start, args.link
            )
        elif "BeginCapture" in name:
            self.timeline.capture_starts.append(start)
        elif "EndCapture" in name:
            self.timeline.capture_ends.append(start)

    def _copy(self, event: _Event) -> None:
        self.timeline.copy_time_us += max(0.0, event.dur or 0.0)

    def _annotation(self, event: _Event) -> None:
        if match := _BATCH_SIZE.search(event.name):
            self.timeline.batch_sizes.append(int(match[1] or match[2]))
