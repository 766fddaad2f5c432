"""The C++ files that a backend may edit: a kernel's definition, and its launch sites."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path

from hyperloom.agents.kernel.backends.task.sources import Sources, Texts
from hyperloom.parsing.cpp_outline import functions_in, reached
from hyperloom.patches.library_sources import texts_of
from hyperloom.runtime.wire import Case


class CppSources(Sources):
    @classmethod
    def paths_of(cls, cases: Sequence[Case]) -> list[Path]:
        kernel = cases[0].launch.kernel
        mention = re.compile(rf"\b{re.escape(kernel.function)}\b")
        return [Path(path) for path, text in texts_of(cases[0].launch).items() if mention.search(text)]

    @functools.cached_property
    def editable(self) -> list[str]:
        return list(self.start)

    def excerpts(self, texts: Texts) -> dict[str, list[str]]:
        """All but the functions that the judged calls do not run."""
        within, found = reached(texts.values(), self.kernels), {}
        for name, text in texts.items():
            runs, start = [], 0
            for other in (each for each in functions_in(text) if each.name not in within):
                runs.append(text[start : text.rfind("\n", 0, other.start) + 1])
                start = text.find("\n", other.end) + 1 or len(text)
            found[name] = [each for each in (*runs, text[start:]) if each.strip()]
        return found

    def objection(self, texts: Texts) -> str | None:
        return None
