"""One case through `hyperloom run`, as a user would start it."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from shipping.case import Case

from hyperloom.patches.diff import apply_diff, read_text

WORKLOAD = Path(__file__).resolve().with_name("workload.py")


class RunError(Exception):
    pass


@dataclass(frozen=True)
class Tuned:
    """What the run says of the case's hot kernel."""

    decision: str
    detail: str
    remarks: list[str]
    speedup: float | None
    interval: dict[str, float] | None
    cases: list[dict]
    patch: str | None
    patch_root: str | None
    compiles: int
    search_s: float | None
    wall_s: float

    def overlay(self) -> dict[str, str]:
        patched = apply_diff(self.patch, Path(self.patch_root)) if self.patch else []
        return {str(each.path): each.text for each in patched}


def run_hyperloom(case: Case, sources: Path, folder: Path) -> Tuned:
    """A second call with the same `folder` finds the tuning database and Triton's cache warm."""
    runs = folder / "runs"
    options = ["--json", "--validate", "0", "--runs-dir", runs, "--source-root", case.source_root(sources)]
    workload = [sys.executable, WORKLOAD, sources, case.name]
    started = time.monotonic()
    finished = subprocess.run(
        [sys.executable, "-m", "hyperloom", "run", "--backend", "tune", *options, "--", *workload],
        env=os.environ | {"TRITON_CACHE_DIR": str(folder / "workload-cache")},
        capture_output=True,
        text=True,
    )
    wall_s = time.monotonic() - started
    # A run in which every variant failed exits with an error, and still has a result.
    if not finished.stdout.strip():
        raise RunError(finished.stderr.strip()[-2000:] or f"exit status {finished.returncode}")
    run = json.loads(finished.stdout)
    kernel = {each["name"].removesuffix(".kd"): each for each in run["kernels"]}.get(case.kernel)
    if kernel is None:
        raise RunError(f"the run did not see {case.kernel}")
    if "skipped" in kernel:
        raise RunError(f"the run skipped {case.kernel}: {kernel['skipped']}")
    copied = ("decision", "detail", "remarks", "speedup", "interval", "cases", "patch_root")
    return Tuned(
        **{field: kernel[field] for field in copied},
        patch=kernel["patch"] and read_text(runs / "kernel_opt" / run["id"] / kernel["patch"]),
        compiles=len({attempt["summary"] for attempt in kernel["attempts"]}),
        search_s=kernel.get("search_s"),
        wall_s=wall_s,
    )
