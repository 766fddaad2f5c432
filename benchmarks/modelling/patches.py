"""A model through `hyperloom run`, as a user would start it, and the patches applied to a copy."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from hyperloom.runtime.loading.loader import import_root

WORKLOAD = Path(__file__).resolve().parents[1] / "model_workload.py"


class RunError(Exception):
    pass


@dataclass(frozen=True)
class Copy:
    folders: tuple[str, ...] = ()
    """For `sys.path`."""
    files: tuple[str, ...] = ()
    """Those that the patches changed or added."""

    def kernels(self) -> set[str]:
        texts = (Path(file).read_text() for file in self.files)
        return {name for text in texts for name in re.findall(r"@triton\.jit\b[\s\S]*?\bdef (\w+)", text)}


def optimise(name: str, is_small: bool, folder: Path) -> tuple[Path | None, float]:
    """Returns the run, if it found any kernel, and its seconds. A new `folder` remembers no tuning."""
    started = time.monotonic()
    with (folder / "run.log").open("w") as log:
        workload = [sys.executable, WORKLOAD, name, *["--small"] * is_small]
        _hyperloom("run", "--", *workload, cwd=folder, stdout=log, stderr=log)
    seconds, output = time.monotonic() - started, (folder / "run.log").read_text()
    # A run in which every variant failed exits with an error, and still has a result.
    for result in folder.glob("runs/kernel_opt/*/run.json"):
        return result.parent, seconds
    if "the workload launched no" in output:
        return None, seconds
    raise RunError(output[-2000:])


def patched_copy(run: Path, folder: Path) -> Copy:
    """Copies each package that the run patches, and the run, which thus is never marked as applied."""
    result = json.loads((run / "run.json").read_text())
    kernels = [each for each in result["kernels"] if each.get("patch")]
    if not kernels:
        return Copy()

    def mirrored(path):
        return folder / "copy" / Path(path).relative_to("/")

    files = {Path(each["patch_root"], name) for each in kernels for name in each["patch_base"]}
    packages = {import_root(file) / file.relative_to(import_root(file)).parts[0] for file in files}
    for package in filter(Path.exists, packages):
        mirrored(package.parent).mkdir(parents=True, exist_ok=True)
        (shutil.copytree if package.is_dir() else shutil.copy2)(package, mirrored(package))
    applied = shutil.copytree(run, folder / "applied", ignore=shutil.ignore_patterns("tensors", "applies"))
    options = [f"--source-root={mirrored(root)}" for root in {each["patch_root"] for each in kernels}]
    options += [] if result["conditions"]["measured"] else ["--unmeasured"]
    done = _hyperloom("apply", applied, "--json", *options, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RunError(done.stderr.strip())
    folders = {str(mirrored(package.parent)) for package in packages}
    return Copy(tuple(sorted(folders)), tuple(json.loads(done.stdout)["files"]))


def _hyperloom(*arguments, **options):
    # It starts in another folder.
    paths = [
        str(Path(each).absolute()) for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each
    ]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    return subprocess.run([sys.executable, "-m", "hyperloom", *arguments], env=variables, **options)
