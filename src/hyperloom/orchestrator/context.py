"""What the kernels of a run share: the workers, the search's time, and the run's folder."""

import dataclasses
import shutil
import tempfile
import threading
import time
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
        self._sessions: dict[str, Session] = {}
        self.tunings = TuningDatabase.under(self.settings.runs_dir)

    def close(self) -> None:
        """May be called while backends are at work, which then give up."""
        self._is_closed = True
        for budget in list(self._budgets.values()):
            budget.deadline = 0
        self.release_workers()
        self._scratch.cleanup()
        shutil.rmtree(self.folder.builds, ignore_errors=True)

    def release_workers(self) -> None:
        """They hold GPU memory, without which an engine may refuse to start."""
        if self._workers:
            self._workers.close()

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
        width = workers.width + TIMING_QUEUE * workers.runners if workers.measured else workers.width
        with self._lock:
            return self._budgets.setdefault(backend.clock, Budget(time.monotonic() + backend.seconds, width))

    def session(self, branch: Branch) -> Session:
        """One for each kernel, so that what the original accepts is found once."""
        workers = self.workers(branch)

        def show(attempt: Attempt) -> None:
            entries = self._sessions[branch.folder].journal.entries
            own = [each.attempt for each in entries if each.attempt.backend == attempt.backend]
            best = max(each.speedup or 0 for each in own)
            lead = f", best so far {best:.2f}x on one shape (unconfirmed)" if best else ""
            tally = counted(len(own), "attempt")
            self.progress.tick(branch.function, f"{attempt.backend}: {tally}{lead}")

        assert branch.baseline
        with self._lock:
            if branch.folder not in self._sessions:
                journal = Journal(self.folder, branch.folder)
                self._sessions[branch.folder] = Session(
                    branch.recording, branch.baseline, workers, self.settings, journal, show
                )
            return self._sessions[branch.folder]

    def save(self, branch: Branch, name: str, text: str) -> str:
        return self.folder.write(f"{branch.folder}/{name}", text)
