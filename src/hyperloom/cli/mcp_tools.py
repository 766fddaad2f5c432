"""The tools of `hyperloom mcp`. An agent reads their docstrings."""

import contextlib
import functools
import os
import threading
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

import anyio.to_thread
from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from hyperloom.agents.kernel.backends.task.brief import outcome
from hyperloom.commands.editing import UNUSABLE, OpenRun, editables, opened
from hyperloom.commands.interrupts import on_interrupt
from hyperloom.errors import HyperloomError, InputError
from hyperloom.orchestrator.progress import Silent
from hyperloom.orchestrator.stored_branches import branches_of
from hyperloom.records.edits import Editable, JudgedEdit
from hyperloom.report.files import write_reports
from hyperloom.settings import Settings
from hyperloom.store.run_folder import RunFolder

INSTRUCTIONS = (
    "Judges edits of the kernels of a finished `hyperloom run`. Start with list_kernels and read_task. "
    "An edit is a unified diff of the shipped sources, which must stay as they are. `run` is a run's id or "
    "path, and by default the newest that is no verification."
)
LONGEST_TUNING_S = 600


class Tools:
    def __init__(self, settings: Settings, closing: contextlib.ExitStack) -> None:
        self._settings, self._closing, self._lock = settings, closing, threading.Lock()
        self._open: dict[RunFolder, OpenRun] = {}

    def list_kernels(self, run: str = "") -> list[Editable]:
        """The kernels that an edit can change, hottest first, each with an estimate of its headroom."""
        with self._finding(run) as folder:
            stored = folder.load()
            return editables(stored, branches_of(stored, folder))

    def read_task(self, kernel: str, run: str = "") -> str:
        """The rules, the recorded shapes, what limits the kernel, the patch to beat, and the source."""
        with self._finding(run) as folder:
            return self._opened(folder).task(kernel)

    def check_edit(self, kernel: str, diff: str, summary: str = "", run: str = "") -> str:
        """Checks an edit against the shipped code, and times it. Use it as often as you like."""
        with self._finding(run) as folder:
            return outcome(self._opened(folder).check(kernel, diff, summary).attempt)

    def diagnose_edit(self, kernel: str, diff: str, run: str = "") -> str:
        """A correct edit's roofline, registers, occupancy and cycles by region."""
        with self._finding(run) as folder:
            open_run = self._opened(folder)
            draft = open_run.check(kernel, diff, "")
            return open_run.diagnose(kernel, draft) if draft.has_passed else outcome(draft.attempt)

    def tune_edit(
        self, kernel: str, diff: str, values: dict[str, list[int]], seconds: float = 30, run: str = ""
    ) -> str:
        """Searches integers that the edit's lines assign, as {"BLOCK": [64, 128]}. Gives the best diff."""
        with self._finding(run) as folder:
            open_run = self._opened(folder)
            draft = open_run.check(kernel, diff, "")
            if not draft.attempt.speedup:
                return f"Only an edit that is correct and timed can be tuned. {outcome(draft.attempt)}"
            best, tuned = open_run.tune(kernel, draft, values, min(seconds, LONGEST_TUNING_S))
            return f"{outcome(best.attempt)}\n\n{tuned}"

    def submit_edit(self, kernel: str, diff: str, summary: str = "", run: str = "") -> JudgedEdit:
        """Proves an edit, and makes it the run's patch if it beats that. Each try raises the bar."""
        with self._finding(run) as folder:
            open_run = self._opened(folder)
            judged = open_run.judge(kernel, open_run.check(kernel, diff, summary), submits=True)
            if judged.patch:
                write_reports(open_run.run, folder)
            return judged

    @contextlib.contextmanager
    def _finding(self, run: str) -> Iterator[RunFolder]:
        """One tool runs at a time."""
        try:
            with self._lock:
                yield RunFolder.open(run, self._settings.runs_dir) if run else self._newest()
        except (HyperloomError, *UNUSABLE) as error:
            raise ToolError(str(error)) from None

    def _newest(self) -> RunFolder:
        """A verification takes no patch, and follows the very run that an agent is at work on."""
        runs_dir = self._settings.runs_dir
        for folder in reversed(RunFolder.all_under(runs_dir)):
            if folder.is_finished and not folder.load().decision:
                return folder
        raise InputError(f"there is no finished run under {runs_dir.resolve()}; `hyperloom run` makes one")

    def _opened(self, folder: RunFolder) -> OpenRun:
        """Its workers hold GPU memory, so those of another run end first."""
        if folder not in self._open:
            self._open.clear()
            self._closing.close()
            self._open[folder] = self._closing.enter_context(opened(folder, self._settings, Silent()))
        return self._open[folder]


def server_of(tools: Tools) -> MCPServer:
    server = MCPServer("hyperloom", instructions=INSTRUCTIONS)
    for name in (each for each in vars(Tools) if not each.startswith("_")):
        server.add_tool(_abandonable(getattr(tools, name)))
    return server


def _abandonable(tool: Callable[..., object]) -> Callable[..., Awaitable[object]]:
    """The SDK would wait for a tool whose client has gone, and its workers would keep the GPU."""

    @functools.wraps(tool)
    async def call(**arguments: Any) -> object:
        return await anyio.to_thread.run_sync(functools.partial(tool, **arguments), abandon_on_cancel=True)

    return call


def serve(settings: Settings) -> None:
    def stop(number: int) -> None:
        """An exception would wait for the thread that reads standard input."""
        closing.close()
        os._exit(128 + number)

    with on_interrupt(stop), contextlib.ExitStack() as closing:
        server_of(Tools(settings, closing)).run()
