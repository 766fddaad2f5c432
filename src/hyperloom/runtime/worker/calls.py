"""Calls the original or a variant on a recorded case."""

import contextlib
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from hyperloom.runtime import blobs
from hyperloom.runtime.cpu import assumptions
from hyperloom.runtime.launchers import tensor_type
from hyperloom.runtime.loading.loader import Loader
from hyperloom.runtime.native.functions import Loaded, load_entry
from hyperloom.runtime.requests import Checked, Overlay, Setup, Surveyed, Trial
from hyperloom.runtime.values import rebuild, tensors_in
from hyperloom.runtime.wire import Case
from hyperloom.runtime.worker import integrity
from hyperloom.runtime.worker.buffers import POISON, Arena, is_poison, poisoning_natively
from hyperloom.runtime.worker.compare import mismatch
from hyperloom.runtime.worker.launch_log import Handling, LaunchLog, Work
from hyperloom.runtime.worker.reference import Outcome, Reference
from hyperloom.runtime.worker.trials import Inputs, derive

CHEAP_CASE_BYTES = 16 << 20


@functools.lru_cache(maxsize=32)
def _load(
    path: str, name: str, files: tuple[tuple[str, str], ...], scratch: str, bare: str, copy: int
) -> Any:
    """Cached, so that state which a variant keeps from one case meets the next."""
    return getattr(Loader(dict(files), Path(scratch), bare).module(Path(path)), name)


def load_python(case: Case, overlay: Overlay, scratch: str, copy: int = 0) -> Any:
    files = tuple(overlay.items())
    if case.level == "launcher":
        return _load(case.site.path, case.site.function, files, scratch, case.site.function, copy)
    kernel = _load(case.launch.kernel.path, case.launch.kernel.function, files, scratch, "", copy)

    def launch(*args: Any, **kwargs: Any) -> None:
        kernel[case.launch.grid](*args, **kwargs)

    return launch


