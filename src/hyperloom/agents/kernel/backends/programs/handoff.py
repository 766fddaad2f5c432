"""GEAK v4 takes a whole served model and no single kernel, so it gets a hand-off, and `verify` its result."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from hyperloom.agents.kernel.sources.frameworks import framework_of_parts
from hyperloom.errors import InputError
from hyperloom.patches.foreign import LARGEST_PATCH
from hyperloom.records.triage import Kernel
from hyperloom.runtime.wire import Target
from hyperloom.store.run_folder import RunFolder
from hyperloom.text import read_saved

FOLDER = "geak-v4"
TP = re.compile(r"(?<!\S)(?:--tp|-tp|--tp[-_]size|--tensor[-_]parallel[-_]size)[ =](\d{1,4})(?!\S)")


def export(
    folder: RunFolder, model_path: str, kernels: Sequence[Kernel], target: Target, command: Sequence[str]
) -> str:
    """Returns the hand-off's path in the run."""
    frameworks = [framework_of_parts(each.source.path.parts) for each in kernels if each.source]
    handoff = {
        "schema_version": 2,
        "model_path": model_path,
        "exp_root": str(folder.path / FOLDER / "geak"),
        "gpu_type": gpu_type(target),
    }
    if engine := next((name for name in frameworks if name in ("sglang", "vllm")), None):
        handoff["framework"] = engine
    if sizes := TP.findall(" ".join(command)):
        handoff["tp"] = int(sizes[-1])  # As the engines read a repeated flag.
    hints = [
        {
            "kernel_id": f"k{number:03}",
            "name": kernel.name,
            "duration_us": kernel.time_us,
            "call_count": kernel.calls,
            "gpu_pct": None if kernel.share is None else round(100 * kernel.share, 3),
            "source_file": str(kernel.source.path) if kernel.source else None,
            "reusable_native_kernel": kernel.status == "patchable",
            "skip_reason": "" if kernel.source else kernel.reason,
        }
        for number, kernel in enumerate(kernels, 1)
    ]
    folder.write(
        f"{FOLDER}/kernel-agent/hyperloom/kernel_candidates.json",
        json.dumps({"hot_kernels": hints}, indent=1),
    )
    return folder.write(f"{FOLDER}/handoff.json", json.dumps(handoff, indent=1))


def gpu_type(target: Target) -> str:
    """As AMD's programs spell it: mi355x, h100."""
    words = target.name.lower().split()
    return next((word for word in words if any(map(str.isdigit, word))), target.arch)


def returned_patch(result: Path) -> Path:
    """Its figures are not read."""
    try:
        with result.open("rb") as file:
            fields = json.loads(file.read(LARGEST_PATCH))
    except OSError as error:
        raise InputError(f"cannot read {result}: {error.strerror}") from None
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict) or "status" not in fields:
        raise InputError(f"{result} is neither a patch nor a result of GEAK v4")
    patch = fields.get("final_patch")
    path = result.parent / patch if isinstance(patch, str) and patch and "\0" not in patch else None
    if path and not _lacks_hunks(path):
        return path
    lack = "has a final_patch that changes nothing" if path else "names no final_patch"
    message = f"{result} {lack}; GEAK's status is {fields['status']!r}"
    if overlay := fields.get("final_overlay"):
        message += f". Any change is in its final_overlay {overlay!r}, and verify takes only patches"
    raise InputError(message)


def _lacks_hunks(patch: Path) -> bool:
    try:
        return patch.is_file() and "@@ -" not in read_saved(patch, LARGEST_PATCH)
    except ValueError:  # Whoever reads it next says why.
        return False
