"""What the user asked for, as it is stored so that a run can be resumed."""

from pathlib import Path
from typing import Literal

from hyperloom.orchestrator.supplied_patches import Given
from hyperloom.records.base import Record
from hyperloom.settings import Settings
from hyperloom.workload.engines import Serving
from hyperloom.workload.workload import Workload


class Request(Record):
    command: tuple[str, ...] = ()
    model: str | None = None
    serving: Serving | None = None
    analysis: Path | None = None
    trace: Path | None = None
    cwd: Path | None = None
    eager_flags: tuple[str, ...] = ()
    recording_flags: tuple[str, ...] = ()
    given: tuple[Given, ...] = ()
    """Patches to judge. With these, no backend runs."""


class Begun(Record):
    schema_version: Literal[1] = 1
    cwd: Path
    request: Request
    settings: Settings
    workload: Workload | None
