"""The steps of a run before and after the kernels' branches."""

import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from hyperloom.agents.kernel.backends.programs import handoff
from hyperloom.agents.kernel.plan.floors import target_for
from hyperloom.agents.kernel.plan.ranking import plan_of
from hyperloom.agents.kernel.plan.steps import Commands
from hyperloom.agents.kernel.plan.tables.aiter import Aiter
from hyperloom.agents.kernel.plan.tables.tuner_inputs import SCRIPT, tuner_inputs
from hyperloom.agents.kernel.selection import Selection, select
from hyperloom.agents.kernel.sources import triage
from hyperloom.agents.kernel.sources.builds import with_library_kernels
from hyperloom.agents.kernel.starters.offers import Starter, starters_for
from hyperloom.judge.validation import Candidate, Validated, Validator
from hyperloom.judge.workload_runs import metric_in
from hyperloom.orchestrator.assignment import assign, chains_of, to_readers
from hyperloom.orchestrator.combinations import clashes
from hyperloom.orchestrator.conclusion import (
    candidates,
    combined_speedup,
    dispatched,
    joint_decision,
    unjudged,
)
from hyperloom.orchestrator.context import RunContext
from hyperloom.orchestrator.division import Division
from hyperloom.orchestrator.gemms import Gemms
from hyperloom.orchestrator.progress import Progress
from hyperloom.orchestrator.redaction import redacted
from hyperloom.orchestrator.state import RunState
from hyperloom.orchestrator.supplied_patches import Given
from hyperloom.records.judging import OFFERED, Decision, Verdict
from hyperloom.records.plan import Plan
from hyperloom.records.run import Dispatched, Run, Skipped
from hyperloom.records.triage import Device, Kernel, Profile, Triage
from hyperloom.runtime.wire import Definition
from hyperloom.settings import OWN_BACKENDS, Settings
from hyperloom.store.run_folder import RunFolder, kernel_folder
from hyperloom.targets import choose_target
from hyperloom.text import counted
from hyperloom.workload.capture import Capture, Wanted, capture
from hyperloom.workload.profile import profile_workload
from hyperloom.workload.workload import Workload

SUBJECT = "workload"


