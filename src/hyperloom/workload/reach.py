"""Finds a process of the workload that can launch kernels and has no probe in it."""

import contextlib
import os
import re
import shlex
from collections.abc import Iterable
from pathlib import Path

from hyperloom.keys import shown_command
from hyperloom.text import shorten
from hyperloom.workload.python import BOOT

GPU_DEVICE = re.compile(rb"/dev/(nvidia|kfd|dri/render)")
KEEP_PYTHONPATH = "add to it, as in PYTHONPATH=DIR:$PYTHONPATH"
NONE_REACHED = (
    "Hyperloom's probe reached no Python process: it needs PYTHONPATH kept, "
    "no `python -I`, `-E` or `-S`, and no step into a container or another machine."
)


class Reach:
    """The probe maps its plan into memory, where a fork keeps it and a new program does not."""

    def __init__(self, plan_file: Path) -> None:
        self._mark = f"{plan_file.parent.name}/{plan_file.name}".encode()
        self._reached = set[tuple[int, bytes]]()

    def missed_among(self, pids: Iterable[int]) -> str | None:
        """Names such a process, and the cause."""
        for pid in pids:
            with contextlib.suppress(OSError):
                command, variables = _read(pid, "cmdline"), _read(pid, "environ")
                # The first look is cut short if the process ends under it.
                if self._is_missed(pid, command) and self._is_missed(pid, command):
                    words = os.fsdecode(command).rstrip("\0").split("\0")
                    shown = shorten(shlex.join(shown_command([Path(words[0]).name, *words[1:]])), 80)
                    cause = _cause(words, os.fsdecode(variables).split("\0"))
                    return f"ran `{shown}` out of the reach of Hyperloom's probe, since {cause}"
        return None

    def _is_missed(self, pid: int, command: bytes) -> bool:
        if (pid, command) in self._reached:
            return False
        maps = _read(pid, "maps")
        if self._mark in maps:
            self._reached.add((pid, command))
            return False
        return b"/libtriton." in maps or (b"/libtorch_python." in maps and bool(GPU_DEVICE.search(maps)))


def _read(pid: int, name: str) -> bytes:
    return Path(f"/proc/{pid}/{name}").read_bytes()


def _cause(words: list[str], variables: list[str]) -> str:
    for word in words[1:]:
        if flag := re.match(r"-[bBdiOPqRsuvx]*([IES])", word):
            return f"`python -{flag[1]}` does not load it from PYTHONPATH; leave that flag out"
        if word.startswith(("-c", "-m")) or word.endswith(".py"):
            break
    values = dict(variable.partition("=")[::2] for variable in variables)
    if str(BOOT) not in values.get("PYTHONPATH", "").split(os.pathsep):
        return f"PYTHONPATH was overwritten; {KEEP_PYTHONPATH}"
    if "HYPERLOOM_PROBE" not in values:
        return "HYPERLOOM_PROBE was taken out of its environment; pass that variable on"
    return "its Python is older than 3.10, or another sitecustomize.py comes first on PYTHONPATH"
