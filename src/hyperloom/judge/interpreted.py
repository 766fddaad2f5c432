"""Correctness without a GPU, in Triton's interpreter."""

from collections.abc import Sequence

from hyperloom.judge.baseline import sighted_trial
from hyperloom.judge.examiner import Examiner
from hyperloom.judge.guards import forced_overlays, overlay_of
from hyperloom.judge.pool.pool import Workers
from hyperloom.judge.pool.process import TooSlowError, WorkerError
from hyperloom.judge.refusals import NotRunError, UnprovedError
from hyperloom.patches.diff import Patched
from hyperloom.records.judging import Recording
from hyperloom.runtime.wire import Case

LIMIT_S = 120
CASES_WITH_UNSEEN_INPUTS = 2


def interpret(
    files: Sequence[Patched],
    cases: Sequence[Case],
    recording: Recording,
    examiner: Examiner,
    workers: Workers,
) -> str | None:
    """Returns None if the changed code ran and agreed, or else why it is not checked."""
    errors: list[Exception] = []
    questions, overlay = [], overlay_of(files)
    with workers.runner() as worker:
        for case in recording.small_cases or cases:
            try:
                questions.append((case, sighted_trial(case, worker, LIMIT_S)[0]))
            except (WorkerError, UnprovedError) as error:
                errors.append(error)
                if isinstance(error, TooSlowError):
                    break
        if not questions:
            if isinstance(errors[0], UnprovedError):
                raise errors[0]
            return f"the interpreter cannot run the original ({errors[0]})"
        changes = examiner.examine(worker, overlay, questions)
    is_reached = "code" in changes
    unseen = [case for case, _ in questions[:CASES_WITH_UNSEEN_INPUTS]]
    further = (
        examiner.unseen(unseen, recording.held_back, overlay)
        if is_reached or not recording.small_cases
        else []
    )
    with workers.runner() as worker:
        examiner.examine(worker, overlay, further)
        # A preset's small cases miss the guards that its full sizes meet. A user's cases are real.
        for forced in forced_overlays(files) if recording.small_cases else ():
            changes |= examiner.examine(worker, forced, questions)
    if "code" in changes:
        return None
    if "options" in changes:
        return "it changes only launch options, which the interpreter ignores"
    raise NotRunError
