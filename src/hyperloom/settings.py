"""Every setting, with its default."""

import os
from pathlib import Path

from pydantic import Field

from hyperloom.records.base import Record


def _user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hyperloom"


def _half_of_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 21


class Settings(Record):
    # Triage
    source_roots: tuple[Path, ...] = ()
    cache_dir: Path | None = Field(default_factory=_user_cache)
    """Holds source indexes and model answers. None keeps nothing."""
    llm_resolve: bool = False
    llm_model: str | None = None
    """None means the client's default."""
    llm_timeout_s: float = 60

    # Run
    runs_dir: Path = Path("runs")
    target: str | None = None
    """None means the GPU that is present, or else MI355X."""
    python: str | None = None
    """The interpreter that has torch. None means the one that the command names, or else our own."""
    backends: tuple[str, ...] = ("tune",)
    budget_s: float | None = None
    """For the search, over all kernels and backends. None gives each backend its usual time."""
    noise_floor: float = 0.02
    min_share: float = 0.005
    max_kernels: int = 8
    capture_cap_mb: int = 1024
    patience_s: float = 20
    """What a variant may take to compile or run, beyond a multiple of the original's time."""
    worker_memory_mb: int = Field(default_factory=_half_of_memory)
    validation_pairs: int = 3
    metric: str | None = None
    """A pattern over the workload's output, whose group is the figure to validate by."""
    higher_is_better: bool = False
    accuracy: tuple[str, ...] = ()
    """A command that exits with 0 when the model is still accurate."""
    workload_timeout_s: float = 3600
    geak_handoff: str | None = None
    """The served model's path, for a hand-off to GEAK v4."""

    # The built-in agent
    agent_rounds: int = 3
    agent_tokens: int = 500_000
    """For each kernel."""
    agent_replay: Path | None = None
    """A run whose stored replies stand in for the model."""
    reply_timeout_s: float = 600
