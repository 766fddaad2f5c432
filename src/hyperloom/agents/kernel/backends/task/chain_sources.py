"""What a backend may edit of a fused chain: the kernels and launchers, and not their guard."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hyperloom.agents.kernel.backends.task.sources import Sources, Texts
from hyperloom.patches.diff import PatchError
from hyperloom.patches.drafts import edited_in_memory
from hyperloom.patches.guards import chain_guard
from hyperloom.patches.guards.guarding import kernels_of
from hyperloom.patches.outlining import fused_diff
from hyperloom.records.domain import Guard
from hyperloom.records.judging import Variant
from hyperloom.runtime.loading.slices import by_code, outline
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
        return fused_diff(self.guard.chain, self.root, self._whole(texts))

    def edited_by(self, diff: str) -> Texts:
        [name], table = self.start, chain_guard.table(self.guard)
        text = edited_in_memory(diff, self.guard.path.name, self._whole(self.start))
        if not text.endswith(table):
            raise PatchError(f"it changes the guard in {name}, which takes no edit")
        return {name: text.removesuffix(table).rstrip() + "\n"}

    def objection(self, texts: Texts) -> str | None:
        if found := super().objection(texts):
            return found
        [name] = self.start
        old, new = (by_code(outline(each[name], name).statements) for each in (self.start, texts))
        bound = {word for code, each in new.items() if code not in old for word in each.names}
        guard = outline(chain_guard.table(self.guard), name).statements
        taken = bound.intersection(word for each in guard for word in each.reads | each.binds) - self.entries
        return f"it defines `{min(taken)}`, a name that the guard of {name} relies on" if taken else None

    def _whole(self, texts: Texts) -> str:
        [kernels] = texts.values()
        return f"{kernels.rstrip()}\n\n\n{chain_guard.table(self.guard)}"

    def texts_of(self, diff: str) -> Texts:
        return _kernels_in(diff, self.root, self.guard)


def _kernels_in(diff: str, root: Path, guard: Guard) -> Texts:
    return {guard.path.relative_to(root).as_posix(): kernels_of(diff, root, guard)}
