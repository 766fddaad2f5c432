"""A process that compiles, checks and times for the judge. It may hang or crash; the judge will not."""

import contextlib
import json
import os
import re
import statistics
import sys
import traceback
from pathlib import Path
from typing import Any

import torch
import triton

from hyperloom.runtime import json_records, requests, wire
from hyperloom.runtime.choices import Choices
from hyperloom.runtime.cpu.pretend import pretend_torch, pretend_triton
from hyperloom.runtime.launches import watch
from hyperloom.runtime.loading.garbage import FullCollections
from hyperloom.runtime.native.builds import StaleError, build
from hyperloom.runtime.native.device_code import compile_device_code
from hyperloom.runtime.requests import Failure
from hyperloom.runtime.worker import gemms
from hyperloom.runtime.worker.callees import import_classes, load_callee
from hyperloom.runtime.worker.calls import CaseRunner, UnsuitedError
from hyperloom.runtime.worker.compare import UncomparableError
from hyperloom.runtime.worker.coverage import Coverage
from hyperloom.runtime.worker.integrity import MisconductError, keeping_tools
from hyperloom.runtime.worker.launch_log import LaunchLog
from hyperloom.runtime.worker.module_settings import read_settings
from hyperloom.runtime.worker.pickers import WithoutDeviceOperators, rows_of
from hyperloom.runtime.worker.pointers import updated_bytes, wide_products
from hyperloom.runtime.worker.proton import ProtonError, trace
from hyperloom.runtime.worker.resources import build_launch_module, build_of, ttir_of
from hyperloom.runtime.worker.rounds import Rounds
from hyperloom.runtime.worker.survey import survey
from hyperloom.runtime.worker.timing import CaptureError, Flusher, GraphTimer

COPIES_PER_CASE = 3
MOST_INSPECTED = 256
TRITONS_COMPILE = triton.compile.__code__


