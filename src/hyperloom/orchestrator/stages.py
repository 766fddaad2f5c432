"""The steps of a run before and after the kernels' branches."""

import time
from dataclasses import dataclass, field

from hyperloom.agents.kernel.selection import Selection, select
from hyperloom.agents.kernel.sources import triage
from hyperloom.agents.kernel.starter import starter_script
from hyperloom.orchestrator.progress import Progress
from hyperloom.orchestrator.state import Branch, RunState
from hyperloom.records.run import Dispatched, Run, Skipped
from hyperloom.records.triage import Kernel, Profile, Triage
from hyperloom.settings import Settings
from hyperloom.store.run_folder import RunFolder, kernel_folder
from hyperloom.text import counted
from hyperloom.workload.capture import Capture, Wanted, capture
from hyperloom.workload.profile import profile_workload, source_of
from hyperloom.workload.workload import Workload

SUBJECT = "workload"


@dataclass(frozen=True)
class Stages:
    workload: Workload | None
    supplied: Profile | None
    settings: Settings
    folder: RunFolder
    progress: Progress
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
        return profile_workload(self.workload, self.settings, self.folder)

    def resolve(self, profile: Profile) -> Triage:
        self.progress.stage(SUBJECT, f"resolving {counted(len(profile.kernels), 'kernel')}")
        return triage(profile, self.settings)

    def select(self, triaged: Triage) -> Selection:
        return select(triaged.kernels, self.settings, may_be_observed=bool(self.workload and self.supplied))

    def capture(self, triaged: Triage, selection: Selection) -> Capture:
        wanted = [
            Wanted(
                function=function,
                path=kernel.source.path if kernel.source else None,
                calls=kernel.calls,
                is_profiled=self.supplied is None,
            )
            for position, function in selection.chosen.items()
            for kernel in [triaged.kernels[position]]
        ]
        if not self.workload or not wanted:
            self.progress.done(SUBJECT, "nothing to record")
            missed = {each.function: "the run has no workload to call it" for each in wanted}
            return Capture(recordings={}, missed=missed, host=None, warnings=())
        self.progress.stage(SUBJECT, f"recording calls to {counted(len(wanted), 'kernel')}")
        captured = capture(self.workload, wanted, self.settings, self.folder)
        cases = sum(len(each.cases) for each in captured.recordings.values())
        self.progress.done(SUBJECT, f"recorded {counted(cases, 'case')}")
        return captured

    def branches(self, selection: Selection, captured: Capture) -> list[Branch]:
        return [
            Branch(
                position=position,
                function=function,
                host=captured.host,
                recording=captured.recordings[function],
            )
            for position, function in selection.chosen.items()
            if captured.host and function in captured.recordings
        ]

    def report(self, state: RunState) -> Run:
        finished = {branch.position: branch for branch in state["finished"]}
        run = Run(
            id=self.folder.id,
            conditions=self.workload.conditions if self.workload else None,
            noise_floor=self.settings.noise_floor,
            duration_s=round(time.monotonic() - self.started, 1),
            warnings=tuple(dict.fromkeys(state["triage"].warnings + state["capture"].warnings)),
            kernels=tuple(
                _dispatched(kernel, finished[position])
                if position in finished
                else self._skipped(kernel, position, state)
                for position, kernel in enumerate(state["triage"].kernels)
            ),
        )
        self.folder.write("run.json", run.model_dump_json(indent=2, ensure_ascii=True) + "\n")
        return run

    def _skipped(self, kernel: Kernel, position: int, state: RunState) -> Skipped:
        selection = state["selection"]
        reason = selection.left_out.get(position) or state["capture"].missed[selection.chosen[position]]
        starter = None
        if not self.workload and kernel.source and kernel.source.path.suffix == ".py":
            if script := starter_script(kernel):
                starter = self.folder.write(
                    f"{kernel_folder(position, kernel.source.function)}/starter.py", script
                )
            else:
                reason += "; no starter script, as neither it nor a launcher is a top-level function"
        return Skipped(**dict(kernel), skipped=reason if kernel.source else kernel.reason, starter=starter)


def _dispatched(kernel: Kernel, branch: Branch) -> Dispatched:
    assert branch.verdict
    verdict, notes = branch.verdict, branch.notes
    source = source_of(branch.recording.cases[0].launch.kernel)
    if not kernel.source or kernel.source.path.resolve() != source.path:
        if kernel.source:
            notes += (f"The workload runs it from {source.path}, and not from {kernel.source.path}.",)
        seen = {
            "kind": "triton",
            "status": "patchable",
            "source": source,
            "method": "observed",
            "advice": None,
        }
        kernel = kernel.model_copy(
            update={**seen, "reason": "The workload was seen to launch this function."}
        )
    return Dispatched(
        **dict(kernel),
        decision=verdict.decision,
        detail=verdict.detail,
        speedup=verdict.speedup.estimate if verdict.speedup else None,
        interval=verdict.speedup,
        noise=verdict.noise,
        checked=verdict.checked,
        patch=branch.patch,
        patch_root=branch.finalist.root if branch.finalist else None,
        cases=verdict.cases,
        remarks=notes,
        attempts=branch.attempts,
    )
