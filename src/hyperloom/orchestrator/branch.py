"""The steps of one kernel's branch that need no backend: its baseline, and the decision on a finalist."""

from dataclasses import dataclass

from hyperloom.agents.kernel.backends.tune.config_files.chosen import files_of
from hyperloom.agents.kernel.backends.tune.rewrites.rewrite import DeclinedError
from hyperloom.agents.kernel.diagnosis import diagnose
from hyperloom.judge.baseline import NoBaselineError, establish, usable_baseline
from hyperloom.judge.journal import Journal
from hyperloom.judge.pool.process import WorkerError
from hyperloom.judge.refusals import UnprovedError
from hyperloom.judge.scope import is_reached
from hyperloom.judge.session import Session
from hyperloom.orchestrator.context import RunContext
from hyperloom.orchestrator.state import Branch
from hyperloom.orchestrator.supplied_patches import FINALIST
from hyperloom.patches.diff import digest, parse_diff
from hyperloom.records.judging import Baseline, Recording, Variant, Verdict
from hyperloom.store.recorded_calls import store_calls
from hyperloom.text import counted
from hyperloom.workload.capture import digests_of, sources_of

AT_BANDWIDTH = 0.8


@dataclass(frozen=True)
class Confirmation:
    finalist: Variant
    verdict: Verdict
    files: dict[str, str]
    """The judge's evidence, which is stored only if this finalist is the kernel's last word."""


def begin(context: RunContext, branch: Branch) -> Branch:
    """Tries the original, and judges the patch that `verify` brought, if it brought one."""
    recording = branch.recording
    context.progress.stage(branch.function, f"trying the original on {counted(len(recording.cases), 'case')}")
    found: Baseline | Verdict | None = None
    if branch.chooser:
        try:
            found, recording = _at_the_chooser(context, branch, branch.chooser), branch.chooser
        except (DeclinedError, NoBaselineError, UnprovedError, WorkerError) as error:
            name, cause = branch.chooser.cases[0].callee.name, str(error).rstrip(".")
            note = f"`{name}` chooses the config, but its table is neither tuned nor judged: {cause}."
            recording = recording.model_copy(update={"notes": (*recording.notes, note)})
            # What the launcher is given was chosen without the patch.
            if branch.finalist and is_reached(branch.finalist, branch.chooser):
                verdict = Verdict(decision="inconclusive", detail=f"Nothing is proved: {note}")
                return announce(context, branch.model_copy(update={"verdict": verdict, "chooser": None}))
        branch = branch.model_copy(update={"recording": recording, "chooser": None})
    store_calls(context.folder, branch.folder, branch.host, recording, digests_of(recording.cases))
    workers, first = context.workers(branch), recording.cases[0]
    if workers.measured and first.callee.is_triton and not branch.finalist:
        workers.warm_up(first)
    found = found or establish(recording, workers)
    if isinstance(found, Verdict):
        if branch.finalist and not is_reached(branch.finalist, recording):
            found = found.model_copy(update={"untouched": True})
        return announce(context, branch.model_copy(update={"verdict": found, "notes": recording.notes}))
    branch = branch.model_copy(update={"baseline": found, "notes": recording.notes + found.notes})
    if branch.finalist:
        return announce(context, adopt(context, branch, confirm(context, branch, branch.finalist)))
    return branch


def diagnosed(context: RunContext, branch: Branch) -> Branch:
    assert branch.baseline
    if branch.diagnosis or branch.recording.cases[0].callee.is_operators:
        return branch
    diagnosis = diagnose(branch.baseline.cases[0], {}, context.workers(branch))
    return branch.model_copy(update={"diagnosis": diagnosis})


def _at_the_chooser(context: RunContext, branch: Branch, recording: Recording) -> Baseline:
    """A table reaches all of its calls, so all must be usable. A search also needs a file to deliver."""
    workers = context.workers(branch)
    found = usable_baseline(recording, workers)
    if len(found.cases) < len(recording.cases):
        raise UnprovedError(found.notes[0])
    if not branch.finalist:
        judge = Session(recording, found, workers, context.settings, Journal(context.folder, branch.folder))
        files_of(recording.cases, context.settings.source_roots, judge.picked)
    return found


def confirm(
    context: RunContext, branch: Branch, finalist: Variant, rival: Variant | None = None
) -> Confirmation:
    assert branch.baseline
    context.progress.stage(
        branch.function, f"confirming {'against the best so far' if rival else 'the finalist'}"
    )
    files: dict[str, str] = {}
    verdict = context.session(branch).confirm(finalist, rival, files.__setitem__)
    finalist = verdict.variant or finalist
    files |= {"attempts/finalist.patch": finalist.diff, FINALIST: finalist.as_json()}
    bandwidth = branch.baseline.bandwidth or 0
    # Far above 1, the kernel reads only a part of its tensors, and the figure means nothing.
    if verdict.decision in ("within_noise", "slower") and AT_BANDWIDTH <= bandwidth <= 1.5:
        cause = f"The original is at memory bandwidth: {bandwidth:.0%} of a plain copy's speed."
        verdict = verdict.model_copy(update={"detail": f"{verdict.detail} {cause}"})
    return Confirmation(finalist, verdict, files)


def adopt(context: RunContext, branch: Branch, confirmation: Confirmation) -> Branch:
    finalist = confirmation.finalist
    for name, text in confirmation.files.items():
        context.save(branch, name, text)
    base = {file.name: digest(finalist.root / file.name) for file in parse_diff(finalist.diff)}
    sources = {
        str(path.relative_to(finalist.root)): digest(path)
        for path in sorted(sources_of(branch.recording.cases))
        if path.suffix == ".py" and path.is_relative_to(finalist.root)
    }
    return branch.model_copy(
        update={"finalist": finalist, "verdict": confirmation.verdict, "patch_base": base, "sources": sources}
    )


def announce(context: RunContext, branch: Branch) -> Branch:
    assert branch.verdict
    speedup = f", {branch.verdict.speedup.estimate:.2f}x" if branch.verdict.speedup else ""
    text = "untouched" if branch.verdict.untouched else branch.verdict.decision + speedup
    context.progress.done(branch.function, text)
    return branch
