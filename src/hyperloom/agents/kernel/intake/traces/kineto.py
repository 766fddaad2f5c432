"""torch.profiler's Chrome trace, from ROCm or CUDA."""

import re
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import Annotated, Any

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
from hyperloom.records.triage import Device, Vendor

_BATCH_SIZE = re.compile(r"^execute_(?:diffusion_)?(\d{1,9})_|\bbs=(\d{1,9})")
_RANK_LABEL = re.compile(r"^\[[^\]]+\]|rank[ _-]?\d+", re.IGNORECASE)
_AMD = re.compile(r"\b(AMD|Radeon|Instinct|gfx\d)", re.IGNORECASE)
_NVIDIA = re.compile(r"\b(NVIDIA|Tesla|GeForce|Quadro)", re.IGNORECASE)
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
    strides: msgspec.Raw = msgspec.field(default=_EMPTY, name="Input Strides")
    values: msgspec.Raw = msgspec.field(default=_EMPTY, name="Concrete Inputs")

    @property
    def link(self) -> int:
        return NO_CORRELATION if self.correlation is None else self.correlation


class _Distributed(msgspec.Struct):
    rank: int | None = None


class _Properties(msgspec.Struct, rename="camel"):
    name: str = ""
    compute_major: int = 0
    compute_minor: int = 0
    num_sms: int | None = None
    warp_size: int | None = None
    total_global_mem: int | None = None


class _Header(msgspec.Struct):
    distributed: _Distributed | None = msgspec.field(default=None, name="distributedInfo")
    hip_runtime_version: object = None
    cuda_runtime_version: object = None


_EVENTS = msgspec.json.Decoder(list[_Event], strict=False)
_DEVICES = msgspec.json.Decoder(list[msgspec.Raw])
_ARGS = msgspec.json.Decoder(_Args | None, strict=False)


def read_kineto(path: Path) -> list[Timeline]:
    """One for each rank that was merged into the file, since each numbers its launches for itself."""
    stream = JsonStream(path, {"traceEvents": _EVENTS, "": _EVENTS, "deviceProperties": _DEVICES})
    readers: defaultdict[str, _Reader] = defaultdict(_Reader)
    handlers_of: dict[_Id, dict[str, Any]] = {}
    gpu, has_header = None, False
    for key, batch in stream:
        has_header = bool(key)
        if key == "deviceProperties":
            gpu = gpu or _first_gpu(batch)
            continue
        for event in batch:
            if (handlers := handlers_of.get(event.pid)) is None:
                label = _RANK_LABEL.search(str(event.pid))
                handlers = handlers_of[event.pid] = readers[label[0] if label else ""].handlers
            if handler := handlers.get(event.cat):
                try:
                    handler(event)
                except msgspec.DecodeError as error:
                    stream.skip(f"in an event's args, {describe_json_error(error)}", was_read=True)
    header = stream.outline(_Header) if has_header else _Header()
    timelines = []
    for name, reader in readers.items():
        timeline = reader.timeline
        timeline.label = name
        timeline.rank = header.distributed.rank if header.distributed else None
        timeline.vendor = _vendor(header, gpu) or timeline.vendor
        timeline.device = _device(gpu, timeline.vendor) if gpu else None
        timelines.append(timeline)
    timelines = [timeline for timeline in timelines if timeline.kernels] or timelines[:1] or [Timeline()]
    timelines[0].warnings += stream.warnings
    return timelines


def _first_gpu(devices: list[msgspec.Raw]) -> _Properties | None:
    try:
        return msgspec.json.decode(devices[0], type=_Properties, strict=False) if devices else None
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None


def _vendor(header: _Header, gpu: _Properties | None) -> Vendor | None:
    if header.hip_runtime_version or (gpu and (_AMD.search(gpu.name) or gpu.warp_size == 64)):
        return "amd"
    return "nvidia" if header.cuda_runtime_version or (gpu and _NVIDIA.search(gpu.name)) else None


def _device(gpu: _Properties, vendor: Vendor | None) -> Device:
    version = f"{gpu.compute_major}{gpu.compute_minor}"
    arch = {"94": "gfx942", "95": "gfx950"}.get(version) if vendor == "amd" else f"sm_{version}"
    return Device(
        name=gpu.name,
        arch=arch if vendor and gpu.compute_major else None,
        compute_units=gpu.num_sms,
        memory_bytes=gpu.total_global_mem,
    )


@cache
def _needs_details(operator: str) -> bool:
    """The values of torch's small operators, such as offsets, would make most calls distinct."""
    is_users = not re.match(
        r"aten::|autograd::|_?c10d|record_param_comms|triton_(poi|red|per|tem)_", operator
    )
    return is_users or bool(re.search(r"mm|linear|attention|attn|mha|moe", operator, re.IGNORECASE))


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
        self.handlers = {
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
        details = (bytes(args.strides), bytes(args.values)) if _needs_details(event.name) else ()
        self._span(
            event, Operator(event.name, bytes(args.dims), bytes(args.types), bool(args.kernel_file), *details)
        )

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
        self.timeline.vendor = "amd" if name.startswith("hip") else self.timeline.vendor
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
