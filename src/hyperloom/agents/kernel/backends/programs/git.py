"""Git, without the user's configuration: a hook or a line-ending rule there would change the files."""

import os
import subprocess
from pathlib import Path

IDENTITY = {"user.name": "Hyperloom", "user.email": "hyperloom.localhost", "core.autocrlf": "false"}


class GitError(Exception):
    pass


def git(tree: Path, *arguments: str | Path) -> str:
    variables = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    variables |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    try:
        done = subprocess.run(
            ["git", "-C", tree, *arguments],
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=120,
        )
        if done.returncode:
            raise GitError(done.stderr.decode(errors="replace").strip().partition("\n")[0])
        return done.stdout.decode()
    except (OSError, subprocess.TimeoutExpired, UnicodeDecodeError) as error:
        raise GitError(str(error)) from None


def create(tree: Path, files: dict[str, str]) -> str:
    """Returns the commit that holds the files."""
    for name, text in files.items():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_bytes(text.encode(errors="replace"))
    git(tree, "init", "--quiet", "--template=")
    for name, value in IDENTITY.items():
        git(tree, "config", name, value)
    git(tree, "add", "--all", "--force")
    git(tree, "commit", "--quiet", "--message", "Start")
    return git(tree, "rev-parse", "HEAD").strip()
