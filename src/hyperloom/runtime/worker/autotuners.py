"""What autotuners choose in the judge.

A shipped one takes what it took in the workload. One that a patch adds or changes may choose any of its
configs on another day, and tries them all on its first call, so the judge does the choosing for it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from hyperloom.runtime.choices import tuner_text
from hyperloom.runtime.launches import Call
from hyperloom.runtime.wire import Case, Scalar


@dataclass
class Autotuners:
    """Those that one call meets."""

    case: Case
    on_gpu: bool
    shipped: frozenset[str] | None = None
    """The `met` of the original's call. None on that call itself."""
    config: int | None = None
    """The place of the config that a changed one is to choose, on a first call."""
    met: set[str] = field(default_factory=set)
    most_configs: int = 0
    """Of the changed ones."""
    steered: list[Any] = field(default_factory=list)

    def close(self) -> None:
        """What the judge chose must not be what it later times."""
        for tuner in self.steered:
            _forget(tuner)

    def choice(self, tuner: Any, call: Call) -> dict[str, Scalar] | None:
        if self._is_changed(tuner):
            self.most_configs = max(self.most_configs, len(tuner.configs))
            if self.config is not None:
                _forget(tuner)
                tuner.cache_results = False
                self.steered.append(tuner)
                return None
        tuner.cache_results &= self.on_gpu  # Other workers would take its untimed trials for a result.
        is_hot = self.case.launch.kernel.function == call.function.__code__.co_name
        return self.case.launch.autotuned if is_hot else None

    def trial(self, tuner: Any, config: Any, run: Callable[[], list[float]]) -> list[float]:
        if self.config is None or not self._is_changed(tuner):
            return run() if self.on_gpu else [0.0]
        is_chosen = config is tuner.configs[self.config % len(tuner.configs)]
        if self.config and not is_chosen:  # The first config's check has shown what all the trials do.
            return [1.0]

        def run_once(launch: Callable[[], None], **_: Any) -> list[float]:
            launch()
            return [0.0 if is_chosen else 1.0]

        timer = vars(tuner).get("do_bench")
        tuner.do_bench = run_once
        try:
            return run()
        finally:
            del tuner.do_bench
            if timer:
                tuner.do_bench = timer

    def _is_changed(self, tuner: Any) -> bool:
        text = tuner_text(tuner)
        self.met.add(text)
        return self.shipped is not None and text not in self.shipped


def _forget(tuner: Any) -> None:
    tuner.cache.clear()
    vars(tuner).pop("best_config", None)
