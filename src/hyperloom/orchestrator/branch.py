"""The steps of one kernel's branch: baseline, generate, confirm."""

import dataclasses
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

from hyperloom.agents.kernel.backends import BACKENDS
from hyperloom.agents.kernel.backends.backend import Task
from hyperloom.agents.kernel.backends.budget import Budget
from hyperloom.judge.baseline import establish
from hyperloom.judge.judge import Judge
from hyperloom.judge.workers import Workers
from hyperloom.orchestrator.progress import Progress
from hyperloom.orchestrator.reach import is_reached
from hyperloom.orchestrator.state import Branch
from hyperloom.patches.diff import digest, parse_diff
from hyperloom.records.judging import Attempt, Verdict
from hyperloom.records.run import Conditions
from hyperloom.runtime import wire
from hyperloom.settings import Settings
from hyperloom.store.run_folder import RunFolder, kernel_folder
from hyperloom.store.tuning_database import TuningDatabase
from hyperloom.store.tuning_memory import remember
from hyperloom.text import counted

AT_BANDWIDTH = 0.8
TIMING_QUEUE = 3


@dataclasses.dataclass
class Branches:
    conditions: Conditions | None
    settings: Settings
    folder: RunFolder
    progress: Progress

    def __post_init__(self) -> None:
        self._lock = threading.Lock()
        self._scratch = tempfile.TemporaryDirectory(prefix="hyperloom-", ignore_cleanup_errors=True)
        self._shared: Workers | None = None
        self._budget: Budget | None = None
        self._tunings = TuningDatabase.under(self.settings.runs_dir)

    def close(self) -> None:
        if self._shared:
            self._shared.close()
        self._scratch.cleanup()

    def baseline(self, branch: Branch) -> Branch:
        recording = branch.recording
        self.progress.stage(
            branch.function, f"trying the original on {counted(len(recording.cases), 'case')}"
        )
        self._save(
            branch, "cases.json", wire.dumps({"schema_version": 1, **dict(recording), "host": branch.host})
        )
        found = establish(recording, self._workers(branch))
        if isinstance(found, Verdict):
            if branch.finalist and not is_reached(branch.finalist, recording):
                found = found.model_copy(update={"untouched": True})
            return branch.model_copy(update={"verdict": found, "notes": recording.notes})
        return branch.model_copy(update={"baseline": found, "notes": recording.notes + found.notes})

    def generate(self, branch: Branch) -> Branch:
        assert branch.baseline and self.conditions
        self.progress.stage(branch.function, "searching")
        workers, judge = self._workers(branch), self._judge(branch)
        started = time.monotonic()
        with self._lock:
            # A few more than there are compilers, so that none idles while its variant is timed.
            width = workers.width + TIMING_QUEUE * workers.measured
            self._budget = self._budget or Budget(started + self.settings.budget_s, width)
        task = Task(
            baseline=branch.baseline,
            target=workers.target,
            source_roots=self.settings.source_roots,
            noise_floor=self.settings.noise_floor,
            budget=self._budget,
            triton=self.conditions.triton,
            tunings=self._tunings,
        )
        proposals = [BACKENDS[name](task, judge.screen) for name in self.settings.backends]
        finalist = next((each.finalist for each in reversed(proposals) if each.finalist), None)
        attempts = tuple(sorted(judge.attempts, key=lambda attempt: attempt.patch))
        notes = branch.notes + tuple(note for proposal in proposals for note in proposal.notes)
        verdict = None if finalist else _without_finalist(attempts)
        findings = tuple(found for each in proposals if each.finalist is finalist for found in each.findings)
        update = {
            "finalist": finalist,
            "attempts": attempts,
            "notes": notes,
            "verdict": verdict,
            "search_s": round(time.monotonic() - started, 1),
        }
        return branch.model_copy(update=update | {"findings": findings})

    def confirm(self, branch: Branch) -> Branch:
        assert branch.finalist and branch.baseline
        self.progress.stage(branch.function, "confirming")
        finalist = branch.finalist
        self._save(branch, "attempts/finalist.patch", finalist.diff)
        names = [file.new_name.partition("/")[2] for file in parse_diff(finalist.diff)]
        base = {name: digest(finalist.root / name) for name in names}
        verdict = self._judge(branch).confirm(finalist)
        bandwidth = branch.baseline.bandwidth or 0
        # Far above 1, the kernel reads only a part of its tensors, and the figure means nothing.
        if verdict.decision in ("within_noise", "slower") and AT_BANDWIDTH <= bandwidth <= 1.5:
            cause = f"The original is at memory bandwidth: {bandwidth:.0%} of a plain copy's speed."
            verdict = verdict.model_copy(update={"detail": f"{verdict.detail} {cause}"})
        return branch.model_copy(update={"verdict": verdict, "patch_base": base})

    def finish(self, branch: Branch) -> Branch:
        assert branch.verdict
        speedup = f", {branch.verdict.speedup.estimate:.2f}x" if branch.verdict.speedup else ""
        self.progress.done(
            branch.function, "untouched" if branch.verdict.untouched else branch.verdict.decision + speedup
        )
        notes = remember(self._tunings, branch.findings, branch.verdict, self.settings.noise_floor)
        return branch.model_copy(update={"notes": branch.notes + notes})

    def _workers(self, branch: Branch) -> Workers:
        assert self.conditions
        with self._lock:
            self._shared = self._shared or Workers(
                branch.host,
                self.conditions,
                self.settings,
                self.folder,
                Path(self._scratch.name),
            )
            return self._shared

    def _judge(self, branch: Branch) -> Judge:
        def show(attempt: Attempt) -> None:
            best = max(each.speedup or 0 for each in judge.attempts)
            lead = f", best so far {best:.2f}x on one shape (unconfirmed)" if best else ""
            self.progress.tick(branch.function, f"searching: {counted(len(judge.attempts), 'attempt')}{lead}")

        assert branch.baseline
        judge = Judge(
            branch.recording,
            branch.baseline,
            self._workers(branch),
            self.settings,
            lambda name, text: self._save(branch, name, text),
            show,
        )
        return judge

    def _save(self, branch: Branch, name: str, text: str) -> str:
        return self.folder.write(f"{kernel_folder(branch.position, branch.function)}/{name}", text)


def _without_finalist(attempts: tuple[Attempt, ...]) -> Verdict:
    outcomes = Counter(attempt.outcome for attempt in attempts)
    tally = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common())
    if not attempts:
        return Verdict(decision="no_variant", detail="The backends had nothing to try.")
    errors = [attempt for attempt in attempts if attempt.outcome in ("wrong", "failed")]
    example = (errors or attempts)[0]
    detail = f"No attempt was usable ({tally}). With {example.summary}: {example.detail}"
    if not errors:
        return Verdict(decision="no_variant", detail=detail)
    return Verdict(decision="wrong" if example.outcome == "wrong" else "failed", detail=detail)
