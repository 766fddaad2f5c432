"""Gives a call's index tensors other values. No guard can see those, so a patch must be right for any.

Each change keeps near what was recorded, so that an original which cannot take it stays within the fences.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from hyperloom.runtime.requests import Reindex, longer_length
from hyperloom.runtime.values import is_index
from hyperloom.runtime.worker.indices import ResizedCall

SMALL = 64
"""A larger value may be a length, whose limit is no axis of the call."""
MOST_HIGHER = 7


@dataclass(frozen=True)
class Contexts:
    """A list of slots in a pool, which offsets share out among the sequences."""

    place: int
    """The list's."""
    offsets: Any
    pool_rows: int
    """The fewest of any tensor that the list may point into."""


def reindexed(leaves: Sequence[Any], change: Reindex, seed: int) -> list[Any]:
    """Raises ValueError where the change does not suit the call."""
    after, old, generator = list(leaves), leaves[change.leaf], torch.Generator().manual_seed(seed)
    if change.how == "regrouped":
        after = _regrouped(leaves, "uneven", change.unit).after
    elif change.how == "negative" and _is_for_each_row(leaves, change.leaf):
        after[change.leaf] = _like(old, _negative(old))
    elif change.how == "padded" and old.dim() > 1 and old.shape[-1] > 2 and old.numel():
        after[change.leaf] = _like(old, _padded(old))
    elif change.how == "longer" and (contexts := _contexts_in(leaves, change.leaf)):
        after = _longer_context(leaves, contexts, generator)
    elif change.how in ("shuffled", "longer", "shorter", "higher"):
        after = _changed_alone(leaves, change, generator)
    pairs = [(one, other) for one, other in zip(leaves, after, strict=True) if is_index(one)]
    if all(one is other or torch.equal(one, other) for one, other in pairs):
        raise ValueError("it changes nothing")
    return after


def _changed_alone(leaves: Sequence[Any], change: Reindex, generator: Any) -> list[Any]:
    """The tables that describe the sequences and routes stay, and this one has to fit them."""
    after, old, call = list(leaves), leaves[change.leaf], _regrouped(leaves, "most", 1)
    new_tokens = call.new_tokens.get(change.leaf)
    if change.leaf in call.rebuilt and not (new_tokens and change.how == "longer"):
        raise ValueError("it describes sequences or routes, which change together")
    if change.how == "shuffled" and (old.dim() == 1 or old.shape[-1] > 2):
        after[change.leaf] = _like(old, old[..., torch.randperm(old.shape[-1], generator=generator)])
    elif change.how == "longer":
        after = _longer(leaves, change.leaf, generator)
    elif change.how == "shorter" and _is_for_each_row(leaves, change.leaf):
        after[change.leaf] = _like(old, _shorter(old, change.unit))
    elif change.how == "higher" and _is_for_each_row(leaves, change.leaf):
        after[change.leaf] = _like(old, _higher(old, leaves))
    if new_tokens:
        # No caller has a sequence that is shorter than its new tokens, and what it gives depends on the tile.
        after[change.leaf] = _like(old, after[change.leaf].maximum(old.new_tensor(new_tokens)))
    return after


def sequence_tables(leaves: Sequence[Any]) -> tuple[int, ...]:
    call = _at_its_size(leaves, "most", 1)
    with contextlib.suppress(ValueError):
        call.split_again()
    return tuple(sorted(call.rebuilt))


def _regrouped(leaves: Sequence[Any], spread: str, unit: int) -> ResizedCall:
    call = _at_its_size(leaves, spread, unit)
    for step in (call.route_again, call.split_again):
        with contextlib.suppress(ValueError):
            step()
    return call


def _at_its_size(leaves: Sequence[Any], spread: str, unit: int) -> ResizedCall:
    tokens = next((len(leaf) for leaf in leaves if isinstance(leaf, torch.Tensor) and leaf.dim()), 1) or 1
    return ResizedCall(leaves, list(leaves), {tokens: tokens}, spread, unit)


def _is_for_each_row(leaves: Sequence[Any], place: int) -> bool:
    """Whether it has one value for each token or sequence, as lengths and slots have."""
    own = leaves[place]
    others = (leaf for leaf in leaves if isinstance(leaf, torch.Tensor) and leaf.dim() and leaf is not own)
    return bool(own.numel() == 1 or (own.dim() == 1 and any(len(own) in leaf.shape[:2] for leaf in others)))


