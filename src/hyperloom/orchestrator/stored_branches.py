"""The branches of a finished run, from its folder and back into it."""

import contextlib
from collections.abc import Sequence

from hyperloom.errors import InputError
from hyperloom.orchestrator.conclusion import dispatched
from hyperloom.orchestrator.state import Branch
from hyperloom.orchestrator.supplied_patches import FINALIST
from hyperloom.patches.diff import digest
from hyperloom.records.judging import Variant, Verdict
from hyperloom.records.run import Dispatched, Run
from hyperloom.records.triage import Kernel
from hyperloom.store.recorded_calls import has_calls, open_calls
from hyperloom.store.run_folder import RunFolder

NOT_VALIDATED = (
    "The whole workload has not run with a patch that was submitted later; `hyperloom verify` does that."
)


def branches_of(run: Run, folder: RunFolder) -> list[Branch]:
    """Without their baselines."""
    branches = []
    for position, kernel in enumerate(run.kernels):
        if isinstance(kernel, Dispatched) and has_calls(folder, position):
            home, host, recording = open_calls(folder, kernel.name)
            verdict = Verdict(decision=kernel.decision, detail=kernel.detail, speedup=kernel.interval)
            branch = Branch(
                position=position,
                function=home.partition("-")[2],
                host=host,
                recording=recording,
                diagnosis=kernel.diagnosis,
                finalist=_patch_of(kernel, folder, home),
                attempts=kernel.attempts,
                search_s=kernel.search_s,
                tokens=kernel.tokens,
                notes=recording.notes,
                verdict=verdict,
                sources=kernel.sources,
            )
            branches.append(branch)
    return branches


def branch_of(kernel: Kernel, run: Run, branches: Sequence[Branch]) -> Branch | None:
    """Specialisations of one function share the branch of the hottest."""

    def origin(each: Kernel) -> object:
        return isinstance(each, Dispatched) and (each.source, each.launch_line)

    return next((each for each in branches if origin(run.kernels[each.position]) == origin(kernel)), None)


def require_shipped_sources(run: Run) -> None:
    for kernel in (each for each in run.dispatched if each.patch and each.patch_root):
        for name, judged in (kernel.patch_base | kernel.sources).items():
            if kernel.patch_root and digest(path := kernel.patch_root / name) != judged:
                raise InputError(
                    f"{path} has changed since the run; an edit is a diff of the sources as they were. "
                    f"If the run is applied, `hyperloom revert {run.id}` takes it out"
                )


def with_patches(run: Run, adopted: Sequence[Branch], folder: RunFolder) -> Run:
    """Writes the patches of these branches."""
    kernels = list(run.kernels)
    for position, kernel in enumerate(run.kernels):
        if isinstance(kernel, Dispatched) and (branch := branch_of(kernel, run, adopted)) and branch.verdict:
            plain = Kernel(**{name: getattr(kernel, name) for name in Kernel.model_fields})
            found = dispatched(plain, branch, branch.verdict, not branch.verdict.untouched, folder)
            kernels[position] = found.model_copy(update={"launch_line": kernel.launch_line})
    warnings = tuple(dict.fromkeys([*run.warnings, NOT_VALIDATED]))
    return run.model_copy(update={"kernels": tuple(kernels), "validation": None, "warnings": warnings})


def _patch_of(kernel: Dispatched, folder: RunFolder, home: str) -> Variant | None:
    if not kernel.patch or not kernel.patch_root:
        return None
    diff = folder.read(kernel.patch)
    with contextlib.suppress(InputError):  # The first release stored no guard.
        if (made := folder.record(f"{home}/{FINALIST}", Variant)).diff == diff:
            return made
    return Variant(backend=kernel.backend or "", summary="", diff=diff, root=kernel.patch_root)
