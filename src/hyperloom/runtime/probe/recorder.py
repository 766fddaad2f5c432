"""Records calls to the hot kernels' launchers, with the arguments as they were before the call."""

import dataclasses
import sys
import threading
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import torch
from triton.compiler import CompiledKernel

from hyperloom.runtime.attributes import can_be_recorded, described_arguments, syntax_of
from hyperloom.runtime.blobs import Keeper
from hyperloom.runtime.findings import Findings, Plan, Tally
from hyperloom.runtime.frames import real_path, upwards
from hyperloom.runtime.kernels import definition_of, is_at_top_level
from hyperloom.runtime.launchers import site_of
from hyperloom.runtime.launches import Call
from hyperloom.runtime.objects import described
from hyperloom.runtime.probe.cases import CallGroup, CaseCollector, Key, Line, Snapshot, by_kernel
from hyperloom.runtime.probe.choosers import Choosers, is_given_its_config
from hyperloom.runtime.probe.lookups import Lookups
from hyperloom.runtime.probe.observer import Observer
from hyperloom.runtime.values import Span, UnstorableError, flatten, signature
from hyperloom.runtime.wire import CalleeKind, Host, Launch, Pick, Site

GRAPH_COPY_BYTES = 16 << 20
"""A graph gets a copy node for storages up to this size. Larger ones are read after the replay."""


@dataclass
class Pending:
    """A call on its way to its launches, or held in a graph."""

    key: Key
    group: CallGroup | None = None
    snapshot: Snapshot | None = None
    in_graph: tuple[Any, list[Span]] | None = None
    calls: Counter[Line] = field(default_factory=Counter)
    launches: dict[Line, tuple[Site, Launch]] = field(default_factory=dict)


@dataclass
class Choosing:
    """A call of a chooser."""

    entry: Pending
    pick: Pick | None = None
    launched: set[str] = field(default_factory=set)


