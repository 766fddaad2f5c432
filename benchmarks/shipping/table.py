"""The results as text."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import geometric_mean, median
from typing import Any

from shipping.cases import GROUPS
from shipping.contest import Contest
from shipping.floors import Shipped
from shipping.product import Tuned

FAR_FROM_FLOOR = 1.5

Row = dict[str, tuple[Any, str]]
"""Each column's value or None, and its format."""


@dataclass
class Result:
    name: str
    baseline: float | None
    first: Tuned | None = None
    again: Tuned | None = None
    contest: Contest | None = None
    error: str | None = None

    @property
    def lead(self) -> float | None:
        """Hyperloom's speed-up over autotune's best correct config."""
        speedup = self.contest.speedup if self.contest else {}
        return speedup["hyperloom"] / speedup["autotune"] if "autotune" in speedup else None


def render(results: Sequence[Result]) -> str:
    notes = [note for result in results for note in _notes(result)]
    means = [_means(group, members) for group, members in _by_group(results, lambda result: result.contest)]
    gpus = {f"Timed on {result.contest.gpu}" for result in results if result.contest}
    return "\n".join([*lines_of(map(_cells, results)), "", *lines_of(means), "", *gpus, *notes])


def render_floors(results: Sequence[Shipped]) -> str:
    rows = [
        {
            "case": (result.name, "{}"),
            "group": (group, "{}"),
            "shipped us": (result.time_us, "{:.1f}"),
            "floor us": (result.floor_us, "{:.1f}"),
            "over floor": (result.time_us / result.floor_us, "{:.2f}x"),
        }
        for group, members in _by_group(results, lambda result: result.time_us)
        for result in members
    ]
    means = []
    for group, members in _by_group(results, lambda result: result.time_us):
        ratios = [result.time_us / result.floor_us for result in members]
        means.append(
            {
                "geometric mean of": (group, "{}"),
                "cases": (len(ratios), "{}"),
                "over floor": (geometric_mean(ratios), "{:.2f}x"),
                f"at {FAR_FROM_FLOOR}x or more": (sum(ratio >= FAR_FROM_FLOOR for ratio in ratios), "{}"),
            }
        )
    gpus = {f"Timed on {result.gpu}" for result in results if result.gpu}
    notes = [f"{result.name}: FAILED: {result.error}" for result in results if result.error]
    return "\n".join([*lines_of(rows), "", *lines_of(means), "", *gpus, *notes])


def _by_group(results: Sequence[Any], is_timed: Callable[[Any], Any]) -> Iterator[tuple[str, list[Any]]]:
    for group, names in GROUPS.items():
        if members := [result for result in results if result.name in names and is_timed(result)]:
            yield group, members


def lines_of(rows: Iterable[Row]) -> list[str]:
    """Without the columns that are empty."""
    rows = list(rows)
    columns = [name for first in rows[:1] for name in first if any(row[name][0] is not None for row in rows)]
    lines = [columns, *([_text(*row[name]) for name in columns] for row in rows)] if rows else []
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return ["  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]) for line in lines]


def _text(value: Any, form: str) -> str:
    return "-" if value is None else form.format(value)


def _cells(result: Result) -> Row:
    first, again, contest = result.first, result.again, result.contest
    autotuned = contest and contest.autotuned
    return {
        "case": (result.name, "{}"),
        "decision": (first.decision if first else "error", "{}"),
        "shipped us": (contest and contest.time_us["shipped"], "{:.1f}"),
        "floor us": (contest and contest.floor_us, "{:.1f}"),
        "of copy": (contest and contest.copy_us / contest.time_us["hyperloom"], "{:.0%}"),
        "speed-up": (contest and contest.speedup["hyperloom"], "{:.2f}x"),
        "judged": (first and first.speedup, "{:.2f}x"),
        "baseline": (result.baseline, "{:.2f}x"),
        "compiles": (first and first.compiles, "{}"),
        "search s": (first and first.search_s, "{:.1f}"),
        "wall s": (first and first.wall_s, "{:.0f}"),
        "2nd search s": (again and again.search_s, "{:.1f}"),
        "2nd wall s": (again and again.wall_s, "{:.0f}"),
        "autotune": (contest and contest.speedup.get("autotune"), "{:.2f}x"),
        "its compiles": (autotuned and autotuned.compiles, "{}"),
        "its wall s": (autotuned and autotuned.wall_s, "{:.0f}"),
        "lead": (result.lead, "{:.2f}x"),
    }


def _means(group: str, results: Sequence[Result]) -> Row:
    """A wrong patch gains nothing. `to the floor` is the speed-up that would reach it."""
    contests = [result.contest for result in results]
    ratios = {
        "hyperloom": [1.0 if contest.patch_fault else contest.speedup["hyperloom"] for contest in contests],
        "autotune": [contest.speedup.get("autotune") for contest in contests],
        "to the floor": [contest.time_us["shipped"] / contest.floor_us for contest in contests],
    }
    walls_s = [result.first.wall_s for result in results if result.first]
    return {
        "geometric mean of": (group, "{}"),
        "cases": (f"{len(results)} of {len(GROUPS[group])}", "{}"),
        **{
            side: (geometric_mean(values) if all(values) else None, "{:.3f}x")
            for side, values in ratios.items()
        },
        "median wall s": (median(walls_s) if walls_s else None, "{:.0f}"),
    }


def _notes(result: Result) -> Iterator[str]:
    name, first, contest = result.name, result.first, result.contest
    if result.error:
        counted = "counts as 1.00x" if contest else "is left out of the means"
        yield f"{name}: FAILED, and {counted}: {result.error}"
    if first and first.decision not in ("keep", "within_noise"):
        yield f"{name}: {first.decision}: {first.detail}"
    if first and result.again and result.again.decision != first.decision:
        yield f"{name}: the second run's decision was {result.again.decision}"
    if contest and contest.patch_fault:
        yield f"{name}: Hyperloom's patch is WRONG, and counts as 1.00x: {contest.patch_fault}"
    if contest and contest.autotuned and contest.autotuned.crashing:
        yield f"{name}: autotune crashed, and was started again without {contest.autotuned.crashing}"
    if contest and contest.autotuned and contest.autotuned.fault:
        yield (
            f"{name}: autotune's pick, at {contest.speedup['wrong_pick']:.2f}x, is WRONG, and the table has "
            f"its best correct config: {contest.autotuned.fault}"
        )
