"""Calls the original or a variant on a recorded case."""

import dataclasses
import functools
import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from hyperloom.runtime import blobs
from hyperloom.runtime.arguments import rebuild, tensors_in
from hyperloom.runtime.compare import has_signal, mismatch
from hyperloom.runtime.launches import Call, Watcher
from hyperloom.runtime.loader import Loader
from hyperloom.runtime.requests import Change, Checked, Overlay, Resources, Setup
from hyperloom.runtime.resources import resources_of
from hyperloom.runtime.wire import Case, Launch, Scalar

UNINITIALISED = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}


class Poison(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Fills new buffers, which might otherwise still hold the original's answer."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if getattr(func, "__name__", "") in UNINITIALISED:
            # All bits set is NaN in a float, and -1 in an integer.
            result.untyped_storage().fill_(0x80 if "fnuz" in str(result.dtype) else 0xFF)
        return result


class Witness(Watcher):
    """Notes what a call launches. Autotuners take the config that they took in the workload."""

    def __init__(self, setup: Setup) -> None:
        self.mode = setup.mode
        self.case: Case | None = None
        self.launches: list[tuple[str, Launch]] = []
        self.resources: list[Resources] = []

    def follow(self, case: Case) -> None:
        self.case, self.launches, self.resources = case, [], []

    def launch(self, call: Call, run: Callable[..., Any]) -> Any:
        launch = call.describe()
        self.launches.append((_source(call.function), launch))
        if self.mode != "compile":
            return run()
        compiled = run(warmup=True)
        self.resources.append(resources_of(compiled, math.prod(launch.grid)))
        return compiled

    def autotune_trial(self, run: Callable[[], list[float]]) -> list[float]:
        return run() if self.mode == "gpu" else [0.0]

    def autotuned_choice(self, call: Call) -> dict[str, Scalar] | None:
        is_hot = self.case and self.case.launch.kernel.function == call.function.__code__.co_name
        return self.case.launch.autotuned if self.case and is_hot else None


@dataclass(frozen=True)
class Outcome:
    result: Any
    storages: list[Any]
    launches: list[tuple[str, Launch]]


class Replay:
    def __init__(self, case: Case, setup: Setup, witness: Witness) -> None:
        self.case, self._setup, self._witness = case, setup, witness
        self._gpu = "cuda" if setup.mode == "gpu" else "cpu"
        with_payloads = setup.mode != "compile"
        self.inputs = [
            blobs.read(each, Path(setup.blobs), self._gpu, with_payloads) for each in case.storages
        ]

    def load(self, overlay: Overlay) -> Callable[[list[Any]], Any]:
        """A private copy of the launcher, as a function of the storages that hold its arguments."""
        case, scratch = self.case, Path(self._setup.scratch)
        if case.level == "launcher":
            module = Loader(overlay, scratch, bare=case.site.function).module(Path(case.site.path))
            function = getattr(module, case.site.function)
        else:
            module = Loader(overlay, scratch).module(Path(case.launch.kernel.path))
            function = getattr(module, case.launch.kernel.function)[case.launch.grid]

        def call(storages: list[Any]) -> Any:
            args, kwargs = rebuild(case.arguments, storages, self._gpu)
            self._witness.follow(case)
            result = function(*args, **kwargs)
            return result if case.level == "launcher" else None

        return call

    def run(self, call: Callable[[list[Any]], Any]) -> Outcome:
        storages = [each.clone() for each in self.inputs]
        torch.manual_seed(0)
        with Poison():
            result = call(storages)
        if self._gpu == "cuda":
            torch.cuda.synchronize()
        shared = [
            old if torch.equal(old, new) else new for old, new in zip(self.inputs, storages, strict=True)
        ]
        return Outcome(result, shared, self._witness.launches)

    @functools.cached_property
    def original(self) -> Callable[[list[Any]], Any]:
        return self.load({})

    @functools.cached_property
    def reference(self) -> tuple[Outcome, Outcome]:
        first = self.run(self.original)
        recorded = self.case.launch
        if not any(_same_work(launch, recorded) for _, launch in first.launches):
            raise RuntimeError(
                "it does not repeat the recorded launch, so it must depend on more than its arguments"
            )
        return first, self.run(self.original) if self._gpu == "cuda" else first

    @property
    def written(self) -> list[int]:
        """The storages that the original changes."""
        return [
            index for index, each in enumerate(self.reference[0].storages) if each is not self.inputs[index]
        ]

    def check(self, overlay: Overlay) -> Checked:
        expected, again = self.reference
        actual = self.run(self.load(overlay)) if overlay else again
        tensors = self.case.launch.tensors.values()
        moved = sum(math.prod(each.shape) * getattr(torch, each.dtype).itemsize for each in tensors)
        difference = self._mismatch(expected, again, actual) if overlay else None
        return Checked(difference, _change(expected.launches, actual.launches), self._blindness, moved)

    @functools.cached_property
    def _blindness(self) -> str | None:
        expected, again = self.reference
        if unstable := self._mismatch(expected, expected, again):
            return f"the original disagrees with itself: {unstable}"
        changed = {expected.storages[index].data_ptr() for index in self.written}
        arguments = [each for each in self._views(expected) if each.untyped_storage().data_ptr() in changed]
        if not any(map(has_signal, [*tensors_in(expected.result), *arguments])):
            return "the original gives nothing but zeros or NaNs on it"
        return None

    def _views(self, outcome: Outcome) -> list[Any]:
        return list(tensors_in(rebuild(self.case.arguments, outcome.storages, self._gpu)))

    def _mismatch(self, expected: Outcome, again: Outcome, actual: Outcome) -> str | None:
        if found := mismatch(expected.result, again.result, actual.result, "the result"):
            return found
        for index, (want, got) in enumerate(zip(expected.storages, actual.storages, strict=True)):
            if want is got or torch.equal(want, got):
                continue
            outside = want != got
            views = zip(self._views(expected), self._views(again), self._views(actual), strict=True)
            for number, (view, repeat, result) in enumerate(views, 1):
                if view.untyped_storage().data_ptr() != want.data_ptr():
                    continue
                where = f"tensor argument {number}"
                if index not in self.written:
                    return f"{where} was written to, which the original only reads"
                if found := mismatch(view, repeat, result, where):
                    return found
                width = view.element_size()
                strides = [stride * width for stride in view.stride()]
                outside.as_strided((*view.shape, width), (*strides, 1), view.storage_offset() * width).fill_(
                    False
                )
            if outside.any():
                return f"{int(outside.sum())} bytes beside its tensor arguments differ from the original's"
        return None


@functools.lru_cache(maxsize=256)
def _source(function: Any) -> str:
    """A kernel's text without its decorators, followed by that of the device functions that it calls."""
    text = inspect.getsource(function)
    called = [
        getattr(function.__globals__.get(name), "__dict__", {}).get("fn")
        for name in function.__code__.co_names
    ]
    helpers = [each for each in called if inspect.isfunction(each) and each is not function]
    return text[text.index("def ") :] + "".join(map(_source, helpers))


def _same_work(one: Launch, other: Launch) -> bool:
    return all(
        getattr(one, part) == getattr(other, part) for part in ("grid", "constexprs", "options", "tensors")
    )


def _change(before: list[tuple[str, Launch]], after: list[tuple[str, Launch]]) -> Change:
    def work(launches: list[tuple[str, Launch]]) -> list[Any]:
        return [
            (text, each.grid, each.constexprs, list(map(dataclasses.astuple, each.tensors.values())))
            for text, each in launches
        ]

    if work(before) != work(after):
        return "code"
    return (
        "none" if [each.options for _, each in before] == [each.options for _, each in after] else "options"
    )
