"""Chooses the chains of a profile, and gives each the time that only it would replace."""

import ast
import contextlib
import functools
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from hyperloom.parsing.python import Function, names_in, names_taken, parse
from hyperloom.patches.diff import read_text
from hyperloom.records.triage import Fusable, HotKernel
from hyperloom.runtime.findings import Place
from hyperloom.runtime.loading.syntax import first_line_of
from hyperloom.workload.chains import flow
from hyperloom.workload.chains.candidates import Candidate, Candidates, bound_anywhere
from hyperloom.workload.chains.moving import has_its_own_lines, moved, name_for
from hyperloom.workload.chains.reading import Reading
from hyperloom.workload.chains.uses import Costs, Use, calls_of, function_of

LEAST_SAVING = 0.001
"""Of the whole workload's time."""
LEAST_GAIN = 0.25
"""Of the chain's own."""
MOST_OBSTACLES = 4


@dataclass(frozen=True, eq=False)
class _Found:
    candidate: Candidate
    place: Place
    text: str
    names: set[str]


def find_chains(
    uses: Sequence[Use],
    costs: Costs,
    total_us: float,
    import_path: Collection[str],
) -> dict[HotKernel, list[Use]]:
    """Each with the uses whose time it carries."""
    placed: dict[tuple[str, int], list[tuple[Use, int]]] = defaultdict(list)
    for use in (each for each in uses if not each.is_set_up):
        for depth, place in enumerate(use.stack):
            placed[function_of(place)].append((use, depth))

    def pays(work: Sequence[Use], function: tuple[str, int]) -> bool:
        least = max(LEAST_SAVING * total_us, LEAST_GAIN * costs.of(work))
        return calls_of(work, function) > 1 and costs.saving(work, function) > least

    found: list[_Found] = []
    for function, own in placed.items():
        place = own[0][0].stack[own[0][1]]
        if any(use.is_work for use, _ in own) and _may_be_patched(place, import_path):
            options = [each for each in _candidates(place, own) if pays(each.candidate.work, function)]
            found += _best(options, costs)
    owners: dict[Use, _Found] = {}
    for each in found:
        for use in each.candidate.work:
            if use not in owners or _depth(use, each) < _depth(use, owners[use]):
                owners[use] = each
    chains: dict[HotKernel, list[Use]] = {}
    for each in found:
        function, work = function_of(each.place), each.candidate.work
        own_work = [use for use in work if owners[use] is each]
        taken = [kernel.fusable.chain.name for kernel in chains if kernel.fusable]
        taken += [file.stem.removeprefix("_fused") for file in Path(each.place.path).parent.glob("_fused_*")]
        fusable = Fusable(
            chain=moved(
                each.candidate,
                each.text,
                name_for(each.place.function, each.text, taken),
                each.place,
                each.names,
            ),
            operators=tuple(dict.fromkeys(use.seen.operator for use in work)),
            ended_by=tuple(each.candidate.ended_by[:MOST_OBSTACLES]),
            saving=max(0, costs.saving(own_work, function)) / total_us,
            is_inner=not pays(own_work, function),
        )
        time_us = sum(use.time_us for use in own_work)
        kernel = HotKernel(
            name=f"{each.place.function}:{each.candidate.lines[0]}",
            calls=calls_of(own_work, function),
            time_us=round(time_us, 3),
            share=time_us / total_us if costs.is_measured else None,
            fusable=fusable,
        )
        chains[kernel] = own_work
    return chains


def _may_be_patched(place: Place, import_path: Collection[str]) -> bool:
    """The patch imports its kernels from a file beside this one."""
    path = Path(place.path)
    if (place.package or path.stem).partition(".")[0] in sys.stdlib_module_names:
        return False
    return path.suffix == ".py" and (bool(place.package) or str(path.parent) in import_path)


def _candidates(place: Place, placed: Sequence[tuple[Use, int]]) -> Iterator[_Found]:
    with contextlib.suppress(
        OSError, ValueError, SyntaxError
    ):  # Not every frame has a source that we can read.
        text = read_text(Path(place.path))
        module = parse(text)
        functions, rebound = _functions_and_rebound_names(module)
        around = [
            each for each in functions if first_line_of(each) <= place.first_line <= (each.end_lineno or 0)
        ]
        function = around[-1] if around else None
        if not function or (first_line_of(function), function.name) != (
            place.first_line,
            place.function.split(".")[-1],
        ):
            return
        closure = {name for each in around[:-1] for name in flow.parameters_of(each) | bound_anywhere(each)}
        for candidate in Candidates(
            function, Reading(function, placed), closure | _constants(module, function)
        ):
            # A call that stays outside may assign to such a name, before or after the chain reads it.
            is_at_risk = (candidate.holes or candidate.staying) and any(
                flow.reads(each) & rebound for each in candidate.statements
            )
            if has_its_own_lines(candidate, text) and not is_at_risk:
                yield _Found(candidate, place, text, names_taken(function))


@functools.lru_cache(maxsize=32)
def _functions_and_rebound_names(module: ast.Module) -> tuple[list[Function], set[str]]:
    nodes = list(ast.walk(module))
    declared = (each for each in nodes if isinstance(each, ast.Global | ast.Nonlocal))
    functions = [each for each in nodes if isinstance(each, Function)]
    return functions, {name for each in declared for name in each.names}


def _constants(module: ast.Module, function: Function) -> set[str]:
    """The globals that a guard has to look at, as someone may change them."""
    assignments = (
        each for each in module.body if isinstance(each, ast.Assign | ast.AnnAssign) and each.value
    )
    assigned = {name for each in assignments for name in names_in(each, ast.Store)}
    callees = (each.func for each in ast.walk(function) if isinstance(each, ast.Call))
    return assigned - {each.id for each in callees if isinstance(each, ast.Name)}


def _best(options: Sequence[_Found], costs: Costs) -> list[_Found]:
    """No two share a line. Of two that save the same, the shorter wins.

    One that allocates also takes in the views before that, and so reads their tensors whole.
    """

    def merit(each: _Found) -> tuple[float, int, int, bool]:
        saving = costs.saving(each.candidate.work, function_of(each.place))
        return saving, each.candidate.leading, -len(each.candidate.lines), not each.candidate.expression

    chosen: list[_Found] = []
    for option in sorted(options, key=merit, reverse=True):
        if all(set(option.candidate.lines).isdisjoint(each.candidate.lines) for each in chosen):
            chosen.append(option)
    return sorted(chosen, key=lambda each: each.candidate.lines[0])


def _depth(use: Use, found: _Found) -> int:
    return next(
        depth for depth, place in enumerate(use.stack) if function_of(place) == function_of(found.place)
    )
