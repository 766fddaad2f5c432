"""Triage as plain text."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from hyperloom.records.triage import Kernel, Triage
from hyperloom.text import counted, printable, shorten

_NAME_WIDTH = 84
_MOST_NAMED = 3
_INDENT = " " * 22


def source_or_reason(kernel: Kernel) -> str:
    """Short plain text for a table cell."""
    if kernel.source:
        return printable(f"{kernel.source.path.name}:{kernel.source.line}")
    return printable(kernel.reason)


def render_triage(triage: Triage) -> str:
    lines: list[str] = []
    for status, title, render in (
        ("patchable", "Patchable", _one_by_one),
        ("unresolved", "Unresolved", _one_by_one),
        ("non_patchable", "Not patchable", _by_reason),
    ):
        if kernels := [kernel for kernel in triage.kernels if kernel.status == status]:
            lines += [f"{_cost(kernels)}{title}: {counted(len(kernels), 'kernel')}", "", *render(kernels), ""]
    if not triage.kernels:
        lines += ["The input lists no kernel to optimise.", ""]
    lines += [f"warning: {warning}" for warning in triage.warnings]
    return "\n".join(map(printable, lines)).rstrip()


def _cost(kernels: Sequence[Kernel]) -> str:
    shares = [kernel.share for kernel in kernels if kernel.share is not None]
    share = f"{sum(shares):.1%}" if shares else "-"
    return f"{share:>6} {sum(kernel.time_us for kernel in kernels) / 1000:>10.3f} ms  "


def _one_by_one(kernels: Sequence[Kernel]) -> Iterator[str]:
    for kernel in kernels:
        yield f"{_cost([kernel])}{shorten(kernel.name, _NAME_WIDTH)} [{kernel.kind}]"
        if kernel.source:
            yield f"{_INDENT}  {kernel.source.path}:{kernel.source.line}"
        yield f"{_INDENT}  {kernel.reason} {kernel.advice or ''}".rstrip()
        if kernel.build or kernel.build_missing:
            yield (
                f"{_INDENT}  Rebuilt by {kernel.build}."
                if kernel.build
                else f"{_INDENT}  No rebuild: {kernel.build_missing}."
            )
        for candidate in kernel.candidates:
            yield f"{_INDENT}  ? {candidate.path}:{candidate.line}"


def _by_reason(kernels: Sequence[Kernel]) -> Iterator[str]:
    groups: defaultdict[str, list[Kernel]] = defaultdict(list)
    for kernel in kernels:
        groups[kernel.reason].append(kernel)
    for group in sorted(groups.values(), key=lambda group: -sum(kernel.time_us for kernel in group)):
        yield f"{_cost(group)}{group[0].reason} [{group[0].kind}]"
        yield f"{_INDENT}  {group[0].advice}"
        for kernel in group[:_MOST_NAMED]:
            yield f"{_INDENT}  - {shorten(kernel.name, _NAME_WIDTH)}"
        if len(group) > _MOST_NAMED:
            yield f"{_INDENT}  - and {len(group) - _MOST_NAMED} more, listed by --json"
