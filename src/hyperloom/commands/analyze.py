"""A report or a trace, to its kernels' sources and a plan."""

import shlex
from pathlib import Path

from hyperloom.agents.kernel.intake import read_inputs, read_profile
from hyperloom.agents.kernel.plan.floors import target_for
from hyperloom.agents.kernel.plan.ranking import analysis_of
from hyperloom.agents.kernel.plan.steps import Commands
from hyperloom.agents.kernel.plan.tables.aiter import Aiter
from hyperloom.agents.kernel.plan.tables.tuner_inputs import SCRIPT, tuner_inputs
from hyperloom.agents.kernel.sources import triage
from hyperloom.errors import InputError
from hyperloom.records.plan import Analysis
from hyperloom.settings import Settings
from hyperloom.targets import target_named


def analysed(
    path: Path,
    settings: Settings,
    trace: Path | None = None,
    capture: Path | None = None,
    target: str | None = None,
    tuning: Path | None = None,
) -> Analysis:
    """`target` overrides the input's GPU. The tuners' inputs are written to `tuning`."""
    named = target_named(target) if target is not None else None
    profile = read_inputs(path, trace, capture) if trace else read_profile(path, capture)
    installed = Aiter(settings.source_roots, named or target_for(profile.device))
    options = {"--trace": trace, "--capture": capture, "--target": target}
    words = [str(word) for flag, value in options.items() if value for word in (flag, value)]
    words += [str(word) for root in settings.source_roots for word in ("--source-root", root)]
    again = shlex.join(["hyperloom", "analyze", str(path), *words])
    tune = shlex.join(["sh", str(tuning / SCRIPT)]) if tuning else f"{again} --tuner-inputs tuning"
    result = analysis_of(triage(profile, settings), profile, installed, Commands(tune, again))
    if not tuning:
        return result
    if not (files := tuner_inputs(result.opportunities, installed)):
        warning = f"Nothing was written to {tuning}: no GEMM or MoE has a known shape and lacks a row."
        return result.model_copy(update={"warnings": (*result.warnings, warning)})
    try:
        tuning.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (tuning / name).write_text(text, "utf-8")
    except OSError as error:
        raise InputError(f"cannot write to {tuning}: {error.strerror}") from None
    return result
