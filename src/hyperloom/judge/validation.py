"""The whole workload, with and without the kept patches."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

from hyperloom.errors import InputError
from hyperloom.judge.guards import overlay_of
from hyperloom.judge.statistics import mean_interval
from hyperloom.patches.diff import PatchError, compose
from hyperloom.records.base import Record
from hyperloom.records.judging import Validation, Variant, Verdict
from hyperloom.runtime.wire import Plan
from hyperloom.settings import Settings
from hyperloom.workload.process import WorkloadError, observe
from hyperloom.workload.workload import Workload


class Candidate(Record):
    """A patch that passed alone."""

    variant: Variant
    kernels: tuple[str, ...]
    share: float
    saved: float
    """The fraction of all GPU time that its kernels' speed-ups predict it saves."""


class Validated(Record):
    validation: Validation | None = None
    dropped: dict[str, Verdict] = {}
    """By kernel."""


class FaultError(Exception):
    def __init__(self, message: str, is_inaccuracy: bool = False) -> None:
        super().__init__(message)
        self.is_inaccuracy = is_inaccuracy


def metric_in(log: Path, pattern: str) -> float:
    """The last match, since a benchmark prints its summary last."""
    matches = list(re.finditer(pattern, log.read_text(errors="replace"), re.MULTILINE))
    text = (matches[-1][1] or "").strip() if matches else ""
    try:
        value = float(text.replace(",", "") if re.fullmatch(r"\d{1,3}(,\d{3})+(\.\d+)?", text) else text)
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        found = f"found {text!r}, which is no positive number," if matches else "matches nothing"
        raise InputError(f"--metric {found} in the workload's output, {log}")
    return value


class Validator:
    def __init__(self, workload: Workload, settings: Settings, logs: Path) -> None:
        self._workload, self._settings, self._logs = workload, settings, logs
        self._runs = 0
        self._notes: list[str] = []

    def validate(self, candidates: Sequence[Candidate]) -> Validated:
        kept = sorted(candidates, key=lambda each: -each.saved)
        dropped: dict[str, Verdict] = {}
        try:
            try:
                figure = self._prove(kept)
            except FaultError:
                self._prove([])
                kept, dropped, figure = self._largest_working_set(kept)
            original, patched = (
                self._alternate(kept, figure) if kept and self._workload.conditions.measured else ((), ())
            )
        except FaultError as error:
            note = f"The whole workload is not validated, since {error}."
            return Validated(validation=Validation(notes=(note,)), dropped=dropped)
        return Validated(validation=self._summary(kept, original, patched), dropped=dropped)

    def _largest_working_set(
        self, candidates: Sequence[Candidate]
    ) -> tuple[list[Candidate], dict[str, Verdict], float]:
        """The most valuable patch goes in first, so it is the lesser of two that clash which goes."""
        kept: list[Candidate] = []
        dropped: dict[str, Verdict] = {}
        figure = 0.0
        for candidate in candidates:
            try:
                figure = self._prove([*kept, candidate])
                kept.append(candidate)
            except FaultError as error:
                company = ", ".join(name for each in kept for name in each.kernels)
                together = f" together with the patch for {company}" if kept else ""
                verdict = Verdict(
                    decision="wrong" if error.is_inaccuracy else "failed",
                    detail=f"It passed alone, and fails in the whole workload{together}: {error}.",
                )
                dropped |= dict.fromkeys(candidate.kernels, verdict)
        return kept, dropped, figure

    def _alternate(
        self, kept: Sequence[Candidate], first: float
    ) -> tuple[tuple[float, ...], tuple[float, ...]]:
        # A user's figure may include compiling the patched kernels, which the first run paid for.
        original, patched = list[float](), [] if self._settings.metric else [first]
        for pair in range(self._settings.validation_pairs):
            for figures, patches in [(patched, kept), (original, ())][:: -1 if pair % 2 else 1]:
                figures += [self._run(patches)] if len(figures) <= pair else []
        return tuple(original), tuple(patched)

    def _prove(self, patches: Sequence[Candidate]) -> float:
        figure = self._run(patches)
        if self._settings.accuracy:
            self._run(patches, self._settings.accuracy)
        return figure

    def _run(self, patches: Sequence[Candidate], accuracy: Sequence[str] = ()) -> float:
        workload, metric = self._workload, self._settings.metric
        self._runs += 1
        role = "accuracy command" if accuracy else "workload"
        log = self._logs / f"validate-{self._runs:02}-{role.split()[0]}-{len(patches)}-patches.log"
        is_timed = workload.conditions.measured and not accuracy
        plan = Plan(
            "profile" if is_timed and not metric else "run",
            "gpu" if workload.conditions.measured else "interpret",
            workload.conditions.target,
            builds=str(self._logs.with_name("builds")),
        )
        try:
            overlay = overlay_of(compose((each.variant.diff, each.variant.root) for each in patches))
            command = accuracy or workload.small_command or workload.command
            observed = observe(workload, command, plan, log, self._settings, overlay=overlay)
            figure = (
                metric_in(log, metric)
                if is_timed and metric
                else sum(each.time_us for process in observed.processes for each in process.activities)
            )
        except WorkloadError as error:
            subject = f"the {role}{'' if patches else ', even unpatched,'}"
            raise FaultError(f"{subject} {error.what} (logs/{log.name})", bool(accuracy)) from None
        except (PatchError, InputError) as error:
            raise FaultError(str(error)) from None
        if is_timed and not figure:
            raise FaultError(f"the profiler saw no GPU time (logs/{log.name})")
        if overlay and not observed.overlaid:
            self._notes.append(f"The {role} never loaded a patched file, so it shows nothing.")
        return figure

    def _summary(
        self, kept: Sequence[Candidate], original: Sequence[float], patched: Sequence[float]
    ) -> Validation:
        settings = self._settings
        accurate = True if kept and settings.accuracy and not self._notes else None
        if not original or self._notes:
            return Validation(accurate=accurate, notes=tuple(dict.fromkeys(self._notes)))
        ratios = [
            new / old if settings.higher_is_better else old / new
            for old, new in zip(original, patched, strict=True)
        ]
        gain, share = mean_interval(ratios), sum(each.share for each in kept)
        notes = []
        if share and gain.low * (1 - share) > 1 + settings.noise_floor:
            notes.append(f"The gain is more than kernels with {share:.0%} of the GPU time can explain.")
        if gain.high < 1 / (1 + settings.noise_floor):
            notes.append(
                "The whole workload is slower with the patches, although each kernel is faster alone."
            )
        return Validation(
            metric=settings.metric,
            gain=gain,
            predicted=1 / (1 - sum(each.saved for each in kept)) if share else None,
            original=tuple(original),
            patched=tuple(patched),
            accurate=accurate,
            notes=tuple(notes),
        )