class CaseRunner:
    def __init__(self, case: Case, setup: Setup, log: LaunchLog) -> None:
        self.case, self._setup, self._log = case, setup, log
        self._gpu = "cuda" if setup.mode == "gpu" else "cpu"
        folder, with_payloads = Path(setup.blobs), setup.mode != "compile"
        self.recorded = Inputs(
            case.arguments, [blobs.read(each, folder, self._gpu, with_payloads) for each in case.storages]
        )
        self._references: dict[Trial, Reference] = {}
        self._loaded: dict[tuple[Any, int], Loaded] = {}

    def load(self, overlay: Overlay, copy: int = 0) -> Any:
        if self.case.launch.is_triton:
            return load_python(self.case, overlay, self._setup.scratch, copy)
        key = tuple(overlay.items()), copy
        if key not in self._loaded:
            self._loaded[key] = self._load_unhooked(overlay, copy)
        loaded = self._loaded[key]

        def call(*args: Any, **kwargs: Any) -> Any:
            self._log.note("".join(loaded.changes), self.case.launch)
            return loaded.function(*args, **kwargs)

        return call

    def _load_unhooked(self, overlay: Overlay, copy: int) -> Loaded:
        """No hook sees these launches, so what was loaded has to show what ran."""
        if not (entry := self.case.launch.entry):
            return Loaded(load_python(self.case, overlay, self._setup.scratch, copy), tuple(overlay.values()))
        if entry.library.has_device_code and self._gpu != "cuda":
            raise RuntimeError("device code needs a GPU")
        return load_entry(entry, overlay, Path(self._setup.builds), copy)

    def bind(
        self, function: Any, arguments: Any, storages: Sequence[Any], handling: Handling = "note"
    ) -> Any:
        args, kwargs = rebuild(arguments, storages, self._gpu)

        def call() -> Any:
            self._log.follow(self.case, handling)
            return function(*args, **kwargs)

        return call

    def inputs(self, trial: Trial) -> Inputs:
        return derive(self.recorded, [each.payload for each in self.case.storages], trial, self._gpu)

    def reference(self, trial: Trial) -> Reference:
        if trial in self._references:
            return self._references[trial]
        inputs, original = self.inputs(trial), self.load({})
        first = self._run(original, inputs, trial)
        if trial.kind == "recorded" and not first.work.repeats(self.case.launch):
            raise RuntimeError(
                "it does not repeat the recorded launch, so it depends on more than its arguments"
            )
        reference = Reference(
            inputs, first, self._run(original, inputs, trial) if self._gpu == "cuda" else first, trial
        )
        if trial.kind == "recorded" or self.case.size < CHEAP_CASE_BYTES:
            self._references[trial] = reference
        return reference

    def survey(self, trial: Trial) -> Surveyed:
        reference = self.reference(trial)
        first, refusal, blind = reference.first, None, None
        if trial.kind in ("ragged", "padded"):
            refusal = self._refusal(reference, trial)
        elif trial.kind in ("recorded", "random"):
            blind = reference.blindness(self._idle(reference, trial))
        if first.work.false_assumptions:
            refusal = refusal or _assumed_beyond(self.reference(Trial()).first, first)
        tensors = {each.data_ptr(): each for each in reference.inputs.tensors(first.storages)}
        tensors |= {each.data_ptr(): each for each in tensors_in(first.result)}
        launched = sum(each.nbytes for each in self.case.launch.tensors.values())
        return Surveyed(refusal, blind, min(launched, sum(each.nbytes for each in tensors.values())))

    def check(self, overlay: Overlay, trial: Trial) -> Checked:
        return self.check_against(self.reference(trial), overlay)

    def check_against(self, reference: Reference, overlay: Overlay) -> Checked:
        with integrity.watching():
            actual = self._run(self.load(overlay), reference.inputs, reference.trial)
        changes = [actual.work.change_from(each.work) for each in (reference.first, reference.again)]
        fault = _assumed_beyond(reference.first, actual) or reference.mismatch(actual)
        return Checked(fault, "none" if "none" in changes else changes[0])

    def _idle(self, reference: Reference, trial: Trial) -> Outcome | None:
        """The original without its Triton launches, unless it might index with what they left unwritten."""
        given = set(map(tensor_type, reference.inputs.tensors()))
        made = [
            each
            for _, launch in reference.first.work.launches
            for each in launch.tensors.values()
            if each not in given
        ]
        if self.case.launch.is_triton and not any(each.dtype in ("int32", "int64") for each in made):
            with contextlib.suppress(Exception):  # It may need what its kernels compute.
                return self._run(self.load({}), reference.inputs, trial, handling="skip")
        return None

    def _refusal(self, reference: Reference, trial: Trial) -> str | None:
        """An original that cannot take a shape rarely says so: it leaves its bounds, or skips a tail."""
        usual, first = self.reference(Trial()), reference.first
        if first.overrun:
            return "it writes out of bounds"
        if reference.mismatch(self._run(self.load({}), reference.inputs, trial, fence_value=0)):
            return "it reads out of bounds"
        expected, again, outputs = (
            each.outputs(outcome.result, outcome.storages)
            for each, outcome in ((usual, usual.first), (usual, usual.again), (reference, first))
        )
        if trial.kind == "padded":
            return mismatch(expected, again, outputs, "with padded rows its output")
        is_whole = len(outputs) == len(expected) and all(
            is_poison(old).any() or not is_poison(new).any()
            for old, new in zip(expected, outputs, strict=True)
        )
        return None if is_whole else "it leaves a part of its output unwritten"

    def _run(
        self,
        function: Any,
        inputs: Inputs,
        trial: Trial,
        fence_value: int | None = None,
        handling: Handling = "note",
    ) -> Outcome:
        # Arithmetic can leave a NaN as it was, so one trial has fences that any update changes.
        arena = Arena((0x3C if trial.kind == "random" else POISON) if fence_value is None else fence_value)
        storages = [arena.allocate(len(each), each.device, inputs.fence) for each in inputs.storages]
        call = self.bind(function, inputs.arguments, storages, handling)
        results = []
        assumptions.take_false()  # A call that raised may have left some.
        # A refilled trial is a second call on the same tensors, which exposes whatever the first one cached.
        for contents in [self.recorded, inputs] if trial.kind == "refilled" else [inputs]:
            for storage, content in zip(storages, contents.storages, strict=True):
                storage.copy_(content)
            torch.manual_seed(0)
            with arena, poisoning_natively() if self.case.launch.entry else contextlib.nullcontext():
                results.append(call())
            if self._gpu == "cuda":
                torch.cuda.synchronize()
        after = [
            old if torch.equal(old, new) else new for old, new in zip(inputs.storages, storages, strict=True)
        ]
        reused = _addresses(results[:-1]) & _addresses(results[-1]) - _addresses(storages)
        work = Work(self._log.launches, arena.operations, assumptions.take_false())
        return Outcome(results[-1], after, work, arena.overrun(), bool(reused))


def _assumed_beyond(usual: Outcome, other: Outcome) -> str | None:
    """The compiler may make anything of a false assumption, whatever the interpreter computed."""
    lines = other.work.false_assumptions - usual.work.false_assumptions
    return f"it assumes what is false, in `{min(lines)}`" if lines else None


def _addresses(value: Any) -> set[int]:
    return {
        each.untyped_storage().data_ptr()
        for each in tensors_in(value)
        if type(each) is torch.Tensor and each.numel()
    }
