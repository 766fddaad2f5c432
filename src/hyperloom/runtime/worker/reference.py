"""What the original does on one trial, and whether a variant does the same."""

import functools
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from hyperloom.runtime.requests import Trial
from hyperloom.runtime.values import leaves_of, tensors_in
from hyperloom.runtime.worker.buffers import as_integers, bytes_of, is_poison
from hyperloom.runtime.worker.compare import Leeway, has_signal, is_identical, mismatch, what_would_pass
from hyperloom.runtime.worker.launch_log import Work
from hyperloom.runtime.worker.trials import SCALES, Inputs

_CHAINED_PRODUCTS = re.compile(r"\.dot\(.*\bexp2?\(.*\.dot\(", re.DOTALL)


@dataclass(frozen=True)
class Outcome:
    result: Any
    storages: list[Any]
    """After the call. One that did not change is the input itself."""
    work: Work
    overrun: int
    reuses_result: bool
    created_bytes: int


@dataclass(frozen=True)
class Reference:
    inputs: Inputs
    first: Outcome
    again: Outcome
    trial: Trial

    @functools.cached_property
    def leeway(self) -> Leeway:
        """Attention rounds its weights to 16 bits between its products, and other tiles round otherwise."""
        chained = [launch for text, launch in self.first.work.launches if _CHAINED_PRODUCTS.search(text)]
        dtypes = {each.dtype for launch in chained for each in launch.tensors.values()}
        narrow = next((getattr(torch, each) for each in ("bfloat16", "float16") if each in dtypes), None)
        return Leeway(self.trial.kind in SCALES, narrow)

    @functools.cached_property
    def written(self) -> list[int]:
        return [
            index for index, each in enumerate(self.first.storages) if each is not self.inputs.storages[index]
        ]

    def outputs(self, result: Any, storages: list[Any]) -> list[Any]:
        """The tensors returned, then the arguments that the original writes to."""
        changed = {storages[index].untyped_storage().data_ptr() for index in self.written}
        arguments = [
            each for each in self.inputs.tensors(storages) if each.untyped_storage().data_ptr() in changed
        ]
        arrays = [
            torch.from_numpy(leaf.copy())
            for leaf in leaves_of(result)
            if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biufc"
        ]
        return [*tensors_in(result), *arrays, *arguments]

    def blindness(self, idle: Outcome | None) -> str | None:
        """`idle` is the original's outcome with its Triton launches left out."""
        pairs = zip(
            *(self.outputs(each.result, each.storages) for each in (self.first, self.again)), strict=True
        )
        lively = [(expected, again) for expected, again in pairs if has_signal(expected)]
        for expected, again in lively:
            if passing := what_would_pass(expected, again, self.leeway):
                return f"the original varies so much from run to run that {passing} would pass"
        # A kernel that reads nothing gives the same on any input, so its zeros are the whole truth.
        if not lively and any("load(" in text or not each.grid for text, each in self.first.work.launches):
            return "the original gives nothing but zeros or NaNs, so zeros would pass"
        if idle and not self.mismatch(idle):
            return "the kernel changes nothing that the caller can see, so leaving it out would pass"
        return None

    def mismatch(self, actual: Outcome) -> str | None:
        expected = self.first
        if actual.overrun > expected.overrun:
            return f"it writes {actual.overrun} bytes past the ends of its buffers"
        if found := mismatch(expected.result, self.again.result, actual.result, "the result", self.leeway):
            return found
        if actual.reuses_result and not expected.reuses_result:
            return "it returns the same buffer from every call, which overwrites the earlier result"
        for index, (want, got) in enumerate(zip(expected.storages, actual.storages, strict=True)):
            if want is not got and not torch.equal(want, got) and (found := self._in_storage(index, actual)):
                return found
        return None

    def is_identical(self, actual: Outcome) -> bool:
        return is_identical([self.first.result, self.first.storages], [actual.result, actual.storages])

    def changes(self) -> list[tuple[Any, Any]]:
        """Each new tensor that it returns and each argument that it writes, with where that shows."""
        before, after = (
            self.outputs(None, list(each)) for each in (self.inputs.storages, self.first.storages)
        )
        given = {each.untyped_storage().data_ptr() for each in after}
        made = (
            each for each in tensors_in(self.first.result) if each.untyped_storage().data_ptr() not in given
        )
        return [(new, ~is_poison(new) & (as_integers(new) != 0)) for new in made] + [
            (new, as_integers(old) != as_integers(new)) for old, new in zip(before, after, strict=True)
        ]

    def _in_storage(self, index: int, actual: Outcome) -> str | None:
        want = self.first.storages[index]
        differing = [
            each if place != index else want != actual.storages[index]
            for place, each in enumerate(self.first.storages)
        ]
        every = (self.first.storages, self.again.storages, actual.storages, differing)
        for number, (view, repeat, result, marks) in enumerate(
            zip(*map(self.inputs.tensors, every), strict=True), 1
        ):
            if view.untyped_storage().data_ptr() != want.untyped_storage().data_ptr():
                continue
            found = mismatch(view, repeat, result, f"tensor argument {number}", self.leeway)
            # An output that is used again may hold the answer already, though never among random values.
            if index not in self.written and (found or self.trial.kind == "random"):
                return f"it writes to tensor argument {number}, which the original leaves as it was"
            if found:
                return found
            bytes_of(marks).fill_(0)
        count = int(differing[index].sum())
        return f"{count} bytes beside its tensor arguments differ from the original's" if count else None
