"""What the kernels of a run share: the workers, the search's time, and the run's folder."""

import dataclasses
import functools
import shutil
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

from hyperloom.agents.kernel.backends.budget import Budget
from hyperloom.agents.kernel.backends.registry import Backend
from hyperloom.judge.journal import Journal
from hyperloom.judge.pool.pool import Workers
from hyperloom.judge.session import Session
from hyperloom.orchestrator.progress import Progress
from hyperloom.orchestrator.state import Branch
from hyperloom.records.judging import Attempt
from hyperloom.records.run import Conditions
from hyperloom.settings import Settings
from hyperloom.store.run_folder import RunFolder
from hyperloom.store.tuning_database import TuningDatabase
from hyperloom.text import counted

TIMING_QUEUE = 3


@dataclasses.dataclass
class RunContext:
    conditions: Conditions | None
    settings: Settings
    folder: RunFolder
    progress: Progress

    def __post_init__(self) -> None:
        self._lock = threading.Lock()
        self._scratch = tempfile.TemporaryDirectory(prefix="hyperloom-", ignore_cleanup_errors=True)
        self._workers: Workers | None = None
        self._is_closed = False
        self._budgets: dict[str, Budget] = {}
        self._journals: dict[str, Journal] = {}
        self.tunings = TuningDatabase.under(self.settings.runs_dir)

    def close(self) -> None:
        """May be called while backends are at work, which then give up."""
        self._is_closed = True
        for budget in list(self._budgets.values()):
            budget.deadline = 0
        if self._workers:
            self._workers.close()
        self._scratch.cleanup()
        shutil.rmtree(self.folder.builds, ignore_errors=True)

    def require_open(self) -> None:
        if self._is_closed:
            raise KeyboardInterrupt

    def warnings(self) -> list[str]:
        return self._workers.warnings if self._workers else []

    def workers(self, branch: Branch) -> Workers:
        assert self.conditions
        with self._lock:
            self.require_open()
            self._workers = self._workers or Workers(
                branch.host, self.conditions, self.settings, self.folder, Path(self._scratch.name)
            )
            return self._workers

    def budget(self, backend: Backend, workers: Workers) -> Budget:
        """Its clock starts with the backend's first kernel."""
        # A few more than there are compilers, so that none idles while its variant is timed.
        width = workers.width + TIMING_QUEUE * workers.runners * workers.measured
        with self._lock:
            return self._budgets.setdefault(backend.name, Budget(time.monotonic() + backend.seconds, width))

    def judge(self, branch: Branch, save: Callable[[str, str], str] | None = None) -> Session:
        with self._lock:
            if branch.folder not in self._journals:
                self._journals[branch.folder] = Journal(self.folder, branch.folder)
            journal = self._journals[branch.folder]

        def show(attempt: Attempt) -> None:
            own = [each.attempt for each in journal.entries if each.attempt.backend == attempt.backend]
            best = max(each.speedup or 0 for each in own)
            lead = f", best so far {best:.2f}x on one shape (unconfirmed)" if best else ""
            tally = counted(len(own), "attempt")
            self.progress.tick(branch.function, f"{attempt.backend}: {tally}{lead}")

        assert branch.baseline
        save = save or functools.partial(self.save, branch)
        return Session(
            branch.recording, branch.baseline, self.workers(branch), self.settings, save, journal, show
        )

    def save(self, branch: Branch, name: str, text: str) -> str:
        return self.folder.write(f"{branch.folder}/{name}", text)
