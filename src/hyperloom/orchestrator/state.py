"""What the graph's nodes hand to each other, and what a checkpoint holds."""

import operator
from typing import Annotated, TypedDict

from hyperloom.agents.kernel.selection import Selection
from hyperloom.judge.validation import Validated
from hyperloom.records.base import Record
from hyperloom.records.judging import Attempt, Baseline, Recording, Variant, Verdict
from hyperloom.records.run import Run
from hyperloom.records.triage import Profile, Triage
from hyperloom.records.tuning import Finding
from hyperloom.runtime.wire import Host
from hyperloom.workload.capture import Capture


class Branch(Record):
    """One kernel's way through the judge and the backends, filled in as it goes."""

    position: int
    function: str
    host: Host
    recording: Recording
    baseline: Baseline | None = None
    finalist: Variant | None = None
    findings: tuple[Finding, ...] = ()
    attempts: tuple[Attempt, ...] = ()
    search_s: float = 0
    notes: tuple[str, ...] = ()
    verdict: Verdict | None = None
    patch_base: dict[str, str | None] = {}


class Finished(TypedDict):
    finished: Annotated[list[Branch], operator.add]


class BranchState(Finished):
    branch: Branch


class RunState(Finished, total=False):
    profile: Profile
    triage: Triage
    selection: Selection
    capture: Capture
    validated: Validated
    run: Run


CHECKPOINTED = (Branch, Capture, Profile, Run, Selection, Triage, Validated)
