"""A finished run, opened for anyone's edits. Its workload is not started again."""

import contextlib
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from hyperloom.agents.kernel.backends.agent.literals import tuned
from hyperloom.agents.kernel.backends.registry import Backend
from hyperloom.agents.kernel.backends.task.brief import brief, render
from hyperloom.agents.kernel.backends.task.bundle import Bundle, Draft
from hyperloom.commands.interrupts import on_interrupt
from hyperloom.errors import InputError
from hyperloom.judge.baseline import NoBaselineError, usable_baseline
from hyperloom.judge.decision import floor_for
from hyperloom.judge.pool.process import WorkerError
from hyperloom.keys import hide_keys, keys_in
from hyperloom.orchestrator.branch import Confirmation, adopt
from hyperloom.orchestrator.challenge import (
    BeatenError,
    ahead_of,
    confirmed,
    decisive,
    incumbent_of,
    with_one_decision,
)
from hyperloom.orchestrator.combinations import faults_of
from hyperloom.orchestrator.conclusion import candidates
from hyperloom.orchestrator.contest import bundle_of
from hyperloom.orchestrator.context import RunContext
from hyperloom.orchestrator.progress import Progress
from hyperloom.orchestrator.redaction import redacted
from hyperloom.orchestrator.state import Branch, Contest
from hyperloom.orchestrator.stored_branches import (
    branch_of,
    branches_of,
    commands_of,
    replace_run,
    require_unchanged,
    shipped_sources,
    with_patches,
)
from hyperloom.patches.diff import PatchError
from hyperloom.patches.installation import Installation
from hyperloom.records.edits import Editable, JudgedEdit
from hyperloom.records.judging import OFFERED, Decision
from hyperloom.records.run import Dispatched, Run
from hyperloom.settings import Settings
from hyperloom.store.recorded_calls import require_tensors
from hyperloom.store.run_folder import RunFolder
from hyperloom.workload.workload import Workload, require_same_machine

AUTHOR = Backend("submitted", Bundle.proposal, seconds=0)
DECISION_OF: Mapping[str, Decision] = {"wrong": "wrong", "failed": "failed", "dropped": "inconclusive"}
"""By the outcome of a check that an edit did not pass."""
CONFIRMED = "attempts/confirmed"
"""A folder with each edit that was confirmed. Their number sets the next one's floor."""
UNUSABLE = (OSError, PatchError, UnicodeError, WorkerError)
"""Faults of the run's folder, its sources or the machine. Those of an edit become its decision."""
Entry = tuple[Branch, Confirmation]


def editables(run: Run, branches: Sequence[Branch]) -> list[Editable]:
    """Of a chain, the fused kernel is edited, so it needs one."""
    return [
        Editable(
            kernel=each.name,
            path=each.source.path,
            share=each.share,
            speedup=each.speedup if each.patch else None,
            headroom=_headroom(each),
        )
        for each in run.dispatched
        if each.source
        and (branch := branch_of(each, run, branches))
        and (not each.fusable or (branch.finalist and branch.finalist.guard))
        # `verify` records a chooser only for a table, and could not prove the copy.
        and not branch.recording.cases[0].callee.picker
    ]


def _headroom(kernel: Dispatched) -> float | None:
    found = kernel.diagnosis
    if not found or not found.time_us or not found.roofline:
        return None
    least_us = max(found.roofline.memory_us or 0, found.roofline.compute_us or 0)
    gained = (kernel.patch and kernel.speedup) or 1
    return round(max(1, found.time_us / gained / least_us), 2) if least_us else None


@contextlib.contextmanager
def opened(folder: RunFolder, settings: Settings, progress: Progress) -> Iterator["OpenRun"]:
    run = folder.load()
    if not run.conditions:
        raise InputError(f"the run {run.id} had no workload, so it recorded no calls")
    roots = tuple(root for root in run.conditions.source_roots if root.is_dir())
    settings = settings.model_copy(update={"noise_floor": run.noise_floor, "source_roots": roots})
    try:
        folder.make_private()  # A copy may lack the private folders.
        with (
            folder.held_for_edits(),
            contextlib.closing(RunContext(run.conditions, settings, folder, progress)) as context,
            # In another thread, since the interrupted one may be reading from a worker.
            on_interrupt(lambda _: threading.Thread(target=context.close).start()),
        ):
            yield OpenRun(folder.load(), context)
    except UNUSABLE as error:
        raise InputError(f"cannot judge edits of the run {run.id}: {error}") from None


