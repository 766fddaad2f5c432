"""One case through `hyperloom run`, as a user would start it."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from auditing import runs
from shipping.case import Case

WORKLOAD = Path(__file__).resolve().with_name("workload.py")


class RunError(Exception):
    pass


@dataclass(frozen=True)
class Tuned:
    """What a run says of the case's hot kernel."""

    run: str
    """Its folder."""
    wall_s: float
    patches: dict[str, str]
    """Of all the launcher's kernels, by name."""
    decision: str
    detail: str
    remarks: Sequence[str] = ()
    speedup: float | None = None
    interval: dict[str, float] | None = None
    cases: Sequence[dict] = ()
    compiles: int = 0
    search_s: float | None = None
    backend: str | None = None
    lead: dict[str, float] | None = None
    """Over an earlier backend's patch."""

    def patched(self, case: Case, sources: Path, scratch: Path) -> Path | None:
        """Sources with the run applied to them."""
        if not self.patches:
            return None
        return runs.patched_copy(Path(self.run), case.source_root(sources), scratch).parent


def run_hyperloom(
    case: Case,
    sources: Path,
    folder: Path,
    flags: Sequence[str | Path] = ("--backend", "tune"),
    variables: Mapping[str, str] = {},
    small: bool = False,
) -> Tuned:
    """A second call with the same `folder` finds the tuning database and Triton's cache warm."""
    places = ["--runs-dir", folder / "runs", "--source-root", case.source_root(sources)]
    options = ["--json", "--validate", "0", *places]
    workload = [sys.executable, WORKLOAD, sources, case.name, *(["--small"] if small else [])]
    started = time.monotonic()
    finished = subprocess.run(
        [sys.executable, "-m", "hyperloom", "run", *flags, *options, "--", *workload],
        env={**os.environ, **variables, "TRITON_CACHE_DIR": str(folder / "workload-cache")},
        capture_output=True,
        text=True,
    )
    wall_s = time.monotonic() - started
    # A run in which every variant failed exits with an error, and still has a result.
    if not finished.stdout.strip():
        raise RunError(finished.stderr.strip()[-2000:] or f"exit status {finished.returncode}")
    run = json.loads(finished.stdout)
    return read_run(case, run, folder / "runs/kernel_opt" / run["id"], wall_s)


def read_run(case: Case, run: dict, folder: Path, wall_s: float) -> Tuned:
    patches = {kernel["name"]: (folder / kernel["patch"]).read_text() for kernel in runs.offered(run)}
    tuned = partial(Tuned, str(folder), wall_s, patches)
    # A library may add its tiles and types to a kernel's name.
    kernel = next((kernel for kernel in run["kernels"] if kernel["name"].startswith(case.kernel)), None)
    if kernel is None:
        return tuned("skipped", f"the run did not see {case.kernel}")
    if "skipped" in kernel:
        return tuned("skipped", kernel["skipped"])
    return tuned(
        **{
            field: kernel[field]
            for field in ("decision", "detail", "remarks", "speedup", "interval", "cases")
        },
        compiles=len({attempt["summary"] for attempt in kernel["attempts"]}),
        **{field: kernel.get(field) for field in ("search_s", "backend", "lead")},
    )
