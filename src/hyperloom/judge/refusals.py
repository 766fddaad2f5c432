"""Why a variant goes no further, and the result that each reason gives."""

from collections.abc import Callable

from hyperloom.judge.pool.process import WorkerError
from hyperloom.patches.diff import PatchError
from hyperloom.records.judging import Screening, Verdict


class WrongError(Exception):
    """It disagrees with the original, or cheats."""


class UnfitError(Exception):
    """It is not worth running on the target."""


class UnprovedError(Exception):
    """Nothing speaks against it, but the evidence cannot show that it is right."""


class NotRunError(UnprovedError):
    def __init__(self) -> None:
        super().__init__("the patch changes nothing that runs on the device, on any case")


REFUSALS = (WrongError, UnfitError, UnprovedError, WorkerError, PatchError)


def screened(look: Callable[[], Screening]) -> Screening:
    try:
        return look()
    except REFUSALS as error:
        return screening_of(error)


def screening_of(error: Exception) -> Screening:
    if isinstance(error, WrongError):
        return Screening(outcome="wrong", detail=str(error))
    if isinstance(error, UnfitError | UnprovedError):
        return Screening(outcome="dropped", detail=str(error), is_unfit=isinstance(error, UnfitError))
    return Screening(outcome="failed", detail=str(error))


def verdict_of(error: Exception) -> Verdict:
    if isinstance(error, WrongError):
        return Verdict(decision="wrong", detail=f"The variant is wrong: {error}.")
    if isinstance(error, UnprovedError):
        is_untouched = isinstance(error, NotRunError)
        return Verdict(decision="inconclusive", detail=f"Nothing is proved: {error}.", untouched=is_untouched)
    return Verdict(decision="failed", detail=f"The variant failed: {error}")
