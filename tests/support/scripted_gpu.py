"""A GPU for machines without one. Compiling and checking are real, and only the times come from a script."""

import dataclasses
import functools
import random
from collections.abc import Callable
from dataclasses import dataclass, field

from hyperloom.judge import workload_runs
from hyperloom.judge.pool import pool
from hyperloom.judge.pool.process import LocalWorker, WorkerError
from hyperloom.runtime.requests import (
    Check,
    Checked,
    Failure,
    Inspect,
    Measure,
    MeasureCopy,
    Measured,
    Trace,
    Trial,
)
from hyperloom.runtime.wire import Gpu, Launch
from hyperloom.targets import target_named
from hyperloom.workload import capture, gemms, process, profile, workload
from hyperloom.workload.python import describe

BYTES_PER_US = 4e6
HOST_US = 20.0


@dataclass
class ScriptedGpu:
    time_us: Callable[[Launch], float]
    noise: Callable[[Launch], float] = lambda launch: 0.005
    """The standard deviation of a sample's logarithm."""
    host_us: Callable[[Launch], float] = lambda launch: HOST_US
    seed: int = 0
    timed: list[tuple[Measure, list[Launch]]] = field(default_factory=list)
    """Each request, with what its last arm launched."""

    def install(self, monkeypatch):
        """Runs and judges in this process then find an MI355X."""

        def interpreted(workload, command, plan, *rest, **named):
            plan = dataclasses.replace(plan, execution="interpret")
            observed = process.observe(workload, command, plan, *rest, **named)
            return observed.model_copy(update={"processes": tuple(map(_on_the_gpu, observed.processes))})

        def new_worker(setup, *rest):
            return ScriptedWorker(self, setup, *rest) if setup.mode == "gpu" else LocalWorker(setup, *rest)

        monkeypatch.setattr(workload, "describe", _described)
        monkeypatch.setattr(pool, "LocalWorker", new_worker)
        for module in (profile, capture, gemms, workload_runs):
            monkeypatch.setattr(module, "observe", interpreted)

    def samples(self, request, arm, launches):
        """The same for the same question, in whatever order the threads ask."""
        draw = random.Random(repr((self.seed, request.case.name, arm, [each.grid for each in launches])))

        def sample():
            return sum(self.time_us(each) * draw.lognormvariate(0, self.noise(each)) for each in launches)

        return tuple(tuple(sample() for _ in range(request.repeats)) for _ in request.blocks)


class ScriptedWorker(LocalWorker):
    """The interpreter, in a GPU worker's place. It runs each arm to see what that launches."""

    def __init__(self, gpu, setup, *rest):
        super().__init__(dataclasses.replace(setup, mode="interpret"), *rest)
        self._script = gpu

    def spawn(self):
        """Its process starts with the first real request. One that gets none would only take a core."""

    def start(self):
        pass

    def preload(self, case):
        pass

    def exchange(self, request, limit_s):
        super().spawn()
        super().start()
        return super().exchange(request, limit_s)

    def ask(self, request, answer, limit_s):
        if isinstance(request, Measure):
            return self._measure(request, limit_s)
        if isinstance(request, MeasureCopy):
            return 1 + request.size / BYTES_PER_US
        if isinstance(request, Inspect | Trace):
            raise WorkerError("a scripted GPU has no cycles to count", Failure.RAISED)
        return super().ask(request, answer, limit_s)

    def _measure(self, request, limit_s):
        trial = Trial() if request.seed is None else Trial("refilled", request.seed)
        arms = [self.ask(Check(request.case, overlay, trial), Checked, limit_s) for overlay in request.arms]
        self._script.timed.append((request, list(arms[-1].launches)))
        # A chain's call is noted as a launch without a grid, whether or not a fused kernel then takes it.
        launched = [[one for one in each.launches if one.grid] or each.launches for each in arms]
        if request.case.callee.kind == "gemm":  # Its row stands for what the library would launch.
            launched = [
                [dataclasses.replace(each[0], symbol="".join(overlay.values()))]
                for each, overlay in zip(launched, request.arms, strict=True)
            ]
        samples = tuple(self._script.samples(request, arm, each) for arm, each in enumerate(launched))
        is_chain = request.case.callee.chain
        host_us = tuple(self._script.host_us(each[0]) for each in launched if is_chain or request.with_host)
        return Measured(samples, arms[-1].mismatch if is_chain or request.audit else None, host_us)


@functools.cache
def _described(python, package):
    nameless = Gpu(0, "")  # So it takes no lock that another test would wait for.
    return dataclasses.replace(describe(python, package), gpu=target_named("MI355X"), gpus=(nameless,))


def _on_the_gpu(findings):
    """The workload's tensors, as a GPU's would have been recorded. A guard tells the two apart."""

    def moved(case):
        storages = tuple(dataclasses.replace(each, on_gpu=True) for each in case.storages)
        return dataclasses.replace(case, storages=storages)

    return dataclasses.replace(findings, cases=tuple(map(moved, findings.cases)))


def one_by_one(screen):
    """A judge's `rank`, from a function that gives one variant's attempt."""
    return lambda variants, cases, thorough=False, to_beat=0: [screen(variant, cases) for variant in variants]