class OpenRun:
    """An edit is a diff of the shipped sources, or of a fused kernel's file. Not thread-safe."""

    def __init__(self, run: Run, context: RunContext) -> None:
        self.run, self._context, self._folder = run, context, context.folder
        branches = branches_of(run, context.folder)
        self._branches = {each.position: each for each in branches}
        self._bundles: dict[int, Bundle] = {}
        self._shipped = shipped_sources(run, branches, context.folder)
        self._commands = commands_of(context.folder, branches)

    def hidden(self, text: str) -> str:
        """Without the keys of the workload's command, which an error may repeat."""
        return hide_keys(text, keys_in(*self._commands))

    def task(self, kernel: str) -> str:
        members = self._members(kernel)
        bundle, best = self._bundle_of(members), incumbent_of(members)
        sources = bundle.sources
        text = render(
            "outside.md",
            brief=brief(bundle, sources.start),
            root=sources.root,
            texts=sources.start,
            excerpts=sources.excerpts(sources.start),
            is_chain=bool(bundle.start),
            best=best and best[1],
            configs=best and best[0].summary,
        )
        return self.hidden(text)

    def check(self, kernel: str, diff: str, summary: str) -> Draft:
        bundle = self._bundle(kernel)
        try:
            texts = bundle.sources.edited_by(diff)
        except (PatchError, OSError) as error:
            raise InputError(f"cannot apply the edit: {error}") from None
        draft = bundle.vet(texts, summary)
        detail = self.hidden(draft.attempt.detail)
        return Draft(draft.texts, draft.attempt.model_copy(update={"detail": detail}))

    def diagnose(self, kernel: str, draft: Draft) -> str:
        return self.hidden("\n\n".join(self._bundle(kernel).diagnosis(draft.texts).values()))

    def tune(
        self, kernel: str, draft: Draft, values: Mapping[str, list[int]], seconds: float
    ) -> tuple[Draft, str]:
        """The fastest form of this edit, and its diff."""
        bundle = self._bundle(kernel)
        bundle.task.budget.deadline = time.monotonic() + seconds
        best = tuned(bundle, draft, values)
        return best, bundle.sources.diff(best.texts)

    def judge(self, kernel: str, draft: Draft, submits: bool) -> JudgedEdit:
        """With `submits`, an edit that beats the run's patch takes its place."""
        if submits and self.run.decision:
            raise InputError(f"the run {self.run.id} is a verification, and takes no other patch")
        if decision := DECISION_OF.get(draft.attempt.outcome):
            return JudgedEdit(decision=decision, detail=draft.attempt.detail)
        members = self._members(kernel)
        if submits and (conditions := self.run.conditions) and conditions.measured:
            # The run's report names the machine of its times.
            require_same_machine(Workload(command=(members[0].host.python,), conditions=conditions))
        variant = self._bundle_of(members).variant(draft.texts, draft.attempt.summary)
        number = self._count_try(members, variant.diff)
        floor = floor_for(number, self.run.noise_floor)
        for member in members:
            self._context.session(member).floor = floor
        found = with_one_decision(confirmed(self._context, members, variant, is_draft=True))
        verdict, remarks, patch = decisive(found), list[str](), None
        if submits and verdict.decision in OFFERED:
            # A kernel whose calls never reach the edit keeps its own patch and result.
            touched = [pair for pair in zip(members, found, strict=True) if not pair[1].verdict.untouched]
            try:
                patch = self._adopt(self._as_the_best(touched), number)
            except BeatenError as obstacle:
                remarks.append(f"It does not become the run's patch. {obstacle}")
        return JudgedEdit(
            decision=verdict.decision,
            detail=self.hidden(verdict.detail),
            speedup=verdict.speedup.estimate if verdict.speedup else None,
            interval=verdict.speedup,
            checked=verdict.checked,
            floor=floor,
            cases=verdict.cases,
            remarks=tuple(map(self.hidden, (*remarks, *verdict.remarks, *verdict.warnings))),
            patch=patch,
        )

    def _count_try(self, members: Sequence[Branch], diff: str) -> int:
        """Before the verdict, so that ending the process saves no try. The run's own was the first."""
        number = 2 + sum(
            len(list(self._folder.path.glob(f"{each.folder}/{CONFIRMED}/*"))) for each in members
        )
        self._context.save(members[0], f"{CONFIRMED}/{number:04}.patch", diff)
        return number

    def _as_the_best(self, touched: Sequence[Entry]) -> list[Entry]:
        members, found = [each for each, _ in touched], [each for _, each in touched]
        if not decisive(found).checked:
            raise BeatenError("None of its changes was checked.")
        entered = {
            member.position: member.model_copy(update={"finalist": each.finalist, "verdict": each.verdict})
            for member, each in touched
        }
        for other in (each for each in self._branches.values() if each.position not in entered):
            own = other.finalist if other.launcher == members[0].launcher else None
            if own and ((own.guard and own.guard.draft) or own in [each.finalist for each in members]):
                name = self.run.kernels[other.position].name
                raise BeatenError(f"It would undo the patch for {name}, which has the same launcher.")
        if best := incumbent_of(members):
            found = ahead_of(self._context, members, found, best[0])
        branches = list((self._branches | entered).values())
        offered = candidates(branches, self.run.kernels)
        new = next(each for each in offered if each.variant == found[0].finalist)
        others = [each for each in offered if each is not new]
        for clash in faults_of(new, others, branches, lambda each: self._context.session(self._tried(each))):
            raise BeatenError(clash.detail)
        return list(zip(members, found, strict=True))

    def _adopt(self, touched: Sequence[Entry], number: int) -> Path:
        with Installation(self._folder.path).locked():
            self._require_as_recorded()  # It may have been applied or edited during the confirmation.
            adopted = {}
            for member, confirmation in touched:
                # The run's own have had their keys hidden, and those in the journal have not.
                attempts = {each.patch: each for each in self._context.session(member).attempts}
                attempts |= {each.patch: each for each in member.attempts}
                update = {"attempts": tuple(attempts.values())}
                adopted[member.position] = adopt(
                    self._context, member.model_copy(update=update), confirmation
                )
            run = redacted(
                with_patches(self.run, list(adopted.values()), self._folder, number), *self._commands
            )
            replace_run(self.run, run, self._folder)
            self.run, self._branches = run, self._branches | adopted
            # A chain's next edit starts from this one.
            self._bundles = {
                at: each for at, each in self._bundles.items() if not (each.start and at in adopted)
            }
        lead = run.kernels[touched[0][0].position]
        assert isinstance(lead, Dispatched) and lead.patch
        return self._folder.file(lead.patch)

    def _require_as_recorded(self) -> None:
        require_unchanged(self._shipped, self.run)
        for branch in self._branches.values():
            require_tensors(self._folder, branch.recording)

    def _members(self, kernel: str) -> list[Branch]:
        """Its branch, and then those of its launcher's other kernels, which an edit may change too."""
        self._require_as_recorded()
        branches = list(self._branches.values())
        names = [each.kernel for each in editables(self.run, branches)]
        named = next((each for each in self.run.kernels if each.name == kernel), None)
        branch = named and kernel in names and branch_of(named, self.run, branches)
        if not branch:
            raise InputError(
                f"the run {self.run.id} has no kernel {kernel!r} that an edit can change; "
                f"it has {', '.join(names) or 'none'}. An unfused chain or a MoE chooser takes no edit"
            )
        members = [self._tried(branch)]
        for other in (each for each in branches if each is not branch and each.launcher == branch.launcher):
            try:
                members.append(self._tried(other))
            except InputError:  # As in the run, a kernel whose original is no reference has no say.
                if other.finalist:
                    raise
                del self._branches[other.position]
        return members

    def _tried(self, branch: Branch) -> Branch:
        """Times from another day are not compared with today's, so the original is tried anew."""
        branch = self._branches[branch.position]
        if not branch.baseline:
            try:
                found = usable_baseline(branch.recording, self._context.workers(branch))
            except NoBaselineError as error:
                raise InputError(self.hidden(str(error))) from None
            update = {"baseline": found, "notes": branch.notes + found.notes}
            branch = self._branches[branch.position] = branch.model_copy(update=update)
        return branch

    def _bundle(self, kernel: str) -> Bundle:
        return self._bundle_of(self._members(kernel))

    def _bundle_of(self, members: Sequence[Branch]) -> Bundle:
        if members[0].position not in self._bundles:
            kernels = tuple(self.run.kernels[each.position] for each in members)
            contest = Contest(turn=0, members=tuple(members), kernels=kernels)
            start = incumbent_of(members) if kernels[0].fusable else None
            self._bundles[members[0].position] = bundle_of(self._context, AUTHOR, contest, start)
        return self._bundles[members[0].position]
