"""What the graph's nodes hand to each other, and what a checkpoint holds."""

from typing import Annotated, TypedDict

from hyperloom.agents.kernel.backends.backend import Proposal
from hyperloom.agents.kernel.selection import Selection
from hyperloom.judge.validation import Validated
from hyperloom.records.base import Record
from hyperloom.records.diagnosis import Diagnosis
from hyperloom.records.judging import Attempt, Baseline, Recording, Variant, Verdict
from hyperloom.records.run import Run
from hyperloom.records.triage import Kernel, Profile, Triage
from hyperloom.runtime.wire import Host
from hyperloom.store.run_folder import kernel_folder
from hyperloom.workload.capture import Capture


class Branch(Record):
    """One kernel's way through the judge and the backends, filled in as it goes."""

    position: int
    function: str
    host: Host
    recording: Recording
    chooser: Recording | None = None
    """The calls of the launcher's caller, which take the recording's place if they prove usable."""
    baseline: Baseline | None = None
    diagnosis: Diagnosis | None = None
    finalist: Variant | None = None
    attempts: tuple[Attempt, ...] = ()
    search_s: float = 0
    tokens: int = 0
    notes: tuple[str, ...] = ()
    verdict: Verdict | None = None
    patch_base: dict[str, str | None] = {}
    sources: dict[str, str | None] = {}

    @property
    def folder(self) -> str:
        return kernel_folder(self.position, self.function)

    @property
    def launcher(self) -> object:
        """The same for the branches that one edit of a function may change."""
        case = self.baseline.cases[0].case if self.baseline else self.recording.cases[0]
        return (
            (case.site.path, case.site.owner, case.site.function)
            if case.callee.is_function
            else self.position
        )


class Contest(Record):
    turn: int
    """The backend's place in --backend."""
    members: tuple[Branch, ...]
    """Hottest first. Several only where they share a launcher."""
    kernels: tuple[Kernel, ...]
    proposal: Proposal | None = None


def _latest(known: list[Branch], new: list[Branch]) -> list[Branch]:
    by_position = {branch.position: branch for branch in (*known, *new)}
    return [by_position[position] for position in sorted(by_position)]


class Branches(TypedDict):
    branches: Annotated[list[Branch], _latest]


class ContestState(Branches):
    contest: Contest


class RunState(Branches, total=False):
    profile: Profile
    triage: Triage
    selection: Selection
    capture: Capture
    turn: int
    validated: Validated
    run: Run
