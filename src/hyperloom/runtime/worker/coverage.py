"""Which lines of some files a call runs.

Host code and interpreted kernels are traced. Of a compiled kernel, the lines that the compiler visits
count, which leaves out the branches that its constexprs switch off.
"""

import builtins
import contextlib
import json
import sys
from collections import defaultdict
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import triton
from triton.compiler.code_generator import CodeGenerator

from hyperloom.runtime.files import write_whole
from hyperloom.runtime.kernels import definition_of
from hyperloom.runtime.loading.loader import shadow_of
from hyperloom.runtime.requests import MARK, Cover, Covered
from hyperloom.runtime.worker.autotuners import Autotuners
from hyperloom.runtime.worker.calls import CaseRunner
from hyperloom.runtime.worker.launch_log import LaunchLog


class Coverage:
    def __init__(self, scratch: Path) -> None:
        """The visited lines are stored beside the compile cache, which all workers share."""
        self._scratch, self._folder = scratch, scratch / "visited"
        self._folder.mkdir(exist_ok=True)
        self._marks: set[int] = set()
        setattr(builtins, MARK, self._marks.add)
        visited: set[tuple[str, int]] = set()
        visit = CodeGenerator.visit

        def noting(generator: Any, node: Any) -> Any:
            if hasattr(node, "lineno"):
                visited.add((generator.jit_fn.fn.__code__.co_name, node.lineno))
            return visit(generator, node)

        def on_compiled(*, metadata: Any, cache_hit: bool, **_: Any) -> None:
            if not cache_hit:
                write_whole(self._folder / metadata["hash"], json.dumps(sorted(visited)).encode())
            visited.clear()

        CodeGenerator.visit = noting
        triton.knobs.compilation.listener = on_compiled

    def of(self, runner: CaseRunner, log: LaunchLog, request: Cover, on_gpu: bool) -> Covered:
        overlay = request.overlay
        shadows = {str(shadow_of(Path(path), text, self._scratch)): path for path, text in overlay.items()}
        lines: dict[str, set[int]] = defaultdict(set)
        entered: dict[str, set[str]] = defaultdict(set)

        def enter(code: CodeType) -> str:
            path = shadows.get(code.co_filename, code.co_filename)
            entered[path].add(code.co_name)
            return path

        def on_line(frame: FrameType, event: str, _: Any) -> Any:
            lines[enter(frame.f_code)].add(frame.f_lineno)
            return on_line

        reference = runner.reference(request.trial)
        shipped = frozenset(reference.first.work.autotuners.met)
        self._marks.clear()
        sys.settrace(lambda frame, event, _: on_line if enter(frame.f_code) in request.paths else None)
        try:
            with contextlib.closing(Autotuners(runner.case, on_gpu, shipped, request.config)) as autotuners:
                function = runner.load(overlay, request.copy)
                runner.run(function, reference.inputs, request.trial, autotuners=autotuners)
        finally:
            sys.settrace(None)
        for functions, compiled in zip(log.functions, log.compiled, strict=True) if on_gpu else ():
            visited = json.loads((self._folder / compiled.hash).read_text())
            for function in functions:
                defined = definition_of(function)
                lines[enter(function.__code__)].update(
                    defined.line + line - 1 for name, line in visited if name == defined.function
                )
        return Covered(
            {path: tuple(sorted(lines[path])) for path in request.paths},
            tuple(self._marks),
            {path: tuple(names) for path, names in entered.items()},
        )
