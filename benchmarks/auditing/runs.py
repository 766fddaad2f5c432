"""A stored run, known only through run.json and the command line."""

import json
import shutil
import subprocess
import sys


def read(folder):
    return json.loads((folder / "run.json").read_text())


def offered(run):
    return [
        kernel
        for kernel in run["kernels"]
        if kernel.get("patch") and kernel["decision"] in ("keep", "unmeasured")
    ]


def domain_rows(kernels):
    """None if any of their patches states no domain."""
    if all(kernel.get("domain") for kernel in kernels):
        return [row for kernel in kernels for row in kernel["domain"]]
    return None


def patched_copy(folder, source_root, scratch):
    """Copies the sources into `scratch`, and applies the run there."""
    copy = scratch / source_root.name
    shutil.copytree(source_root, copy, ignore=shutil.ignore_patterns("__pycache__", ".git"))
    # `apply` notes in the run that it is applied, so it gets a copy of that too.
    run, kernels = scratch / "runs/kernel_opt" / folder.name, offered(read(folder))
    for name in ["run.json", *(kernel["patch"] for kernel in kernels)]:
        (run / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(folder / name, run / name)
    command = [sys.executable, "-m", "hyperloom", "apply", run, "--source-root", copy]
    if any(kernel["decision"] == "unmeasured" for kernel in kernels):
        command.append("--unmeasured")
    applied = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
    if applied.returncode:
        raise RuntimeError(f"hyperloom apply failed: {applied.stderr.strip()[-1000:]}")
    return copy
