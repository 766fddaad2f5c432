"""The git tree in which another program works, and what is taken from it afterwards."""

import contextlib
import json
import re
import tempfile
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from hyperloom.agents.kernel.backends.backend import Proposal
from hyperloom.agents.kernel.backends.programs.driver_server import serving
from hyperloom.agents.kernel.backends.programs.git import GitError, create, git
from hyperloom.agents.kernel.backends.task.brief import brief, render
from hyperloom.agents.kernel.backends.task.bundle import Bundle
from hyperloom.endpoint import NO_KEY
from hyperloom.errors import is_disk_full
from hyperloom.keys import secrets_of
from hyperloom.patches.diff import read_text
from hyperloom.runtime.probe.endings import describe_status
from hyperloom.workload.logs import last_output
from hyperloom.workload.supervised import Supervised

DRIVER = Path(__file__).with_name("driver.py")
LONGEST_LOG, LARGEST_RESULT = 8 << 20, 16 << 20
SHOWN_OF_A_KEY = 8
"""GEAK prints this many characters of its key."""
WIND_UP, LONGEST_WIND_UP_S = 0.1, 180
USAGE_ERROR = 2
RAN_OUT = "It was stopped when its share of --budget ran out."


def drive(bundle: Bundle, work: Callable[["Workspace"], object]) -> Proposal:
    """Outside the run folder: the programs write their keys and huge trees beside their results."""
    with tempfile.TemporaryDirectory(prefix="hyperloom-", ignore_cleanup_errors=True) as scratch:
        workspace = Workspace(bundle, Path(scratch).resolve())
        work(workspace)
        workspace.take_tree()
    notes = list(dict.fromkeys(workspace.notes))
    if workspace.dropped:
        notes.append(f"Dropped its changes to {', '.join(sorted(workspace.dropped)[:10])}.")
    return bundle.proposal(*notes, fault=workspace.fault)


