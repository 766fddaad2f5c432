"""Times the arms of a comparison in turn, and audits what the timed calls computed."""

import contextlib
import functools
import statistics
import time
from collections.abc import Sequence
from typing import Any

import torch

from hyperloom.runtime.launches import unhooked
from hyperloom.runtime.requests import Measure, Measured, Trial
from hyperloom.runtime.values import tensors_in
from hyperloom.runtime.worker import integrity
from hyperloom.runtime.worker.buffers import bytes_of, is_poison, poison_of
from hyperloom.runtime.worker.calls import CaseRunner
from hyperloom.runtime.worker.compare import mismatch
from hyperloom.runtime.worker.timing import Action, ActivityTimer, CaptureError, Flusher, GraphTimer
from hyperloom.runtime.worker.trials import rotate

AUDITED_ELEMENTS = 1 << 26
HOST_CALLS = 10
EAGER_CALLS = 4


class Rounds:
    def __init__(self, runner: CaseRunner, request: Measure, flusher: Flusher) -> None:
        self._runner, self._request, self._flusher = runner, request, flusher
        # Other values show which arguments are outputs, even if the recorded ones held the answer already.
        trial = Trial() if request.seed is None else Trial("refilled", request.seed)
        self._reference = reference = runner.reference(trial)
        self._storages = [each.clone() for each in runner.recorded.storages]
        expected = reference.outputs(reference.first.result, reference.first.storages)
        self._unwritten = [is_poison(_thinned(each)) for each in expected] if request.audit else []

    def measure(self) -> Measured:
        request, runner = self._request, self._runner
        with integrity.watching() if request.audit else contextlib.nullcontext():
            # A second original is loaded afresh, so that it meets all that a variant meets.
            functions = [
                runner.load(overlay, 0 if overlay else number) for number, overlay in enumerate(request.arms)
            ]
            arms = [runner.bind(each, runner.recorded, self._storages, "unwatched") for each in functions]
            restore = functools.partial(self._restore, None)
            if runner.case.callee.kind == "gemm":
                self._flusher.warm_up(arms)
            if request.method == "graph" and not runner.case.callee.is_triton and len(arms) == 1:
                self._require_captured(GraphTimer(arms, restore, self._flusher))
            timer = (
                GraphTimer(arms, restore, self._flusher, request.graphs)
                if request.method == "graph"
                else ActivityTimer(arms, restore, self._flusher)
            )
            difference = None
            for count, (_, block) in enumerate(request.rounds):
                outputs = {}
                for arm in block:
                    self._restore(None if request.seed is None else request.seed + count)
                    result = timer.call(arm)
                    outputs[arm] = self._collect(result) if request.audit else None
                if request.audit and not difference:
                    difference = mismatch(
                        outputs[0],
                        outputs[1],
                        outputs[2],
                        f"in timed call {count + 1}, output",
                        self._reference.leeway,
                    )
            times = timer.times_us()
            if runner.case.callee.chain:
                times, host_us = self._as_eager_code(arms, times)
            else:
                host_us = self._host_times(arms) if request.with_host else ()
        samples: list[list[list[float]]] = [[[] for _ in request.blocks] for _ in arms]
        turns = [(number, arm) for number, block in request.rounds for arm in block]
        for (number, arm), time_us in zip(turns, times, strict=True):
            samples[arm][number].append(round(time_us, 3))
        stalled = self._flusher.stalled() if request.audit else 0
        return Measured(tuple(tuple(map(tuple, each)) for each in samples), difference, host_us, stalled)

    def _require_captured(self, timer: GraphTimer) -> None:
        """C++ that launches on the default stream runs at once, and leaves the graph without its kernel."""
        reference = self._reference
        for _ in range(2):  # The first replay's result is poisoned for the second.
            self._restore(None)
            outputs = self._collect(timer.call(0))
        first, again = (
            _copies(reference.outputs(each.result, each.storages))
            for each in (reference.first, reference.again)
        )
        if mismatch(first, again, outputs, "", reference.leeway):
            raise CaptureError("its work does not end up in a graph")

    def _restore(self, seed: int | None) -> None:
        """Undoes in-place updates. With a seed, also gives the payloads values that no earlier round had."""
        for index, (source, storage) in enumerate(
            zip(self._runner.recorded.storages, self._storages, strict=True)
        ):
            if seed is not None and self._runner.case.storages[index].payload:
                rotate(source, storage, seed)
            elif index in self._reference.written:
                storage.copy_(source)

    def _collect(self, result: Any) -> list[Any]:
        """Copies the outputs, then poisons the result so that no later call can pass it off as its own."""
        copies = _copies(self._reference.outputs(result, self._storages))
        for copy, unwritten in zip(copies, self._unwritten, strict=False):
            if copy.shape == unwritten.shape:
                bytes_of(copy).masked_fill_(unwritten[..., None], 0)
        arguments = {each.untyped_storage().data_ptr() for each in self._storages}
        for tensor in tensors_in(result):
            if tensor.untyped_storage().data_ptr() not in arguments:
                tensor.untyped_storage().fill_(poison_of(tensor.dtype))
        return copies

    def _as_eager_code(
        self, arms: Sequence[Action], device_us: Sequence[float]
    ) -> tuple[list[float], tuple[float, ...]]:
        """Host and device work side by side, so the slower sets the pace. Also each arm's usual host time."""
        order = [arm for _, block in self._request.rounds for arm in block]
        with unhooked():
            host_us = [self._host_time(arms[arm], EAGER_CALLS) for arm in order]
        usual = (
            statistics.median(each for each, own in zip(host_us, order, strict=True) if own == arm)
            for arm in range(len(arms))
        )
        return list(map(max, device_us, host_us)), tuple(usual)

    def _host_times(self, arms: Sequence[Action]) -> tuple[float, ...]:
        """In turn, so that a busy spell on the machine meets every arm."""
        rounds = [[self._host_time(arm) for arm in arms] for _ in range(HOST_CALLS)]
        return tuple(map(min, zip(*rounds, strict=True)))

    def _host_time(self, arm: Action, calls: int = 1) -> float:
        self._restore(None)
        torch.cuda.synchronize()
        if calls > 1:  # The first after a wait meets cold caches.
            arm()
        start = time.perf_counter()
        for _ in range(calls):
            arm()
        return (time.perf_counter() - start) * 1e6 / calls


def _copies(outputs: Sequence[Any]) -> list[Any]:
    """A copy of a view has other strides than the view, so only copies can be compared with copies."""
    return [_thinned(each).clone() for each in outputs]


def _thinned(tensor: Any) -> Any:
    """Every so many rows of a huge tensor, up to the last, where a wrong tail would be."""
    for axis in range(tensor.dim()):
        step = -(-tensor.numel() // AUDITED_ELEMENTS)
        if step > 1:
            tensor = tensor[(*[slice(None)] * axis, slice((tensor.shape[axis] - 1) % step, None, step))]
    return tensor
