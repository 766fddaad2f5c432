"""AMD Hyperloom's kernel_candidates.json. It has no schema, so every field is optional."""

from pathlib import Path

from pydantic import JsonValue

from hyperloom.agents.kernel.intake.documents import read_document
from hyperloom.agents.kernel.intake.inputs import read_report
from hyperloom.agents.kernel.intake.reports import cells
from hyperloom.agents.kernel.intake.reports.hot_list import mark_cut
from hyperloom.agents.kernel.intake.reports.rows import gpu_named_in, main_kernel
from hyperloom.agents.kernel.intake.spellings import parse_frame
from hyperloom.errors import InputError
from hyperloom.records.base import Record
from hyperloom.records.replay import EarlierRun, Resolution
from hyperloom.records.triage import HotKernel, Profile, ReportNotes

_NEVER_READ = Resolution(reusable=False, source=None, reason="No candidate was read from the report.")


class _Candidate(Record):
    kernel_id: str | int | None = None
    name: str | None = None
    device_kernel_name: str | None = None
    device_kernel_names: list[str] | None = None
    library: str | None = None
    duration_us: JsonValue = None
    call_count: JsonValue = None
    gpu_pct: JsonValue = None
    shapes: list[JsonValue] | None = None
    tracelens_launcher_path: JsonValue = None
    source_file: str | None = None
    reusable_native_kernel: bool | None = None
    skip_reason: str | None = None


class _Candidates(Record):
    target_platform: str | None = None
    hot_kernels: list[_Candidate] | None = None
    routable_kernels: list[_Candidate] | None = None
    skipped_kernels: list[_Candidate] | None = None


def read_amd_run(path: Path) -> EarlierRun:
    stored = read_document(path, _Candidates)
    lists = (stored.hot_kernels, stored.routable_kernels, stored.skipped_kernels)
    if lists == (None, None, None):
        raise InputError(f"{path}: not a run: it has neither kernels nor hot_kernels")
    # For a time hot_kernels held only the routable ones, so it takes all three lists.
    candidates: dict[object, _Candidate] = {}
    for each in (each for listed in lists for each in listed or ()):
        candidates.setdefault(each.kernel_id or (each.name, str(each.duration_us)), each)

    if not candidates and (report := next(path.parent.glob("*/analysis.md"), None)):
        profile = read_report(report)
        verdicts = (_NEVER_READ,) * len(profile.kernels)
    else:
        pairs = sorted(((_kernel(c), _verdict(c)) for c in candidates.values()), key=lambda p: -p[0].time_us)
        vendor = gpu_named_in(stored.target_platform or "")[0]
        profile = Profile(kernels=tuple(kernel for kernel, _ in pairs), vendor=vendor)
        verdicts = tuple(verdict for _, verdict in pairs)
    return EarlierRun(path=path, origin="amd_hyperloom", profile=profile, verdicts=verdicts)


def _kernel(candidate: _Candidate) -> HotKernel:
    """`source_file` is left out: it is the verdict under review, not evidence."""
    operation, own_kernel = cells.operation(candidate.name or "")
    listed = candidate.device_kernel_names or [candidate.device_kernel_name or own_kernel or ""]
    name = main_kernel([mark_cut(name) for name in listed if not cells.is_blank(name)])
    if name and name.startswith(operation or ""):
        operation = None
    operands = cells.operands("<br>".join(each for each in candidate.shapes or () if isinstance(each, str)))
    return HotKernel(
        name=name or operation or "(unnamed)",
        operation=operation,
        operation_only=not name,
        calls=cells.count(str(candidate.call_count)) or 0,
        time_us=cells.time_us(str(candidate.duration_us), "us") or 0.0,
        share=cells.fraction(str(candidate.gpu_pct)),
        launcher=cells.launcher(str(candidate.tracelens_launcher_path)),
        shapes=(operands,) if operands else (),
        notes=ReportNotes(library=candidate.library or None),
    )


def _verdict(candidate: _Candidate) -> Resolution:
    source = parse_frame(candidate.source_file or "")
    return Resolution(
        reusable=bool(candidate.reusable_native_kernel),
        source=source.path if source else None,
        reason=candidate.skip_reason or "",
    )
