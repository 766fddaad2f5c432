"""Gathers a diagnosis from the workers."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from hyperloom.agents.kernel.diagnosis.cycles import (
    MOST_EVENTS_IN_A_RUN,
    NoCyclesError,
    measure,
    require_few_events,
)
from hyperloom.agents.kernel.diagnosis.footprint import footprints
from hyperloom.agents.kernel.diagnosis.instrument import Instrumented, instrument
from hyperloom.agents.kernel.diagnosis.roofline import roofline
from hyperloom.judge.baseline import shapes_of
from hyperloom.judge.instruments import SLOWER_THAN_ORIGINAL
from hyperloom.judge.pool.pool import Workers
from hyperloom.judge.pool.process import TooSlowError, Worker, WorkerError
from hyperloom.records.diagnosis import Cycles, Diagnosis, LineRange
from hyperloom.records.judging import BaseCase
from hyperloom.runtime.ir import IrError
from hyperloom.runtime.requests import Buffer, Build, Failure, Inspect, Inspected, Overlay, Trace, Traced

PATIENCE_S = 120
BEYOND_THE_DEVICE = (Failure.COMPILATION, Failure.MISCONDUCT)
"""After any other error away from the GPU, the launcher may only have needed the device."""


class RangeError(Exception):
    """A region that the user named does not suit the kernel."""


def diagnose(
    base: BaseCase,
    overlay: Overlay,
    workers: Workers,
    *,
    time_us: float | None = None,
    ranges: Sequence[LineRange] = (),
    most_events: int = MOST_EVENTS_IN_A_RUN,
) -> Diagnosis:
    """Of the original if `overlay` is empty, or else of a variant, whose time the caller supplies.

    Thread-safe. Whatever cannot be had is left out with a note; only unsuitable `ranges` raise, RangeError.
    Cycles take a fresh process and a turn on the GPU, so the caller must not hold one.
    """
    inquiry = _Inquiry(base, overlay, workers, ranges, most_events)
    workers.surviving(inquiry.pursue)
    builds, notes = inquiry.builds, inquiry.notes
    time_us = time_us if time_us or overlay else base.time_us
    limits = roofline(builds, workers.target, notes) if builds else None
    if limits and time_us and (limits.memory_us or 0) > time_us:
        notes.append("It is faster than its bytes allow, so it touches only a part of its tensors.")
    return Diagnosis(
        function=base.case.launch.kernel.function,
        shapes=shapes_of(base.case),
        target=workers.target,
        time_us=time_us,
        roofline=limits,
        footprints=footprints(builds, workers.target),
        cycles=inquiry.cycles,
        notes=tuple(dict.fromkeys(notes)),
    )


@dataclass
class _Inquiry:
    base: BaseCase
    overlay: Overlay
    workers: Workers
    ranges: Sequence[LineRange]
    most_events: int
    builds: Sequence[Build] = ()
    cycles: Cycles | None = None
    notes: list[str] = field(default_factory=list)

    def pursue(self) -> None:
        if not self.base.case.callee.is_triton:
            self.notes.append("Only a Triton kernel has a roofline, resources and regions here.")
            return
        try:
            with self.workers.compiler() as worker:
                self._inspect(worker)
        except WorkerError as error:
            if (
                not self.workers.measured
                or error.failure in BEYOND_THE_DEVICE
                or isinstance(error, TooSlowError)
            ):
                self.notes.append(f"It does not compile for {self.workers.target.arch}: {error}")
                return
        if self.builds and self.ranges:
            try:
                instrument(self.builds[self._main].ttgir, self.ranges)
            except IrError as error:
                raise RangeError(str(error)) from None
        if self.workers.measured:
            try:
                if self.builds:
                    self._instrumented()  # What it refuses needs no process.
                with self.workers.fresh_runner([self.base.case]) as worker:
                    self._trace(worker)
            except (WorkerError, IrError, NoCyclesError) as error:
                self.notes.append(f"There are no cycles per region: {str(error).rstrip('.')}.")
        else:
            self.notes.append(
                f"Time and cycles per region need a GPU of the target, {self.workers.target.name}."
            )

    def _inspect(self, worker: Worker) -> Inspected:
        inspected = worker.ask(
            Inspect(self.base.case, self.overlay, self.base.trial), Inspected, self._limit_s
        )
        self.builds = inspected.builds
        if not self.builds:
            self.notes.append("The call launches no Triton kernel.")
        return inspected

    def _trace(self, worker: Worker) -> None:
        """The IR is taken again on the GPU, where real addresses may specialise the kernel otherwise."""
        if mismatch := self._inspect(worker).mismatch:
            raise NoCyclesError(f"it disagrees with the original even without records: {mismatch}")
        if not self.builds:
            return
        base, position = self.base, self._main
        build, instrumented = self.builds[position], self._instrumented()

        def trace(buffer: Buffer) -> Traced:
            request = Trace(
                base.case, self.overlay, base.trial, position, build.ttgir, instrumented.text, buffer
            )
            return worker.ask(request, Traced, self._limit_s)

        kernel = measure(build, instrumented, trace, self.workers.target, self.notes)
        self.cycles = Cycles(function=build.launch.kernel.function, kernel=kernel)
        self.notes += instrumented.notes

    def _instrumented(self) -> Instrumented:
        build = self.builds[self._main]
        instrumented = instrument(build.ttgir, self.ranges)
        require_few_events(build, instrumented, self.most_events)
        return instrumented

    @property
    def _main(self) -> int:
        """The launch to look into: the recorded one, or what a variant has most likely put in its place."""
        recorded = self.base.case.launch

        def likeness(position: int) -> tuple[bool, bool, int]:
            build = self.builds[position]
            is_namesake = build.launch.kernel.function == recorded.kernel.function
            return is_namesake, is_namesake and build.launch.tensors == recorded.tensors, len(build.ttgir)

        return max(range(len(self.builds)), key=likeness)

    @property
    def _limit_s(self) -> float:
        return PATIENCE_S + SLOWER_THAN_ORIGINAL * (self.base.compile_s + self.base.check_s)
