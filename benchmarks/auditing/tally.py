"""What an audit counted, and its table."""

from dataclasses import dataclass, field

EXAMPLES = 3
COLUMNS = (
    "Case",
    "Calls",
    "Inside",
    "Took the patched path",
    "Outside, yet patched",
    "Inside, yet shipped",
    "Wrong",
)


@dataclass
class Tally:
    name: str
    has_domain: bool = False
    calls: int = 0
    inside: int = 0
    patched: int = 0
    patched_at_new_sizes: int = 0
    wrong: list[str] = field(default_factory=list)
    patched_outside: list[str] = field(default_factory=list)
    shipped_inside: list[str] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)
    """Draws that the shipped code fails on. They are not among the calls."""
    error: str | None = None

    def count(self, label, *, is_inside, is_patched, is_recorded_size, fault):
        self.calls += 1
        self.inside += is_inside
        self.patched += is_patched
        self.patched_at_new_sizes += is_patched and not is_recorded_size
        if fault:
            self.wrong.append(f"{label}: {fault}")
        if self.has_domain and is_inside != is_patched:
            (self.patched_outside if is_patched else self.shipped_inside).append(label)

    @property
    def has_failed(self):
        """An audit that never reached the patch has shown nothing."""
        return bool(self.wrong or self.patched_outside or self.error or not self.patched)


def render(tallies):
    lines = [f"| {' | '.join(COLUMNS)} |", "|" + "---|" * len(COLUMNS)]
    notes = []
    for tally in tallies:
        inside, patched_outside, shipped_inside = (
            (tally.inside, len(tally.patched_outside), len(tally.shipped_inside))
            if tally.has_domain
            else "???"
        )
        cells = (
            tally.name,
            tally.calls,
            inside,
            tally.patched,
            patched_outside,
            shipped_inside,
            len(tally.wrong),
        )
        lines.append(f"| {' | '.join(map(str, cells))} |")
        notes += remarks(tally)
    return "\n".join([*lines, "", *notes]).rstrip()


def remarks(tally):
    kinds = {
        "wrong": tally.wrong,
        "outside, yet patched": tally.patched_outside,
        "inside, yet shipped": tally.shipped_inside,
        f"one of {len(tally.refused)} draws left out": tally.refused,
    }
    notes = [f"- {tally.name}, {kind}: {call}" for kind, calls in kinds.items() for call in calls[:EXAMPLES]]
    if tally.error:
        notes.append(f"- {tally.name} was not finished: {tally.error}")
    elif not tally.patched:
        notes.append(f"- {tally.name}: no call took the patched path")
    return notes
