"""Device activity, from torch.profiler."""

import bisect
import dataclasses
import math
import os
import threading
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from hyperloom.runtime.findings import Activity, Findings
from hyperloom.runtime.probe import marks

if TYPE_CHECKING:
    from hyperloom.runtime.probe.observer import Observer
    from hyperloom.runtime.probe.operator_log import OperatorLog


class Event(NamedTuple):
    start_ns: int
    duration_ns: int
    name: str
    launch_ns: int = 0
    """When the host asked for it."""


def start_profiler() -> Any:
    """What `torch.profiler` wraps. That one would import Inductor, which takes seconds."""
    return torch.autograd.profiler.profile(use_cpu=False, use_device="cuda", use_kineto=True).__enter__()


def stop_profiler(profiler: Any) -> list[Event]:
    torch.cuda.synchronize()
    profiler.__exit__(None, None, None)
    on_device, launches = [], dict[int, int]()
    for event in profiler.kineto_results.events():
        if event.device_type() != torch.autograd.DeviceType.CUDA:
            if "Graph" not in event.name():  # No operator runs when a graph is replayed.
                launches.setdefault(event.correlation_id(), event.start_ns())
        elif not event.is_user_annotation():
            on_device.append(event)
    return sorted(
        Event(each.start_ns(), each.duration_ns(), each.name(), launches.get(each.correlation_id(), 0))
        for each in on_device
    )


def in_traffic(events: list[Event]) -> list[Event]:
    """Without an engine's start-up and warm-up. Any other workload keeps all."""
    begun, ended = marks.time_ns("begun") or 0, marks.time_ns("ended") or math.inf
    return [event for event in events if begun <= (event.launch_ns or event.start_ns) <= ended]


class WorkloadActivity:
    """Profiles a process from its first use of the GPU. Starting sooner would break a later fork."""

    def __init__(self, hold: Callable[[], None]) -> None:
        self._hold = hold
        self._device: int | None = None
        self._reset()
        os.register_at_fork(after_in_child=self._reset)
        initialise, set_device = torch.cuda._lazy_init, torch._C._cuda_setDevice

        def initialise_and_start() -> None:
            initialise()
            if self._thread is None and torch.cuda.is_initialized():
                self._start()

        def follow_device(device: int) -> None:
            # Synchronising another rank's GPU would create a context on it.
            set_device(device)
            self._device = device

        def note_replay(graph: Any) -> None:
            self._replays_graphs = True
            replay(graph)

        torch.cuda._lazy_init, torch._C._cuda_setDevice = initialise_and_start, follow_device
        replay, torch.cuda.CUDAGraph.replay = torch.cuda.CUDAGraph.replay, note_replay

    def _reset(self) -> None:
        self._thread: threading.Thread | None = None
        self._started, self._stop = threading.Event(), threading.Event()
        self._events: list[Event] = []
        self._error: Exception | None = None
        self._replays_graphs = False

    def _start(self) -> None:
        # A profiler must stop on the thread that started it, and any thread may be the one that exits.
        self._thread = threading.Thread(target=self._profile, daemon=True)
        self._hold()
        self._thread.start()
        self._started.wait(60)

    def _profile(self) -> None:
        try:
            profiler = start_profiler()
            self._started.set()
            self._stop.wait()
            if self._device is not None:
                torch.cuda.set_device(self._device)
            self._events = stop_profiler(profiler)
        except Exception as error:
            self._error = error
            self._started.set()

    def add_to(self, findings: Findings, observer: "Observer | None", log: "OperatorLog | None") -> Findings:
        if self._thread is None:
            return findings
        self._stop.set()
        self._thread.join()
        self._events = in_traffic(self._events)
        trials = observer.autotuning_ns if observer else []
        names = {each.name for each in self._events}
        definitions = {name: observer.definition(name) if observer else None for name in names}
        calls, time_ns = Counter[tuple[str, int | None]](), Counter[tuple[str, int | None]]()
        for event in self._events:
            before = bisect.bisect(trials, event.start_ns, key=lambda trial: trial[0])
            if not before or event.start_ns > trials[before - 1][1]:
                is_sought = not definitions[event.name]
                key = event.name, log.use_at(event.launch_ns, event.name) if log and is_sought else None
                calls[key] += 1
                time_ns[key] += event.duration_ns
        activities = tuple(
            Activity(
                name,
                count,
                time_ns[name, use] / 1000,
                definitions[name],
                observer.launchers(name) if observer else (),
                use,
            )
            for (name, use), count in calls.items()
        )
        remarks = findings.warnings
        if self._error or (findings.activities and not activities):
            cause = self._error or "does the workload run a profiler of its own?"
            remarks += (f"torch.profiler saw nothing in process {os.getpid()}: {cause}",)
            activities = findings.activities
        return dataclasses.replace(
            findings, activities=activities, warnings=remarks, replays_graphs=self._replays_graphs
        )

    def time_before(self, moment_ns: int) -> dict[str, float]:
        """In microseconds, by kernel."""
        time_us: dict[str, float] = {}
        for event in self._events:
            if (event.launch_ns or event.start_ns) < moment_ns:
                time_us[event.name] = time_us.get(event.name, 0) + event.duration_ns / 1000
        return time_us
