"""Calls the original or a variant on a recorded case."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from hyperloom.runtime import blobs
from hyperloom.runtime.cpu import hazards
from hyperloom.runtime.fusion.forms import form_of
from hyperloom.runtime.fusion.objects import with_objects
from hyperloom.runtime.fusion.watching import Listing
from hyperloom.runtime.loading.loader import module_at
from hyperloom.runtime.native.functions import Loaded
from hyperloom.runtime.requests import ChainForm, Checked, Overlay, Setup, Trial
from hyperloom.runtime.values import is_index, rebuild, tensors_in
from hyperloom.runtime.wire import LONGEST_GRID_AXIS, Case
from hyperloom.runtime.worker import integrity, offsets, pickers
from hyperloom.runtime.worker.autotuners import Autotuners
from hyperloom.runtime.worker.buffers import MOST_FENCED, POISON, Arena, poisoning_natively
from hyperloom.runtime.worker.callees import import_classes, load_callee
from hyperloom.runtime.worker.launch_log import Handling, LaunchLog, Work
from hyperloom.runtime.worker.reference import Outcome, Reference
from hyperloom.runtime.worker.trials import Inputs, derive
from hyperloom.runtime.worker.waiting import WAITS

CHEAP_CASE_BYTES = 16 << 20
KEPT_REFERENCES = 64


class UnsuitedError(Exception):
    """A trial's inputs cannot be made from this case. The judge asks for many such."""


