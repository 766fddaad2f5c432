"""A case's launcher on fixed inputs: as shipped, patched, or with its kernel launched another way."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from shipping.case import Case

from hyperloom.runtime.loading.loader import Loader
from hyperloom.runtime.worker.compare import mismatch
from hyperloom.runtime.worker.timing import Action


class Intercepted:
    """Stands in for a kernel, and hands each `kernel[grid](...)` to a function."""

    def __init__(self, launch: Callable[..., Any]) -> None:
        self._launch = launch

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        return partial(self._launch, grid)


class Subject:
    def __init__(self, case: Case, sources: Path) -> None:
        self.case, self._path = case, (sources / case.file).resolve()
        self._module = Loader({}).module(self._path)
        self._arguments = case.arguments()
        self.restore = case.restorer(self._arguments)
        self.shipped: Action = partial(getattr(self._module, case.launcher), **self._arguments)
        self.kernel = getattr(self._module, case.kernel)
        self._expected = self._outputs(self.shipped), self._outputs(self.shipped)

    def patched(self, overlay: Mapping[str, str], scratch: Path) -> Action:
        module = Loader(overlay, scratch).module(self._path)
        return partial(getattr(module, self.case.launcher), **self._arguments)

    def intercepted(self, launch: Callable[..., Any]) -> Action:
        """The shipped launcher, with `launch(grid, *args, **kwargs)` in place of the hot kernel."""

        def call() -> Any:
            setattr(self._module, self.case.kernel, Intercepted(launch))
            try:
                return self.shipped()
            finally:
                setattr(self._module, self.case.kernel, self.kernel)

        return call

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
