"""A finished run, opened for anyone's edits. Its workload is not started again."""

import contextlib
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from hyperloom.agents.kernel.backends.agent.answers import FreeValue
from hyperloom.agents.kernel.backends.agent.literals import tune_literals
from hyperloom.agents.kernel.backends.registry import Backend
from hyperloom.agents.kernel.backends.task.brief import brief, render
from hyperloom.agents.kernel.backends.task.bundle import Bundle, Draft
from hyperloom.errors import InputError
from hyperloom.judge.baseline import establish
from hyperloom.judge.decision import floor_for
from hyperloom.orchestrator.branch import Confirmation, adopt
from hyperloom.orchestrator.challenge import confirmed, decisive, incumbent_of, loss_to, with_one_decision
from hyperloom.orchestrator.combinations import faults_of
from hyperloom.orchestrator.conclusion import candidates
from hyperloom.orchestrator.contest import bundle_of
from hyperloom.orchestrator.context import RunContext
from hyperloom.orchestrator.progress import Progress
from hyperloom.orchestrator.state import Branch, Contest
from hyperloom.orchestrator.stored_branches import (
    branch_of,
    branches_of,
    require_shipped_sources,
    with_patches,
)
from hyperloom.patches.diff import PatchError, apply_diff
from hyperloom.patches.foreign import place
from hyperloom.records.edits import Editable, JudgedEdit
from hyperloom.records.judging import OFFERED, Decision, Verdict
from hyperloom.records.run import Dispatched, Run
from hyperloom.settings import Settings
from hyperloom.store.run_folder import RunFolder

AUTHOR = Backend("submitted", Bundle.proposal, seconds=0)
REFUSALS: Mapping[str, Decision] = {"wrong": "wrong", "failed": "failed", "dropped": "inconclusive"}
CONFIRMED = "attempts/confirmed"
"""A folder with each edit that was confirmed. Their number sets the next one's floor."""


