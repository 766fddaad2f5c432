"""One backend's turn at one launcher. Its finalist has to beat what the backends before it left."""

import time
import traceback
from collections import Counter, defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from hyperloom.agents.kernel.backends.backend import Proposal, Task
from hyperloom.agents.kernel.backends.registry import Backend
from hyperloom.agents.kernel.backends.task.bundle import Bundle
from hyperloom.errors import StoppedError, is_disk_full
from hyperloom.orchestrator.branch import adopt, announce, diagnosed
from hyperloom.orchestrator.challenge import (
    BeatenError,
    ahead_of,
    confirmed,
    decisive,
    incumbent_of,
    with_one_decision,
)
from hyperloom.orchestrator.context import RunContext
from hyperloom.orchestrator.state import Branch, Contest
from hyperloom.records.judging import OFFERED, REFUSED, Attempt, Decision, Variant, Verdict
from hyperloom.records.triage import Kernel
from hyperloom.store.tuning_memory import remember

TELLING: tuple[Decision, ...] = (
    *OFFERED,
    "within_noise",
    "inconclusive",
    "slower",
    "wrong",
    "failed",
    "no_variant",
)
"""Of several backends' decisions, a kernel reports the first of these."""


@dataclass(frozen=True)
class Contests:
    backends: Sequence[Backend]
    context: RunContext

    def of_turn(self, turn: int, branches: Sequence[Branch], kernels: Sequence[Kernel]) -> list[Contest]:
        teams: dict[object, list[Branch]] = defaultdict(list)
        for branch in branches:
            if branch.baseline and self.backends[turn] in self._backends_of(branch):
                teams[branch.launcher if self.backends[turn].writes_code else branch.position].append(branch)
        return [
            Contest(turn=turn, members=members, kernels=[kernels[each.position] for each in members])
            for members in teams.values()
        ]

    def generate(self, contest: Contest) -> Contest:
        """Only a backend that writes code reads the diagnosis, so the others do not wait for it."""
        with ThreadPoolExecutor() as pool:
            pending = [pool.submit(diagnosed, self.context, each) for each in contest.members]
            if self.backends[contest.turn].writes_code:
                contest = contest.model_copy(update={"members": tuple(each.result() for each in pending)})
            proposal, spent = self._search(contest)
            lead, *others = (each.result() for each in pending)
        members = (lead.model_copy(update=spent), *others)
        return contest.model_copy(update={"members": members, "proposal": proposal})

    def _search(self, contest: Contest) -> tuple[Proposal, dict[str, object]]:
        """Also the fields of the first member that tell what the search took."""
        context, backend, lead = self.context, self.backends[contest.turn], contest.members[0]
        context.progress.stage(lead.function, f"{backend.name}: searching")
        bundle = bundle_of(context, backend, contest, incumbent_of(contest.members))
        started = time.monotonic()
        try:
            bundle.restore()
            proposal = backend.generate(bundle)
        except Exception as error:  # Whatever it is, the other backends' results must survive it.
            if isinstance(error, StoppedError) or is_disk_full(error):
                raise
            log = context.save(lead, f"{backend.name}/traceback.log", traceback.format_exc())
            proposal = Proposal(finalist=None, fault=f"{type(error).__name__}: {error} ({log})")
        context.require_open()  # What an interrupted backend returns is not its last word.
        attempts = sorted(bundle.judge.attempts, key=lambda attempt: attempt.patch)
        return proposal, {
            "attempts": tuple(attempts),
            "search_s": round(lead.search_s + time.monotonic() - started, 1),
            "tokens": lead.tokens + proposal.tokens,
        }

    def decide(self, contest: Contest) -> list[Branch]:
        backend, proposal, members = self.backends[contest.turn], contest.proposal, list(contest.members)
        assert proposal
        notes = list(proposal.notes)
        if proposal.fault:
            notes.append(f"It stopped early: {proposal.fault}")
        if proposal.finalist:
            members = self._challenge(contest, proposal.finalist, notes)
        else:
            own = [each for each in members[0].attempts if each.backend == backend.name]
            verdict = _without_finalist(backend.name, own, proposal)
            notes += self._remember(contest, verdict)
            if proposal.awaited or (own and members[0].verdict):
                notes.append(verdict.detail)
            blank: dict[str, object] = {"finalist": None, "verdict": verdict, "patch_base": {}}
            members = [
                each.model_copy(update=blank) if _tells_more(verdict, each) else each for each in members
            ]
        label = f"{backend.name}: " if len(self._backends_of(members[0])) > 1 else ""
        said = tuple(label + note for note in notes)
        return [
            announce(self.context, each.model_copy(update={"notes": each.notes + said})) for each in members
        ]

    def _backends_of(self, branch: Branch) -> list[Backend]:
        return [each for each in self.backends if each.takes(branch.recording.cases[0].callee.kind)]

    def _remember(self, contest: Contest, verdict: Verdict) -> Sequence[str]:
        assert contest.proposal
        # What is refused here for its rounding may be another workload's best.
        if any(case.is_deterministic for case in contest.members[0].recording.cases):
            return ()
        findings, floor = contest.proposal.findings, self.context.settings.noise_floor
        return remember(self.context.tunings, findings, verdict, floor)

    def _challenge(self, contest: Contest, finalist: Variant, notes: list[str]) -> list[Branch]:
        context, members, proposal = self.context, contest.members, contest.proposal
        assert proposal
        is_draft = proposal.is_draft or self.backends[contest.turn].writes_code
        found = confirmed(context, members, finalist, is_draft)
        notes += self._remember(contest, found[0].verdict)
        # Never after a verdict on speed: a second draw would raise the rate of false keeps.
        if decisive(found).decision in REFUSED and proposal.fallback:
            notes.append(f"Its first finalist was refused, so another was judged. {decisive(found).detail}")
            context.save(members[0], "attempts/refused.patch", finalist.diff)
            found = confirmed(context, members, proposal.fallback, is_draft)
        if incumbent := incumbent_of(members):
            try:
                found = ahead_of(context, members, found, incumbent[0])
            except BeatenError as loss:
                notes.append(f"Its finalist does not replace the patch from {incumbent[0].backend}. {loss}")
                return list(members)
        elif not _tells_more(decisive(found), members[0]):
            notes.append(decisive(found).detail)
            return list(members)
        return [adopt(context, *pair) for pair in zip(members, with_one_decision(found), strict=True)]