class CaseRunner:
    def __init__(self, case: Case, setup: Setup, log: LaunchLog) -> None:
        self.case, self._setup, self._log = case, setup, log
        self._gpu = "cuda" if setup.mode == "gpu" else "cpu"
        folder, with_payloads = Path(setup.blobs), setup.mode != "compile"
        self.recorded = Inputs(
            case.arguments, [blobs.read(each, folder, self._gpu, with_payloads) for each in case.storages]
        )
        self._references: dict[Trial, Reference] = {}
        self._libraries: dict[tuple[Any, int], Loaded] = {}

    def load(self, overlay: Overlay, copy: int = 0) -> Any:
        """A function of the case's arguments. A bare launch also takes its grid, which is not among them."""
        callee, key = self.case.callee, (tuple(overlay.items()), copy)
        loaded = self._libraries.get(key) or load_callee(self.case, overlay, self._setup, copy)
        if callee.kind == "native":
            self._libraries[key] = loaded

        def call(inputs: Inputs, args: Any, kwargs: Any) -> Any:
            if callee.kind == "launch":
                return loaded.function(inputs.grid or self.case.launch.grid, *args, **kwargs)
            if not callee.is_triton:
                self._log.note("".join(loaded.changes), self.case.launch)
            return loaded.function(*args, **kwargs)

        return call

    def bind(
        self,
        function: Any,
        inputs: Inputs,
        storages: Sequence[Any],
        handling: Handling = "note",
        autotuners: Autotuners | None = None,
    ) -> Any:
        args, kwargs = rebuild(inputs.arguments, storages, self._gpu)
        if self.case.callee.chain:
            args = with_objects(args, module_at)
        is_amd = self._setup.target.backend == "hip"
        sizes = offsets.sizes_of(self.case, inputs.arguments, storages) if is_amd else {}

        def call() -> Any:
            if is_amd:
                offsets.follow(sizes)
            self._log.follow(autotuners or Autotuners(self.case, self._gpu == "cuda"), handling)
            return function(inputs, args, kwargs)

        return call

    def inputs(self, trial: Trial) -> Inputs:
        payloads = [storage.payload for storage in self.case.storages]
        try:
            return derive(self.recorded, payloads, trial, self._gpu, self._setup.mode != "compile")
        except ValueError as error:
            raise UnsuitedError(str(error)) from None

    def reference(self, trial: Trial) -> Reference:
        if trial in self._references:
            return self._references[trial]
        inputs, original = self.inputs(trial), self.load({})
        first = self.run(original, inputs, trial)
        if trial == Trial() and not (first.work.repeats(self.case.launch) and self._repeats_its_operators()):
            raise RuntimeError(
                "it does not repeat the recorded launch, so it depends on more than its arguments"
            )
        reference = Reference(
            inputs, first, self.run(original, inputs, trial) if self._gpu == "cuda" else first, trial
        )
        is_cheap = sum(map(len, inputs.storages)) < CHEAP_CASE_BYTES and (
            self._gpu == "cpu" or not trial.sizes
        )
        if trial == Trial() or (is_cheap and len(self._references) < KEPT_REFERENCES):
            self._references[trial] = reference
        return reference

    def form(self, may_broadcast: bool) -> ChainForm:
        assert self.case.callee.chain
        function = load_callee(self.case, {}, self._setup).function
        import_classes(self.case)  # Or the trace would see what their modules run on import.
        arguments, _ = rebuild(self.recorded.arguments, self.recorded.storages, self._gpu)
        return form_of(
            self.case.callee.chain,
            arguments,
            lambda args: function(*with_objects(args, module_at)),
            may_broadcast,
        )

    def _repeats_its_operators(self) -> bool:
        if not self.case.callee.chain:
            return True
        call = self.bind(
            self.load({}), self.recorded, [each.clone() for each in self.recorded.storages], "unwatched"
        )
        with Listing() as listing:
            call()
        return tuple(listing.steps) == self.case.launch.operators

    def check(self, overlay: Overlay, trial: Trial, config: int | None = None) -> Checked:
        reference = self.reference(trial)
        checked = self.check_against(reference, overlay, config)
        # Its first call may have compiled the kernel on another line.
        if self.case.launch.is_precompiled and not checked.mismatch:
            return self.check_against(reference, overlay, config)
        return checked

    def check_against(self, reference: Reference, overlay: Overlay, config: int | None = None) -> Checked:
        shipped = frozenset(reference.first.work.autotuners.met)
        autotuners = Autotuners(self.case, self._gpu == "cuda", shipped, config)
        pickers.asked.clear()
        with integrity.watching(), contextlib.closing(autotuners):
            actual = self.run(self.load(overlay), reference.inputs, reference.trial, autotuners=autotuners)
        changes = [actual.work.change_from(each.work) for each in (reference.first, reference.again)]
        added = actual.work.hazards - reference.first.work.hazards
        fault = reference.mismatch(actual) or min(added, default=None)
        is_exact = not fault and reference.is_identical(actual)
        if self.case.is_deterministic and not fault and not is_exact:
            fault = "its bits are not the original's, and the workload asks for deterministic results"
        return Checked(
            fault,
            "none" if "none" in changes else changes[0],
            is_exact,
            tuple(launch for _, launch in actual.work.launches),
            autotuners.most_configs,
            pickers.counts_asked(self.case.site.pick),
            actual.created_bytes - reference.first.created_bytes,
        )

    def run(
        self,
        function: Any,
        inputs: Inputs,
        trial: Trial,
        echoes: bool = False,
        handling: Handling = "note",
        autotuners: Autotuners | None = None,
    ) -> Outcome:
        # Arithmetic can leave a NaN as it was, so one trial has fences that any update changes.
        fence = 0 if echoes else 0x3C if trial.kind == "random" else POISON
        # Only torch writes a chain's temporaries, which would fill the GPU if each had to stay.
        arena = Arena(fence, 0 if self.case.callee.chain else MOST_FENCED)
        # A resized call may overrun a table. A -1 then leads into another fence, and not to a crash.
        tables = _addresses(list(filter(is_index, inputs.tensors()))) if trial.sizes and not echoes else set()
        storages = []
        for content in inputs.storages:
            value = POISON if content.untyped_storage().data_ptr() in tables else fence
            storages.append(arena.allocate(len(content), content.device, inputs.fence, value))
            if echoes:
                arena.echo(content)
        autotuners = autotuners or Autotuners(self.case, self._gpu == "cuda")
        call, results = self.bind(function, inputs, storages, handling, autotuners), []
        watch = hazards.Watch(arena.edges, trial.is_reversed)
        is_native = self.case.callee.kind == "native"
        # A refilled trial is a second call on the same tensors, which exposes whatever the first one cached.
        for contents in [self.recorded, inputs] if trial.kind == "refilled" else [inputs]:
            for storage, content in zip(storages, contents.storages, strict=True):
                storage.copy_(content)
            torch.manual_seed(0)
            with (
                hazards.watching(watch),
                arena,
                poisoning_natively() if is_native else contextlib.nullcontext(),
            ):
                results.append(call())
            if self._gpu == "cuda":
                torch.cuda.synchronize()
        after = [
            old if torch.equal(old, new) else new for old, new in zip(inputs.storages, storages, strict=True)
        ]
        reused = _addresses(results[:-1]) & _addresses(results[-1]) - _addresses(storages)
        longest = max((axis for _, launch in self._log.launches for axis in launch.grid[1:]), default=0)
        if longest > LONGEST_GRID_AXIS and self._setup.target.backend == "cuda":
            watch.found.add(f"an axis of its grid is longer than {LONGEST_GRID_AXIS}")
        if self._log.has_waiting:
            watch.found.add(WAITS)
        work = Work(self._log.launches, arena.operations, frozenset(watch.found), autotuners)
        return Outcome(
            results[-1], after, work, arena.overrun(), bool(reused), arena.created_bytes // len(results)
        )


def _addresses(value: Any) -> set[int]:
    return {
        each.untyped_storage().data_ptr()
        for each in tensors_in(value)
        if type(each) is torch.Tensor and each.layout == torch.strided and each.numel()
    }
