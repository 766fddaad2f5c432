"""A process that compiles, checks and times for the judge. It may hang or crash; the judge will not."""

import functools
import json
import os
import signal
import statistics
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import Any

import torch

from hyperloom.runtime import requests, wire
from hyperloom.runtime.launches import watch
from hyperloom.runtime.pretend import pretend_torch, pretend_triton
from hyperloom.runtime.replay import Replay, Witness
from hyperloom.runtime.timing import CaptureError, Clock

COPIES_PER_CASE = 3


class Worker:
    def __init__(self, setup: requests.Setup) -> None:
        self.setup, self._witness = setup, Witness(setup)
        self._replays: dict[str, Replay] = {}
        if Path(setup.host.cwd).is_dir():
            os.chdir(setup.host.cwd)
        sys.path[:], sys.argv[:] = setup.host.path, setup.host.argv
        if setup.mode != "gpu":
            pretend_torch(setup.target)
            pretend_triton(setup.target)
        watch(self._witness)
        torch.set_grad_enabled(False)

    def answer(self, request: Any) -> Any:
        if isinstance(request, requests.MeasureCopy):
            source, copy = torch.randint(255, (2, request.size // 32, 16), dtype=torch.uint8, device="cuda")
            times = self._clock.by_graph([lambda: copy.copy_(source)], [0] * 15, lambda: None)
            return requests.Copied(statistics.median(times))
        replay = self._replay(request.case)
        if isinstance(request, requests.Compile):
            replay.load(request.overlay)(replay.inputs)
            return requests.Compiled(tuple(self._witness.resources))
        if isinstance(request, requests.Measure):
            return self._measure(replay, request)
        if self.setup.mode == "interpret":
            from hyperloom.runtime.interpreter import self_test

            if fault := self_test():
                raise RuntimeError(fault)
        return replay.check(request.overlay)

    @functools.cached_property
    def _clock(self) -> Clock:
        return Clock(self.setup.target.cache)

    def _replay(self, case: wire.Case) -> Replay:
        replay = self._replays.pop(case.name, None)
        if replay is None:
            room = (
                torch.cuda.get_device_properties().total_memory // 3 if self.setup.mode == "gpu" else 4 << 30
            )
            while self._replays and COPIES_PER_CASE * (case.size + self._held_bytes) > room:
                del self._replays[next(iter(self._replays))]
            replay = Replay(case, self.setup, self._witness)
        self._replays[case.name] = replay
        return replay

    @property
    def _held_bytes(self) -> int:
        return sum(replay.case.size for replay in self._replays.values())

    def _measure(self, replay: Replay, request: requests.Measure) -> requests.Measured:
        storages, written = [each.clone() for each in replay.inputs], replay.written
        # Each arm after the first is loaded afresh, so that a second original meets what a variant meets.
        calls = [replay.original, *map(replay.load, request.arms[1:])]

        def restore() -> None:
            for index in written:
                storages[index].copy_(replay.inputs[index])

        order = [arm for block in request.blocks for _ in range(request.repeats) for arm in block]
        measure = self._clock.by_graph if request.method == "graph" else self._clock.by_activity
        times = iter(measure([functools.partial(call, storages) for call in calls], order, restore))
        samples: list[list[list[float]]] = [[[] for _ in request.blocks] for _ in calls]
        for position, arm in enumerate(order):
            samples[arm][position // (len(calls) * request.repeats)].append(round(next(times), 3))
        if torch.cuda.memory_reserved() - torch.cuda.memory_allocated() > 8 << 30:
            torch.cuda.empty_cache()  # Graph pools are not reused.
        return requests.Measured(tuple(tuple(map(tuple, blocks)) for blocks in samples))

    def survives(self, error: Exception) -> bool:
        if self.setup.mode != "gpu":
            return True
        try:
            return not isinstance(error, CaptureError) and torch.cuda.synchronize() is None
        except Exception:
            return False


def _one_line(error: BaseException) -> str:
    """Triton puts the source first and the cause last; torch, the cause first and advice last."""
    while error.__cause__ and type(error).__module__.startswith("triton"):
        error = error.__cause__
    text = getattr(error, "error_message", None) or str(error)
    return f"{type(error).__name__}: {next(iter(text.strip().splitlines()), '')}"[:400].removesuffix(": ")


def _die_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os.killpg(0, signal.SIGKILL)


def main(channel_fd: int, parent: int) -> None:
    threading.Thread(target=_die_with, args=(parent,), daemon=True).start()
    # A channel of its own, so that nothing a variant prints can pass for an answer.
    with open(channel_fd, "rb") as reader, open(channel_fd, "wb", closefd=False) as writer:

        def send(**fields: Any) -> None:
            writer.write(wire.dumps(fields).encode() + b"\n")
            writer.flush()

        worker = Worker(wire.loads(requests.Setup, reader.readline()))
        send(answer=None)
        for line in reader:
            kind, body = json.loads(line)
            try:
                send(answer=worker.answer(wire.build(getattr(requests, kind), body)))
            except Exception as error:
                traceback.print_exc()
                send(error=_one_line(error), fatal=not worker.survives(error))


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
