"""Finds by experiment which sizes of a recorded call are free, and the graph that holds for all of them.

Some axes get a prime for their length, and the chain is traced. If it runs the recorded operators, and two
sets of primes give one graph, those axes become a variable. This is a guess, which the judge then tests.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from hyperloom.runtime.fusion.graph import BATCH, ONE, ZERO, Graph, Size, UnfusableError
from hyperloom.runtime.fusion.names import Leaf, leaves_in, tensor_names
from hyperloom.runtime.fusion.steering import Steering
from hyperloom.runtime.fusion.tracing import trace
from hyperloom.runtime.requests import Bound, ChainForm, FreeSize
from hyperloom.runtime.values import with_leaves
from hyperloom.runtime.wire import Chain

PRIMES = (7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 53, 59, 61)
LENGTHS = ("tokens", "rows", "length")
Slot = tuple[int, int | None]
"""A leaf's place, and an axis. An integer has none."""


def form_of(
    chain: Chain, arguments: Sequence[Any], call: Callable[[Any], Any], may_broadcast: bool
) -> ChainForm:
    """`arguments` are as `Reads.described` gives them, and `call` takes such."""
    leaves = list(leaves_in(chain.parameters, arguments))
    tensors = [place for place, leaf in enumerate(leaves) if isinstance(leaf.value, torch.Tensor)]
    experiment = _Experiment(leaves, tensor_names(chain, leaves, tensors), arguments, call)
    graph, variables = experiment.traced({}, ()), dict[Slot, str]()
    steps, names = _steps(graph), iter(LENGTHS)
    tables = experiment.tables() if may_broadcast else []
    for is_batch, options in experiment.hypotheses(tables):
        name = BATCH if is_batch else next(names, None)
        for slots in options if name else ():
            wider = dict.fromkeys(slots, name or "") | variables
            if name in wider.values() and (found := experiment.holding(wider, steps)):
                graph, variables = found, wider
                break
    inputs = {name: place for place, name in experiment.names.items()}
    broadcast: dict[str, tuple[int, ...]] = {
        experiment.names[place]: (0,) for place, _ in tables if variables.get((place, 0)) == BATCH
    }
    sizes = tuple(experiment.free_sizes(variables))
    return ChainForm(graph, inputs, sizes, broadcast, experiment.bounds(variables))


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
        for length in sorted({axes[slot] for slot in likely}, reverse=True):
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
            yield False, self._with_integers([*groups, equal + last], length)
        if batch:
            equal = [slot for slot, size in axes.items() if size == batch and slot[1] == 0]
            usual: list[Slot] = [each for each in equal if each in first]
            yield True, self._with_integers([equal + tables, usual + tables, equal, usual], batch)

    @property
    def primes(self) -> list[int]:
        numbers = [number for each in self.leaves for number in _numbers(each.value) if number]
        return [prime for prime in PRIMES if all(number % prime for number in numbers)]

    def holding(self, variables: Mapping[Slot, str], steps: Any) -> Graph | None:
        try:
            graph, again = (self.traced(variables, self.primes[start::2]) for start in (0, 1))
        except torch.OutOfMemoryError:
            raise
        except Exception:  # The chain itself may refuse such sizes, in any way.
            return None
        return graph if graph == again and _steps(graph) == steps else None

    def bounds(self, variables: Mapping[Slot, str]) -> tuple[Bound, ...]:
        recorded: dict[str, int] = {}
        for (place, axis), name in variables.items():  # An axis that is broadcast has the length 1.
            recorded[name] = max(recorded.get(name, 1), _numbers(self.leaves[place].value)[axis or 0])
        values, made = self._at(variables, self.primes[::2])
        steering = Steering(values, recorded)
        for place in (place for place, axis in variables if axis is None):
            made[place] = steering.marked(made[place])
        try:
            with torch.no_grad(), steering.watching():
                self.call(with_leaves(self.arguments, iter(made)))
        except Exception:  # The recorded call's way may not suit the primes.
            steering.pin(tuple(recorded))
        return tuple(dict.fromkeys(steering.bounds))

    def traced(self, variables: Mapping[Slot, str], primes: Sequence[int]) -> Graph:
        values, made = self._at(variables, primes)
        arguments = with_leaves(self.arguments, iter(made))
        inputs = {name: made[place] for place, name in self.names.items()}
        return trace(lambda: self.call(arguments), inputs, values)

    def _at(self, variables: Mapping[Slot, str], primes: Sequence[int]) -> tuple[dict[str, int], list[Any]]:
        """The value of each variable, and the leaves at those sizes."""
        names = list(dict.fromkeys(variables.values()))
        values = dict(zip(names, primes[: len(names)], strict=True))
        sizes = {(each.leaf, each.axis): each.size.at(values) for each in self.free_sizes(variables)}
        made = []
        for place, leaf in enumerate(self.leaves):
            value: Any = sizes.get((place, None), leaf.value)
            if place in self.names:
                layout = [sizes.get((place, axis), size) for axis, size in enumerate(_numbers(value))]
                shape, strides = layout[: value.ndim], layout[value.ndim :]
                value = value.new_empty_strided(shape, strides)
                value.untyped_storage().fill_(0)
            made.append(value)
        return values, made

    def free_sizes(self, variables: Mapping[Slot, str]) -> Iterator[FreeSize]:
        for place in dict.fromkeys(place for place, _ in variables):
            if place not in self.names:
                yield FreeSize(place, None, Size(1, (variables[place, None],)))
                continue
            tensor = self.leaves[place].value
            shape = [
                Size(1, (variables[place, axis],)) if (place, axis) in variables else Size(size)
                for axis, size in enumerate(tensor.shape)
            ]
            for axis, size in enumerate((*shape, *_strides(tensor, shape))):
                yield FreeSize(place, axis, size)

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


def _strides(tensor: Any, shape: Sequence[Size]) -> list[Size]:
    """Those inside the innermost free axis stay. From there on, the axes must be dense."""
    strides, reach, recorded_reach = [ZERO] * tensor.ndim, ONE, 1
    axes = [
        axis
        for axis, size in enumerate(shape)
        if size != ONE and (tensor.stride(axis) or tensor.shape[axis] == 1)
    ]
    for axis in sorted(axes, key=lambda axis: tensor.stride(axis) if tensor.shape[axis] > 1 else math.inf):
        stride = tensor.stride(axis)
        if not reach.variables:
            strides[axis] = Size(max(stride, recorded_reach) if tensor.shape[axis] == 1 else stride)
        elif stride == recorded_reach or tensor.shape[axis] == 1:
            strides[axis] = reach
        else:
            raise UnfusableError("a free axis is a part of a longer one")
        reach, recorded_reach = strides[axis] * shape[axis], stride * tensor.shape[axis]
    return strides


def _numbers(value: Any) -> list[int]:
    if isinstance(value, torch.Tensor):
        return [*value.shape, *value.stride()]
    return [value] if type(value) is int else []


def _steps(graph: Graph) -> list[Any]:
    """A layout with an axis of length 1 may need one copy less."""
    return [
        (node.operator, node.dtype, [each.constant for each in node.operands])
        for node in graph.nodes
        if node.operator != "copy" or not node.operands[0].view
    ]
