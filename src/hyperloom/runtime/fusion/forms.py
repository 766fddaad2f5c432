"""Finds by experiment which sizes of a recorded call are free, and the graph that holds for all of them.

Some axes get a prime for their length, and the chain is traced. If it runs the recorded operators, and two
sets of primes give one graph, those axes become a variable. This is a guess, which the judge then tests.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from hyperloom.runtime.fusion.graph import BATCH, Graph, UnknownSumError, with_sums
from hyperloom.runtime.fusion.guesses import Guess, Slot
from hyperloom.runtime.fusion.names import Leaf, leaves_in, tensor_names
from hyperloom.runtime.fusion.steering import Steering
from hyperloom.runtime.fusion.tracing import trace
from hyperloom.runtime.requests import Bound, ChainForm
from hyperloom.runtime.values import with_leaves
from hyperloom.runtime.wire import Chain

LENGTHS = ("tokens", "rows", "length")


def form_of(
    chain: Chain, arguments: Sequence[Any], call: Callable[[Any], Any], may_broadcast: bool
) -> ChainForm:
    """`arguments` are as `Reads.described` gives them, and `call` takes such."""
    leaves = list(leaves_in(chain.parameters, arguments))
    tensors = [place for place, leaf in enumerate(leaves) if isinstance(leaf.value, torch.Tensor)]
    experiment = _Experiment(leaves, tensor_names(chain, leaves, tensors), arguments, call)
    guess = Guess(leaves, tensors)
    graph, bounds = experiment.traced(guess, 0), tuple[Bound, ...]()
    own, tables = _outline(graph), experiment.tables() if may_broadcast else []
    for is_batch, options in experiment.hypotheses(tables):
        name = BATCH if is_batch else next((each for each in LENGTHS if each not in guess.recorded), "")
        wider = ({**dict.fromkeys(slots, name), **guess.variables} for slots in options if name)
        guesses = (Guess(leaves, tensors, each) for each in wider if name in each.values())
        found = (experiment.holding(each, own) for plain in guesses for each in experiment.forms(plain))
        graph, guess, bounds = next(filter(None, found), (graph, guess, bounds))
    inputs = {name: place for place, name in experiment.names.items()}
    broadcast: dict[str, tuple[int, ...]] = {
        experiment.names[place]: (0,) for place, _ in tables if guess.variables.get((place, 0)) == BATCH
    }
    return ChainForm(graph, inputs, guess.sizes, broadcast, bounds)


@dataclass(frozen=True)
class _Experiment:
    leaves: Sequence[Leaf]
    names: Mapping[int, str]
    arguments: Sequence[Any]
    call: Callable[[Any], Any]

    @property
    def given(self) -> dict[int, Any]:
        """What an object holds are weights, whose sizes stay."""
        return {
            place: self.leaves[place].value for place in self.names if not self.leaves[place].is_attribute
        }

    def tables(self) -> list[Slot]:
        """The first axes of tensors that the heads share, as of positions. The batch may share them too."""
        largest = max(self.given.values(), key=torch.numel, default=None)
        if largest is None or largest.ndim < 4:
            return []
        return [(place, 0) for place, each in self.given.items() if _is_a_table(each, largest)]

    def hypotheses(self, tables: list[Slot]) -> Iterator[tuple[bool, list[list[Slot]]]]:
        """For each variable: whether it is the batch, and the slots that may share it, likeliest first."""
        given = self.given
        axes = {
            (place, axis): size for place, each in given.items() for axis, size in enumerate(each.shape[:-1])
        }
        first = {slot: size for slot, size in axes.items() if slot[1] == 0 and given[slot[0]].ndim > 2}
        likely = {(place, axis) for place, each in given.items() for axis in _likely_lengths(each)}
        batch = first[max(first, key=lambda slot: given[slot[0]].numel())] if first else None
        likely -= {slot for slot in likely if slot[1] == 0 and axes[slot] == batch}
        # A single token's heads look like a length, but the largest tensor tells them apart.
        largest = max(given, key=lambda place: given[place].numel(), default=None)
        heads = {size for (place, axis), size in axes.items() if place == largest and axis}
        heads -= {axes[slot] for slot in likely if slot[0] == largest}
        for length in sorted({axes[slot] for slot in likely} - heads, reverse=True):
            equal: list[Slot] = [slot for slot, size in axes.items() if size == length]
            groups: list[list[Slot]] = [
                [each for each in equal if each in likely],
                [each for each in equal if each not in first],
                equal,
            ]
            # A mask or a table of positions has its tokens on its last axis.
            last: list[Slot] = [
                (place, each.ndim - 1) for place, each in given.items() if each.shape[-1:] == (length,)
            ]
            masks = [slot for slot in last if given[slot[0]].dtype == torch.bool]
            yield False, self._with_integers([groups[0] + masks, *groups, equal + last], length)
        if batch:
            equal = [slot for slot, size in axes.items() if size == batch and slot[1] == 0]
            usual: list[Slot] = [each for each in equal if each in first]
            yield True, self._with_integers([equal + tables, usual + tables, equal, usual], batch)

    def forms(self, guess: Guess) -> list[Guess]:
        """If a longer sequence comes with the free ones, the chain may cut it into those."""
        longest = max(
            (each.shape[axis] for each in self.given.values() for axis in _likely_lengths(each)), default=0
        )
        whole = guess.with_whole(longest)
        return [guess] if whole is guess else [guess, whole]

    def holding(self, guess: Guess, outline: Any) -> tuple[Graph, Guess, tuple[Bound, ...]] | None:
        """The guess comes back with the sums that it needs, and with its bounds."""
        try:
            while True:
                try:
                    graph, again = (self.traced(guess, turn) for turn in (0, 1))
                    is_alike = graph == again and _outline(graph) == outline
                    bounds = self.bounds(guess, graph) if is_alike else None
                    return None if bounds is None else (graph, guess, bounds)
                except UnknownSumError as error:
                    guess = guess.with_sum(error.terms)
        except torch.OutOfMemoryError:
            raise
        except Exception:  # The chain itself may refuse such sizes, in any way.
            return None

    def bounds(self, guess: Guess, graph: Graph) -> tuple[Bound, ...] | None:
        """None unless the primes' graph is also that of the way which the recorded call took."""
        primes = guess.primes(0)
        made, steering = self._at(guess, primes), Steering(primes, guess.sums, guess.recorded)
        for place in (each.leaf for each in guess.sizes if each.axis is None):
            made[place] = steering.marked(made[place])
        steered = self._trace(steering.watching()(self.call), made, primes, guess)
        if steered != graph or steering.has_lost_track:
            return None
        return tuple(dict.fromkeys(steering.bounds))

    def traced(self, guess: Guess, turn: int) -> Graph:
        primes = guess.primes(turn)
        return self._trace(self.call, self._at(guess, primes), primes, guess)

    def _trace(
        self, call: Callable[[Any], Any], made: list[Any], primes: Mapping[str, int], guess: Guess
    ) -> Graph:
        arguments = with_leaves(self.arguments, iter(made))
        inputs = {name: made[place] for place, name in self.names.items()}
        return trace(lambda: call(arguments), inputs, primes, guess.sums)

    def _at(self, guess: Guess, primes: Mapping[str, int]) -> list[Any]:
        """The leaves, at those sizes."""
        values = with_sums(primes, guess.sums)
        sizes = {(each.leaf, each.axis): each.size.at(values) for each in guess.sizes}
        made = []
        for place, leaf in enumerate(self.leaves):
            value: Any = sizes.get((place, None), leaf.value)
            if place in self.names:
                layout = [sizes.get((place, axis), size) for axis, size in enumerate(guess.numbers(place))]
                shape, strides = layout[: value.ndim], layout[value.ndim :]
                value = value.new_empty_strided(shape, strides)
                value.untyped_storage().fill_(0)
            made.append(value)
        return made

    def _with_integers(self, groups: Sequence[list[Slot]], size: int) -> list[list[Slot]]:
        """A length may be passed as a number too."""
        integers: list[Slot] = [
            (place, None)
            for place, leaf in enumerate(self.leaves)
            if type(leaf.value) is int and leaf.value == size and not leaf.is_attribute
        ]
        subsets = [integers, *([each] for each in integers[:4]), []]
        options = (tuple(group + tied) for group, tied in itertools.product(filter(None, groups), subsets))
        return [list(each) for each in dict.fromkeys(options)]