class Workspace:
    def __init__(self, bundle: Bundle, scratch: Path) -> None:
        self.bundle, self.scratch, self.tree = bundle, scratch, scratch / "tree"
        self.files, self.task = bundle.sources.editable, self.tree / "task.md"
        self.driver = self.tree / ("hyperloom_driver.py" if "driver.py" in self.files else "driver.py")
        self.notes, self.dropped = list[str](), set[str]()
        self.fault: str | None = None
        self._ignored: tuple[str, ...] = ()
        self._address = scratch / "server"
        task = render(
            "program.md", brief=brief(bundle, bundle.sources.start), files=self.files, driver=self.driver.name
        )
        bundle.save("task.md", task)
        setup = json.dumps({"home": str(self.tree), "files": self.files, "socket": str(self._address)})
        driver = DRIVER.read_text().replace('SETUP = "{}"', f"SETUP = {setup!r}")
        self._base = create(
            self.tree, {**bundle.sources.start, self.task.name: task, self.driver.name: driver}
        )

    @property
    def seconds(self) -> int:
        """What to tell the program that it has, so that it can finish before it is stopped."""
        left = self.bundle.time_left()
        return max(1, int(left - min(WIND_UP * left, LONGEST_WIND_UP_S)))

    @property
    def deadline(self) -> int:
        return int(time.time()) + self.seconds

    @property
    def kernel(self) -> Path:
        defined = Path(self.bundle.task.baseline.cases[0].case.launch.kernel.path)
        root = self.bundle.sources.root
        return self.tree / (defined.relative_to(root) if defined.is_relative_to(root) else self.files[0])

    def ignore(self, *names: str) -> None:
        """The program's own files and folders in the tree, which are no changes, to us or to git."""
        self._ignored += names
        (self.tree / ".git/info").mkdir(exist_ok=True)
        (self.tree / ".git/info/exclude").write_text("".join(f"/{name}\n" for name in self._ignored))

    def run(
        self,
        command: Sequence[str],
        variables: Mapping[str, str],
        stop_file: str | None = None,
        out_of_time: Collection[int] = (),
    ) -> Path:
        """Until it ends or the time is up. Whatever it started ends with it. Returns its log.

        `stop_file` appears in the tree once `seconds` are over. `out_of_time` are exit statuses.
        """
        wind_up_s = self.bundle.time_left() - self.seconds
        log, ending = self.scratch / "output.log", None
        with (
            serving(self.bundle, self._address),
            contextlib.closing(Supervised(command, variables, log, self.tree)) as process,
        ):
            while self.bundle.time_left() > 0:
                if process.has_ended(0.2):
                    ending = process.wait(1)
                    break
                if stop_file and self.bundle.time_left() <= wind_up_s:
                    with contextlib.suppress(OSError):  # It is stopped at the deadline anyway.
                        (self.tree / stop_file).touch()
                    stop_file = None
            else:
                self.notes.append(RAN_OUT)
        with log.open("rb") as file:
            file.seek(max(0, log.stat().st_size - LONGEST_LOG))
            saved = self.bundle.save("output.log", _redacted(file.read().decode(errors="replace"), variables))
        if ending in [describe_status(each) for each in out_of_time]:
            self.notes.append(RAN_OUT)
        elif ending:
            what = "refused its arguments" if ending == describe_status(USAGE_ERROR) else ending
            self.fault = ": ".join([f"it {what}", *last_output(saved)[-1:]])
        return saved

    def field(self, file: Path, *keys: str) -> str | None:
        """Text from a result file. Only the fields in use are looked at, as the formats keep changing."""
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
            value: Any = json.loads(file.read_bytes()) if file.stat().st_size <= LARGEST_RESULT else None
            for key in keys:
                value = value[key]
            return value if isinstance(value, str) and value and "\0" not in value else None
        return None

    def take_tree(self) -> None:
        with self._taking("its work tree"):
            self._take(self.tree, "its work tree at the end")
            changed = git(self.tree, "diff", "--name-only", "-z", self._base)
            self._drop((changed + git(self.tree, "ls-files", "--others", "-z", "*.py")).split("\0"))

    def take_commit(self, commit: str) -> None:
        with self._taking(f"the commit {commit[:12]!r}"):
            if not re.fullmatch(r"[0-9a-f]{4,64}", commit):
                raise GitError("that is no commit's hash")
            if git(self.tree, "merge-base", self._base, commit).strip() != self._base:
                raise GitError("it does not descend from the start")
            self._drop(git(self.tree, "diff", "--name-only", "-z", self._base, commit).split("\0"))
            texts = {name: git(self.tree, "cat-file", "blob", f"{commit}:{name}") for name in self.files}
            self.bundle.vet(texts, f"commit {commit[:12]}")

    def take_patch(self, patch: Path) -> None:
        with self._taking(patch.name), tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            if not patch.stat().st_size:  # A run of the unchanged code.
                return
            create(Path(folder), dict(self.bundle.sources.start))
            listed = git(Path(folder), "apply", "--numstat", "-z", patch).split("\0")
            self._drop(each.split("\t")[-1] for each in listed)
            included = ["--include=" + re.sub(r"[*?\[\\]", r"\\\g<0>", name) for name in self.files]
            git(Path(folder), "apply", "--whitespace=nowarn", *included, patch)
            self._take(Path(folder), patch.name)

    def _take(self, tree: Path, title: str) -> None:
        texts = {name: read_text(tree / name) for name in self.files}
        if any(text != self.bundle.sources.start[name] for name, text in texts.items()):
            self.bundle.vet(texts, title)

    def _drop(self, changed: Iterable[str]) -> None:
        self.dropped |= {
            name
            for name in changed
            if name and name not in self.files and name.partition("/")[0] not in self._ignored
        }

    @contextlib.contextmanager
    def _taking(self, what: str) -> Iterator[None]:
        try:
            yield
        except (GitError, OSError, UnicodeDecodeError) as error:
            if is_disk_full(error):
                raise
            self.notes.append(f"Could not take {what}: {getattr(error, 'strerror', None) or error}.")


def _redacted(text: str, variables: Mapping[str, str]) -> str:
    keys = {value for value in secrets_of(variables).values() if len(value) > len(NO_KEY)}
    for key in keys:
        text = re.sub(re.escape(key[:SHOWN_OF_A_KEY]) + r"[\w-]*", "[key]", text.replace(key, "[key]"))
    return text
