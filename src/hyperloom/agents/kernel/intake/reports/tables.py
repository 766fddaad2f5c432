"""Operation tables to rows. Columns are matched by name, so every dialect takes the same path."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence

from hyperloom.agents.kernel.intake.reports import cells
from hyperloom.agents.kernel.intake.reports.document import Section, Table, TableLine
from hyperloom.agents.kernel.intake.reports.rows import Row
from hyperloom.records.triage import ReportNotes
from hyperloom.text import shorten

# Matched against the header with everything but letters, digits and % removed. Earlier spellings win.
_COLUMNS = {
    "operation": ["op(eration|erator)?s?name", "operations?|operator|op"],
    "kernel": ["(device)?kernelnames?(t1)?|devicekernel", "dominantkernel"],
    "time": ["(trace1|t1)?(total)?(kernel|gpu)?(time|duration)(t1)?(ns|us|\u03bcs|ms|s)?(t1)?"],
    # Where both stand, AMD Hyperloom's %E2E holds an impact score.
    "share": ["gpu%", "%(of)?e2e|e2e%"],
    "count": ["(count|calls|invocations)(t1(t2)?)?"],
    "args": ["(args|arguments|(input)?shapes?)(t1)?"],
    "launcher": ["kernelpath(launcher|t1)?|launcher"],
    "source": ["sourcepath"],
    "efficiency": ["eff(iciency)?%?(t1)?"],
    "bound": ["bound(type|label)?(t1)?", "type"],
    "rank": ["rank"],
    "variation": ["cov"],
}
_FITS: dict[str, Callable[[str], object]] = {
    "time": lambda cell: cells.time_us(cell, "ms"),
    "share": cells.fraction,
    "count": cells.count,
    "args": cells.operands,
    "launcher": lambda cell: cells.launcher(cell) or cells.library(cell),
    "efficiency": lambda cell: "%" in cell,
    "bound": cells.bound,
    "operation": lambda cell: not cells.number(cell) and not cells.operands(cell),
    "kernel": lambda cell: not cells.number(cell) and not cells.is_blank(cell),
}
_MOST_COLUMNS = 64


class OperationTable:
    def __init__(self, table: Table, section: Section) -> None:
        self._table = table
        self._prose = section.prose
        self._header = table.header.cells[:_MOST_COLUMNS]
        self.columns = _match_columns(self._header)

    @property
    def lists_kernels(self) -> bool:
        named = "operation" in self.columns or "kernel" in self.columns
        return self._table.tier == "compute" and named and "variation" not in self.columns

    @property
    def has_times(self) -> bool:
        body = (cell for line in self._table.body for cell in line.cells)
        return "time" in self.columns and not all(map(cells.is_blank, body))

    def rows(self, warnings: list[str]) -> Iterator[Row]:
        if not (unit := self._time_unit()):
            warnings.append(
                f"Dropped the table at line {self._table.header.number}: it has no time column with a unit "
                f"among {shorten(', '.join(self._header), 120)}."
            )
            return
        for line in self._table.body:
            if all(map(cells.is_blank, line.cells)):
                continue
            row = self._row(self._by_column(line), unit)
            if isinstance(row, str):
                warnings.append(f"Dropped the row at line {line.number} ({shorten(line.cells[0])}): {row}.")
                continue
            if len(line.cells) != len(self._header):
                warnings.append(
                    f"The row at line {line.number} has {len(line.cells)} cells for {len(self._header)} "
                    "columns. Only the cells whose column is certain were read."
                )
            yield row

    def _time_unit(self) -> str | None:
        if "time" not in self.columns:
            return None
        words = re.findall(r"[^\W\d_]+", self._header[self.columns["time"]].casefold())
        unit = next((word for word in words if word in cells.MICROSECONDS), None)
        in_cells = any(cells.time_us(self._by_column(line)["time"], "") for line in self._table.body)
        return unit or ("in the cell" if in_cells else None)

    def _by_column(self, line: TableLine) -> dict[str, str]:
        """For a row of the wrong width, the values on which its best-fitting alignments agree."""
        options = [
            {name: option[at] for name, at in self.columns.items()}
            for option in _alignments(line.cells, len(self._header))
        ]
        scores = [sum(bool(_FITS[n](cell)) for n, cell in each.items() if n in _FITS) for each in options]
        best = [each for each, score in zip(options, scores, strict=True) if score == max(scores)]
        agreed = dict.fromkeys(_COLUMNS, "")
        for name in self.columns:
            if len(values := {each[name] for each in best} - {""}) == 1:
                agreed[name] = values.pop()
        return agreed

    def _row(self, cell: Mapping[str, str], unit: str) -> Row | str:
        """The row, or why there is none."""
        operation, own_kernel = cells.operation(cell["operation"])
        names = cells.kernel_names(cell["kernel"])
        if own_kernel and (not names or (len(names) == 1 and own_kernel.startswith(names[0].rstrip(".")))):
            names = (own_kernel,)
        if not operation and not names:
            return "it names no operation and no kernel"
        if not names and re.fullmatch(r"(sub|grand )?totals?:?", operation or "", re.I):
            return "it is a total of other rows"
        if (time_us := cells.time_us(cell["time"], unit)) is None:
            return f"its time, {shorten(cell['time'])!r}, is not a number such as 1234.5"
        source = cells.launcher(cell["source"])
        return Row(
            operation=operation,
            kernel_names=names,
            time_us=time_us,
            calls=cells.count(cell["count"]),
            share=cells.fraction(cell["share"]),
            launcher=cells.launcher(cell["launcher"]),
            given_path=source.path if source else None,
            operands=cells.operands(cell["args"]),
            notes=ReportNotes(
                library=cells.library(cell["launcher"]),
                efficiency=cells.fraction(cell["efficiency"]) or None,  # Zero is written for unknown.
                bound=cells.bound(cell["bound"]),
                identification=self._prose.get("identification"),
                reasoning=self._prose.get("reasoning for slowdown"),
                resolution=self._prose.get("resolution"),
            ),
        )


def _match_columns(header: Sequence[str]) -> dict[str, int]:
    keys = [re.sub(r"[^\w%]|_", "", title.casefold()) for title in header]
    columns: dict[str, int] = {}
    for name, spellings in _COLUMNS.items():
        found = [at for spelling in spellings for at, key in enumerate(keys) if re.fullmatch(spelling, key)]
        if found:
            columns[name] = found[0]
    return columns


def _alignments(row: tuple[str, ...], width: int) -> list[tuple[str, ...]]:
    """Every way that one run of missing cells, or of stray pipes, explains the row."""
    extra = len(row) - width
    if extra == 0:
        return [row]
    if extra < 0:
        return [(*row[:at], *[""] * -extra, *row[at:]) for at in range(len(row) + 1)]
    merged = [(*row[:at], "|".join(row[at : at + extra + 1]), *row[at + extra + 1 :]) for at in range(width)]
    return [*merged, row[:width]]
