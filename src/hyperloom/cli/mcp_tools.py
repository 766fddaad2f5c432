"""The tools of `hyperloom mcp`. An agent reads their docstrings."""

import contextlib
import threading
from collections.abc import Iterator

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from hyperloom.agents.kernel.backends.task.brief import outcome
from hyperloom.commands.editing import OpenRun, editables, opened
from hyperloom.errors import HyperloomError, InputError
from hyperloom.orchestrator.progress import Silent
from hyperloom.records.edits import Editable, JudgedEdit
from hyperloom.report.files import write_reports
from hyperloom.settings import Settings
from hyperloom.store.run_folder import RunFolder

INSTRUCTIONS = (
    "Judges edits of the kernels of a finished `hyperloom run`. Start with list_kernels and read_task. "
    "An edit is a unified diff of the shipped sources, which must stay as they are. `run` is a run's id or "
    "path, and by default the newest."
)
LONGEST_TUNING_S = 600


class Tools:
    def __init__(self, settings: Settings, closing: contextlib.ExitStack) -> None:
        self._settings, self._closing, self._lock = settings, closing, threading.Lock()
        self._open: dict[RunFolder, OpenRun] = {}

    def list_kernels(self, run: str = "") -> list[Editable]:
        """The kernels that an edit can change, hottest first, each with an estimate of its headroom."""
        with self._finding(run) as folder:
            return editables(folder.load())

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
        runs_dir = self._settings.runs_dir
        try:
            if not run and not (
                finished := [each for each in RunFolder.all_under(runs_dir) if each.is_finished]
            ):
                raise InputError(
                    f"there is no finished run under {runs_dir.resolve()}; `hyperloom run` makes one"
                )
            with self._lock:
                yield RunFolder.open(run, runs_dir) if run else finished[-1]
        except (HyperloomError, OSError) as error:
            raise ToolError(str(error)) from None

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
        server.add_tool(getattr(tools, name))
    return server


def serve(settings: Settings) -> None:
    with contextlib.ExitStack() as closing:
        server_of(Tools(settings, closing)).run()
