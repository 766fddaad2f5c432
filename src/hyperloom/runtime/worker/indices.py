"""Makes the index tensors of a resized call fit it. Their roles are told from their recorded values."""

import itertools
import math
import operator
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from hyperloom.runtime.values import is_index

ROUTE_BLOCKS = (512, 256, 128, 64, 32, 16, 8, 4, 2)
LONGEST_TABLE = 1 << 21
"""A longer one is a pool of slots, and has none of these roles."""


def with_valid_indices(
    before: Sequence[Any], after: Sequence[Any], changes: Mapping[int, int], spread: str
) -> list[Any]:
    """`changes` gives each resized axis length its new value. The token count comes first."""
    call = ResizedCall(before, list(after), changes, spread)
    if changes and spread != "untouched":
        call.route_again()
        call.split_again()
        call.add_prefixes()
        call.point_again()
    return call.after


@dataclass(frozen=True)
class Routes:
    """A mixture of experts' routes, sorted by expert and padded to whole blocks. The fields are places."""

    table: int
    owners: int
    """The expert of each block."""
    used: int | None
    """How much of the table is in use."""
    block: int
    count: int
    """The number of routes, which also pads the table."""


class ResizedCall:
    def __init__(
        self, before: Sequence[Any], after: list[Any], changes: Mapping[int, int], spread: str, unit: int = 1
    ) -> None:
        self.before, self.after, self._changes, self._spread = before, after, changes, spread
        self._tables: dict[int, list[int]] = {
            place: leaf.tolist()
            for place, leaf in enumerate(before)
            if is_index(leaf) and leaf.dim() == 1 and 0 < len(leaf) <= LONGEST_TABLE
        }
        self._done: set[int] = set()
        self._with_prefixes: set[int] = set()
        self.new_tokens: dict[int, tuple[int, ...]] = {}
        """For each table that may hold whole lengths, with the cached prefixes. It may grow alone."""
        self._unit = unit

    @property
    def rebuilt(self) -> set[int]:
        """The places of the tables that can only change together."""
        return self._done - self._with_prefixes

    def route_again(self) -> None:
        routes, (old, new) = next(self._routes(), None), next(iter(self._changes.items()))
        if not routes or routes.count % old:
            return
        block, count, owners = routes.block, routes.count // old * new, self._tables[routes.owners]
        table = self._tables[routes.table]
        in_use = table if routes.used is None else table[: self._tables[routes.used][0]]
        expert_of = {route: owners[place // block] for place, route in enumerate(in_use)}
        by_expert = defaultdict(list)
        busiest = max(expert_of.values())
        for route in range(count):
            # Uneven routes go to the experts of the routes at their squares, which favours a few.
            like = route * route % routes.count // 2 if self._spread == "uneven" else route % routes.count
            by_expert[busiest if self._spread == "least" else expert_of[like]].append(route)
        ids, experts = list[int](), list[int]()
        for expert, own in sorted(by_expert.items()):
            ids += own + [count] * (-len(own) % block)
            experts += [expert] * -(-len(own) // block)
        length = used = len(ids)
        if self._spread == "usual":
            length += (len(table) - len(in_use)) // block * block
        elif self._spread == "uneven":
            if used > len(table) or (routes.used is None and used < len(table)):
                raise ValueError("the table has no room for other routes")
            length = len(table)
        elif self._spread == "most":
            # Engines make the table as long as it could ever be, which need not be whole blocks.
            length = 2 * max(length, len(table), (busiest + 1) * block) // block * block
            length += 0 if routes.used is None else 1
        self._set(routes.table, ids + [count] * (length - used))
        blocks = len(owners) if length == len(table) else -(-length // block)
        self._set(routes.owners, experts + experts[-1:] * (blocks - len(experts)))
        if routes.used is not None:
            self._set(routes.used, [used])

    def split_again(self) -> None:
        """Sequences, given by their lengths, their starts or their offsets, and the longest's length."""
        for lengths, sequences in dict(self._sequences()).items():
            total = self._changes.get(sum(lengths), sum(lengths))
            if (total, sequences, self._spread) == (sum(lengths), len(lengths), "usual"):
                continue
            if not min(lengths) and total == sum(lengths):
                continue  # Flags, whose sum is a size by chance.
            new = _split(total, sequences, self._spread, self._unit)
            for place, table in self._tables.items():
                if place in self._done:
                    continue
                forms = zip(_forms(lengths), _forms(new), strict=True)
                if form := next((form for old, form in forms if old == table), None):
                    self._set(place, form)
                    if form == new and _forms(lengths)[1] in self._tables.values():
                        self.new_tokens[place] = lengths  # Beside offsets, which tell the new tokens too.
                elif _is_no_shorter(table, lengths):
                    self._with_prefixes.add(place)
                    self.new_tokens[place] = lengths
                    self._set(place, list(map(max, self.after[place].tolist(), new)))
            for place, leaf in enumerate(self.before):
                if type(leaf) is int and leaf == self.after[place] == max(lengths) > 1:
                    self.after[place] = max(new)

    def add_prefixes(self) -> None:
        """An empty list of slots that has grown points into the pool, and offsets of all 0 share it out."""
        for place, (old, new) in enumerate(zip(self.before, self.after, strict=True)):
            if not is_index(old) or old.numel() or not new.numel():
                continue
            pools = (leaf for leaf in self.before if isinstance(leaf, torch.Tensor) and not is_index(leaf))
            rows = len(max(pools, key=torch.numel))
            self._set(place, [(rows - 1 - 3 * slot) % rows for slot in range(len(new))])
            offsets = [other for other, table in self._tables.items() if len(table) > 1 and not any(table)]
            if not offsets:
                raise ValueError("nothing would lead the kernel to these slots")
            for other in offsets:
                lengths = _split(len(new), len(self.after[other]) - 1, self._spread, 1)
                self._set(other, [0, *itertools.accumulate(lengths)])

    def point_again(self) -> None:
        """Indices stay inside what they may point into, and distinct ones stay distinct."""
        rows = [
            (len(old), len(new))
            for old, new in zip(self.before, self.after, strict=True)
            if isinstance(old, torch.Tensor) and old.dim() and not is_index(old)
        ]
        for place, (old, new) in enumerate(zip(self.before, self.after, strict=True)):
            if not is_index(old) or not old.numel() or place in self._done:
                continue
            largest = int(old.max())
            bounds = [pair for pair in rows if pair[0] > largest]
            # Of equally long tensors, one that kept its length is a pool.
            bound = min(bounds, key=lambda pair: (pair[0], pair[0] != pair[1]))[1] if bounds else None
            table = self._tables.get(place, [])
            if new is not old and len(table) == len(set(table)) > 1 and min(table) >= 0:
                self._set(place, _distinct(table, len(new), bound))
            elif bound is not None and bound <= largest:
                self.after[place] = torch.where(new < bound, new, new % bound)

    def _routes(self) -> Iterator[Routes]:
        counters: list[int | None] = [place for place, table in self._tables.items() if len(table) == 1]
        for (place, table), used in itertools.product(self._tables.items(), [*counters, None]):
            in_use = table if used is None else table[: max(0, self._tables[used][0])]
            if used is not None and len(in_use) != self._tables[used][0]:
                continue
            seen = Counter(in_use)
            count = next(route for route in itertools.count() if seen[route] != 1)
            if count == len(in_use) and count % next(iter(self._changes)):
                count -= 1  # One place of padding looks like one more route.
            if count < 2 or min(in_use) < 0 or len(seen) > count + 1:
                continue
            if table == [0, 1]:
                continue  # The offsets of a single token.
            for (other, owners), block in itertools.product(self._tables.items(), ROUTE_BLOCKS):
                is_each_blocks = len(owners) in (len(table) // block, -(-len(table) // block))
                is_padded_at_ends = all(route < count for route in in_use[::block]) or used is None
                if (
                    other not in (place, used)
                    and is_each_blocks
                    and is_padded_at_ends
                    and not len(in_use) % block
                ):
                    yield Routes(place, other, used, block, count)

    def _sequences(self) -> Iterator[tuple[tuple[int, ...], int]]:
        """The recorded lengths of each set of sequences, and how many there are now."""
        sizes = {size for leaf in self.before if isinstance(leaf, torch.Tensor) for size in leaf.shape[:2]}
        for place, table in self._tables.items():
            if place in self._done or min(table) < 0:
                continue
            steps = tuple(last - first for first, last in itertools.pairwise(table))
            is_rising = bool(steps) and table[0] == 0 < table[-1] and min(steps) >= 0
            if is_rising and (table[-1] in sizes or len(steps) in self._changes):
                yield steps, len(self.after[place]) - 1
            elif sum(table) in sizes and sum(table) > len(table):
                yield tuple(table), len(self.after[place])

    def _set(self, place: int, values: Sequence[int]) -> None:
        self.after[place] = self.before[place].new_tensor(values)
        self._done.add(place)


def _forms(lengths: Sequence[int]) -> list[list[int]]:
    offsets = [0, *itertools.accumulate(lengths)]
    return [list(lengths), offsets, offsets[:-1]]


def _is_no_shorter(table: Sequence[int], lengths: Sequence[int]) -> bool:
    return len(table) == len(lengths) and all(map(operator.ge, table, lengths))


def _split(total: int, count: int, spread: str, unit: int) -> list[int]:
    """Uneven lengths, as round as the total is, so that they meet the tiles as it does."""
    if not 0 < count <= total:
        raise ValueError(f"{total} tokens do not make {count} sequences")
    if spread == "most":
        return [1] * (count - 1) + [total - count + 1]
    if spread == "least":
        return [total // count + (number < total % count) for number in range(count)]
    if spread == "uneven":
        lengths = [
            (max(1, total // count // unit - 1 - number % 3 * 2) - 1 | 1) * unit
            for number in range(count - 1)
        ]
        if sum(lengths) >= total:
            raise ValueError(f"{total} tokens do not make {count} sequences of {unit}")
        return [*lengths, total - sum(lengths)]
    unit = math.gcd(total, 1 << (total // count).bit_length() - 1)
    spare = total // unit - count
    shares = [number % 3 + 1 for number in range(count)]
    units = [1 + spare * share // sum(shares) for share in shares]
    units[-1] += total // unit - sum(units)
    return [unit * length for length in units]


def _distinct(table: Sequence[int], length: int, bound: int | None) -> list[int]:
    """Values just below the largest come first: they are as valid if they are lengths, and not indices."""
    limit, taken = max(table) + 1 if bound is None else bound, set(table)
    below = range(min(max(table), limit - 1), -1, -1)
    unused = (value for value in itertools.chain(below, range(max(table) + 1, limit)) if value not in taken)
    values = list(
        itertools.islice(itertools.chain((value for value in table if value < limit), unused), length)
    )
    if len(values) < length and bound is not None:
        raise ValueError(f"{bound} rows have no room for {length} distinct indices")
    return list(itertools.islice(itertools.cycle(values), length))
