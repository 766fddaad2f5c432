"""Every setting, with its default."""

import os
import shlex
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PositiveInt, field_validator

from hyperloom.records.base import Record

Seconds = Annotated[float, Field(gt=0, le=1e7)]
Fraction = Annotated[float, Field(ge=0, lt=1)]

OWN_BACKENDS = ("tune", "fuse", "gemm")
"""These need no model."""
OPERATOR_BACKENDS = {"fuse", "gemm"}
"""These take only torch's operators, and no kernel that has a source."""


def _user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hyperloom"


def _half_of_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 21


def _words(value: Any) -> Any:
    return shlex.split(value) if isinstance(value, str) else value


class BuildCommand(Record):
    """How to build a tree of C++ that is compiled ahead of time."""

    root: Path
    command: Annotated[tuple[str, ...], BeforeValidator(_words), Field(min_length=1)]
    libraries: Annotated[tuple[Path, ...], Field(min_length=1)]
    """What the command leaves, from the root."""

    @field_validator("libraries")
    @classmethod
    def _inside_the_root(cls, libraries: tuple[Path, ...]) -> tuple[Path, ...]:
        if any(each.is_absolute() or ".." in each.parts or not each.name for each in libraries):
            raise ValueError("each is a file's path from the root, inside it")
        return libraries


class Settings(Record):
    # Triage
    source_roots: tuple[Path, ...] = ()
    cache_dir: Path | None = Field(default_factory=_user_cache)
    """Holds source indexes and model answers. None keeps nothing."""
    llm_resolve: bool = False
    llm_model: str | None = None
    """None means the client's default."""
    llm_timeout_s: Seconds = 60

    # Run
    runs_dir: Path = Path("runs")
    target: str | None = None
    """None means the GPU that is present, or else MI355X."""
    python: str | None = None
    """The interpreter that has torch. None means the one that the command names, or else our own."""
    backends: Annotated[tuple[str, ...], Field(min_length=1)] = OWN_BACKENDS
    budget_s: Seconds | None = None
    """For the search, over all kernels and backends. None gives each backend its usual time."""
    noise_floor: Fraction = 0.02
    min_share: Fraction = 0.005
    max_kernels: Annotated[int, Field(ge=1, le=64)] = 8
    capture_cap_mb: int = Field(default=1024, ge=0)
    patience_s: Seconds = 20
    """What a variant may take to compile or run, beyond a multiple of the original's time."""
    worker_memory_mb: PositiveInt = Field(default_factory=_half_of_memory)
    validation_pairs: int | None = None
    """None means 3, or 1 for an engine that repeats its batches within a start."""
    metric: str | None = None
    """A pattern over the workload's output, whose group is the figure to validate by."""
    higher_is_better: bool = False
    accuracy: tuple[str, ...] = ()
    """A command that exits with 0 when the model is still accurate."""
    pipes_input: bool = False
    """Whether the workload reads our standard input."""
    workload_timeout_s: Seconds = 3600
    geak_handoff: str | None = None
    """The served model's path, for a hand-off to GEAK v4."""
    ray: str | None = None
    """A cluster's address, to judge there."""

    # C++
    builds: tuple[BuildCommand, ...] = ()
    build_timeout_s: Seconds = 3600

    # The built-in agent
    agent_rounds: Annotated[int, Field(ge=1, le=100)] = 3
    agent_tokens: PositiveInt = 500_000
    """For each kernel."""
    agent_replay: Path | None = None
    """A run whose stored replies stand in for the model."""
    agent_replies: Path | None = None
    """A folder in which the agent leaves its questions, and finds their replies."""
    reply_timeout_s: Seconds = 600

    @field_validator("*")
    @classmethod
    def _fit_for_the_system(cls, value: Any) -> Any:
        if "\\x00" in repr(value):
            raise ValueError("it holds a null character")
        return value

    @field_validator("backends")
    @classmethod
    def _each_once(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name.strip().lower() for name in names))

    @field_validator("validation_pairs")
    @classmethod
    def _enough_for_an_interval(cls, pairs: int | None) -> int | None:
        if pairs is not None and (pairs < 0 or pairs == 1):
            raise ValueError("it takes 2 pairs or more, or 0")
        return pairs
