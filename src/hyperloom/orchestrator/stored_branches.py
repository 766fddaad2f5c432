"""The branches of a finished run, from its folder and back into it."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from hyperloom.errors import InputError
from hyperloom.orchestrator.conclusion import dispatched
from hyperloom.orchestrator.request import Begun
from hyperloom.orchestrator.state import Branch
from hyperloom.orchestrator.supplied_patches import FINALIST
from hyperloom.patches.diff import digest
from hyperloom.records.judging import Variant, Verdict
from hyperloom.records.run import Dispatched, Run
from hyperloom.records.triage import Kernel
from hyperloom.store.recorded_calls import has_calls, open_calls, recorded_sources
from hyperloom.store.run_folder import REQUEST, RunFolder
from hyperloom.workload.capture import sources_of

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


def shipped_sources(run: Run, branches: Sequence[Branch], folder: RunFolder) -> dict[Path, str | None]:
    """The digest of each file as the run found it, or as it is now if the run noted none."""
    known = {path: digest(path) for each in branches for path in sources_of(each.recording.cases)}
    for kernel in run.dispatched:
        if root := kernel.patch_root:
            known |= {root / name: judged for name, judged in (kernel.patch_base | kernel.sources).items()}
    for branch in branches:
        known |= recorded_sources(folder, branch.folder)
    return known


def require_unchanged(sources: Mapping[Path, str | None], run: Run) -> None:
    for path, known in sources.items():
        if known and not path.exists():
            raise InputError(f"{path} is gone; the recorded calls need their files where the run found them")
        if digest(path) != known:
            raise InputError(
                f"{path} has changed since the run; an edit is a diff of the sources as they were. "
                f"If the run is applied, `hyperloom revert {run.id}` takes it out"
            )


def commands_of(folder: RunFolder, branches: Sequence[Branch]) -> list[tuple[str, ...]]:
    """With their keys. A copy of the run may lack the request."""
    commands = [each.host.argv for each in branches]
    with contextlib.suppress(InputError):
        begun = folder.record(REQUEST, Begun)
        commands += [begun.request.command, begun.settings.accuracy]
    return commands


def with_patches(run: Run, adopted: Sequence[Branch], folder: RunFolder, number: int) -> Run:
    """Writes the patches of these branches under new names, so that the stored run still holds."""
    kernels, warnings = list(run.kernels), [*run.warnings, NOT_VALIDATED]
    for position, kernel in enumerate(run.kernels):
        if isinstance(kernel, Dispatched) and (branch := branch_of(kernel, run, adopted)) and branch.verdict:
            plain = Kernel(**{name: getattr(kernel, name) for name in Kernel.model_fields})
            found = dispatched(plain, branch, branch.verdict, True, folder, f"-{number}")
            own = {name: getattr(kernel, name) for name in ("launch_line", "search_s", "tokens")}
            kernels[position] = found.model_copy(update=own)
            warnings += branch.verdict.warnings
    return run.model_copy(
        update={"kernels": tuple(kernels), "validation": None, "warnings": tuple(dict.fromkeys(warnings))}
    )


def replace_run(old: Run, new: Run, folder: RunFolder) -> None:
    """The patches that it no longer offers go among the attempts."""
    folder.write("run.json", new.as_json() + "\n")
    before, after = ({each.patch for each in run.dispatched if each.patch} for run in (old, new))
    for file in map(folder.file, before - after):
        file.replace(file.parent / "attempts" / f"replaced-{file.name}")


def _patch_of(kernel: Dispatched, folder: RunFolder, home: str) -> Variant | None:
    if not kernel.patch or not kernel.patch_root:
        return None
    diff = folder.read(kernel.patch)
    with contextlib.suppress(InputError):  # The first release stored no guard.
        if (made := folder.record(f"{home}/{FINALIST}", Variant)).diff == diff:
            return made
    return Variant(backend=kernel.backend or "", summary="", diff=diff, root=kernel.patch_root)
