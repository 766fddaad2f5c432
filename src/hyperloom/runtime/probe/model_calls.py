"""Times and samples the outermost `nn.Module` calls of a process, without waiting for the GPU."""

import contextlib
import dataclasses
import functools
import itertools
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from hyperloom.runtime.activity import WorkloadActivity
from hyperloom.runtime.findings import Findings, ModelCalls
from hyperloom.runtime.probe.samples import Draw, draw, sample_of, tensors_of

SEED = 0
TIMED_OF_A_KIND, SAMPLED_OF_A_KIND, MOST_SAMPLED = 256, 2, 32
GPU_WAIT_S = 10
"""For queued work at the exit. A process that is stuck in a collective must still save."""


class Stopwatch:
    """On a GPU, from when the stream reaches the call to when it has done the call's last kernel."""

    def __init__(self, gpu: Any) -> None:
        self._stream = torch.cuda.current_stream(gpu) if gpu else None
        self._start = self._now()

    def stop(self) -> None:
        self._end = self._now()

    def read_us(self, deadline: float) -> float:
        if self._stream is None:
            return float(self._end - self._start) * 1e6
        while not self._end.query() and time.monotonic() < deadline:
            time.sleep(0.01)
        return float(self._start.elapsed_time(self._end)) * 1e3

    def _now(self) -> Any:
        if self._stream is None:
            return time.perf_counter()
        return self._stream.record_event(torch.cuda.Event(enable_timing=True))


@dataclass
class Kind:
    count: int = 0
    watches: deque[Stopwatch] = field(default_factory=lambda: deque(maxlen=TIMED_OF_A_KIND))
    draws: list[tuple[Draw, Draw]] = field(default_factory=list)
    obstacle: str | None = None

    @contextlib.contextmanager
    def failing_softly(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.obstacle = f"watching its calls raised {type(error).__name__}: {error}".splitlines()[0]


class Depth(threading.local):
    is_inside = False


class ModelWatcher:
    def __init__(self, hold: Callable[[], None]) -> None:
        self._hold = hold
        self._reset()
        os.register_at_fork(after_in_child=self._reset)
        torch.manual_seed(SEED)
        # With a torch that lacks these private names, there is no figure.
        with contextlib.suppress(AttributeError):
            self._install()

    def _reset(self) -> None:
        self._kinds: dict[tuple[str, str], Kind] = {}
        self._sampled = self._first_call_ns = 0

    def _install(self) -> None:
        call, watch, depth = torch.nn.Module.__call__, self._watch, Depth()
        frames = torch._C._dynamo.eval_frame
        is_traced, compiler = torch.compiler.is_dynamo_compiling, frames.get_eval_frame_callback

        # Forward hooks would slow every nested call, and fused code stands aside for them.
        def watched(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            if is_traced() or depth.is_inside or compiler() is not None:
                return call(module, *args, **kwargs)
            depth.is_inside = True
            try:
                return watch(module, (args, kwargs), lambda: call(module, *args, **kwargs))
            finally:
                depth.is_inside = False

        # Or torch.compile would start its graphs here, and count all models against one limit of recompiles.
        skip_only_this = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.DEFAULT)
        frames.set_code_exec_strategy(watched.__code__, skip_only_this)
        torch.nn.Module.__call__ = functools.wraps(call)(watched)

    def _watch(self, module: Any, arguments: Any, run: Callable[[], Any]) -> Any:
        kind, inputs, stopwatch = Kind(), None, None
        with contextlib.suppress(Exception):
            if not _is_symbolic():
                kind, inputs, stopwatch = self._begin(module, arguments)
        result = run()
        with kind.failing_softly():
            if stopwatch:
                stopwatch.stop()
                kind.watches.append(stopwatch)
            if inputs is not None:
                kind.draws.append((inputs, draw(result, is_result=True)))
        return result

    def _begin(self, module: Any, arguments: Any) -> tuple[Kind, Draw | None, Stopwatch | None]:
        self._hold()
        self._first_call_ns = self._first_call_ns or time.time_ns()
        tensors = [tensor for _, tensor in tensors_of(arguments, into_objects=False)]
        kind = self._kinds.setdefault((_name(module), _sizes(tensors)), Kind())
        kind.count += 1
        inputs = stopwatch = None
        with kind.failing_softly():
            # A weight tells apart two models of one class, and shows one that training has changed.
            weights = list(itertools.islice(module.parameters(), 1))
            gpu = next((each.device for each in tensors + weights if each.device.type == "cuda"), None)
            if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
                kind.obstacle = "its calls are replayed from a graph"
                return kind, None, None
            if kind.count <= SAMPLED_OF_A_KIND and self._sampled < MOST_SAMPLED:
                self._sampled += 1
                inputs = draw((weights, arguments), is_result=False)
            if kind.count > 1:
                stopwatch = Stopwatch(gpu)
        return kind, inputs, stopwatch

    def add_to(self, findings: Findings, activity: WorkloadActivity | None) -> Findings:
        deadline, found = time.monotonic() + GPU_WAIT_S, []
        for (model, sizes), kind in list(self._kinds.items()):
            calls = ModelCalls(model, sizes, kind.count)
            with kind.failing_softly():
                times = tuple(each.read_us(deadline) for each in list(kind.watches))
                samples = tuple(sample_of(*drawn) for drawn in kind.draws)
                calls = ModelCalls(model, sizes, kind.count, times, samples)
            found.append(dataclasses.replace(calls, obstacle=kind.obstacle))
        set_up_us = activity.time_before(self._first_call_ns) if activity else {}
        return dataclasses.replace(findings, model_calls=tuple(found), set_up_us=set_up_us)


def _is_symbolic() -> bool:
    """Whether a tracer would write our operators into its graph."""
    return bool(
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._get_tracing_state()
        or torch._C._are_functorch_transforms_active()
    )


def _name(module: Any) -> str:
    name = type(vars(module)["_modules"].get("_orig_mod", module)).__name__
    is_ranked = torch.distributed.is_available() and torch.distributed.is_initialized()
    return f"{name} of rank {torch.distributed.get_rank()}" if is_ranked else name


def _sizes(tensors: list[Any]) -> str:
    """Rounded up to powers of two, so that decoding steps are of one kind although their mask grows."""
    return str([[1 << (size - 1).bit_length() for size in tensor.shape] for tensor in tensors])