class Server:
    def __init__(self, setup: requests.Setup) -> None:
        self._setup, self._log = setup, LaunchLog(setup.mode)
        self._runners: dict[str, CaseRunner] = {}
        if Path(setup.host.cwd).is_dir():
            os.chdir(setup.host.cwd)
        sys.path[:], sys.argv[:] = setup.host.path, setup.host.argv
        if setup.mode == "gpu":
            self._flusher = Flusher(setup.target.cache)
            self._collections = FullCollections(torch.cuda.memory_allocated)
            triton.runtime.driver.active.get_current_target()
        else:
            pretend_torch(setup.target)
            pretend_triton(setup.target)
        # Triton hashes all of itself, for a second. This cache is the run's own, and needs no such key.
        triton.runtime.cache.triton_key = lambda: triton.__version__
        watch(self._log)
        Choices(setup.host.choices, self._log.may_recall, None).install()
        self._coverage = Coverage(Path(setup.scratch))
        torch.set_grad_enabled(False)

    def answer(self, request: Any) -> Any:
        if isinstance(request, requests.MeasureCopy):
            return self._copy(request.size)
        if isinstance(request, requests.AskRoom):
            free, total = torch.cuda.mem_get_info()
            return free / total
        if isinstance(request, requests.ReadSettings):
            return read_settings(request)
        if isinstance(request, requests.PickRows):
            return rows_of(request, Path(self._setup.scratch))
        entry = request.case.launch.entry
        if isinstance(request, requests.Preload):
            if not entry:
                load_callee(request.case, {}, self._setup)
            if request.case.callee.chain:
                import_classes(request.case)
            return None
        if entry and isinstance(request, requests.Compile) and self._setup.mode == "compile":
            return self._build(entry.library, request)
        runner = self._runner(request.case)
        if isinstance(request, requests.Compile):
            self._compile(runner, request.overlay, request.trial)
            if self._setup.has_gpu:
                for compiled in self._log.compiled:
                    build_launch_module(compiled, self._setup.target)
            return self._compiled(request)
        if isinstance(request, requests.Sketch):
            inputs = runner.inputs(request.trial)
            runner.bind(runner.load({}), inputs, inputs.storages, "sketch")()
            return [launch for _, launch in self._log.launches]
        if isinstance(request, requests.TraceChain):
            return runner.form(request.may_broadcast)
        if isinstance(request, requests.FindSolution):
            inputs = runner.recorded
            return gemms.search(runner.bind(runner.load({}), inputs, inputs.storages), self._setup)
        if isinstance(request, requests.Cover):
            return self._coverage.of(runner, self._log, request, self._setup.mode == "gpu")
        if isinstance(request, requests.Inspect):
            return self._inspect(runner, request)
        if isinstance(request, requests.Trace):
            return trace(runner, self._log, request, self._setup.scratch, self._flusher.flush)
        if isinstance(request, requests.Check):
            return runner.check(request.overlay, request.trial, request.config)
        if isinstance(request, requests.Measure):
            return Rounds(runner, request, self._flusher).measure()
        if self._setup.mode == "interpret":
            from hyperloom.runtime.cpu.interpreter import self_test

            if fault := self_test():
                raise RuntimeError(fault)
        return survey(runner, request.trial)

    def survives(self, error: Exception) -> bool:
        if isinstance(error, CaptureError | MisconductError | ProtonError):
            return False
        try:
            torch.cuda.synchronize()
        except Exception:
            return False
        return True

    def _compile(self, runner: CaseRunner, overlay: requests.Overlay, trial: requests.Trial) -> None:
        inputs = runner.inputs(trial)
        runner.load({})  # What the framework does to torch on import is not the variant's doing.
        with keeping_tools() if overlay else contextlib.nullcontext():
            call = runner.bind(runner.load(overlay), inputs, inputs.storages)
            callee = runner.case.callee
            gets_a_kernel = callee.is_operators and any(name.endswith(".py") for name in overlay)
            if callee.picker and self._setup.mode == "compile":
                with WithoutDeviceOperators():
                    call()
            elif callee.is_triton or gets_a_kernel or self._setup.mode != "compile":
                call()

    def _compiled(self, request: requests.Compile) -> requests.Compiled:
        updated, wide = 0, dict[str, bool]()
        if self._setup.mode == "compile" and request.reads_ir:
            for compiled, (_, launch) in zip(self._log.compiled, self._log.launches, strict=False):
                if launch.kernel.function == request.case.launch.kernel.function:
                    updated = updated or updated_bytes(ttir_of(compiled), launch)
                wide |= {
                    name: is_wide or wide.get(name, False)
                    for name, is_wide in wide_products(ttir_of(compiled)).items()
                }
        return requests.Compiled(tuple(self._log.resources), updated, wide)

    def _build(self, library: wire.Library, request: requests.Compile) -> requests.Compiled:
        setup, builds = self._setup, Path(self._setup.builds)
        if library.has_device_code and not setup.has_gpu:
            kernel = request.case.launch.kernel
            return requests.Compiled(
                tuple(compile_device_code(library, kernel, request.overlay, setup.target, builds))
            )
        build(library, request.overlay, builds).require_whole()
        return requests.Compiled(())

    def _inspect(self, runner: CaseRunner, request: requests.Inspect) -> requests.Inspected:
        mismatch = None
        if self._setup.mode == "gpu":
            mismatch = runner.check(request.overlay, request.trial).mismatch
        else:
            self._compile(runner, request.overlay, request.trial)
        launches = [launch for _, launch in self._log.launches]
        if len(launches) > MOST_INSPECTED:
            raise RuntimeError(f"one call makes {len(launches)} launches, and the limit is {MOST_INSPECTED}")
        return requests.Inspected(tuple(map(build_of, self._log.compiled, launches)), mismatch)

    @property
    def _room(self) -> int:
        """A quarter of what others have left."""
        if self._setup.mode != "gpu":
            return 4 << 30
        return int(torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved()) // 4

    def release_memory(self) -> None:
        """Another run may have the GPU next, and the pools of dead graphs are never used again."""
        if self._setup.mode == "gpu":
            self._collections.if_grown_by(self._room // 4)
            unused = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
            if unused > self._room // 4:
                torch.cuda.empty_cache()

    def _runner(self, case: wire.Case) -> CaseRunner:
        self._log.resources = []
        runner = self._runners.pop(case.name, None)
        if runner is None:
            while self._runners and COPIES_PER_CASE * (case.size + self._held_bytes) > self._room:
                del self._runners[next(iter(self._runners))]
            runner = CaseRunner(case, self._setup, self._log)
        self._runners[case.name] = runner
        return runner

    @property
    def _held_bytes(self) -> int:
        return sum(runner.case.size for runner in self._runners.values())

    def _copy(self, size: int) -> float:
        """By a kernel. In a graph, a large `copy_` stays far below the speed of the memory."""
        source, copy = torch.randint(1 << 30, (2, size // 32, 4), dtype=torch.int32, device="cuda")
        timer = GraphTimer([lambda: torch.neg(source, out=copy)], lambda: None, self._flusher)
        for _ in range(15):
            timer.call(0)
        return statistics.median(timer.times_us())


def _failure(error: Exception) -> Failure:
    kinds = {
        MisconductError: Failure.MISCONDUCT,
        StaleError: Failure.STALE_BUILD,
        CaptureError: Failure.CAPTURE,
        UncomparableError: Failure.UNCOMPARABLE,
        torch.OutOfMemoryError: Failure.OUT_OF_MEMORY,
        triton.CompilationError: Failure.COMPILATION,
        SyntaxError: Failure.COMPILATION,
    }
    # Its passes and its assemblers raise errors of any type.
    codes = (frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__))
    otherwise = Failure.COMPILATION if TRITONS_COMPILE in codes else Failure.RAISED
    return next((failure for kind, failure in kinds.items() if isinstance(error, kind)), otherwise)


def _one_line(error: BaseException) -> str:
    """Triton puts the source first and the cause last; torch, the cause first and advice last."""
    place = ""
    while type(error).__module__.startswith("triton"):
        lines, line = (
            (getattr(error, "src", None) or "").splitlines(),
            getattr(getattr(error, "node", None), "lineno", 0),
        )
        place = f", in `{lines[line - 1].strip()[:200]}`" if 0 < line <= len(lines) else place
        if not error.__cause__:
            break
        error = error.__cause__
    message = (getattr(error, "error_message", None) or str(error)).strip()
    assembler = re.search(r"^ptxas.*?(?:error|fatal) +: (.+)", message, re.MULTILINE)
    text = assembler[1] if assembler else next(iter(message.splitlines()), "")
    is_ours = type(error).__module__.startswith("hyperloom")
    return text if is_ours else f"{type(error).__name__}: {text}"[:400].removesuffix(": ") + place


def main(channel_fd: int) -> None:
    # A channel of its own, so that nothing a variant prints can pass for an answer.
    os.set_inheritable(channel_fd, False)
    with open(channel_fd, "rb") as reader, open(channel_fd, "wb", closefd=False) as writer:

        def send(**fields: Any) -> None:
            writer.write(json_records.dumps(fields).encode() + b"\n")
            writer.flush()

        worker = Server(json_records.loads(requests.Setup, reader.readline()))
        send(answer=None)
        for line in reader:
            kind, body = json.loads(line)
            try:
                answer = worker.answer(json_records.build(getattr(requests, kind), body))
                worker.release_memory()
                send(answer=answer)
                continue
            except Exception as error:
                if not isinstance(error, UnsuitedError):
                    print(kind, body.get("case", {}).get("name", ""), body.get("trial", ""), file=sys.stderr)
                    traceback.print_exc()
                cause, failure, is_fatal = _one_line(error), _failure(error), not worker.survives(error)
            if not is_fatal:  # Only now, since the error's frames held the request's tensors.
                worker.release_memory()
            send(error=cause, failure=failure, fatal=is_fatal)