def _is_a_table(tensor: Any, largest: Any) -> bool:
    if tensor.ndim < 3 or tensor.shape[0] not in (1, largest.shape[0]):
        return False
    lengths, others = ([size for size in each.shape[1:-1] if size > 1] for each in (tensor, largest))
    return 0 < len(lengths) < len(others) and set(lengths) <= set(others)


def _likely_lengths(tensor: Any) -> set[int]:
    """Past the batch, the outermost axis in memory and the longest. The others count heads."""
    axes = [axis for axis in range(tensor.ndim > 2, tensor.ndim - 1) if tensor.shape[axis] > 1]
    return {max(axes, key=tensor.stride), max(axes, key=tensor.size)} if axes else set()


def _outline(graph: Graph) -> tuple[list[Any], list[int]]:
    """Its steps, and which results share memory, or share an input's. A later write may rely on that."""
    seen = [number for number, node in enumerate(graph.nodes) if node.operator == "input"]
    seen += [view.node for view in graph.result.views]
    return _steps(graph), [seen.index(each) for each in seen]


def _steps(graph: Graph) -> list[Any]:
    """Each with the steps that it reads, which the judge cannot tell apart where their values are equal.

    A layout with an axis of length 1 may need one copy less, and a `cat` of free lengths is a `join`.
    """
    steps, origins = list[Any](), list[int]()
    for node in graph.nodes:
        sources = [origins[each.view.node] for each in node.operands if each.view]
        if node.operator == "copy" and sources:
            origins.append(sources[0])
            continue
        origins.append(len(steps))
        call = node.operator, [each.constant for each in node.operands]
        steps.append(("cat" if node.operator in ("cat", "join") else call, node.dtype, sources))
    return [*steps, [origins[view.node] for view in graph.result.views]]