def bundle_of(
    context: RunContext, backend: Backend, contest: Contest, start: tuple[Variant, Verdict] | None
) -> Bundle:
    lead = contest.members[0]
    assert lead.baseline and context.conditions
    workers = context.workers(lead)
    task = Task(
        baseline=lead.baseline,
        target=workers.target,
        source_roots=context.settings.source_roots,
        noise_floor=context.settings.noise_floor,
        budget=context.budget(backend, workers),
        triton=context.conditions.triton,
        tunings=context.tunings,
    )
    return Bundle(
        backend=backend.name,
        task=task,
        kernels=contest.kernels,
        start=start,
        earlier=lead.attempts,
        judge=context.session(lead),
        workers=workers,
        run=context.folder,
        folder=f"{lead.folder}/{backend.name}",
        original=lead.diagnosis,
    )


def _tells_more(verdict: Verdict, branch: Branch) -> bool:
    return not branch.verdict or TELLING.index(verdict.decision) < TELLING.index(branch.verdict.decision)


def _without_finalist(backend: str, attempts: Sequence[Attempt], proposal: Proposal) -> Verdict:
    outcomes = Counter(attempt.outcome for attempt in attempts)
    tally = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common())
    if proposal.fault:
        return Verdict(decision="failed", detail=f"The backend {backend} failed: {proposal.fault}")
    if proposal.awaited:
        return Verdict(decision="no_variant", detail=proposal.awaited)
    if not attempts:
        return Verdict(decision="no_variant", detail="The backends had nothing to try.")
    if any(attempt.rank is not None and attempt.outcome != "compiled" for attempt in attempts):
        return Verdict(decision="no_variant", detail=f"No attempt was an improvement ({tally}).")
    errors = [attempt for attempt in attempts if attempt.outcome in REFUSED]
    # That a variant compiled does not say why it was of no use.
    example = (errors or [attempt for attempt in attempts if attempt.outcome != "compiled"] or attempts)[0]
    detail = f"No attempt was usable ({tally}). With {example.summary}: {example.detail}"
    if not errors:
        return Verdict(decision="no_variant", detail=detail)
    return Verdict(decision="wrong" if example.outcome == "wrong" else "failed", detail=detail)
