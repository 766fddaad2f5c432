"""A kernel's recorded calls in its run's folder, for a judge that is opened later."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

from hyperloom.errors import InputError
from hyperloom.records.base import Record
from hyperloom.records.judging import Recording
from hyperloom.runtime import json_records, wire
from hyperloom.store.migrations import with_callees
from hyperloom.store.run_folder import CASES, HELD_BACK, RunFolder

FORMAT = 2


class _Sources(Record):
    sources: dict[Path, str | None] = {}


def store_calls(
    run: RunFolder, folder: str, host: wire.Host, recording: Recording, sources: dict[str, str | None]
) -> None:
    shown = {**dict(recording), "host": host, "sources": sources}
    held_back = {"held_back": shown.pop("held_back")}
    for name, fields in ((CASES, shown), (HELD_BACK, held_back)):
        run.write(f"{folder}/{name}", json_records.dumps({"schema_version": FORMAT, **fields}))


def recorded_sources(run: RunFolder, folder: str) -> dict[Path, str | None]:
    """The digest of each file that the calls ran. The first release stored none."""
    return run.record(f"{folder}/{CASES}", _Sources).sources


def has_calls(run: RunFolder, position: int) -> bool:
    return bool(_folders(run, position))


def _folders(run: RunFolder, position: int) -> list[str]:
    return [file.parent.name for file in run.path.glob(f"{position + 1:02}-*/{CASES}")]


def open_calls(run: RunFolder, kernel: str) -> tuple[str, wire.Host, Recording]:
    """`kernel` is a name in run.json. Also returns its folder."""
    place = next((at for at, each in enumerate(run.load().kernels) if each.name == kernel), -1)
    found = _folders(run, place)
    if not found:
        raise InputError(f"the run {run.id} has no recorded calls of {kernel}")
    folder = found[0]
    with _naming_damage(run.path / folder / CASES):
        fields = json.loads(run.read(f"{folder}/{CASES}"))
        if fields["schema_version"] > FORMAT:
            raise InputError(f"{run.path} was written by a newer Hyperloom; upgrade to open it")
        fields = with_callees(fields)
        host, recording = json_records.build(wire.Host, fields["host"]), Recording.model_validate(fields)
        if not host or not recording.cases:
            raise ValueError
    if fields["schema_version"] > 1:  # Format 1 has them among the cases.
        with _naming_damage(run.path / folder / HELD_BACK):
            held_back = json.loads(run.read(f"{folder}/{HELD_BACK}"))["held_back"]
            recording = Recording.model_validate(fields | {"held_back": held_back})
    require_tensors(run, recording)
    return folder, host, recording


@contextlib.contextmanager
def _naming_damage(file: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(f"{file} is damaged") from None


def require_tensors(run: RunFolder, recording: Recording) -> None:
    """Without one, the judge would take the original for unfit on that call, and check less."""
    for case in (*recording.cases, *recording.small_cases, *recording.held_back):
        for storage in case.storages:
            if not storage.blob or not storage.size:
                continue
            file = run.blobs / storage.blob
            if not file.exists():
                raise InputError(f"the recorded tensors of the run {run.id} have been pruned")
            if not storage.sample_width and file.stat().st_size != _stored_bytes(storage, file):
                raise InputError(f"{file} is damaged")


def _stored_bytes(storage: wire.Storage, file: Path) -> int:
    if storage.fill is None:
        return storage.size
    pages, rest = divmod(storage.size, wire.PAGE_BYTES)
    with file.open("rb") as blob:
        return pages + sum(blob.read(pages)) * wire.PAGE_BYTES + rest
