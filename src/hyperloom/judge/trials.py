"""The calls, at a case's recorded sizes, that a finalist meets and no backend has seen."""

import dataclasses
from collections.abc import Iterator

from hyperloom.judge.domains.patterns import call_of, is_index, leaves, shape_of
from hyperloom.runtime.requests import NewScalar, Reindex, Trial
from hyperloom.runtime.wire import Case, Scalar

MOST_UNITS, MOST_TABLES, MOST_SCALARS = 3, 8, 12


def other_values(case: Case, sighted: Trial, seed: int, on_gpu: bool) -> Iterator[Trial]:
    yield from (Trial("refilled", seed), Trial("random", seed), Trial("large"), Trial("small"))
    if not on_gpu and (case.callee.is_triton or case.callee.chain):
        yield dataclasses.replace(sighted, is_reversed=True)
    if case.callee.kind != "launch":
        yield Trial("rotated", seed, layout="aliased")


def other_indices(case: Case, values: Trial) -> Iterator[Trial]:
    """Lengths and boundaries meet each of the shipped tiles an odd number of times."""
    tables = [place for place, leaf in enumerate(leaves(call_of(case, False))) if is_index(leaf)][
        :MOST_TABLES
    ]
    tiles = {each for each in case.launch.constexprs.values() if type(each) is int and each > 2}
    units = [1, *sorted(tile for tile in tiles if tile.bit_count() == 1)[:MOST_UNITS]]
    changes = [Reindex("regrouped", place, unit) for place in tables[:1] for unit in units]
    for place in tables:
        changes += [Reindex("shuffled", place), Reindex("longer", place), Reindex("negative", place)]
        changes += [Reindex("higher", place), *(Reindex("shorter", place, unit) for unit in units)]
        if case.callee.is_triton and not case.callee.picker:  # In torch or C++, a -1 may end the process.
            changes.append(Reindex("padded", place))
    return (dataclasses.replace(values, reindex=change) for change in changes)


def what_a_guard_pins(case: Case, sighted: Trial) -> Iterator[Trial]:
    """Strides and scalars. A bare launch has its strides and sizes among its integers."""
    found = leaves(call_of(case, False))
    is_bare = case.callee.kind == "launch"
    if not is_bare:
        yield dataclasses.replace(sighted, layout="stepped")
    if not is_bare and any(len(leaf.shape) > 1 for leaf in found):
        yield dataclasses.replace(sighted, layout="padded")
        yield dataclasses.replace(sighted, layout="transposed")
    sizes = {size for leaf in found for size in shape_of(leaf)}
    # Beside index tensors, an integer may say how those were made, which no original checks.
    takes_integers = not is_bare and not any(map(is_index, found))
    others: list[tuple[int, Scalar]] = []
    for place, leaf in enumerate(found):
        if leaf.kind == "plain" and isinstance(leaf.value, bool):
            others.append((place, not leaf.value))
        elif leaf.kind == "plain" and isinstance(leaf.value, float):
            others.append((place, leaf.value * 0.75 if leaf.value else 0.5))
        elif leaf.size and leaf.size.factor not in sizes and takes_integers:
            value = leaf.size.factor
            others += [(place, each) for each in sorted({value + 1, value // 2} - {0, value})]
    for place, other in others[:MOST_SCALARS]:
        yield dataclasses.replace(sighted, scalar=NewScalar(place, other))