def editables(run: Run) -> list[Editable]:
    return [
        Editable(
            kernel=each.name,
            path=each.source.path,
            share=each.share,
            speedup=each.speedup if each.patch else None,
            headroom=_headroom(each),
        )
        for each in run.dispatched
        if each.source and not each.fusable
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
    with folder.held(), contextlib.closing(RunContext(run.conditions, settings, folder, progress)) as context:
        yield OpenRun(folder.load(), context)


class OpenRun:
    """An edit is a diff of the shipped sources. Not thread-safe."""

    def __init__(self, run: Run, context: RunContext) -> None:
        self.run, self._context, self._folder = run, context, context.folder
        self._branches = {each.position: each for each in branches_of(run, context.folder)}
        self._bundles: dict[int, Bundle] = {}

    def task(self, kernel: str) -> str:
        bundle, best = self._bundle(kernel), incumbent_of(self._members(kernel))
        sources = bundle.sources
        return render(
            "outside.md",
            brief=brief(bundle, sources.shipped),
            root=sources.root,
            excerpts=sources.excerpts(sources.shipped),
            best=best and best[1],
            configs=best and best[0].summary,
        )

    def check(self, kernel: str, diff: str, summary: str) -> Draft:
        bundle = self._bundle(kernel)
        sources = bundle.sources
        editable = {sources.root / name: name for name in sources.editable}
        try:
            files = apply_diff(*place(diff, [sources.root, Path.cwd()], editable))
        except (PatchError, OSError) as error:
            raise InputError(f"cannot apply the edit: {error}") from None
        if others := [file.path for file in files if file.path not in editable]:
            raise InputError(
                f"the edit changes {others[0]}, and may change only {', '.join(sources.editable)}"
            )
        return bundle.vet({**sources.shipped, **{editable[each.path]: each.text for each in files}}, summary)

    def diagnose(self, kernel: str, draft: Draft) -> str:
        return "\n\n".join(self._bundle(kernel).diagnosis(draft.texts).values())

    def tune(
        self, kernel: str, draft: Draft, values: Mapping[str, list[int]], seconds: float
    ) -> tuple[Draft, str]:
        """The fastest form of this edit, and its diff."""
        bundle = self._bundle(kernel)
        known, bundle.task.budget.deadline = list(bundle.drafts), time.monotonic() + seconds
        tune_literals(bundle, draft, [FreeValue(name=name, values=own) for name, own in values.items()])
        found = [each for each in bundle.drafts if each.has_passed and each not in known]
        best = max([draft, *found], key=lambda each: each.attempt.rank or 0)
        return best, bundle.sources.diff(best.texts)

    def judge(self, kernel: str, draft: Draft, submits: bool) -> JudgedEdit:
        """With `submits`, an edit that beats the run's patch takes its place."""
        if submits and self.run.decision:
            raise InputError(f"the run {self.run.id} is a verification, and takes no other patch")
        if decision := REFUSALS.get(draft.attempt.outcome):
            return JudgedEdit(decision=decision, detail=draft.attempt.detail)
        members = self._members(kernel)
        variant = self._bundle(kernel).variant(draft.texts, draft.attempt.summary)
        floor = self._raise_floor(members, variant.diff)
        found = with_one_decision(confirmed(self._context, members, variant, is_draft=True))
        verdict, remarks, patch = decisive(found), list[str](), None
        if submits and verdict.decision in OFFERED:
            if obstacle := self._obstacle(members, found):
                remarks.append(f"It does not become the run's patch. {obstacle}")
            else:
                patch = self._adopt(members, found)
        return JudgedEdit(
            decision=verdict.decision,
            detail=verdict.detail,
            speedup=verdict.speedup.estimate if verdict.speedup else None,
            interval=verdict.speedup,
            checked=verdict.checked,
            floor=floor,
            cases=verdict.cases,
            remarks=(*remarks, *verdict.remarks, *verdict.warnings),
            patch=patch,
        )

    def _raise_floor(self, members: Sequence[Branch], diff: str) -> float:
        """Before the verdict, so that ending the process saves no try. The run's own was the first."""
        home = f"{members[0].folder}/{CONFIRMED}"
        number = 2 + len(list((self._folder.path / home).glob("*.patch")))
        self._folder.write(f"{home}/{number:04}.patch", diff)
        floor = floor_for(number, self.run.noise_floor)
        for member in members:
            self._context.session(member).floor = floor
        return floor

    def _obstacle(self, members: Sequence[Branch], found: Sequence[Confirmation]) -> str | None:
        if not decisive(found).checked:
            return "None of its changes was checked."
        best = incumbent_of(members)
        if best and (loss := loss_to(self._context, members, found, best[0])):
            return loss
        entered = {
            member.position: member.model_copy(update={"finalist": each.finalist, "verdict": each.verdict})
            for member, each in zip(members, found, strict=True)
        }
        branches = list((self._branches | entered).values())
        offered = candidates(branches, self.run.kernels)
        new = next(each for each in offered if each.variant == found[0].finalist)
        others = [each for each in offered if each is not new]
        clash = next(
            faults_of(new, others, branches, lambda each: self._context.session(self._tried(each))), None
        )
        return clash.detail if clash else None

    def _adopt(self, members: Sequence[Branch], found: Sequence[Confirmation]) -> Path:
        for member, confirmation in zip(members, found, strict=True):
            attempts = self._context.session(member).attempts
            if member.finalist:
                self._context.save(
                    member, f"attempts/replaced-after-{len(attempts):04}.patch", member.finalist.diff
                )
            adopted = adopt(self._context, member, confirmation)
            self._branches[member.position] = adopted.model_copy(update={"attempts": tuple(attempts)})
        self.run = with_patches(self.run, [self._branches[each.position] for each in members], self._folder)
        self._folder.write("run.json", self.run.as_json() + "\n")
        entries = (self.run.kernels[each.position] for each in members)
        return next(
            self._folder.file(each.patch) for each in entries if isinstance(each, Dispatched) and each.patch
        )

    def _members(self, kernel: str) -> list[Branch]:
        """The branches of all its launcher's kernels, which an edit of that launcher may change."""
        require_shipped_sources(self.run)
        names = [each.kernel for each in editables(self.run)]
        named = next((each for each in self.run.kernels if each.name == kernel), None)
        branch = named and kernel in names and branch_of(named, self.run, list(self._branches.values()))
        if not branch:
            choice = f"it has {', '.join(names)}" if names else "it has none that an edit can change"
            raise InputError(
                f"the run {self.run.id} has no Triton or C++ kernel {kernel!r} with recorded calls; {choice}"
            )
        return [
            self._tried(each) for each in list(self._branches.values()) if each.launcher == branch.launcher
        ]

    def _tried(self, branch: Branch) -> Branch:
        """Times from another day are not compared with today's, so the original is tried anew."""
        branch = self._branches[branch.position]
        if not branch.baseline:
            found = establish(branch.recording, self._context.workers(branch))
            if isinstance(found, Verdict):
                raise InputError(found.detail)
            branch = self._branches[branch.position] = branch.model_copy(update={"baseline": found})
        return branch

    def _bundle(self, kernel: str) -> Bundle:
        members = self._members(kernel)
        if members[0].position not in self._bundles:
            kernels = tuple(self.run.kernels[each.position] for each in members)
            contest = Contest(turn=0, members=tuple(members), kernels=kernels)
            self._bundles[members[0].position] = bundle_of(self._context, AUTHOR, contest, start=None)
        return self._bundles[members[0].position]
