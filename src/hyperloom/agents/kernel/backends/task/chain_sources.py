"""What a backend may edit of a fused chain: the kernels and launchers, and not their guard."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hyperloom.agents.kernel.backends.task.sources import Sources, Texts
from hyperloom.patches.guards import chain_guard
from hyperloom.patches.guards.guarding import kernels_of
from hyperloom.patches.outlining import fused_diff
from hyperloom.records.domain import Guard
from hyperloom.records.judging import Variant
from hyperloom.runtime.wire import Case


@dataclass(frozen=True)
class ChainSources(Sources):
    guard: Guard

    @classmethod
    def of(cls, cases: Sequence[Case], start: Variant | None, source_roots: Sequence[Path]) -> "ChainSources":
        assert start and start.guard
        launchers = frozenset(str(row.config[chain_guard.LAUNCHER]) for row in start.guard.rows)
        return cls(
            start.root,
            {},
            _kernels_in(start.diff, start.root, start.guard),
            launchers,
            frozenset(),
            start.guard,
        )

    def diff(self, texts: Texts) -> str:
        assert self.guard.chain
        [kernels] = texts.values()
        return fused_diff(
            self.guard.chain, self.root, f"{kernels.rstrip()}\n\n\n{chain_guard.table(self.guard)}"
        )

    def texts_of(self, diff: str) -> Texts:
        return _kernels_in(diff, self.root, self.guard)


def _kernels_in(diff: str, root: Path, guard: Guard) -> Texts:
    return {guard.path.relative_to(root).as_posix(): kernels_of(diff, root, guard)}
