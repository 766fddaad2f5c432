"""Gives every kernel of a profile its source, or the reason why it has none."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from hyperloom.agents.kernel.sources import families
from hyperloom.agents.kernel.sources.builds import Builds
from hyperloom.agents.kernel.sources.families import Family
from hyperloom.agents.kernel.sources.index import SourceIndex
from hyperloom.agents.kernel.sources.resolver import Resolved, Resolver, Unresolved, among_loaded
from hyperloom.parsing.symbols import Symbol, parse_symbol
from hyperloom.records.triage import Fusable, HotKernel, Kernel, Kind, Profile, Source, Status, Triage, Vendor
from hyperloom.settings import Settings
from hyperloom.text import shorten

_MOSTLY_COLLECTIVE = 0.5
_COMPILE_CACHE = re.compile(r"/torchinductor_|/torch_compile_cache/|/\w\w/c[a-z2-7]{51}\.py$")
_NO_KERNEL_NAME = Unresolved(
    "The report names the operation, but not its device kernel.",
    "Add the trace with --trace, or use a report with a Kernel Name column.",
)


def triage(profile: Profile, settings: Settings) -> Triage:
    return Triager(settings).triage(profile)


class Triager:
    """Keeps the index between profiles."""

    def __init__(self, settings: Settings) -> None:
        self._index = SourceIndex(settings.source_roots, settings.cache_dir)
        self._resolver = Resolver(self._index)
        self._settings, self._model = settings, None
        if settings.llm_resolve:
            # Imported here because the client takes most of a second to load.
            from hyperloom.agents.kernel.sources.model_tier import ModelTier

            self._model = ModelTier(self._index, settings)

    def triage(self, profile: Profile) -> Triage:
        warnings = list(profile.warnings)
        hottest_first = sorted(profile.kernels, key=lambda kernel: -kernel.time_us)
        builds = Builds(profile, self._settings)
        judged = (self._judge(kernel, profile.vendor, builds, warnings) for kernel in hottest_first)
        kernels = tuple(self._with_route(kernel, builds) for kernel in judged)
        warnings += [*_collective_warning(kernels), *self._index.warnings]
        self._index.warnings.clear()
        return Triage(kernels=kernels, warnings=tuple(dict.fromkeys(warnings)), vendor=profile.vendor)

    def _with_route(self, kernel: Kernel, builds: Builds) -> Kernel:
        if kernel.kind != "hip_cpp" or not kernel.source:
            return kernel
        route, missing = builds.route(kernel.source.path, self._index.framework(kernel.source.path))
        return kernel.model_copy(update={"build": route, "build_missing": missing})

    def _judge(self, kernel: HotKernel, vendor: Vendor | None, builds: Builds, warnings: list[str]) -> Kernel:
        if kernel.fusable:
            return _as_chain(kernel, kernel.fusable)
        observed = kernel.observed
        if observed and not _COMPILE_CACHE.search(observed.path.as_posix()):
            return _kernel(
                kernel, "triton", "patchable", "Seen launching in the workload.", observed, "observed"
            )
        symbol = parse_symbol(kernel.symbol or kernel.name)
        outcome = among_loaded(symbol, builds.loaded) or self._outcome(kernel, symbol, vendor)
        if isinstance(outcome, Family):
            return _kernel(kernel, outcome.kind, "non_patchable", outcome.reason, advice=outcome.advice)
        if isinstance(outcome, Unresolved) and outcome.tied and self._model:
            outcome = self._model.choose(kernel, outcome, warnings)
        if isinstance(outcome, Unresolved):
            kind = _kind_without_source(kernel, symbol, outcome)
            candidates = tuple(each.source for each in outcome.candidates)
            return _kernel(
                kernel, kind, "unresolved", outcome.reason, advice=outcome.advice, candidates=candidates
            )
        warnings += self._namesake_warnings(kernel, symbol, outcome)
        found = outcome.candidate
        return _kernel(
            kernel, found.definition.kind, "patchable", outcome.evidence, found.source, outcome.method
        )

    def _outcome(
        self, kernel: HotKernel, symbol: Symbol, vendor: Vendor | None
    ) -> Family | Resolved | Unresolved:
        by_operator = families.family_by_operator(kernel, vendor)
        if kernel.operation_only and re.fullmatch(r"\w+::[\w.]+", kernel.name):
            return by_operator or _NO_KERNEL_NAME
        if family := families.family_by_symbol(kernel, symbol):
            return family
        by_form = families.family_by_form(kernel, symbol)
        # Without a stack, a bare name under an ATen operator may still be a Triton override of it.
        if by_operator and (symbol.cpp or kernel.launch or by_operator.kind == "miopen_precompiled"):
            return by_form or by_operator
        outcome = self._resolver.resolve(kernel, symbol)
        if isinstance(outcome, Resolved) or outcome.tied:
            return outcome
        if kernel.launch != "triton" and not symbol.is_function and self._index.is_assembly(symbol):
            return families.AITER_ASSEMBLY
        fallback = _NO_KERNEL_NAME if kernel.operation_only and not outcome.candidates else outcome
        return by_form or by_operator or fallback

    def _namesake_warnings(self, kernel: HotKernel, symbol: Symbol, chosen: Resolved) -> Iterator[str]:
        for launcher in kernel.other_launchers:
            other = self._resolver.resolve(
                kernel.model_copy(update={"launcher": launcher, "callers": ()}), symbol
            )
            if isinstance(other, Resolved) and other.candidate.path != chosen.candidate.path:
                yield (
                    f"Two kernels ran as {shorten(kernel.name)}, and their times are added up. "
                    f"The hotter is shown; the other is in {other.candidate.path}."
                )


def _as_chain(kernel: HotKernel, fusable: Fusable) -> Kernel:
    chain, operators = fusable.chain, ", ".join(each.removeprefix("aten::") for each in fusable.operators)
    basis = "of the bytes that torch's operators move" if kernel.share is None else "of the GPU time"
    reason = f"A chain of {operators}. Fusing it may save {fusable.saving:.1%} {basis}, by an estimate."
    if fusable.ended_by:
        reason += f" It ends at {'; '.join(fusable.ended_by)}."
    source = Source(path=Path(chain.path), line=chain.first_line, function=chain.name)
    return _kernel(kernel, "chain", "patchable", reason, source, "observed")


def _kernel(
    kernel: HotKernel,
    kind: Kind,
    status: Status,
    reason: str,
    source: Source | None = None,
    method: str | None = None,
    advice: str | None = None,
    candidates: tuple[Source, ...] = (),
) -> Kernel:
    return Kernel(
        **{name: getattr(kernel, name) for name in HotKernel.model_fields},
        kind=kind,
        status=status,
        reason=reason,
        source=source,
        method=method,
        advice=advice,
        candidates=candidates,
    )


def _kind_without_source(kernel: HotKernel, symbol: Symbol, outcome: Unresolved) -> Kind:
    if outcome.tied and len(kinds := {each.definition.kind for each in outcome.candidates}) == 1:
        return kinds.pop()
    if kernel.launch in ("triton", "inductor") or kernel.observed:
        return "triton"
    return "hip_cpp" if symbol.cpp and outcome is not _NO_KERNEL_NAME else "unknown"


def _collective_warning(kernels: Sequence[Kernel]) -> Iterator[str]:
    share = sum(kernel.share or 0 for kernel in kernels if kernel.kind == "collective")
    if share > _MOSTLY_COLLECTIVE:
        yield (
            f"Mostly collectives: they take {share:.0%} of GPU time, and waiting for another rank "
            "counts as busy. The other kernels' shares may be far too low; profile the slowest rank."
        )
