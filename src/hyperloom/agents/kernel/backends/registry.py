"""The backends by name: our own, and those that installed packages offer."""

import importlib
from dataclasses import dataclass
from importlib.metadata import entry_points

from hyperloom.agents.kernel.backends.fuse.fuser import fuse
from hyperloom.agents.kernel.backends.gemm.search import search
from hyperloom.agents.kernel.backends.programs import plugin
from hyperloom.agents.kernel.backends.task.bundle import Generate
from hyperloom.agents.kernel.backends.tune import tune
from hyperloom.errors import InputError
from hyperloom.runtime.wire import CalleeKind
from hyperloom.settings import OPERATOR_BACKENDS, OWN_BACKENDS, Settings

GROUP = "hyperloom.backends"
TUNE_S, AGENT_S, PROGRAM_S = 180, 1200, 3600
MECHANICAL: dict[str, Generate] = {
    "tune": lambda bundle: tune(
        bundle.task, bundle.judge.rank, bundle.judge.settings_of, bundle.judge.picked
    ),
    "fuse": lambda bundle: fuse(bundle.task, bundle.judge),
    "gemm": search,
}
WRITERS = {
    "agent": ("agent", AGENT_S),
    "forge": ("programs.forge", PROGRAM_S),
    "geak": ("programs.geak", PROGRAM_S),
}
"""The module that has each one's `prepare`, and its time where there is no --budget."""


@dataclass(frozen=True)
class Backend:
    name: str
    generate: Generate
    seconds: float
    writes_code: bool = True
    """It may then change a whole launcher, and so takes all of that launcher's kernels at once."""
    follows_tune: bool = False
    """Whether it has only the time that `tune` leaves. `fuse` needs none for its first kernel."""

    def takes(self, kind: CalleeKind) -> bool:
        if kind == "gemm":
            return self.name == "gemm"
        return self.name in ("fuse", "agent") if kind == "chain" else self.name not in OPERATOR_BACKENDS

    @property
    def clock(self) -> str:
        return "tune" if self.follows_tune else self.name


def require_gpu(settings: Settings, has_gpu: bool) -> None:
    if "forge" in settings.backends and not has_gpu:
        raise InputError(
            "--backend forge needs the target's GPU, as it cannot start without a time for each case"
        )
    if settings.backends == ("gemm",) and not has_gpu:
        raise InputError("--backend gemm needs the target's GPU, whose library has the solutions")


def names() -> list[str]:
    return list(
        dict.fromkeys([*OWN_BACKENDS, *WRITERS, *(each.name.lower() for each in entry_points(group=GROUP))])
    )


def prepare(settings: Settings) -> list[Backend]:
    """Raises for whatever a backend lacks, before any work is done."""
    offered = {each.name.lower(): each for each in entry_points(group=GROUP)}
    known = names()
    if unknown := [name for name in settings.backends if name not in known]:
        raise InputError(f"unknown backend {unknown[0]!r}; choose from {', '.join(known)}")
    if (settings.agent_replay or settings.agent_replies) and "agent" not in settings.backends:
        raise InputError("--agent-replay and --agent-replies need agent in --backend")
    share = settings.budget_s and settings.budget_s / (len(set(settings.backends) - OPERATOR_BACKENDS) or 1)

    def prepared(name: str) -> Backend:
        if name in MECHANICAL:
            follows_tune = name == "fuse" or (name == "gemm" and bool(share))
            return Backend(
                name, MECHANICAL[name], share or TUNE_S, writes_code=False, follows_tune=follows_tune
            )
        if name in WRITERS:
            module, usual_s = WRITERS[name]
            generate = importlib.import_module(f"{__package__}.{module}").prepare(settings)
            return Backend(name, generate, share or usual_s)
        return Backend(name, plugin.prepare(offered[name]), share or PROGRAM_S)

    return list(map(prepared, settings.backends))
