"""The whole workload, with and without the kept patches."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from hyperloom.errors import InputError
from hyperloom.judge.statistics import mean_interval
from hyperloom.patches.diff import PatchError, compose, inside, overlay_of, parse_diff
from hyperloom.records.base import Record
from hyperloom.records.judging import Decision, Interval, Validation, Variant, Verdict
from hyperloom.runtime.wire import Plan
from hyperloom.settings import Settings
from hyperloom.workload.process import Observed, WorkloadError, observe
from hyperloom.workload.workload import Workload

WORKLOAD, ACCURACY = "workload", "accuracy command"
LEAST_WORK = 0.9
"""Of the unpatched side's counts. Rounding alone can make a model's answers a little shorter."""


class Candidate(Record):
    """A patch that passed alone."""

    variant: Variant
    kernels: tuple[str, ...]
    share: float
    saved: float
    """The fraction of all GPU time that its kernels' speed-ups predict it saves."""

    @property
    def files(self) -> set[str]:
        names = (file.new_name.partition("/")[2] for file in parse_diff(self.variant.diff))
        return {str(inside(self.variant.root, name)) for name in names}


class Validated(Record):
    validation: Validation | None = None
    dropped: dict[str, Verdict] = {}
    """By kernel."""


class Outcome(Record):
    """One run of the workload or of the accuracy command."""

    log: str
    figure: float = 0
    """0 where there is none."""
    no_figure: str = ""
    """Why a timed run has none."""
    loaded: frozenset[str] = frozenset()
    faults: Counter[str] = Counter()
    work: Counter[str] = Counter()


class FaultError(Exception):
    def __init__(self, decision: Decision, message: str) -> None:
        super().__init__(message)
        self.decision = decision


