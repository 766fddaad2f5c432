"""What a workload's autotuners chose, so that its later starts and the judge do not tune them again.

A choice holds for one text of the kernel, one list of configs and one tuning key, within one run.
"""

import functools
import hashlib
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

from triton.runtime.autotuner import Autotuner

from hyperloom.runtime.kernels import reach_of, text_of


def tuner_text(tuner: Any) -> str:
    functions, constants = reach_of(tuner.base_fn)
    settings = [*map(str, tuner.configs), tuner.keys, tuner.restore_value, tuner.reset_to_zero, constants]
    return "".join(map(text_of, functions)) + repr(settings)


class Choices:
    """`known` has the place of each chosen config, under a digest of what it was chosen for."""

    def __init__(self, known: dict[str, int], may_recall: Callable[[Any], bool], file: Path | None) -> None:
        """New choices are added to `file`. The judge has none."""
        self.known, self._may_recall, self._file = known, may_recall, file

    @classmethod
    def in_file(cls, file: Path, may_recall: Callable[[Any], bool]) -> "Choices":
        lines = (line.split() for line in file.read_text().splitlines()) if file.exists() else ()
        return cls({line[0]: int(line[1]) for line in lines if line[2:] == ["."]}, may_recall, file)

    def install(self) -> None:
        define = Autotuner.__init__

        @functools.wraps(define)
        def define_remembering(tuner: Any, *args: Any, **kwargs: Any) -> None:
            define(tuner, *args, **kwargs)
            tuner.cache = _Cache(tuner, self)

        Autotuner.__init__ = define_remembering

    def recall(self, tuner: Any, key: Hashable) -> Any:
        place = self.known.get(_digest(tuner, key))
        if place is not None and self._may_recall(tuner):
            return tuner.configs[place]
        # The judge must not tune again at each size that it tries.
        return None if self._file else getattr(tuner, "best_config", None)

    def note(self, tuner: Any, key: Hashable, config: Any) -> None:
        digest = _digest(tuner, key)
        if self._file and digest and config in tuner.configs:
            self.known[digest] = tuner.configs.index(config)
            with self._file.open("a") as file:  # The dot shows that a full disk did not cut the line.
                file.write(f"{digest} {self.known[digest]} .\n")


class _Cache(dict[Hashable, Any]):
    """An autotuner tries its configs only for a key that is not in here."""

    def __init__(self, tuner: Any, choices: Choices) -> None:
        self._tuner, self._choices = tuner, choices

    def __contains__(self, key: object) -> bool:
        if super().__contains__(key):
            return True
        if config := self._choices.recall(self._tuner, key):
            super().__setitem__(key, config)
        return bool(config)

    def __setitem__(self, key: Hashable, config: Any) -> None:
        super().__setitem__(key, config)
        self._choices.note(self._tuner, key, config)


def _digest(tuner: Any, key: Any) -> str:
    """Empty for a key that holds a tensor, say, whose text would not tell it from another."""
    if not all(part is None or isinstance(part, bool | int | float | str) for part in key):
        return ""
    return hashlib.sha256(f"{tuner_text(tuner)}{key!r}".encode()).hexdigest()[:24]
