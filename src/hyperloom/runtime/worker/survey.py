"""What the original does on a trial, and whether it can be the reference there."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

from hyperloom.runtime.launchers import tensor_type
from hyperloom.runtime.requests import Surveyed, Trial
from hyperloom.runtime.values import is_index, leaves_of, rebuild, tensors_in
from hyperloom.runtime.worker.buffers import is_poison
from hyperloom.runtime.worker.calls import CaseRunner
from hyperloom.runtime.worker.compare import mismatch
from hyperloom.runtime.worker.reference import Outcome, Reference
from hyperloom.runtime.worker.reindexing import sequence_tables

TINY = 2.0**-5


def survey(runner: CaseRunner, trial: Trial) -> Surveyed:
    reference, plain = runner.reference(trial), Trial(trial.kind, trial.number)
    launches = tuple(launch for _, launch in reference.first.work.launches)
    refusal = min(reference.first.work.hazards - runner.reference(Trial()).first.work.hazards, default=None)
    if trial != plain:
        usual = runner.reference(plain)
        refusal = refusal or _refusal(runner, reference, usual)
        is_whole = not refusal and _reaches_the_end(reference, usual)
        return Surveyed(refusal, None, 0, 0, reference.inputs.arguments, launches, is_whole)
    if trial.kind not in ("recorded", "random"):
        return Surveyed(refusal, None)
    mismatch(reference.first.result, reference.first.result, reference.first.result, "the result")
    blind = reference.blindness(_idle(runner, reference))
    if trial.kind == "random":
        return Surveyed(refusal, blind, launches=launches)
    moved, written = _traffic(runner)
    recorded = rebuild(runner.recorded.arguments, runner.recorded.storages, "cpu")
    tables = sequence_tables(list(leaves_of(recorded)))
    is_tiny = _has_tiny_values(tensors_in(recorded))
    return Surveyed(
        refusal, blind, moved, written, launches=launches, sequence_tables=tables, has_tiny_values=is_tiny
    )


def _has_tiny_values(tensors: Iterator[Any]) -> bool:
    """The first that holds floats, other than zeros for an output, is nearly always the activation."""
    floats = (each for each in tensors if each.is_floating_point() and each.itemsize > 1 and each.numel())
    largest = (max(float(each.amax()), -float(each.amin())) for each in floats)
    return next(filter(None, largest), TINY) < TINY


def _traffic(runner: CaseRunner) -> tuple[int, int]:
    """The bytes that a call moves, and those that it writes. Of a pool, only what it updates counts."""
    reference = runner.reference(Trial())
    with contextlib.suppress(Exception):  # The recorded outputs may hold the answer already.
        reference = runner.reference(Trial("rotated"))
    first = reference.first
    tensors = {
        each.data_ptr(): each
        for each in (*reference.inputs.tensors(first.storages), *tensors_in(first.result))
    }
    changed = {
        output.data_ptr(): int(marks.sum()) * output.element_size() for output, marks in reference.changes()
    }
    untouched = sum(
        tensors[address].nbytes - size
        for address, size in changed.items()
        if 2 * size < tensors[address].nbytes
    )
    launched = sum(each.nbytes for each in runner.case.launch.tensors.values())
    moved = min(launched, sum(each.nbytes for each in tensors.values()))
    written = sum(changed.values())
    return max(moved - untouched, min(moved, written)), written


def _idle(runner: CaseRunner, reference: Reference) -> Outcome | None:
    """The original without its Triton launches, unless it might index with what they left unwritten."""
    given = set(map(tensor_type, reference.inputs.tensors()))
    made = [
        tensor
        for _, launch in reference.first.work.launches
        for tensor in launch.tensors.values()
        if tensor not in given
    ]
    if runner.case.callee.is_triton and not any(tensor.dtype in ("int32", "int64") for tensor in made):
        with contextlib.suppress(Exception):  # It may need what its kernels compute.
            return runner.run(runner.load({}), reference.inputs, reference.trial, handling="skip")
    return None


def _refusal(runner: CaseRunner, reference: Reference, usual: Reference) -> str | None:
    """An original that cannot take a call rarely says so: it leaves its bounds, or skips a tail."""
    trial, first = reference.trial, reference.first
    if trial.is_reversed:
        return usual.mismatch(first)
    if first.overrun > usual.first.overrun:
        return "it writes out of bounds"
    # The interpreter sees such a read as it happens.
    may_read_unseen = first.storages and (first.storages[0].is_cuda or not runner.case.callee.is_triton)
    if may_read_unseen and reference.mismatch(
        runner.run(runner.load({}), reference.inputs, trial, echoes=True)
    ):
        return "it reads out of bounds"
    if trial.layout == "aliased":
        return _aliasing_fault(reference, runner.reference(dataclasses.replace(trial, layout="twinned")))
    expected, again = (usual.outputs(each.result, each.storages) for each in (usual.first, usual.again))
    outputs = reference.outputs(first.result, first.storages)
    if len(outputs) != len(expected) and all(each.size for each in trial.sizes):
        return "it has other outputs"
    if not trial.is_another_call:
        expected, again, outputs = (
            [each.contiguous() for each in side] for side in (expected, again, outputs)
        )
        return mismatch(expected, again, outputs, "its output")
    for old, new in zip(expected, outputs, strict=False):
        if _has_gaps(new) and not _has_gaps(old):
            return "it leaves a part of its output unwritten, or gives NaNs"
    if _ignores_new_indices(runner, reference):
        return "it does not read the indices that were added"
    is_empty = any(not each.size for each in trial.sizes)
    return None if is_empty else reference.blindness(None)


def _ignores_new_indices(runner: CaseRunner, reference: Reference) -> bool:
    """Those in a list that was recorded empty. The code that reads them would then go untried."""
    inputs = reference.inputs
    lists = {
        new.untyped_storage().data_ptr()
        for old, new in zip(runner.recorded.tensors(), inputs.tensors(), strict=True)
        if is_index(old) and new.numel() and not old.numel()
    }
    if not lists:
        return False
    storages = [each * 0 if each.untyped_storage().data_ptr() in lists else each for each in inputs.storages]
    other = runner.run(runner.load({}), dataclasses.replace(inputs, storages=storages), reference.trial)
    first, again, zeroed = (
        reference.outputs(each.result, each.storages) for each in (reference.first, reference.again, other)
    )
    return not mismatch(first, again, zeroed, "its output", reference.leeway)


def _has_gaps(output: Any) -> bool:
    """In 8-bit integers, poison is a value like any other."""
    if output.element_size() == 1:
        return bool(output.is_floating_point() and is_poison(output).any())
    return bool(output.isnan().any() if output.is_floating_point() else is_poison(output).any())


def _aliasing_fault(aliased: Reference, twinned: Reference) -> str | None:
    """Whether the original works in place as it does on a copy."""
    expected, again, actual = (
        [outcome.result, *reference.inputs.tensors(outcome.storages)]
        for reference, outcome in (
            (twinned, twinned.first),
            (twinned, twinned.again),
            (aliased, aliased.first),
        )
    )
    written = {twinned.first.storages[index].untyped_storage().data_ptr() for index in twinned.written}
    places = [0] + [
        place
        for place, tensor in enumerate(expected)
        if place and tensor.untyped_storage().data_ptr() in written
    ]
    expected, again, actual = ([side[place] for place in places] for side in (expected, again, actual))
    return mismatch(expected, again, actual, "its output")


def _reaches_the_end(reference: Reference, usual: Reference) -> bool:
    def ends(of: Reference) -> Iterator[bool]:
        for _, marks in of.changes():
            yield from (bool(marks.numel() and marks.select(axis, -1).any()) for axis in range(marks.dim()))

    return all(now or not before for now, before in zip(ends(reference), ends(usual), strict=False))