class Recorder(Observer):
    def __init__(self, plan: Plan, hold: Callable[[], None], folder: Path) -> None:
        super().__init__(plan, hold)
        self._folder, self._kernels = folder, frozenset(plan.kernels)
        self._launcher_files: dict[str, set[str]] = {}
        """By the function's name. A factory or their caller may supply the kernel, which they never name."""
        for launcher in plan.launchers:
            self._launcher_files.setdefault(launcher.function, set()).add(launcher.path)
        self._not_launchers: set[CodeType] = set()
        # Not reset in a forked child, which inherits the framework's caches too.
        self._choosers = Choosers()
        self._lookups = Lookups(lambda: self._entries, self._choosers.on_lookup)
        threading.settrace(self._on_call)
        sys.settrace(self._on_call)
        if plan.execution == "gpu":
            self._follow_graphs()

    def reset(self) -> None:
        super().reset()
        self._keeper = Keeper(self.plan.cap_bytes, with_payloads=self.plan.execution != "skip")
        self._collector = CaseCollector()
        self._entries: dict[FrameType | int, Pending] = {}
        self._choosing: dict[FrameType, Choosing] = {}
        self._capturing: dict[Key, Pending] | None = None
        self._has_replayed = False
        self._launches, self._warm_up = Counter[str](), Counter[str]()
        self._obstacles: dict[str, str] = {}

    def forget_start_up(self) -> None:
        super().forget_start_up()
        self._collector.discard()
        self._choosers.forget_start_up()
        self._launches, self._warm_up = Counter[str](), Counter[str]()

    def _on_call(self, frame: FrameType, event: str, _: Any) -> Any:
        code = frame.f_code
        if code.co_name in self._choosers.names and self._follow_choice(frame):
            frame.f_trace_lines = False
            return self._on_return
        if self._kernels.isdisjoint(code.co_names):
            files = self._launcher_files.get(code.co_name)
            if not files or real_path(code.co_filename) not in files:
                return None
        if code in self._not_launchers:
            return None
        if not can_be_recorded(frame):
            self._not_launchers.add(code)
            return None
        try:
            arguments = described_arguments(frame, True)
            self._entries[frame] = self._begin("triton", code, arguments)
        except UnstorableError:
            return None
        frame.f_trace_lines = False
        return self._on_return

    def _follow_choice(self, frame: FrameType) -> bool:
        """Whether it is a chooser's call, which is now being recorded."""
        code = frame.f_code
        if asked := self._choosers.on_call(frame, self._choosing):
            choosing = self._choosing[asked[0]]
            choosing.pick = choosing.pick or asked[1]
        # A function that also launches for itself stays a launcher.
        if not self._choosers.is_chooser(code) or not self._kernels.isdisjoint(code.co_names):
            return False
        try:
            self._choosing[frame] = Choosing(self._begin("triton", code, described_arguments(frame, False)))
        except UnstorableError as error:
            self._choosers.give_up(code, f"cannot be recorded, as {error}")
        return frame in self._choosing

    def _on_return(self, frame: FrameType, event: str, _: Any) -> Any:
        if event == "return":
            self._entries.pop(frame, None)
            self._choosing.pop(frame, None)
            self._lookups.on_return(frame)
        return self._on_return

    def enter(self, call: Call) -> None:
        name = call.function.__code__.co_name
        if name not in self._kernels or call.caller in self._entries:
            return
        if sys.gettrace() is None:  # Autograd's threads are not started by Python.
            sys.settrace(self._on_call)
        code = call.caller.f_code
        self._launcher_files.setdefault(code.co_name, set()).add(real_path(code.co_filename))
        try:
            if not is_at_top_level(call.function) or isinstance(call.written.kernel, CompiledKernel):
                raise UnstorableError(f"neither `{code.co_name}` nor its launch can be repeated on its own")
            origin = (call.function, code, call.caller.f_lineno)
            grid = None if callable(call.grid) else tuple(call.grid)
            arguments = (described(call.written.args), described(call.written.kwargs))
            self._entries[id(call)] = self._begin("launch", origin, arguments, grid)
        except UnstorableError as error:
            self._obstacles[name] = str(error)

    def launch(self, call: Call, run: Callable[..., Any]) -> Any:
        name = call.function.__code__.co_name
        if name not in self._kernels:
            return super().launch(call, run)
        entry = self._entries.pop(id(call), None) or self._entries.get(call.caller)
        self._lookups.on_launch(call)
        compiled = super().launch(call, run)

        def describe() -> Launch:
            on_gpu = self.plan.execution == "gpu"
            return dataclasses.replace(call.describe(), symbol=compiled.name if on_gpu else "")

        self._count(
            (name, (call.caller.f_lineno, definition_of(call.function))), entry, call.caller, describe
        )
        if self.plan.records_choosers:
            self._choosers.on_launch(call)
            self._count_choice(name, call, describe)
        return compiled

    def _count_choice(self, name: str, call: Call, describe: Callable[[], Launch]) -> None:
        """Once for each call of the chooser, and under a name that no tally has."""
        if not self._choosing or not is_given_its_config(call):
            return
        frame = next((each for each in upwards(call.caller) if each in self._choosing), None)
        if frame and (choosing := self._choosing[frame]).pick and name not in choosing.launched:
            choosing.launched.add(name)
            line = f"{name} by choice", definition_of(call.function)
            self._count(line, choosing.entry, frame, describe, choosing.pick)

    def _execute(self, call: Call, run: Callable[..., Any]) -> Any:
        if self.plan.execution != "interpret":
            return super()._execute(call, run)
        tracer = sys.gettrace()
        sys.settrace(None)  # The interpreter makes millions of calls, and none is to a launcher.
        try:
            return super()._execute(call, run)
        finally:
            sys.settrace(tracer)

    def _count(
        self,
        line: Line,
        entry: Pending | None,
        caller: FrameType,
        describe: Callable[[], Launch],
        pick: Pick | None = None,
    ) -> None:
        if self._capturing is None:
            self._launches[line[0]] += 1
        if entry and entry.in_graph:
            entry.calls[line] += 1
            entry.launches.setdefault(line, (_site(caller, entry, pick), describe()))
        elif entry and entry.group:
            entry.group.calls[line] += 1
            if entry.snapshot and line not in entry.launches:
                entry.launches[line] = _site(caller, entry, pick), describe()
                entry.group.replace(line, entry.snapshot, *entry.launches[line])

    def _begin(self, kind: CalleeKind, origin: Hashable, arguments: Any, grid: Any = None) -> Pending:
        self.follow_traffic()
        key = Key(kind, origin, signature((arguments, grid)), signature((arguments, grid), coarse=True))
        if self._capturing is not None:
            if key not in self._capturing:
                tree, spans = flatten(arguments)
                self._capturing[key] = Pending(key, in_graph=(tree, list(map(_copied_by_graph, spans))))
            return self._capturing[key]
        group = self._collector.group(key)
        is_due = group and group.enter(key)
        return Pending(key, group, Snapshot.of(*flatten(arguments), self._keeper) if is_due else None)

    def _follow_graphs(self) -> None:
        """A launcher under graph replay never sees real data, so its arguments are read after replays."""
        graph = torch.cuda.CUDAGraph
        begin, end, replay = graph.capture_begin, graph.capture_end, graph.replay

        def capture_begin(this: Any, *args: Any, **kwargs: Any) -> None:
            begin(this, *args, **kwargs)
            self._capturing = this.hyperloom_entries = {}

        def capture_end(this: Any) -> None:
            captured, self._capturing = self._capturing or {}, None
            end(this)
            self._warm_up += self._collector.discard(set(captured) if self._has_replayed else None)

        def replay_and_read(this: Any) -> None:
            replay(this)
            if self._capturing is None:
                self._has_replayed = True
                for entry in getattr(this, "hyperloom_entries", {}).values():
                    self._read_replay(entry)

        graph.capture_begin, graph.capture_end, graph.replay = capture_begin, capture_end, replay_and_read

    def _read_replay(self, entry: Pending) -> None:
        self._launches += by_kernel(entry.calls)
        group = self._collector.group(entry.key) if entry.calls else None
        if group and entry.in_graph:
            group.calls += entry.calls
            if group.enter(entry.key):
                snapshot = Snapshot.of(*entry.in_graph, self._keeper)
                for line, (site, launch) in entry.launches.items():
                    group.replace(line, snapshot, site, launch)

    def findings(self, host: Host) -> Findings:
        tallies = {
            name: Tally(self._launches[name], self._warm_up[name], self._obstacles.get(name))
            for name in self._kernels
        }
        written = self._collector.write(self._folder)
        chosen, warnings = self._choosers.whole(written)
        cases = (*(self._lookups.added_to(each) for each in written if not each.site.pick), *chosen)
        found = super().findings(host)
        return dataclasses.replace(found, cases=cases, tallies=tallies, warnings=(*found.warnings, *warnings))


def _site(caller: FrameType, entry: Pending, pick: Pick | None) -> Site:
    found = syntax_of(caller.f_code) if entry.key.kind == "triton" else None
    return dataclasses.replace(site_of(caller), owner=found[0] if found else "", pick=pick)


def _copied_by_graph(span: Span) -> Span:
    if span.data.is_cuda and span.data.numel() > GRAPH_COPY_BYTES:
        return span
    return dataclasses.replace(span, data=span.data.clone())
