"""A report's rows, whatever its dialect, and how they add up to kernels."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from hyperloom.records.triage import (
    Argument,
    Device,
    Frame,
    HotKernel,
    Operand,
    OperatorCall,
    Profile,
    ReportNotes,
    Usage,
    Vendor,
)
from hyperloom.text import shorten

_HELPER = re.compile(
    r"postgsu|splitk_?reduce|reduce|quant|transpose|elementwise|fill|copy|memset|sort|align|subtensorop", re.I
)
_MAIN_WORK = re.compile(r"gemm|matmul|linear|attn|attention|fmha|conv(?!ert)|^Cijk_A", re.I)
_AMD = re.compile(r"\bMI\d{3}[AX]?|\bgfx\d\w*", re.I)
_NVIDIA = re.compile(r"\b(?:(?:NVIDIA )?G?[ABH][12]00(?: (?:PCIe|NVL))?|NVIDIA)\b", re.I)


@dataclass(frozen=True)
class Row:
    operation: str | None
    kernel_names: tuple[str, ...]
    time_us: float
    calls: int | None = None
    share: float | None = None
    launcher: Frame | None = None
    given_path: str | None = None
    operands: tuple[Operand, ...] = ()
    notes: ReportNotes = field(default_factory=ReportNotes)


def gpu_named_in(text: str) -> tuple[Vendor | None, Device | None]:
    """The first GPU named: in a comparison, that is the one to optimise."""
    amd, nvidia = _AMD.search(text), _NVIDIA.search(text)
    if amd and (not nvidia or amd.start() < nvidia.start()):
        return "amd", Device(name=amd[0])
    return ("nvidia", Device(name=nvidia[0])) if nvidia else (None, None)


def profile_of(rows: Iterable[Row], warnings: Sequence[str], about: str) -> Profile:
    """`about` is text that may name the GPU."""
    by_name: defaultdict[str, list[Row]] = defaultdict(list)
    timed_with: dict[str, str] = {}
    notices = list(warnings)
    for row in rows:
        main = main_kernel(row.kernel_names) or row.operation or ""
        by_name[main].append(row)
        for name in row.kernel_names:
            if name != main:
                timed_with.setdefault(name, main)
                by_name[name].append(replace(row, time_us=0.0, share=None))
        if len(row.kernel_names) > 1:
            notices.append(
                f"The report times the kernels of {shorten(row.operation or 'one row')} as one. "
                f"Going by the names, that time is shown under {shorten(main)}; a trace would split it."
            )
    kernels = [_kernel(name, group, timed_with.get(name)) for name, group in by_name.items()]
    kernels.sort(key=lambda kernel: -kernel.time_us)
    usages = [_usage(name, row) for name, group in by_name.items() for row in group if row.time_us]
    vendor, device = gpu_named_in(about)
    return Profile(
        kernels=tuple(kernels),
        warnings=tuple(dict.fromkeys(notices)),
        vendor=vendor,
        device=device,
        usages=tuple(usages),
    )


def _usage(kernel: str, row: Row) -> Usage:
    arguments = tuple(Argument(shape=operand.shape, dtype=operand.dtype) for operand in row.operands)
    return Usage(
        kernel=kernel,
        calls=row.calls or 0,
        time_us=row.time_us,
        operators=(OperatorCall(name=row.operation, arguments=arguments),) if row.operation else (),
        frames=(row.launcher,) if row.launcher and row.launcher.function else (),
    )


def main_kernel(names: Sequence[str]) -> str | None:
    """The likeliest to be the heavy one. An even split would send a backend to work on the helpers."""

    def lightness(name: str) -> tuple[bool, bool]:
        own_name = name.partition("<")[0]
        return not _MAIN_WORK.search(own_name), bool(_HELPER.search(own_name))

    return min(names, key=lightness, default=None)


def _kernel(name: str, rows: list[Row], timed_with: str | None) -> HotKernel:
    rows = sorted(rows, key=lambda row: -row.time_us)
    shares = [row.share for row in rows if row.share is not None]
    launchers = list(dict.fromkeys(row.launcher for row in rows if row.launcher))
    return HotKernel(
        name=name,
        calls=sum(row.calls or 0 for row in rows),
        time_us=round(sum(row.time_us for row in rows), 3),
        share=round(sum(shares), 6) if shares else None,
        operation=rows[0].operation,
        operation_only=not any(row.kernel_names for row in rows),
        launcher=launchers[0] if launchers else None,
        other_launchers=tuple(launchers[1:]),
        given_path=next((row.given_path for row in rows if row.given_path), None),
        shapes=tuple(dict.fromkeys(row.operands for row in rows if row.operands)),
        timed_with=timed_with,
        notes=rows[0].notes,
    )
