"""What every view of a plan says, as plain text."""

from collections.abc import Iterator, Sequence

from hyperloom.records.plan import Opportunity, Plan
from hyperloom.report.width import terminal_width, wrapped
from hyperloom.text import counted, printable, shorten

COLUMNS = ("Time", "Share", "Floor", "At best", "What")


def note(plan: Plan) -> str:
    if not any(entry.time_us for entry in plan.opportunities):
        return "Nothing was timed, so there are no estimates."
    floors = (
        f"Floors are from the data sheet of {plan.data_sheet}."
        if plan.data_sheet
        else "The GPU's data sheet is unknown."
    )
    return (
        f"{floors} 'At best' is an estimate: the whole workload's speed-up with that line at its floor, "
        "or, after <, taking no time at all."
    )


def cells(entry: Opportunity) -> tuple[str, ...]:
    """One for each of `COLUMNS`."""
    bound = "<" if entry.floor_us is None else ""
    return (
        _time(entry.time_us or None),
        "-" if entry.share is None else f"{entry.share:.1%}",
        _time(entry.floor_us),
        f"{bound}{entry.gain_at_best:.2f}x" if entry.gain_at_best else "-",
        shorten(entry.title, 100),
    )


def findings(entry: Opportunity) -> str:
    """Its rates, and what a run made of it."""
    parts = [
        entry.teraflops and f"{entry.teraflops:,.{0 if entry.teraflops >= 10 else 2}f} TFLOP/s",
        entry.terabytes_per_s and f"{entry.terabytes_per_s:.2f} TB/s",
        entry.is_near_floor and "near its floor",
        entry.gain_achieved and f"{entry.gain_achieved:.2f}x of the whole achieved",
    ]
    return ", ".join(part for part in parts if isinstance(part, str))


def rest(left: Sequence[Opportunity]) -> str:
    share = sum(entry.share or 0 for entry in left)
    return counted(len(left), "smaller line") + (f", with {share:.1%} of the time" if share else "")


def plan_lines(plan: Plan, most: int, elsewhere: str) -> Iterator[str]:
    """A step that several lines share is given once, under the first."""
    if not plan.opportunities:
        return
    shown, left = plan.opportunities[:most], plan.opportunities[most:]
    yield from wrapped(f"Where time can be saved. {note(plan)}")
    yield ""
    heading = _figures("", COLUMNS)
    yield heading + COLUMNS[-1]
    first: dict[tuple[str, str | None], int] = {}
    for number, entry in enumerate(shown, 1):
        row, found = cells(entry), findings(entry)
        title, figures = f"{row[-1]}: {found}" if found else row[-1], _figures(str(number), row)
        beside = wrapped(title, figures)
        fits = all(len(line) <= terminal_width() for line in beside)
        yield from beside if fits else [figures.rstrip(), *wrapped(title, " " * 6)]
        if (earlier := first.setdefault((entry.advice, entry.command), number)) != number:
            yield f"{' ' * 6}Next, as in {earlier}."
            continue
        yield from wrapped(entry.advice, " " * 6)
        if entry.command:  # Unwrapped, so that it can be copied.
            yield printable(f"{' ' * 6}$ {entry.command}")
    if left:
        yield from wrapped(f"And {rest(left)}: see {elsewhere}.", " " * 4)
    yield ""


def _figures(number: str, row: Sequence[str]) -> str:
    return f"{number:>2} {row[0]:>9} {row[1]:>6} {row[2]:>9} {row[3]:>7}  "


def _time(microseconds: float | None) -> str:
    if microseconds is None:
        return "-"
    if not microseconds:
        return "0"
    scale, unit = (1e6, "s") if microseconds >= 1e6 else (1e3, "ms") if microseconds >= 1e3 else (1, "us")
    return f"{microseconds / scale:.{2 if microseconds < 10 * scale else 1}f} {unit}"
