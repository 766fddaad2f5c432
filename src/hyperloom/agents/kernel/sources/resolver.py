"""The deterministic tiers: from a symbol and what the input says of it to the one file that defines it."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from hyperloom.agents.kernel.sources.frameworks import ENGINES, framework_of_operator, framework_of_parts
from hyperloom.agents.kernel.sources.index import Match, SourceIndex
from hyperloom.agents.kernel.sources.reach import Reach
from hyperloom.agents.kernel.sources.scan import parse_file, read_source
from hyperloom.parsing.symbols import Symbol
from hyperloom.records.triage import Frame, HotKernel
from hyperloom.text import shorten

# Steps through calls, imports and includes. Models pick their backends at run time, so a long walk from an
# outer frame finds kernels that never ran.
_DEEP, _SHALLOW = 5, 2
_GIVE_ROOT = "Pass the tree that defines it with --source-root."


@dataclass(frozen=True)
class Resolved:
    candidate: Match
    method: str
    evidence: str


@dataclass(frozen=True)
class Unresolved:
    reason: str
    advice: str
    candidates: Sequence[Match] = ()
    tied: bool = False
    """Each candidate defines the symbol, and nothing speaks against any."""


class Resolver:
    def __init__(self, index: SourceIndex) -> None:
        self._index = index
        self._reach = Reach(index)

    def resolve(self, kernel: HotKernel, symbol: Symbol) -> Resolved | Unresolved:
        if not symbol.name:
            return Unresolved("The name is cut or garbled before the function's own.", "Analyze the trace.")
        if own := self._defined_by_launcher(kernel, symbol):
            return own
        namesakes = self._index.named(symbol)
        if not namesakes and _launched_by_inductor(kernel):
            # Inductor numbers the hand-written kernels that it launches.
            namesakes = self._index.named(replace(symbol, name=re.sub(r"_\d+$", "", symbol.name)))
        if not namesakes:
            where = "under the source roots" if self._index.roots else "here: no framework is installed"
            return Unresolved(f"No definition of {shorten(symbol.qualified)} {where}.", _GIVE_ROOT)
        candidates = _same_scope(symbol, namesakes)
        if not candidates:
            return Unresolved("Only namesakes, in another namespace or language.", _GIVE_ROOT, namesakes)

        plausible = [each for each in candidates if not self._objection(kernel, each)]
        if by_path := self._by_given_path(kernel, symbol, plausible):
            return by_path
        # Imports overrule a judgement by framework, but not one by a compiled operator.
        reachable = plausible if framework_of_operator(kernel.operation) and symbol.cpp else candidates
        depth = _DEEP if kernel.launch in ("triton", "native") and not _is_one(plausible) else _SHALLOW
        if kernel.launcher and (
            by_launcher := self._by_frame(kernel, kernel.launcher, symbol, reachable, depth)
        ):
            return by_launcher
        if not plausible:
            objection = self._objection(kernel, candidates[0])
            return Unresolved(f"Only namesakes: {objection}.", _GIVE_ROOT, candidates)
        return self._by_index(kernel, symbol, plausible, ruled_out=len(candidates) > len(plausible))

    def _defined_by_launcher(self, kernel: HotKernel, symbol: Symbol) -> Resolved | None:
        """A script that was seen launching its own kernel is the source, even if it is named like a test."""
        if kernel.launch != "triton" or not kernel.launcher:
            return None
        files = self._index.locate(kernel.launcher.path)
        if len(files) != 1 or any(each.path == files[0] for each in self._index.named(symbol)):
            return None
        for definition in parse_file(files[0]).definitions:
            if definition.function == symbol.name:
                return Resolved(Match(files[0], definition), "launcher", "Its launcher's file defines it.")
        return None

    def _by_given_path(self, kernel: HotKernel, symbol: Symbol, candidates: list[Match]) -> Resolved | None:
        bare = kernel.launcher.path if kernel.launcher and not kernel.launcher.function else None
        for written in filter(None, (kernel.given_path, bare)):
            files = self._index.locate(written)
            if _is_one(found := [each for each in candidates if each.path in files]):
                return Resolved(
                    _overload(symbol, found), "input_path", f"The input names {written}, which defines it."
                )
        return None

    def _by_frame(
        self, kernel: HotKernel, frame: Frame, symbol: Symbol, candidates: list[Match], depth: int
    ) -> Resolved | None:
        direct = kernel.launch in ("triton", "native") and frame == kernel.launcher
        files = self._index.locate(frame.path)
        # The whole file is second choice: it also holds what other launchers use.
        for function in dict.fromkeys([frame.function, None]):
            found: list[Match] = []
            walks = [self._reach.levels(file, function, candidates, depth) for file in files]
            for steps, levels in enumerate(zip(*walks, strict=True)):
                found += [each for level in levels for each in level]
                # From an outer frame, a nearer definition is not a likelier one.
                if found and (direct or steps <= 1 or _is_one(candidates)):
                    break
            if _is_one(found):
                evidence = f"Reached from {frame.function or 'the launcher'} in {frame.path}."
                return Resolved(_overload(symbol, found), "launcher", evidence)
            if found:
                break
        return None

    def _by_index(
        self, kernel: HotKernel, symbol: Symbol, candidates: list[Match], ruled_out: bool
    ) -> Resolved | Unresolved:
        clues = ["in the framework that launched it"] if ruled_out else []
        for clue, fits in _tie_breakers(kernel, symbol):
            fitting = [] if _is_one(candidates) else list(filter(fits, candidates))
            if 0 < len(fitting) < len(candidates):
                candidates = fitting
                clues.append(clue)
        if _is_one(candidates):
            evidence = f"The only definition {' and '.join(clues) or 'under the source roots'}."
            return Resolved(_overload(symbol, candidates), "symbol_index", evidence)
        for caller in kernel.callers[:2]:
            if by_caller := self._by_frame(kernel, caller, symbol, candidates, _SHALLOW):
                return by_caller
        rivals = len({_identity(each) for each in candidates})
        return Unresolved(
            f"{rivals} definitions fit, and nothing shows which one ran.",
            "Analyze a trace recorded with with_stack=True, narrow --source-root, or try --llm-resolve.",
            candidates,
            tied=True,
        )

    def _objection(self, kernel: HotKernel, candidate: Match) -> str | None:
        """Why this definition cannot be the one that ran."""
        home = self._index.framework(candidate.path)
        is_cpp = candidate.definition.kind == "hip_cpp"
        if kernel.launch == "triton" and is_cpp:
            return "Triton launched it, and the definition is C++"
        owner = framework_of_operator(kernel.operation)
        if owner and home and home != owner and (is_cpp or not kernel.launch):
            return f"the operator {kernel.operation} belongs to {owner}, and the definition to {home}"
        if (owner and owner == home) or not kernel.launcher or kernel.launch == "inductor":
            return None

        files = self._index.locate(kernel.launcher.path)
        caller = self._index.framework(files[0]) if files else None
        caller = caller or framework_of_parts(PurePosixPath(kernel.launcher.path).parts[:-1])
        if kernel.launch == "triton":
            for file in files:
                if module := self._reach.foreign_module(file, candidate.definition.function):
                    return f"its launcher imports it from {module}"
            if home and caller != home:
                return f"its launcher {kernel.launcher.path} is no part of {home}"
        if home and caller and home != caller and (home in ENGINES or caller not in ENGINES):
            return f"it was launched from {caller}, and the definition belongs to {home}"
        return None


def among_loaded(symbol: Symbol, loaded: Sequence[Match]) -> Resolved | None:
    namesakes = [each for each in loaded if each.definition.function == symbol.name]
    if _is_one(found := _same_scope(symbol, namesakes) if symbol.cpp else namesakes):
        return Resolved(
            _overload(symbol, found), "observed", "A library that the workload loads is built from it."
        )
    return None


def _launched_by_inductor(kernel: HotKernel) -> bool:
    return kernel.launch == "inductor" or (kernel.operation or "").startswith("Torch-Compiled")


def _same_scope(symbol: Symbol, namesakes: list[Match]) -> list[Match]:
    in_scope = [
        each
        for each in namesakes
        if each.definition.kind == "hip_cpp"
        and _namespace_matches(each.definition.namespace, symbol.namespace)
    ]
    if symbol.cpp:
        return in_scope
    # A template's instances are always mangled, so none of them runs under a bare name.
    python = [each for each in namesakes if each.definition.kind != "hip_cpp"]
    return python + [each for each in in_scope if not (python and each.definition.template_arguments)]


def _namespace_matches(written: Sequence[str], actual: Sequence[str]) -> bool:
    # A name in capitals is a macro, which the build may set to any one name.
    return len(written) == len(actual) and all(
        ours == theirs or (ours.isupper() and len(ours) > 3)
        for ours, theirs in zip(written, actual, strict=True)
    )


def _tie_breakers(kernel: HotKernel, symbol: Symbol) -> Iterator[tuple[str, Callable[[Match], bool]]]:
    if symbol.parameters is not None:
        yield "with this signature", lambda each: _same_signature(symbol, each)
    if symbol.cpp and "::" in (kernel.operation or ""):
        host = re.compile(rf"^\w[\w:<>, ]* {re.escape((kernel.operation or '').rpartition('::')[2])}\(", re.M)
        yield (
            f"beside the operator {kernel.operation}",
            lambda each: bool(host.search(read_source(each.path))),
        )
    if kernel.launch and kernel.launcher:
        stem = PurePosixPath(kernel.launcher.path).stem
        yield "in a file named like its launcher's", lambda each: each.path.stem == stem


def _same_signature(symbol: Symbol, candidate: Match) -> bool:
    definition = candidate.definition
    return (definition.parameters, definition.template_arguments) == (
        symbol.parameters,
        symbol.template_arguments or 0,
    )


def _identity(candidate: Match) -> tuple[Path, str, int]:
    """Overloads and `#if` branches in one file are one source. FlyDSL's builders are not."""
    definition = candidate.definition
    return candidate.path, definition.function, definition.line if definition.kind == "flydsl" else 0


def _is_one(candidates: Sequence[Match]) -> bool:
    return len({_identity(each) for each in candidates}) == 1


def _overload(symbol: Symbol, candidates: Sequence[Match]) -> Match:
    return min(candidates, key=lambda each: (not _same_signature(symbol, each), each.definition.line))
