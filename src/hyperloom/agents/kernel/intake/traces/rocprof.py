"""rocprofv3's JSON output. It has device kernels, but no stacks and no shapes."""

from pathlib import Path
from typing import Annotated

import msgspec

from hyperloom.agents.kernel.intake.formats import ROCPROF_ROOT
from hyperloom.agents.kernel.intake.json_stream import JsonStream
from hyperloom.agents.kernel.intake.traces.timeline import NO_CORRELATION, Lane, Numbering, Timeline

_Nanoseconds = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class _Handle(msgspec.Struct, frozen=True, gc=False):
    handle: int = 0


class _DispatchInfo(msgspec.Struct, gc=False):
    kernel_id: int
    agent_id: _Handle = _Handle()
    queue_id: _Handle = _Handle()


class _Span(msgspec.Struct, gc=False):
    start_timestamp: _Nanoseconds
    end_timestamp: _Nanoseconds

    @property
    def duration_us(self) -> float:
        return (self.end_timestamp - self.start_timestamp) / 1000


class _Dispatch(_Span, gc=False):
    dispatch_info: _DispatchInfo


class _Symbol(msgspec.Struct, gc=False):
    kernel_id: int
    kernel_name: str = ""
    demangled_kernel_name: str = ""
    formatted_kernel_name: str = ""


_DECODERS: dict[str, msgspec.json.Decoder[object]] = {
    "kernel_dispatch": msgspec.json.Decoder(list[_Dispatch], strict=False),
    "kernel_symbols": msgspec.json.Decoder(list[_Symbol], strict=False),
    "memory_copy": msgspec.json.Decoder(list[_Span], strict=False),
}


def kernel_name(symbol: str) -> str:
    """Without the mark of a kernel descriptor."""
    return symbol.removesuffix(" [clone .kd]").removesuffix(".kd")


def read_rocprof(path: Path) -> Timeline:
    timeline = Timeline(vendor="amd")
    kernels = timeline.kernels
    names: dict[str, str] = {}
    # Each process has its own pair of arrays and its own ids, and symbols may follow dispatches.
    arrays_seen = dict.fromkeys(_DECODERS, 0)
    previous = ""
    stream = JsonStream(path, _DECODERS, enter=ROCPROF_ROOT)
    for key, batch in stream:
        arrays_seen[key] += key != previous
        previous, process = key, arrays_seen[key]
        for item in batch:
            if isinstance(item, _Symbol):
                name = item.demangled_kernel_name or item.formatted_kernel_name or item.kernel_name
                names[f"{process}.{item.kernel_id}"] = kernel_name(name)
            elif isinstance(item, _Dispatch):
                info = item.dispatch_info
                lane = Lane(info.agent_id.handle, (process, info.queue_id.handle))
                start = item.start_timestamp / 1000
                kernels.add(f"{process}.{info.kernel_id}", lane, start, item.duration_us, NO_CORRELATION)
            else:
                timeline.copy_time_us += max(0.0, item.duration_us)

    timeline.warnings += stream.warnings
    by_name: Numbering[str] = Numbering()
    renumbered = [by_name[names.get(key) or f"(unnamed kernel {key})"] for key in kernels.names]
    kernels.names = by_name
    for row, number in enumerate(kernels.name):
        kernels.name[row] = renumbered[number]
    return timeline
