"""The same programs in another order: the longest first, or near those that read the same data."""

import ast
import functools
from collections.abc import Iterator

from hyperloom.agents.kernel.backends.tune.rewrites import programs
from hyperloom.agents.kernel.backends.tune.rewrites.rewrite import (
    KernelCopy,
    Rewrite,
    Subject,
    multiplies,
    switch,
)
from hyperloom.agents.kernel.backends.tune.space.knobs import Knob
from hyperloom.agents.kernel.backends.tune.space.usage import called, dependence

BAND = "BAND"
CHIPLETS = {"gfx942": 8, "gfx950": 8}
"""The hardware deals programs out to these in turn, and each has an L2 of its own."""


def offer_reversal(subject: Subject) -> Iterator[Rewrite]:
    """Where a loop grows with a program's id, as under a causal mask, the last programs run longest."""
    if not programs.can_renumber(subject):
        return
    loops = [node.iter for node in ast.walk(subject.kernel) if isinstance(node, ast.For)]
    for axis in programs.used_axes(subject):
        grows = dependence(
            subject.kernel, functools.partial(_is_id, axis), lambda node: called(node) == "load"
        )
        if any(map(grows, loops)):
            yield Rewrite(switch(f"REVERSE_{axis}"), functools.partial(_reversed, axis=axis))


def offer_locality(subject: Subject) -> Iterator[Rewrite]:
    if not programs.can_renumber(subject):
        return
    grid, target = subject.launch.grid, subject.target
    if programs.used_axes(subject)[:2] == [0, 1]:
        is_promising = min(grid[:2]) > 1 and grid[0] * grid[1] > target.compute_units
        yield Rewrite(Knob(BAND, (0, 1, 2, 4, 8, 16, 32), first=4), _in_bands, is_promising=is_promising)
    if target.arch in CHIPLETS:
        by_chiplet = functools.partial(_by_chiplet, chiplets=CHIPLETS[target.arch])
        shares_data = any(map(multiplies, (subject.kernel, *subject.helpers)))
        yield Rewrite(switch("BY_XCD"), by_chiplet, is_promising=shares_data)


def _is_id(axis: int, node: ast.AST) -> bool:
    return programs.axis_of(node) == axis


def _reversed(draft: KernelCopy, axis: int) -> KernelCopy:
    programs.renumber(draft, {axis: f"(tl.num_programs({axis}) - 1 - tl.program_id({axis}))"}, {})
    return draft.edited()


def _in_bands(draft: KernelCopy) -> KernelCopy:
    turn, top, height, row, column = map(draft.fresh, ("turn", "band_top", "band_height", "id_0", "id_1"))
    programs.renumber(draft, {0: row, 1: column}, {})
    draft.prepend(
        f"# Programs start in bands of {BAND} rows, so that those that run together share data in the L2.",
        f"{turn} = tl.program_id(1) * tl.num_programs(0) + tl.program_id(0)",
        f"{top} = {turn} // ({BAND} * tl.num_programs(1)) * {BAND}",
        f"{height} = tl.minimum(tl.num_programs(0) - {top}, {BAND})",
        f"{turn} -= {top} * tl.num_programs(1)",
        f"{row}, {column} = {top} + {turn} % {height}, {turn} // {height}",
    )
    return draft.edited()


def _by_chiplet(draft: KernelCopy, chiplets: int) -> KernelCopy:
    turn, total, xcd, row, column = map(draft.fresh, ("place", "places", "xcd", "place_0", "place_1"))
    programs.renumber(draft, {0: row, 1: column}, {})
    share = f"{xcd} * ({total} // {chiplets}) + tl.minimum({xcd}, {total} % {chiplets})"
    draft.prepend(
        "# Each XCD gets a run of neighbouring programs, which share data in its L2.",
        f"{turn} = tl.program_id(1) * tl.num_programs(0) + tl.program_id(0)",
        f"{total}, {xcd} = tl.num_programs(0) * tl.num_programs(1), {turn} % {chiplets}",
        f"{turn} = {share} + {turn} // {chiplets}",
        f"{row}, {column} = {turn} % tl.num_programs(0), {turn} // tl.num_programs(0)",
    )
    return draft.edited()
