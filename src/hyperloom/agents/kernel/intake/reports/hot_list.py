"""AMD Hyperloom's own reports, which spread each kernel over a ranked list, a card and an entry."""

import re
from collections.abc import Sequence
from dataclasses import replace

from hyperloom.agents.kernel.intake.reports import cells
from hyperloom.agents.kernel.intake.reports.document import Section
from hyperloom.agents.kernel.intake.reports.rows import Row
from hyperloom.text import shorten

_NAME_CUT = 120
_ENTRY = re.compile(r"k\d+ ?: ?(.*)", re.I)
_DEVICE_KERNEL = re.compile(r"device kernel `([^`]+)`; duration ([\d.]+) ms", re.I)
_LAUNCHES = re.compile(r"(\d+) launches", re.I)
_ROUNDING_US = 5.1


def mark_cut(name: str) -> str:
    """AMD Hyperloom cuts long names and does not say so."""
    return f"{name}..." if len(name) == _NAME_CUT and not name.endswith(("...", ")")) else name


def join_hot_list(
    ranked: list[Row], cards: list[Row], sections: Sequence[Section], warnings: list[str]
) -> list[Row]:
    entries = [section for section in sections if _ENTRY.match(section.heading)]
    detailed = {(row.operation, row.time_us): row for row in cards}
    rows, seen = [], set()
    for row in ranked:
        key = row.operation, row.time_us
        entry = next((entry for entry in entries if _describes(entry, row)), None)
        if entry:
            entries.remove(entry)
        elif key in seen:
            warnings.append(
                f"Dropped a repeat of {shorten(row.operation or '')}: "
                "the report lists it once for each source file, with its whole time."
            )
            continue
        seen.add(key)
        row = detailed.get(key, row)
        rows.append(_with_entry(row, entry) if entry else row)
    return rows + [row for key, row in detailed.items() if key not in seen]


def _describes(entry: Section, row: Row) -> bool:
    data = _DEVICE_KERNEL.search(entry.prose.get("data", ""))
    if not data or (row.operation or "") not in entry.heading:
        return False
    time_us = cells.time_us(data[2], "ms")
    return time_us is not None and abs(time_us - row.time_us) <= _ROUNDING_US


def _with_entry(row: Row, entry: Section) -> Row:
    name = mark_cut(_DEVICE_KERNEL.findall(entry.prose["data"])[0][0])
    launches = _LAUNCHES.search(entry.prose.get("identification", ""))
    return replace(
        row,
        # A kernel with no operator is listed under the start of its own name.
        operation=None if name.startswith(row.operation or "") else row.operation,
        kernel_names=(name,),
        calls=row.calls or (cells.count(launches[1]) if launches else None),
        notes=row.notes.model_copy(update={"resolution": entry.prose.get("suggested action")}),
    )