def _shorter(old: Any, unit: int) -> Any:
    values = old.flatten().tolist()
    runs = len(set(values))
    if values == sorted(values) and 1 < runs <= len(values) // 2:  # Owners in order: their borders move.
        return old.new_tensor([*values[unit:], *values[-1:] * min(unit, len(values))])
    new = [((value - 1) // unit - 1 | 1) * unit if value > unit else value for value in values]
    if runs == len(values) > len(set(new)):
        raise ValueError("distinct indices would meet")
    return old.new_tensor(new).view(old.shape)


def _higher(old: Any, leaves: Sequence[Any]) -> Any:
    """A small count or index that is the same in every row, so that no shuffle changes it.

    Any axis of the call may be what limits it, other than the rows and an inner axis of 1.
    """
    values = old.unique().tolist()
    if len(values) != 1 or not 0 <= values[0] < SMALL:
        return old
    shapes = (leaf.shape for leaf in leaves if isinstance(leaf, torch.Tensor))
    axes = (
        size for shape in shapes for axis, size in enumerate(shape) if size != (1 if axis else old.numel())
    )
    room = min(MOST_HIGHER, min((size for size in axes if size >= values[0]), default=0) - 1 - values[0])
    if room < 1:
        return old
    return old + 1 + torch.arange(old.numel(), device=old.device).view(old.shape) % room


def _negative(old: Any) -> Any:
    """Engines mark a padded token by -1."""
    new = old.flatten().clone()
    if len(new) > 1 and new[0] == 0 and bool((new[1:] > new[:-1]).all()) and new[-1] >= 2 * len(new):
        raise ValueError("these may be where sequences start")
    new[len(new) // 2] = -1
    return new.view(old.shape)


def _padded(old: Any) -> Any:
    """A token with too few keys to choose from has a -1 at the end of its row."""
    rows = old.reshape(-1, old.shape[-1]).clone()
    rows[len(rows) // 2, -1] = -1
    return rows.view(old.shape)


def _longer(leaves: Sequence[Any], place: int, generator: Any) -> list[Any]:
    """Lengths up to what a table of pages can hold, with pages from all over the pool."""
    lengths, after = leaves[place], list(leaves)
    tables = [at for at, leaf in enumerate(leaves) if is_index(leaf) and leaf.dim() == 2 and leaf.numel()]
    if lengths.dim() != 1 or not len(lengths) or not tables:
        return after
    table, longest = leaves[tables[0]], int(lengths.max())
    if longest < len(table) and len(lengths.unique()) == len(lengths):
        return after  # These choose the table's rows.
    pages = int(table.max()) + 1
    pools = [
        leaf for leaf in leaves if isinstance(leaf, torch.Tensor) and leaf.dim() > 1 and not is_index(leaf)
    ]
    pool = max((leaf for leaf in pools if len(leaf) >= pages), key=torch.numel, default=None)
    if pool is None or len(lengths) > len(table):
        return after
    most = min(table.shape[1] * (pool.shape[1] if table.shape[1] < len(pool) else 1), longer_length(longest))
    new = most - torch.randint(max(1, most // 2), lengths.shape, generator=generator)
    new[0] = most
    after[place] = _like(lengths, new)
    after[tables[0]] = _like(table, torch.randint(len(pool), table.shape, generator=generator))
    return after


def _contexts_in(leaves: Sequence[Any], place: int) -> Contexts | None:
    """Only in a list with room for as many slots again, which few tensors have by chance."""
    slots = leaves[place]
    rows = [
        len(leaf) for leaf in leaves if isinstance(leaf, torch.Tensor) and leaf.dim() and not is_index(leaf)
    ]
    for offsets in _tables(leaves).values() if rows and slots.dim() == 1 else ():
        used = int(offsets[-1])
        if not len(offsets) < used <= len(slots) // 2 or offsets[0] or offsets.diff().min() < 0:
            continue
        highest = int(slots[:used].max())
        pool = min((each for each in rows if each > highest), default=0)
        # Offsets that end with a tensor's rows share out those, unless it is a pool that is full.
        if pool and used != rows[0] and (used == pool or used not in rows):
            return Contexts(place, offsets, pool)
    return None


def _longer_context(leaves: Sequence[Any], contexts: Contexts, generator: Any) -> list[Any]:
    """The last sequence gets more slots from all over the pool, and whatever tells its length follows."""
    slots, offsets, tables = leaves[contexts.place], contexts.offsets, _tables(leaves)
    lengths, used, after = offsets.diff().cpu(), int(offsets[-1]), list(leaves)
    longest = int(lengths.max())
    more = min(len(slots) - used, longer_length(longest))
    rows = torch.randperm(contexts.pool_rows, generator=generator)
    after[contexts.place] = _like(slots, slots)
    after[contexts.place][used : used + more] = rows[torch.arange(more) % len(rows)]
    new_tokens = [
        each.diff().cpu() for each in tables.values() if len(each) == len(offsets) and each is not offsets
    ]
    # The list may hold the cached tokens alone, or the new ones too.
    forms = [lengths, *(lengths + sign * each for each in new_tokens for sign in (1, -1))]
    for place, table in tables.items():
        if table is offsets or any(len(table) == len(form) and (table.cpu() == form).all() for form in forms):
            after[place] = _like(table, table)
            after[place][-1] += more
    if any(each.max() == longest for each in new_tokens):
        return after
    return [int(lengths[-1]) + more if type(leaf) is int and leaf == longest else leaf for leaf in after]


def _tables(leaves: Sequence[Any]) -> dict[int, Any]:
    return {at: leaf for at, leaf in enumerate(leaves) if is_index(leaf) and leaf.dim() == 1 and len(leaf)}


def _like(old: Any, values: Any) -> Any:
    """With the same strides, which a guard pins."""
    return torch.empty_strided(old.shape, old.stride(), dtype=old.dtype, device=old.device).copy_(values)
