"""Finds a program, and asks it which flags it takes. They change from release to release."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hyperloom.errors import InputError
from hyperloom.keys import without_secrets

PLAIN_OUTPUT = {"COLUMNS": "400", "NO_COLOR": "1", "TERM": "dumb", "MSWEA_CONFIGURED": "1"}
HELP_LIMIT_S = 120
Options = Mapping[str, object]
"""True stands for a flag without a value, and None leaves the flag out."""


@dataclass(frozen=True)
class Program:
    command: tuple[str, ...]
    flags: frozenset[str]
    variables: Mapping[str, str]

    def require(self, flags: Collection[str]) -> None:
        if missing := [flag for flag in flags if flag not in self.flags]:
            raise InputError(
                f"{shlex.join(self.command)} has no {', '.join(missing)}, so this version cannot be used"
            )

    def call(self, options: Options) -> list[str]:
        """With those of the options that it knows."""
        known = {flag: value for flag, value in options.items() if flag in self.flags and value is not None}
        pairs = ([flag] if value is True else [flag, str(value)] for flag, value in known.items())
        return [*self.command, *(word for pair in pairs for word in pair)]


def installed(*names: str) -> str | None:
    """On the PATH, or beside our own interpreter, whose environment may not be activated."""
    path = os.pathsep.join([os.environ.get("PATH", os.defpath), str(Path(sys.executable).parent)])
    found = next(filter(None, (shutil.which(name, path=path) for name in names)), None)
    return found and str(Path(found).absolute())


def require_git() -> None:
    if not shutil.which("git"):
        raise InputError("git is missing, and this backend works in a git tree; install git")


def probe(command: Sequence[str], variables: Mapping[str, str]) -> Program:
    variables = {**without_secrets(dict(os.environ)), **PLAIN_OUTPUT, **variables}
    asking = [*command, "--help"]
    try:
        done = subprocess.run(
            asking,
            env=without_secrets(variables),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=HELP_LIMIT_S,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise InputError(
            f"cannot run {command[0]}: {getattr(error, 'strerror', 'it did not answer')}"
        ) from None
    text = re.sub(r"\x1b\[[0-9;]*m", "", done.stdout.decode(errors="replace"))
    if done.returncode:
        raise InputError(f"`{shlex.join(asking)}` fails: {text.strip().rpartition(chr(10))[2][:300]}")
    return Program(tuple(command), frozenset(re.findall(r"(?<![\w-])--?[a-z][\w-]*", text)), variables)
