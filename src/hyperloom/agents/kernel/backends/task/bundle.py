"""What a backend is handed for one launcher: its sources, its cases, its diagnosis and the judge."""

import functools
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from hyperloom.agents.kernel.backends.backend import Proposal, Task
from hyperloom.agents.kernel.backends.task.chain_sources import ChainSources
from hyperloom.agents.kernel.backends.task.cpp_sources import CppSources
from hyperloom.agents.kernel.backends.task.sources import Sources, Texts
from hyperloom.agents.kernel.diagnosis import describe, diagnose
from hyperloom.judge.pool.pool import Workers
from hyperloom.judge.session import Session
from hyperloom.patches.diff import apply_diff, overlay_of
from hyperloom.records.diagnosis import Diagnosis
from hyperloom.records.judging import Attempt, BaseCase, Variant, Verdict
from hyperloom.records.triage import Kernel
from hyperloom.runtime.requests import Overlay
from hyperloom.store.run_folder import RunFolder
from hyperloom.text import shorten

DIAGNOSED_CASES = 2
TUNED_IN = ", tuned in: "


def own_words(summary: str) -> str:
    """Without the values that tuning has put before them."""
    return summary.rpartition(TUNED_IN)[2]


@dataclass(frozen=True)
class Draft:
    """A state of the sources, and what the judge made of it."""

    texts: Texts
    attempt: Attempt

    @property
    def has_passed(self) -> bool:
        return self.attempt.outcome in ("timed", "checked")

    @property
    def title(self) -> str:
        """Which its tuned forms share, though their summaries may be cut shorter."""
        return own_words(self.attempt.summary)[:100]


@dataclass
class Bundle:
    backend: str
    task: Task
    kernels: tuple[Kernel, ...]
    """Those that share the launcher, hottest first."""
    start: tuple[Variant, Verdict] | None
    """The patch to beat."""
    earlier: tuple[Attempt, ...]
    judge: Session
    workers: Workers
    run: RunFolder
    folder: str
    """The backend's own, inside the run."""
    original: Diagnosis | None = None
    """Of the shipped code on the heaviest case, which the run has made already."""
    drafts: list[Draft] = field(default_factory=list)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @functools.cached_property
    def sources(self) -> Sources:
        cases = [each.case for each in self.task.baseline.cases]
        kind = ChainSources if cases[0].callee.chain else CppSources if cases[0].launch.entry else Sources
        return kind.of(cases, self.start[0] if self.start else None, self.task.source_roots)

    @property
    def start_speedup(self) -> float:
        return self.start[1].speedup.estimate if self.start and self.start[1].speedup else 1

    @property
    def best(self) -> Draft | None:
        return next(iter(self._ranked()), None)

    def _ranked(self) -> list[Draft]:
        """Those that passed. Without a GPU, the compiler's figures order them."""
        with self._lock:
            passed = [each for each in self.drafts if each.has_passed and each.texts != self.sources.start]
        return sorted(passed, key=lambda each: -(each.attempt.rank or 0))

    def restore(self) -> None:
        """Takes up the drafts from before an interruption."""
        for entry in self.judge.journal.entries:
            if entry.is_vetted and entry.is_final and entry.attempt.backend == self.backend:
                self.keep(Draft(self.sources.texts_of(self.run.read(entry.attempt.patch)), entry.whole))

    def time_left(self) -> float:
        return self.task.budget.deadline - time.monotonic()

    def save(self, name: str, text: str) -> Path:
        return self.run.path / self.run.write(f"{self.folder}/{name}", text)

    def variant(self, texts: Texts, summary: str) -> Variant:
        summary = shorten(" ".join(summary.split()), 400)
        return Variant(
            backend=self.backend,
            summary=summary,
            diff=self.sources.diff(texts),
            root=self.sources.root,
            guard=self.sources.guard if isinstance(self.sources, ChainSources) else None,
            base=self.start[0].diff if self.start else "",
        )

    def vet(self, edited: Texts, summary: str, afresh: bool = False) -> Draft:
        """Judges the sources with these files in place. Thread-safe."""
        sources = self.sources
        texts = {**sources.start, **{name: edited[name] for name in sources.editable}}
        with self._lock:
            known = next((each for each in self.drafts if each.texts == texts), None)
        if known and not (afresh and known.attempt.outcome == "timed"):
            return known
        variant = self.variant(texts, summary)
        if not variant.diff:
            return Draft(texts, self._as_shipped())
        draft = Draft(texts, self.judge.check(variant, sources.objection(texts)))
        self.keep(draft)
        return draft

    def keep(self, draft: Draft) -> None:
        with self._lock:
            # A failure on a second look stands, and a repeat gets no second chance at a lucky time.
            self.drafts[:] = [each for each in self.drafts if each.texts != draft.texts] + [draft]

    def overlay(self, texts: Texts) -> Overlay:
        return overlay_of(apply_diff(self.sources.diff(texts), self.sources.root))

    def diagnosis(self, texts: Texts) -> dict[str, str]:
        """Of the heaviest cases, by their name."""
        overlay, cases = self.overlay(texts), self.task.baseline.cases[:DIAGNOSED_CASES]
        known = next((each.attempt.times_us for each in self.drafts if each.texts == texts), ())
        if self.start and texts == self.sources.start:
            known = tuple(each.variant_us for each in self.start[1].cases if each.variant_us)

        def diagnosed(number: int, base: BaseCase) -> Diagnosis:
            if self.original and not (number or overlay):
                return self.original
            return diagnose(base, overlay, self.workers, time_us=known[number] if known else None)

        return {each.case.name: describe(diagnosed(number, each)) for number, each in enumerate(cases)}

    def proposal(self, *notes: str, tokens: int = 0, fault: str | None = None) -> Proposal:
        """The best draft and the next, unless they are plainly behind the patch to beat."""
        ranked, least = self._ranked(), self.start_speedup if self.start else 0
        ahead = [each for each in ranked if (each.attempt.speedup or least) >= least]
        if ranked and not ahead:
            behind = f"reached {ranked[0].attempt.speedup:.3f}x, and the patch to beat {least:.3f}x"
            notes = (*notes, f"Its best attempt {behind}.")
        # The best one's own untuned form would mostly fail as it does.
        others = sorted(ahead[1:], key=lambda each: each.title == ahead[0].title)
        chosen = [self.variant(each.texts, each.attempt.summary) for each in ahead[:1] + others[:1]]
        finalist, fallback, *_ = (*chosen, None, None)
        return Proposal(
            finalist=finalist, fallback=fallback, is_draft=True, notes=notes, tokens=tokens, fault=fault
        )

    def _as_shipped(self) -> Attempt:
        times = tuple(each.time_us for each in self.task.baseline.cases if each.time_us)
        return Attempt(
            backend=self.backend,
            summary="the shipped code",
            patch="",
            outcome="timed" if times else "checked",
            speedup=1 if times else None,
            times_us=times,
        )


Generate = Callable[[Bundle], Proposal]
