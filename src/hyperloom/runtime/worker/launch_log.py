"""Notes what a call launches, which shows whether the patched code is what ran."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch

from hyperloom.runtime.kernels import text_of
from hyperloom.runtime.launches import Call, Watcher
from hyperloom.runtime.requests import Change, Resources
from hyperloom.runtime.wire import Launch, Scalar
from hyperloom.runtime.worker.autotuners import Autotuners
from hyperloom.runtime.worker.resources import resources_of
from hyperloom.runtime.worker.waiting import waits

Handling = Literal["note", "unwatched", "skip", "sketch"]
"""`sketch` notes a launch, and neither compiles nor runs it."""


@dataclass(frozen=True)
class Work:
    launches: list[tuple[str, Launch]]
    """Each with the text of its kernel and device functions, and the constants that they read."""
    operations: list[str]
    hazards: frozenset[str]
    autotuners: Autotuners

    def change_from(self, original: "Work") -> Change:
        if self._code() != original._code():
            return "code"
        options = [[launch.options for _, launch in each.launches] for each in (self, original)]
        return "none" if options[0] == options[1] else "options"

    def repeats(self, recorded: Launch) -> bool:
        parts = ("axes", "constexprs", "options", "tensors")
        return any(
            all(getattr(each, part) == getattr(recorded, part) for part in parts) for _, each in self.launches
        )

    def _code(self) -> list[Any]:
        launches = [
            (text, each.axes, each.constexprs, str(each.scalars), each.tensors)
            for text, each in self.launches
        ]
        return [launches, self.operations]


class LaunchLog(Watcher):
    def __init__(self, mode: str) -> None:
        self._mode = mode
        self.autotuners: Autotuners | None = None
        self._handling: Handling = "note"
        self.launches: list[tuple[str, Launch]] = []
        self.resources: list[Resources] = []
        self.compiled: list[Any] = []
        self.functions: list[list[Any]] = []
        """Of each launch, with its device functions."""
        self.has_waiting = False
        self.detours: dict[int, Callable[[Callable[..., Any]], Any]] = {}
        """What to do in place of running a launch, by its position in the call."""

    def follow(self, autotuners: Autotuners, handling: Handling) -> None:
        self.autotuners, self._handling, self.launches, self.resources = autotuners, handling, [], []
        self.compiled, self.functions, self.has_waiting = [], [], False

    def launch(self, call: Call, run: Callable[..., Any]) -> Any:
        if self._handling == "sketch":
            self.launches.append(("", call.describe()))
        if self._handling != "note":
            return run() if self._handling == "unwatched" else None
        # The interpreter's own use of torch is not the launcher's.
        with torch._C.DisableTorchFunction():
            detour = self.detours.get(len(self.launches))
            compiled = detour(run) if detour else run(warmup=self._mode == "compile")
            launch = call.describe()
        is_aside = self._mode == "gpu" and torch.cuda.current_stream() != torch.cuda.default_stream()
        functions, constants = call.reach
        texts, aside = tuple(map(text_of, functions)), "# On a stream of its own." if is_aside else ""
        self.launches.append(("".join([*texts, *map(repr, constants), aside]), launch))
        self.functions.append(functions)
        values = (getattr(each, "value", each) for each in (*constants, *launch.constexprs.values()))
        self.has_waiting |= waits(texts, tuple(each for each in values if isinstance(each, str)))
        self.compiled.append(compiled)
        if self._mode == "compile":
            self.resources.append(resources_of(compiled, math.prod(launch.grid)))
        return compiled

    def note(self, code: str, launch: Launch) -> None:
        """For a launch that the hook cannot see."""
        if self._handling == "note":
            self.launches.append((code, launch))

    def autotune_trial(self, tuner: Any, config: Any, run: Callable[[], list[float]]) -> list[float]:
        with torch._C.DisableTorchFunction():
            return self.autotuners.trial(tuner, config, run) if self.autotuners else run()

    def may_recall(self, tuner: Any) -> bool:
        return not self.autotuners or tuner not in self.autotuners.steered

    def autotuned_choice(self, tuner: Any, call: Call) -> dict[str, Scalar] | None:
        return self.autotuners.choice(tuner, call) if self.autotuners else None
