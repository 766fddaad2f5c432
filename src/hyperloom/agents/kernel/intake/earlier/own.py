"""Our own run.json."""

import re
from pathlib import Path

from hyperloom.agents.kernel.intake.documents import read_document
from hyperloom.agents.kernel.intake.files import read_text
from hyperloom.errors import InputError
from hyperloom.records.replay import EarlierRun, Resolution
from hyperloom.records.triage import HotKernel, Kernel, Profile, Source, Triage


def read_own_run(path: Path) -> EarlierRun:
    stored = read_document(path, Triage)
    kernels = sorted(stored.kernels, key=lambda kernel: -kernel.time_us)
    return EarlierRun(
        path=path,
        origin="hyperloom",
        profile=Profile(kernels=tuple(map(_as_input, kernels)), vendor=stored.vendor),
        verdicts=tuple(map(verdict_of, kernels)),
    )


def verdict_of(kernel: Kernel) -> Resolution:
    source = str(kernel.source.path) if kernel.source else None
    return Resolution(reusable=kernel.status == "patchable", source=source, reason=kernel.reason)


def _as_input(kernel: Kernel) -> HotKernel:
    """What was seen on another machine, or before an upgrade, is now only a hint."""
    if not kernel.observed:
        return kernel
    observed = _where_it_is_now(kernel.observed)
    return kernel.model_copy(update={"observed": observed, "given_path": str(kernel.observed.path)})


def _where_it_is_now(source: Source) -> Source | None:
    try:
        lines = read_text(source.path).split("\n")
    except (InputError, OSError, ValueError):
        return None
    definition = re.compile(rf"\s*def {re.escape(source.function)}\b")
    found = [number for number, line in enumerate(lines, 1) if definition.match(line)]
    nearest = min(found, key=lambda number: abs(number - source.line), default=None)
    return source.model_copy(update={"line": nearest}) if nearest else None
