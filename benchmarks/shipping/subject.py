"""A case's launcher on fixed inputs: as shipped, patched, or with its kernel launched another way."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from shipping.case import Arguments, Case, Load
from triton import JITFunction

from hyperloom.runtime.loading.loader import Loader
from hyperloom.runtime.worker.compare import mismatch
from hyperloom.runtime.worker.timing import Action


def loader_of(sources: Path) -> Load:
    """Each has its own copy of the kernels."""
    loader = Loader({})
    return lambda file, name: getattr(loader.module((sources / file).resolve()), name)


@dataclass(frozen=True)
class Launch:
    """What reaches a kernel, after any heuristics and autotuner of its library."""

    kernel: JITFunction
    grid: Any
    arguments: Arguments
    """All by name, with options such as `num_warps`."""


class Subject:
    def __init__(self, case: Case, sources: Path) -> None:
        self.case, self._arguments = case, case.arguments()
        self.restore = case.restorer(self._arguments)
        self.shipped = self.call_in(sources)
        self._expected = self._outputs(self.shipped), self._outputs(self.shipped)

    def call_in(self, sources: Path) -> Action:
        return self.case.call(loader_of(sources), self._arguments)

    @cached_property
    def launch(self) -> Launch:
        """Of the hot kernel."""
        launches: list[Launch] = []
        self.intercepted(launches.append)()
        [launch] = launches
        return launch

    def intercepted(self, stand_in: Callable[[Launch], Any]) -> Action:
        """The shipped launcher, with `stand_in` in place of the hot kernel."""
        run = JITFunction.run

        def redirected(kernel: JITFunction, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
            if kernel.__name__ != self.case.kernel:
                return run(kernel, *args, grid=grid, warmup=warmup, **kwargs)
            with patch.object(JITFunction, "run", run):
                return stand_in(
                    Launch(kernel, grid, dict(zip(kernel.arg_names, args, strict=False)) | kwargs)
                )

        return patch.object(JITFunction, "run", redirected)(lambda: self.shipped())

    def fault(self, action: Action) -> str | None:
        """How the action's outputs differ from the shipped launcher's, by the judge's own tolerances."""
        return mismatch(*self._expected, self._outputs(action), "output")

    def _outputs(self, action: Action) -> dict[str, Any]:
        self.restore()
        # This mode fills `torch.empty`, which could otherwise hand back the last call's right answer.
        torch.use_deterministic_algorithms(True, warn_only=True)
        try:
            returned = action()
        finally:
            torch.use_deterministic_algorithms(False)
        return {"returned": returned} | {name: self._arguments[name].clone() for name in self.case.writes}
