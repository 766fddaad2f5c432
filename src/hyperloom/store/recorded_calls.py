"""A kernel's recorded calls in its run's folder, for a judge that is opened later."""

import json
from typing import Any

from hyperloom.errors import InputError
from hyperloom.records.judging import Recording
from hyperloom.runtime import wire
from hyperloom.store.migrations import with_callees
from hyperloom.store.run_folder import RunFolder

FORMAT = 2
CASES, HELD_BACK = "cases.json", "held-back.json"
"""Apart, so that whoever is shown the cases is not shown the others."""


def store_calls(run: RunFolder, folder: str, host: wire.Host, recording: Recording) -> None:
    shown = {**dict(recording), "host": host}
    held_back = {"held_back": shown.pop("held_back")}
    for name, fields in ((CASES, shown), (HELD_BACK, held_back)):
        run.write(f"{folder}/{name}", wire.dumps({"schema_version": FORMAT, **fields}))


def open_calls(run: RunFolder, kernel: str) -> tuple[str, wire.Host, Recording]:
    """`kernel` is a name in run.json. Also returns its folder."""
    place = next((at for at, each in enumerate(run.load().kernels, 1) if each.name == kernel), None)
    found = [file.parent.name for file in run.path.glob(f"{place or 0:02}-*/{CASES}")]
    if not found:
        raise InputError(f"the run {run.id} has no recorded calls of {kernel}")
    fields: dict[str, Any] = {}
    try:
        for name in (each for each in (CASES, HELD_BACK) if (run.path / found[0] / each).exists()):
            fields |= with_callees(json.loads(run.read(f"{found[0]}/{name}")))
        if fields["schema_version"] > FORMAT:
            raise InputError(f"{run.path} was written by a newer Hyperloom; upgrade to open it")
        host, recording = wire.build(wire.Host, fields["host"]), Recording.model_validate(fields)
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{run.path / found[0] / CASES} is damaged") from None
    blobs = {storage.blob for case in recording.cases for storage in case.storages if storage.blob}
    if not all((run.blobs / blob).exists() for blob in blobs):
        raise InputError(f"the recorded tensors of the run {run.id} have been pruned")
    return found[0], host, recording
