"""Triage as plain text."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from hyperloom.records.plan import Analysis
from hyperloom.records.triage import Kernel
from hyperloom.report.plan import plan_lines
from hyperloom.report.width import terminal_width, wrapped
from hyperloom.text import counted, printable, shorten

_MOST_NAMED = 3
_MOST_PLANNED = 12
_INDENT = " " * 22


def source_or_reason(kernel: Kernel) -> str:
    """Short plain text for a table cell."""
    if kernel.source:
        return printable(f"{kernel.source.path.name}:{kernel.source.line}")
    return printable(kernel.reason)


def render_triage(triage: Analysis) -> str:
    lines = list(plan_lines(triage, _MOST_PLANNED, "--json or --html"))
    for status, title, render in (
        ("patchable", "Patchable", _one_by_one),
        ("unresolved", "Unresolved", _one_by_one),
        ("non_patchable", "Not patchable", _by_reason),
    ):
        if kernels := [kernel for kernel in triage.kernels if kernel.status == status]:
            lines += [f"{_cost(kernels)}{title}: {counted(len(kernels), 'kernel')}", "", *render(kernels), ""]
    if not triage.kernels:
        lines += ["The input lists no kernel to optimise.", ""]
    lines += [line for warning in triage.warnings for line in wrapped(warning, "warning: ")]
    return "\n".join(map(printable, lines)).rstrip()


def _cost(kernels: Sequence[Kernel]) -> str:
    shares = [kernel.share for kernel in kernels if kernel.share is not None]
    share = f"{sum(shares):.1%}" if shares else "-"
    return f"{share:>6} {sum(kernel.time_us for kernel in kernels) / 1000:>10.3f} ms  "


def _fitted(name: str, beside: int) -> str:
    return shorten(printable(name), terminal_width() - len(_INDENT) - beside)


def _one_by_one(kernels: Sequence[Kernel]) -> Iterator[str]:
    for kernel in kernels:
        yield f"{_cost([kernel])}{_fitted(kernel.name, len(kernel.kind) + 3)} [{kernel.kind}]"
        if kernel.source:
            yield f"{_INDENT}  {kernel.source.path}:{kernel.source.line}"
        yield from wrapped(f"{kernel.reason} {kernel.advice or ''}", f"{_INDENT}  ")
        if kernel.build or kernel.build_missing:
            build = f"Rebuilt by {kernel.build}." if kernel.build else f"No rebuild: {kernel.build_missing}."
            yield from wrapped(build, f"{_INDENT}  ")
        for candidate in kernel.candidates:
            yield f"{_INDENT}  ? {candidate.path}:{candidate.line}"


def _by_reason(kernels: Sequence[Kernel]) -> Iterator[str]:
    groups: defaultdict[str, list[Kernel]] = defaultdict(list)
    for kernel in kernels:
        groups[kernel.reason].append(kernel)
    for group in sorted(groups.values(), key=lambda group: -sum(kernel.time_us for kernel in group)):
        yield from wrapped(f"{group[0].reason} [{group[0].kind}]", _cost(group))
        yield from wrapped(group[0].advice or "", f"{_INDENT}  ")
        for kernel in group[:_MOST_NAMED]:
            yield f"{_INDENT}  - {_fitted(kernel.name, 4)}"
        if len(group) > _MOST_NAMED:
            yield f"{_INDENT}  - and {len(group) - _MOST_NAMED} more, listed by --json"