@dataclass(frozen=True)
class Stages:
    workload: Workload | None
    supplied: Profile | None
    given: tuple[Given, ...]
    settings: Settings
    folder: RunFolder
    progress: Progress
    further_warnings: Callable[[], list[str]]
    started: float = field(default_factory=time.monotonic)

    def profile(self) -> Profile:
        if self.supplied is not None:
            return self.supplied
        assert self.workload
        conditions = self.workload.conditions
        where = (
            f"on {conditions.target.name}"
            if conditions.measured
            else f"for {conditions.target.name}, without a GPU"
        )
        self.progress.stage(SUBJECT, f"profiling {where}")
        finds_chains = "fuse" in self.settings.backends and not self.given
        known = chains_of(self.given, self.settings.source_roots)
        has_rows = any(each.gemm_key for each in self.given)
        finds_gemms = has_rows if self.given else "gemm" in self.settings.backends
        profile = profile_workload(
            self.workload, self.settings, self.folder, finds_chains, known, finds_gemms
        )
        if self.settings.metric and conditions.measured:
            # A pattern that matches nothing fails now, and not after the search.
            metric_in(self.folder.logs / "profile.log", self.settings.metric)
        return profile if conditions.measured else with_library_kernels(profile)

    def resolve(self, profile: Profile) -> Triage:
        self.progress.stage(SUBJECT, f"resolving {counted(len(profile.kernels), 'kernel')}")
        return triage(profile, self.settings)

    def select(self, triaged: Triage) -> Selection:
        if self.given:
            return assign(self.given, triaged.kernels, self.settings.source_roots)
        return select(triaged.kernels, self.settings, may_be_observed=bool(self.workload and self.supplied))

    def capture(self, state: RunState) -> RunState:
        captured = self._record(state["triage"], state["selection"])
        selection = to_readers(self.given, state["selection"], captured, self.settings.source_roots)
        state = state | {"capture": captured, "selection": selection}
        if not self.workload:
            return state
        return Gemms(self.workload, self.given, self.settings, self.folder, self.progress).added_to(state)

    def _record(self, triaged: Triage, selection: Selection) -> Capture:
        wanted = [
            Wanted(
                function=function,
                path=kernel.source.path if kernel.source else None,
                calls=sum(each.calls for each in family),
                is_profiled=self.supplied is None,
                native=Definition(function, str(kernel.source.path), kernel.source.line)
                if kernel.source and kernel.kind not in ("triton", "chain")
                else None,
                chain=kernel.fusable.chain if kernel.fusable else None,
                launchers=tuple(
                    Definition(frame.function, frame.path, frame.line or 0)
                    for each in family
                    for frame in (each.launcher, *each.other_launchers)
                    if frame and frame.function and kernel.observed
                ),
            )
            for position, function in selection.chosen.items()
            for family in [[triaged.kernels[each] for each in selection.family(position)]]
            for kernel in family[:1]
        ]
        if not self.workload or not wanted:
            self.progress.done(SUBJECT, "no kernel to record")
            missed = {each.function: "the run has no workload to call it" for each in wanted}
            return Capture(recordings={}, missed=missed, host=None, warnings=())
        self.progress.stage(SUBJECT, f"recording calls to {counted(len(wanted), 'kernel')}")
        # An untimed table would be a guess, under a file name that is one too. A chooser takes no edit.
        is_searched = self.workload.conditions.measured and set(self.settings.backends) <= set(OWN_BACKENDS)
        records_choosers = any(each.is_only_tables for each in self.given) if self.given else is_searched
        captured = capture(self.workload, wanted, self.settings, self.folder, records_choosers)
        cases = sum(len(each.cases) for each in captured.recordings.values())
        self.progress.done(SUBJECT, f"recorded {counted(cases, 'case')}")
        return captured

    def validate(self, state: RunState, context: RunContext) -> Validated:
        found = candidates(state["branches"], Division(state).pooled)
        clashing = clashes(found, state["branches"], context.session)
        context.release_workers()
        validated = self._in_the_workload(
            [each for each in found if clashing.keys().isdisjoint(each.kernels)]
        )
        return validated.model_copy(update={"dropped": clashing | validated.dropped})

    def _in_the_workload(self, found: list[Candidate]) -> Validated:
        workload, settings = self.workload, self.settings
        if not workload or not found or settings.validation_pairs == 0:
            return Validated()
        # Without a GPU there is no figure, and a preset's small sizes would miss every guard.
        if workload.small_command and not settings.accuracy:
            return Validated()
        self.progress.stage(SUBJECT, f"validating {counted(len(found), 'patch')} in the whole workload")
        validated = Validator(workload, settings, self.folder.logs).validate(found)
        self.progress.done(SUBJECT, "validated")
        return validated

    def report(self, state: RunState) -> Run:
        triaged, captured = state["triage"], state["capture"]
        warnings = [
            *triaged.warnings,
            *state["selection"].warnings,
            *captured.warnings,
            *self.further_warnings(),
        ]
        if changed := captured.changed_source():
            warnings.append(f"{changed} changed during the run, so its results may not hold; verify them.")
        warnings += [
            warning for each in state["branches"] if each.verdict for warning in each.verdict.warnings
        ]
        kernels = tuple(self._kernels(state))
        judged = [kernel for kernel in kernels if isinstance(kernel, Dispatched)]
        plan = self._plan(kernels, state["profile"], warnings)
        run = Run(
            id=self.folder.id,
            conditions=self.workload.conditions if self.workload else None,
            noise_floor=self.settings.noise_floor,
            duration_s=round(time.monotonic() - self.started, 1),
            decision=self._decision_on_given(state, judged, warnings) if self.given else None,
            speedup=combined_speedup(judged) if self.given else None,
            validation=state["validated"].validation,
            handoff=self._hand_off(triaged),
            warnings=tuple(dict.fromkeys(warnings)),
            kernels=kernels,
            **dict(plan),
        )
        run = redacted(run, self.workload.command if self.workload else (), self.settings.accuracy)
        self.folder.write("run.json", run.as_json() + "\n")
        return run

    def _plan(self, kernels: Sequence[Kernel], profile: Profile, warnings: list[str]) -> Plan:
        """Writes the tuners' inputs too."""
        device = profile.device
        if self.workload and not self.supplied:
            target = self.workload.conditions.target
            device = Device.of(target)
            profile = profile.model_copy(update={"vendor": "amd" if target.backend == "hip" else "nvidia"})
        installed = Aiter(self.settings.source_roots, target_for(device))
        script = shlex.join(["sh", str(self.folder.path / "tuning" / SCRIPT)])
        plan = plan_of(
            kernels, profile, installed, Commands(script, run_id=self.folder.id if self.workload else None)
        )
        for name, text in tuner_inputs(plan.opportunities, installed).items():
            self.folder.write(f"tuning/{name}", text)
        warnings += installed.warnings
        return plan

    def _kernels(self, state: RunState) -> Iterator[Dispatched | Skipped]:
        division, dropped = Division(state), state["validated"].dropped
        kernels, finished = division.kernels, {branch.position: branch for branch in state["branches"]}
        offered = {
            name for each in candidates(state["branches"], kernels) for name in each.kernels
        } - dropped.keys()
        starters = {} if self.workload else self._starters(kernels, state["profile"])
        for position, kernel in enumerate(kernels):
            entry = division.entries.get(position)
            branch = finished.get(entry.branch) if entry else None
            if not entry:
                yield self._skipped(kernel, position, state, starters.get(position))
            elif not branch or not branch.verdict or (self.given and branch.verdict.untouched):
                yield Skipped(
                    **dict(kernel),
                    skipped="the patch changes nothing that its recorded calls run on the device",
                )
            else:
                verdict = dropped.get(branch.function, branch.verdict)
                beyond = unjudged(branch.finalist, state["branches"]) if branch.finalist else []
                if beyond and verdict.decision in OFFERED:
                    verdict = Verdict(
                        decision="inconclusive", detail=f"Nothing is proved: the patch {beyond[0]}."
                    )
                if branch.position != position:
                    note = f"It shares its search and its result with {kernels[branch.position].name}."
                    branch = branch.model_copy(
                        update={"notes": (note, *branch.notes), "tokens": 0, "search_s": 0}
                    )
                found = dispatched(kernel, branch, verdict, branch.function in offered, self.folder)
                yield found.model_copy(update={"launch_line": entry.line})

    def _decision_on_given(self, state: RunState, judged: list[Dispatched], warnings: list[str]) -> Decision:
        selection = state["selection"]
        variants = dict.fromkeys(
            [*selection.variants.values(), *(each.variant for each in selection.by_line)]
        )
        beyond = [part for each in variants for part in unjudged(each, state["branches"])]
        warnings += [f"The patch {part}, so that is not proved." for part in beyond]
        decisions: list[Decision] = [each.decision for each in judged]
        finalists = [each.finalist for each in state["branches"]]
        if lost := [each.line for each in selection.by_line if each.variant not in finalists]:
            warnings += [
                f"No call from {each.function}:{each.line} was recorded, so its patch was not judged."
                for each in lost
            ]
        if (
            beyond
            or lost
            or {each.gemm_key for each in self.given} - {None, *(each.gemm_key for each in judged)}
            or any(each.function not in (None, *selection.chosen.values()) for each in self.given)
        ):
            decisions.append("inconclusive")
        return joint_decision(decisions)

    def _hand_off(self, triaged: Triage) -> str | None:
        if not self.settings.geak_handoff:
            return None
        target = (
            self.workload.conditions.target if self.workload else choose_target(self.settings.target, None)[0]
        )
        command = self.workload.command if self.workload else ()
        return handoff.export(self.folder, self.settings.geak_handoff, triaged.kernels, target, command)

    def _starters(self, kernels: Sequence[Kernel], profile: Profile) -> dict[int, Starter]:
        self.progress.stage(SUBJECT, "trying starter scripts")
        target = target_for(profile.device) or choose_target(self.settings.target, None)[0]
        starters = starters_for(kernels, profile.usages, target, self.settings, self.folder.logs)
        written = sum(each.script is not None for each in starters.values())
        self.progress.done(SUBJECT, counted(written, "starter script"))
        return starters

    def _skipped(self, kernel: Kernel, position: int, state: RunState, starter: Starter | None) -> Skipped:
        selection = state["selection"]
        lead = selection.twins.get(position, position)
        reason = selection.left_out.get(position) or state["capture"].missed[selection.chosen[lead]]
        path = None
        if starter and starter.script and kernel.source:
            name = f"{kernel_folder(position, kernel.source.function)}/starter.py"
            path = self.folder.write(name, starter.script)
        if starter and starter.remark:
            reason = f"{reason}; {starter.remark}" if position in selection.left_out else starter.remark
        return Skipped(**dict(kernel), skipped=reason if kernel.source else kernel.reason, starter=path)
