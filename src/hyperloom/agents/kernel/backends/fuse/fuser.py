"""The `fuse` backend: one Triton kernel in place of a chain's operators, with no model."""

import dataclasses
import time
from collections.abc import Sequence
from pathlib import Path

from hyperloom.agents.kernel.backends.backend import Proposal, Task
from hyperloom.agents.kernel.backends.fuse.generate import Generated, Tile, generate, tiles
from hyperloom.agents.kernel.backends.fuse.rows import Row
from hyperloom.judge.baseline import shapes_of
from hyperloom.judge.domains.chains import serves
from hyperloom.judge.pool.process import WorkerError
from hyperloom.judge.session import Session
from hyperloom.parsing.python import unused_name
from hyperloom.patches.diff import patch_root
from hyperloom.patches.guards import chain_guard
from hyperloom.patches.outlining import ENTRY, fused_diff, kernels_file
from hyperloom.records.domain import PIN, Guard, GuardRow
from hyperloom.records.judging import Attempt, BaseCase, Variant
from hyperloom.runtime.fusion.graph import UnfusableError

MOST_ROWS = 6
WORTH_TUNING_US = 20
"""A shorter call waits for the host, whatever its tile."""
CLEAR_GAIN = 1.02


def fuse(task: Task, judge: Session) -> Proposal:
    fuser = _Fuser(task, judge)
    rows = fuser.rows()
    tuned = [found for row in rows if (found := fuser.tuned(row))]
    return Proposal(finalist=fuser.variant(tuned) if tuned else None, notes=tuple(dict.fromkeys(fuser.notes)))


class _Fuser:
    def __init__(self, task: Task, judge: Session) -> None:
        self._task, self._judge, self._is_measured = task, judge, task.baseline.method is not None
        self._bases = {each.case.name: each for each in task.baseline.cases}
        chain = task.baseline.cases[0].case.callee.chain
        assert chain
        self._chain = chain
        self.notes: list[str] = []

    def rows(self) -> list[Row]:
        """The largest call goes first, as a length of 1 does not show that it is free."""
        rows: list[Row] = []
        for base in sorted(self._bases.values(), key=lambda each: -_bytes(each)):
            if len(rows) == MOST_ROWS or any(base in self._served(row) for row in rows):
                continue
            try:
                rows.append(self._row(base))
            except (UnfusableError, WorkerError) as error:
                self.notes.append(f"On {shapes_of(base.case)} it cannot be fused: {error}.")
        return rows

    def tuned(self, row: Row) -> tuple[Row, Tile] | None:
        base, best = self._bases[row.case.name], None
        for tile in tiles(row.form.graph, self._task.target):
            attempt = self._rank(row, tile, base, best[0].speedup or 0 if best else 0)
            if attempt.outcome == "wrong":
                return None
            if attempt.rank is not None and (not best or attempt.rank > CLEAR_GAIN * (best[0].rank or 0)):
                best = attempt, tile
            fused_us = (base.time_us or 0) / (best[0].speedup or 1) if best else WORTH_TUNING_US
            if fused_us < WORTH_TUNING_US or time.monotonic() > self._task.budget.deadline:
                break
        if not best:
            return None
        return self._above_the_hosts_time(row, best[1]) if self._is_measured else (row, best[1])

    def variant(self, tuned: Sequence[tuple[Row, Tile]]) -> Variant:
        chain, target = self._chain, self._task.target
        generated, rows, taken = list[Generated](), list[GuardRow](), {ENTRY, *chain.parameters}
        for number, (row, tile) in enumerate(tuned, 1):
            name = unused_name(f"run{chain.name}" + (f"_{number}" if len(tuned) > 1 else ""), taken)
            generated.append(made := generate(row.form.graph, name, tile, row.form.broadcast))
            config = {chain_guard.LAUNCHER: name, **{each: row.form.inputs[each] for each in made.parameters}}
            config |= {PIN + key: value for key, value in row.case.launch.scalars.items()}
            cases = (row.case.name, *(each.case.name for each in self._served(row) if each.case != row.case))
            rows.append(GuardRow(domain=row.domain, cases=cases, config=config))
        guard = Guard(
            name=chain.name,
            path=kernels_file(chain),
            target=target,
            rows=tuple(rows),
            chain=chain,
            is_deterministic=tuned[0][0].case.is_deterministic,
        )
        origin = "Timed on" if self._is_measured else "Never timed, and compiled for"
        table = chain_guard.table(guard)
        standard = [f"import {name}" for name in ("functools", "importlib", "sys") if f"{name}." in table]
        imports = dict.fromkeys(
            [*standard, "", "import torch", *(line for each in generated for line in each.imports)]
        )
        header = f'"""`{chain.name}` of {Path(chain.path).stem}, fused. {origin} {target.arch}."""'
        parts = [f"{header}\n\n" + "\n".join(imports), *(each.text.rstrip() for each in generated)]
        text = "\n\n\n".join([*parts, table])
        root = patch_root(Path(chain.path), self._task.source_roots)
        summary = "; ".join(f"{tile.elements} elements and {tile.warps} warps a program" for _, tile in tuned)
        return Variant(
            backend="fuse",
            summary=summary,
            diff=fused_diff(chain, root, text),
            root=root,
            guard=guard,
            is_mechanical=True,
        )

    def _row(self, base: BaseCase, may_broadcast: bool = True) -> Row:
        form = self._judge.form_of(base.case, may_broadcast)
        try:
            generate(form.graph, "trial", tiles(form.graph, self._task.target)[0], form.broadcast)
        except UnfusableError:
            if not form.broadcast:
                raise
            return self._row(base, may_broadcast=False)
        return Row(base.case, form, self._is_measured)

    def _served(self, row: Row) -> list[BaseCase]:
        return [each for each in self._bases.values() if serves(row.domain, each.case)]

    def _rank(self, row: Row, tile: Tile, base: BaseCase, to_beat: float) -> Attempt:
        return self._judge.rank([self.variant([(row, tile)])], [base], self._is_measured, to_beat)[0]

    def _above_the_hosts_time(self, row: Row, tile: Tile) -> tuple[Row, Tile] | None:
        """If a Triton launch costs the host more than the shipped operators do, small calls keep those."""
        base = self._bases[row.case.name]
        shipped_us, fused_us = self._judge.host_times(self.variant([(row, tile)]), base)
        if fused_us <= shipped_us:
            return row, tile
        if (least_share := fused_us / (base.time_us or fused_us)) < 1:
            return dataclasses.replace(row, least_share=least_share), tile
        self.notes.append(
            f"On {shapes_of(base.case)} the shipped operators are done in {base.time_us:.0f} us, and the "
            f"host takes {fused_us:.0f} us to launch the fused kernel."
        )
        return None


def _bytes(base: BaseCase) -> int:
    return sum(each.nbytes for each in base.case.launch.tensors.values())