class UnpatchedError(Exception):
    """A command fails without the patches, and so can say nothing for them."""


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
        self._files: tuple[str, ...] = ()
        self._unpatched: dict[str, list[Outcome]] = {WORKLOAD: [], ACCURACY: []}
        self._dropped: dict[str, Verdict] = {}
        self._accurate: bool | None = None

    def validate(self, candidates: Sequence[Candidate]) -> Validated:
        kept = sorted(candidates, key=lambda candidate: -candidate.saved)
        self._files = tuple(sorted({file for candidate in kept for file in candidate.files}))
        try:
            self._original(WORKLOAD)
            kept, first = self._working_set(kept)
            validation = self._measure(kept, first) if first else Validation(accurate=self._accurate)
        except (FaultError, UnpatchedError) as error:
            decision = error.decision if isinstance(error, FaultError) else "inconclusive"
            self._withdraw(kept, decision, str(error))
            validation = Validation(
                accurate=self._accurate, notes=(f"The patches are withdrawn, since {error}.",)
            )
        return Validated(validation=validation, dropped=self._dropped)

    def _withdraw(
        self, patches: Sequence[Candidate], decision: Decision, cause: str, company: str = ""
    ) -> None:
        together = f" together with the patch for {company}" if company else ""
        detail = f"It passed alone, and is withdrawn after a run of the whole workload{together}: {cause}."
        for name in (name for patch in patches for name in patch.kernels):
            self._dropped.setdefault(name, Verdict(decision=decision, detail=detail))

    def _working_set(self, candidates: list[Candidate]) -> tuple[list[Candidate], Outcome | None]:
        """The most valuable patch goes in first, so it is the lesser of two that clash which goes."""
        try:
            return candidates, self._prove(candidates)
        except FaultError as error:
            if len(candidates) == 1:
                self._withdraw(candidates, error.decision, str(error))
                return [], None
        kept: list[Candidate] = []
        outcome = None
        for candidate in candidates:
            try:
                outcome = self._prove([*kept, candidate])
                kept.append(candidate)
            except FaultError as error:
                company = ", ".join(name for patch in kept for name in patch.kernels)
                self._withdraw([candidate], error.decision, str(error), company)
        return kept, outcome

    def _prove(self, patches: Sequence[Candidate]) -> Outcome:
        outcome = self._patched(WORKLOAD, patches)
        if self._settings.accuracy:
            self._accurate = False
            accuracy = self._patched(ACCURACY, patches)
            if any(not patch.files & accuracy.loaded for patch in patches):
                cause = (
                    f"the {ACCURACY} never loaded a file of the patch, so it shows nothing ({accuracy.log})"
                )
                raise FaultError("inconclusive", cause)
            self._accurate = True
        return outcome

    def _patched(self, role: str, patches: Sequence[Candidate]) -> Outcome:
        """A run under the patches, in which nothing may go wrong that goes well without them."""
        decision: Decision = "wrong" if role == ACCURACY else "failed"
        try:
            outcome = self._run(role, patches)
        except FaultError as error:
            self._original(role)
            raise FaultError(decision, str(error)) from None
        if outcome.faults and (new := outcome.faults - self._original(role).faults):
            cause = f"a process of the {role} {min(new)}, which it does not without patches ({outcome.log})"
            raise FaultError(decision, cause)
        if role == WORKLOAD:
            self._require_same_work(outcome)
            if self._original(role).figure and not outcome.figure:
                raise FaultError(decision, outcome.no_figure)
        return outcome

    def _require_same_work(self, outcome: Outcome) -> None:
        """Shows an error that the workload swallowed, by the counts that repeat without patches."""
        for name, count in self._original(WORKLOAD).work.items():
            if outcome.work[name] < LEAST_WORK * count:
                self._original(WORKLOAD, 1)
                if all(original.work[name] == count for original in self._unpatched[WORKLOAD]):
                    counts = f"{name} fell from {count} to {outcome.work[name]}"
                    raise FaultError("failed", f"the workload did less work, as its {counts} ({outcome.log})")

    def _original(self, role: str, number: int = 0) -> Outcome:
        """A run without patches, made when it is first needed."""
        outcomes = self._unpatched[role]
        if number == len(outcomes):
            try:
                outcomes.append(self._run(role, ()))
            except FaultError as error:
                raise UnpatchedError(str(error)) from None
        return outcomes[number]

    def _run(self, role: str, patches: Sequence[Candidate]) -> Outcome:
        workload, metric = self._workload, self._settings.metric
        self._runs += 1
        log = self._logs / f"validate-{self._runs:02}-{role.split()[0]}-{len(patches)}-patches.log"
        is_timed = workload.conditions.measured and role == WORKLOAD
        plan = Plan(
            "profile" if is_timed and not metric else "run",
            "gpu" if workload.conditions.measured else "interpret",
            workload.conditions.target,
            builds=str(self._logs.with_name("builds")),
            # A config file steers launchers that lie outside it, so their launches may rightly change.
            patched_files=() if any(file.endswith(".json") for file in self._files) else self._files,
        )
        command = self._settings.accuracy if role == ACCURACY else workload.small_command or workload.command
        try:
            overlay = overlay_of(compose((patch.variant.diff, patch.variant.root) for patch in patches))
        except PatchError as error:
            raise FaultError("failed", str(error)) from None
        try:
            observed = observe(workload, command, plan, log, self._settings, overlay=overlay)
        except WorkloadError as error:
            subject = f"the {role}" if patches else f"the {role}, even unpatched,"
            raise FaultError("failed", f"{subject} {error.what} (logs/{log.name})") from None
        figure, no_figure = self._figure(observed, log) if is_timed else (0, "")
        return Outcome(
            log=f"logs/{log.name}",
            figure=figure,
            no_figure=no_figure,
            loaded=observed.overlaid,
            faults=Counter(observed.faults),
            work=_work(observed),
        )

    def _figure(self, observed: Observed, log: Path) -> tuple[float, str]:
        """The figure, or 0 and the reason."""
        if self._settings.metric:
            try:
                return metric_in(log, self._settings.metric), ""
            except InputError as error:
                return 0, str(error)
        time_us = sum(activity.time_us for process in observed.processes for activity in process.activities)
        return time_us, "" if time_us else f"the profiler saw no GPU time (logs/{log.name})"

    def _measure(self, kept: Sequence[Candidate], first: Outcome) -> Validation:
        settings = self._settings
        accurate = True if settings.accuracy else None
        if not first.loaded:
            note = "The workload never loaded a patched file, so it shows nothing."
            return Validation(accurate=accurate, notes=(note,))
        if not self._workload.conditions.measured:
            return Validation(accurate=accurate)
        patched = self._alternate(kept, first) if self._original(WORKLOAD).figure else ()
        if causes := [outcome.no_figure for outcome in self._unpatched[WORKLOAD] if not outcome.figure]:
            return Validation(
                accurate=accurate, notes=(f"The whole workload is not timed, since {causes[0]}.",)
            )
        original = tuple(outcome.figure for outcome in self._unpatched[WORKLOAD])
        ratios = [
            new / old if settings.higher_is_better else old / new
            for old, new in zip(original, patched, strict=True)
        ]
        gain, share = mean_interval(ratios), sum(patch.share for patch in kept)
        return Validation(
            metric=settings.metric,
            gain=gain,
            predicted=1 / (1 - sum(patch.saved for patch in kept)) if share else None,
            original=original,
            patched=patched,
            accurate=accurate,
            notes=self._weigh(kept, gain, share),
        )

    def _alternate(self, kept: Sequence[Candidate], first: Outcome) -> tuple[float, ...]:
        """Runs the remaining pairs, each in the opposite order to the last. Returns the patched figures."""
        # A user's figure may include compiling the patched kernels, which the first run paid for.
        figures = [self._patched(WORKLOAD, kept).figure if self._settings.metric else first.figure]
        for pair in range(1, self._settings.validation_pairs):
            if pair % 2 == 0:
                self._original(WORKLOAD, pair)
            figures.append(self._patched(WORKLOAD, kept).figure)
            self._original(WORKLOAD, pair)
        return tuple(figures)

    def _weigh(self, kept: Sequence[Candidate], gain: Interval, share: float) -> tuple[str, ...]:
        """Withdraws patches that make the whole slower. Returns what the reader should know of the gain."""
        least = 1 + self._settings.noise_floor
        if gain.estimate < 1 / least and gain.high < 1:
            figures = f"{gain.estimate:.3f}x ({gain.low:.3f} to {gain.high:.3f})"
            self._withdraw(kept, "slower", f"that is slower with the patches, at {figures}")
            return ("The patches are withdrawn, since the whole workload is slower with them.",)
        if gain.estimate < 1 / least:
            return (
                "The whole workload may be slower with the patches; --validate with more pairs would tell.",
            )
        if share and gain.low * (1 - share) > least:
            return (f"The gain is more than kernels with {share:.0%} of the GPU time can explain.",)
        return ()


def _work(observed: Observed) -> Counter[str]:
    work = sum((Counter(process.work) for process in observed.processes), Counter[str]())
    work["processes that launch kernels"] = sum(bool(process.activities) for process in observed.processes)
    return work
