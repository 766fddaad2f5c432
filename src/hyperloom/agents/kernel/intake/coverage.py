"""Lays a report over its trace, to show the time that the report leaves out."""

from hyperloom.parsing.symbols import same_kernel
from hyperloom.records.triage import HotKernel, Profile
from hyperloom.text import counted, shorten

_MOST_NAMED = 5


def overlay_report(report: Profile, trace: Profile) -> Profile:
    kernels, left_out = [], []
    matched: set[str] = set()
    for kernel in trace.kernels:
        rows = [row for row in report.kernels if _covers(row, kernel)]
        matched.update(row.name for row in rows)
        if rows:
            kernel = _annotate(kernel, min(rows, key=lambda row: row.operation_only))
        else:
            left_out.append(kernel)
        kernels.append(kernel)

    warnings = [*report.warnings, *trace.warnings]
    if left_out:
        hottest = ", ".join(f"{shorten(k.name)} ({k.share or 0:.1%})" for k in left_out[:_MOST_NAMED])
        warnings.append(
            f"The report leaves out {sum(k.share or 0 for k in left_out):.1%} of the trace's GPU time, "
            f"in {counted(len(left_out), 'kernel')}. The hottest: {hottest}."
        )
    if absent := [row for row in report.kernels if row.name not in matched]:
        warnings.append(
            "In the report but not found in the trace, and listed with the report's times: "
            f"{', '.join(shorten(row.name) for row in absent)}."
        )
    unmatched = [usage for usage in report.usages if usage.kernel not in matched]
    return Profile(
        kernels=(*kernels, *absent),
        warnings=tuple(warnings),
        vendor=trace.vendor or report.vendor,
        device=trace.device or report.device,
        usages=(*trace.usages, *unmatched),
        gaps=trace.gaps,
    )


def _covers(row: HotKernel, kernel: HotKernel) -> bool:
    if row.operation_only and kernel.operation:
        # A report may name the dispatching operator: aten::convolution for aten::miopen_convolution.
        space, _, name = row.name.rpartition("::")
        inner = kernel.operation
        if inner == row.name or (
            space == "aten" and inner.startswith("aten::") and inner.endswith(f"_{name}")
        ):
            return True
    return same_kernel(row.name, kernel.name)


def _annotate(kernel: HotKernel, row: HotKernel) -> HotKernel:
    return kernel.model_copy(
        update={
            "notes": row.notes,
            "given_path": row.given_path,
            "operation": kernel.operation or row.operation,
            "launcher": kernel.launcher or row.launcher,
            "shapes": kernel.shapes or row.shapes,
        }
    )
