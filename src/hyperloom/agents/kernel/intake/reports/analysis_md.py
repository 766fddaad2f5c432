"""analysis.md, in every dialect."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from hyperloom.agents.kernel.intake.files import read_text
from hyperloom.agents.kernel.intake.reports import cells
from hyperloom.agents.kernel.intake.reports.document import Section, parse_sections
from hyperloom.agents.kernel.intake.reports.hot_list import join_hot_list
from hyperloom.agents.kernel.intake.reports.rows import Row, profile_of, vendor_named_in
from hyperloom.agents.kernel.intake.reports.tables import OperationTable
from hyperloom.errors import InputError
from hyperloom.records.triage import Profile

MAX_LINES = 100_000
MAX_LINE_LENGTH = 100_000
"""Not counting embedded images."""
_IMAGE = re.compile(r"data:image/[\w+.-]+;base64,[\w+/=]*", re.I)
_REPORT_HEADING = re.compile(
    r"(standalone|comparative|fallback) analysis|(performance|bypass) analysis report"
    r"|compute kernel (optimi[sz]ation|insight)s|top hot kernels",
    re.I,
)
_NOTHING_FOUND = re.compile(r"nothing to optimi|\bno [\w -]{0,40}(opportunit|bottleneck|kernel)", re.I)
_LINKED_BLOCK = re.compile(r"\(#(detailed-analysis-compute-p\d+)\)", re.I)
_MOSTLY_IDLE = 0.5


class NotAReport(InputError):
    """As opposed to a report that is damaged."""


def read_analysis_md(path: Path) -> Profile:
    text = _IMAGE.sub("data:", re.sub(r"\r\n?", "\n", read_text(path)))
    _check_limits(path, text)
    sections = parse_sections(text)
    warnings: list[str] = []
    rows = _rows(sections, warnings)
    if not rows:
        _check_truly_empty(path, text, sections, warnings)
    _check_complete(path, text, warnings)
    warnings += _idle_warning(sections)
    return profile_of(rows, warnings, vendor_named_in(text))


def _rows(sections: Sequence[Section], warnings: list[str]) -> list[Row]:
    detailed: list[Row] = []
    hot_list: list[Row] = []
    summaries = []
    for section in sections:
        warnings += [
            f"Dropped the row at line {line}: it is under no table header." for line in section.strays
        ]
        for table in (OperationTable(table, section) for table in section.tables):
            if not table.lists_kernels:
                continue
            if section.heading.lower() == "top hot kernels":
                hot_list += table.rows(warnings)
            elif "rank" in table.columns and section.heading.lower().startswith("top "):
                summaries.append(table)
            else:
                detailed += table.rows(warnings)
    if hot_list:
        return join_hot_list(hot_list, detailed, sections, warnings)
    # Early reports rank operations in a summary, and detail only some of them.
    covered = {row.operation for row in detailed}
    return detailed + [
        row for table in summaries for row in table.rows(warnings) if row.operation not in covered
    ]


def _check_limits(path: Path, text: str) -> None:
    if text.count("\n") > MAX_LINES:
        raise InputError(f"{path}: too large: a report may have {MAX_LINES:,} lines")
    if max(map(len, text.split("\n"))) > MAX_LINE_LENGTH:
        raise InputError(f"{path}: too large: a report's line may have {MAX_LINE_LENGTH:,} characters")


def _check_truly_empty(path: Path, text: str, sections: Sequence[Section], warnings: Sequence[str]) -> None:
    """No rows must mean that the report found nothing, never that we could not read it."""
    headings = [section.heading.lower() for section in sections if section.heading]
    if any("dry-run stub" in heading for heading in headings):
        raise InputError(f"{path}: the stub of a dry run, which holds no analysis")
    if not any(map(_REPORT_HEADING.search, headings)) and not {"executive summary", "detailed analysis"} <= {
        *headings
    }:
        raise NotAReport(
            f"{path}: not a report or a trace: it has no operation table and no report's headings"
        )
    tables = (OperationTable(table, section) for section in sections for table in section.tables)
    if any(table.lists_kernels and table.has_times for table in tables) or any(s.strays for s in sections):
        raise InputError(f"{path}: no row could be read. {warnings[0]}")
    if re.search(r"^ *\| *operation *\|.*\n?[-|: ]*\Z", text.rstrip(), re.I | re.M):
        raise InputError(f"{path}: truncated: it ends in an operation table with a header and no rows")
    has_cards = any(re.match(r"\W*p\d", heading) for heading in headings)
    has_ending = any(heading.startswith(("detailed analysis", "appendix")) for heading in headings)
    if not has_ending and (has_cards or not _NOTHING_FOUND.search(text)):
        raise InputError(f"{path}: truncated: the report ends before its Detailed Analysis")


def _check_complete(path: Path, text: str, warnings: list[str]) -> None:
    *_, before, last = ["", *map(str.strip, text.rstrip().split("\n"))]
    if last.startswith("|") and not last.endswith(("|", "-->")) and last.count("|") < before.count("|"):
        raise InputError(f"{path}: truncated: the file ends inside a table row")
    lowered = text.lower()
    missing = [name for name in _LINKED_BLOCK.findall(lowered) if f'"{name}"' not in lowered]
    if missing and not re.search(r"^ *#+ *appendix", lowered, re.M):
        if "<a id=" in lowered:
            raise InputError(f"{path}: truncated: it links to {missing[0]} and ends before that block")
        warnings.append(f"The report may be cut short: it links to {missing[0]}, which it does not have.")


def _idle_warning(sections: Sequence[Section]) -> Iterator[str]:
    lines = (line.cells for section in sections for table in section.tables for line in table.body)
    for label, value, *_ in lines:
        if re.fullmatch(r"(gpu )?idle( time)? ?%?", label, re.I) and "%" in value:
            if (idle := cells.fraction(value) or 0) > _MOSTLY_IDLE:
                yield f"Mostly idle: the report has the GPU idle for {idle:.0%} of the trace."
            return
