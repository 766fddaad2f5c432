"""analysis.json, which later TraceLens releases write beside the report."""

import re
from pathlib import Path
from typing import Any

from pydantic import JsonValue, ValidationError

from hyperloom.agents.kernel.intake.documents import describe_invalid, read_document
from hyperloom.agents.kernel.intake.reports import cells
from hyperloom.agents.kernel.intake.reports.rows import Row, profile_of
from hyperloom.parsing.dtypes import dtype_name
from hyperloom.records.base import Record
from hyperloom.records.triage import Operand, Profile, ReportNotes

_Number = float | str | None


class _Member(Record):
    kernel_name: list[str] | str | None = None
    kernel_launcher_path: str | None = None
    library: str | None = None
    args_shapes: JsonValue = None
    args_datatypes: list[str | None] | str | None = None
    time_ms: _Number = None
    count: _Number = None
    pct_e2e: _Number = None
    efficiency_percent: _Number = None
    bound: str | None = None


class _Task(Record):
    operation: str | None = None
    identification: str | None = None
    reasoning: str | None = None
    resolution: str | None = None
    members: list[Any]


class _Info(Record):
    warnings: list[JsonValue] | str | None = None


class _Analysis(Record):
    title: str | None = None
    report_info: _Info | None = None
    compute_optimizations: list[_Task]


def read_analysis_json(path: Path) -> Profile:
    analysis = read_document(path, _Analysis)
    own = (analysis.report_info and analysis.report_info.warnings) or []
    warnings = [f"The report warns: {text}" for text in ([own] if isinstance(own, str) else own)]
    rows = []
    for number, task in enumerate(analysis.compute_optimizations, 1):
        if not task.members:
            warnings.append(f"Dropped task {number}: it has no members.")
        for position, member in enumerate(task.members, 1):
            try:
                row = _row(task, _Member.model_validate(member))
            except ValidationError as error:
                row = describe_invalid(error)
            if isinstance(row, str):
                warnings.append(f"Dropped member {position} of task {number}: {row}.")
            else:
                rows.append(row)
    return profile_of(rows, warnings, analysis.title or "")


def _row(task: _Task, member: _Member) -> Row | str:
    """The row, or why there is none."""
    operation, own_kernel = cells.operation(cells.plain(task.operation or ""))
    listed = member.kernel_name or own_kernel or ""
    names = cells.kernel_names(listed if isinstance(listed, str) else "<br>".join(listed))
    if not operation and not names:
        return "it names no operation and no kernel"
    if (time_us := cells.time_us(str(member.time_ms), "ms")) is None:
        return f"its time_ms, {member.time_ms!r}, is not a time"
    return Row(
        operation=operation,
        kernel_names=names,
        time_us=time_us,
        calls=cells.count(str(member.count)),
        share=cells.fraction(str(member.pct_e2e)),
        launcher=cells.launcher(member.kernel_launcher_path or ""),
        operands=_operands(member),
        notes=ReportNotes(
            library=member.library or cells.library(member.kernel_launcher_path or ""),
            efficiency=cells.fraction(str(member.efficiency_percent)) or None,
            bound=cells.bound(member.bound or ""),
            identification=task.identification,
            reasoning=task.reasoning,
            resolution=task.resolution,
        ),
    )


def _operands(member: _Member) -> tuple[Operand, ...]:
    # The format has no schema, so shapes may be lists of numbers or the table's own text.
    operands = cells.operands(str(member.args_shapes or ""))
    dtypes = member.args_datatypes or []
    if isinstance(dtypes, str):
        dtypes = re.split(r"<br>|,", dtypes)
    if len(dtypes) != len(operands):
        return operands
    return tuple(
        Operand(shape=operand.shape, dtype=dtype_name(dtype or "") or operand.dtype)
        for operand, dtype in zip(operands, dtypes, strict=True)
    )
