"""The results as text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import geometric_mean, median

from shipping.contest import Contest
from shipping.product import Tuned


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
    rows = [_cells(result) for result in results]
    columns = [column for column in rows[0] if any(row[column] != "-" for row in rows)]
    lines = [columns, *([row[column] for column in columns] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    table = ["  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]) for line in lines]
    return "\n".join([*table, "", *_means(results), *(note for each in results for note in _notes(each))])


def _cells(result: Result) -> dict[str, str]:
    first, again, contest = result.first, result.again, result.contest
    autotuned = contest and contest.autotuned
    figures = {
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
        "autotune": (autotuned and contest.speedup["autotune"], "{:.2f}x"),
        "its compiles": (autotuned and autotuned.compiles, "{}"),
        "its wall s": (autotuned and autotuned.wall_s, "{:.0f}"),
        "lead": (result.lead, "{:.2f}x"),
    }
    return {column: "-" if value is None else form.format(value) for column, (value, form) in figures.items()}


def _means(results: Sequence[Result]) -> Iterator[str]:
    timed = [each for each in results if each.contest]
    with_baseline = [each for each in timed if each.baseline]
    groups = {"with a baseline": with_baseline, "in all": timed if timed != with_baseline else []}
    for title, group in groups.items():
        if not group:
            continue
        ratios = {
            "over shipped": [each.contest.speedup["hyperloom"] for each in group],
            "over autotune": [each.lead for each in group],
            "for the baselines": [each.baseline for each in group],
        }
        means = [f"{geometric_mean(values):.3f}x {what}" for what, values in ratios.items() if all(values)]
        yield f"Geometric mean of {len(group)} {title}: {', '.join(means)}"
    if timed:
        wall_s = median(each.first.wall_s for each in timed)
        yield f"Median wall time of a run: {wall_s:.0f} s, on {timed[0].contest.gpu}"


def _notes(result: Result) -> Iterator[str]:
    name, first, contest = result.name, result.first, result.contest
    if result.error:
        yield f"{name}: FAILED, and left out of the means: {result.error}"
    if first and first.decision not in ("keep", "within_noise"):
        yield f"{name}: {first.decision}: {first.detail}"
    if first and result.again and result.again.decision != first.decision:
        yield f"{name}: the second run's decision was {result.again.decision}"
    if contest and contest.patch_fault:
        yield f"{name}: Hyperloom's patch is WRONG: {contest.patch_fault}"
    if contest and contest.autotuned and contest.autotuned.crashing:
        yield f"{name}: autotune crashed, and was started again without {contest.autotuned.crashing}"
    if contest and contest.autotuned and contest.autotuned.fault:
        yield (
            f"{name}: autotune's pick, at {contest.speedup['wrong_pick']:.2f}x, is WRONG, and the table has "
            f"its best correct config: {contest.autotuned.fault}"
        )
