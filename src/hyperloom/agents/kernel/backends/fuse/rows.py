"""The calls that one fused kernel is meant to serve. The judge tests that claim."""

import functools
import math
from dataclasses import dataclass

from hyperloom.judge.domains.chains import bounded
from hyperloom.judge.domains.patterns import by_parameter, call_of, leaves, with_sizes
from hyperloom.records.domain import Domain, Size, SizeRange
from hyperloom.runtime.fusion import graph
from hyperloom.runtime.requests import ChainForm
from hyperloom.runtime.wire import Case

MOST_ELEMENTS = {True: 1 << 28, False: 1 << 16}
"""Of any tensor of a chain, with a GPU and in the interpreter. The judge has to try that size."""
ROOM_TO_GROW = 2
"""Past a recorded call that is larger still."""
LARGEST_OFFSET = (1 << 31) - 1


@dataclass(frozen=True)
class Row:
    case: Case
    form: ChainForm
    is_measured: bool
    least_share: float = 0
    """Of the recorded call's size, below which the shipped operators are launched sooner."""

    @functools.cached_property
    def recorded(self) -> dict[str, int]:
        call, found = call_of(self.case, self.is_measured), dict[str, int]()
        for each in self.form.sizes:
            for length in leaves(call)[each.leaf].shape[each.axis :][:1] if each.axis is not None else ():
                found |= {name: max(length.factor, found.get(name, 1)) for name in each.size.variables}
        return graph.with_sums(found, self.form.graph.sums)

    @functools.cached_property
    def domain(self) -> Domain:
        loose = {
            (self.form.inputs[name], axis) for name, axes in self.form.broadcast.items() for axis in axes
        }
        sizes = {
            (each.leaf, each.axis): Size(
                factor=each.size.factor, variables=each.size.variables, or_one=(each.leaf, each.axis) in loose
            )
            for each in self.form.sizes
        }
        call = with_sizes(call_of(self.case, self.is_measured), sizes)
        limits, recorded = self._limits(), self.recorded
        sums = {
            name: tuple(Size(factor=each.factor, variables=each.variables) for each in terms)
            for name, terms in self.form.graph.sums.items()
        }
        totals = {names: math.prod(recorded[name] for name in names) for names in limits}
        largest = max(limits, key=lambda names: (len(names), totals[names]), default=())
        spans = {names: SizeRange(low=1, high=high) for names, high in limits.items()}
        if largest:
            low = math.ceil(self.least_share * totals[largest])
            spans[largest] = SizeRange(low=max(1, low), high=limits[largest])
        ranges = {
            name: SizeRange(
                low=spans[name,].low if (name,) in spans else 1,
                high=min(high for names, high in limits.items() if name in names),
            )
            for name in sorted(recorded.keys() - sums.keys())
        }
        products = tuple(
            Size(variables=names, within=span)
            for names, span in spans.items()
            if len(names) > 1 or names[0] in sums
        )
        widest = Domain(arguments=by_parameter(self.case, call), sizes=ranges, sums=sums, products=products)
        return bounded(widest, self.form.bounds)

    def _limits(self) -> dict[tuple[str, ...], int]:
        """For each product of variables that is the size of some tensor, or the span of one in memory."""
        recorded, limits = self.recorded, dict[tuple[str, ...], int]()
        for node in self.form.graph.nodes:
            spans = [size * stride for size, stride in zip(node.shape, node.strides, strict=True)]
            # An empty tensor may be the only one with some variable.
            count = graph.product(size for size in node.shape if size.factor)
            for size in (each for each in (count, *spans) if each.variables):
                most = max(MOST_ELEMENTS[self.is_measured], ROOM_TO_GROW * size.at(recorded))
                limit = min(most, LARGEST_OFFSET) // size.factor
                limits[size.variables] = min(limit, limits.get(size.variables, limit))
        return limits
