"""The tensors and the sizes that the launcher and its kernels share, and their names."""

import contextlib
import itertools
from collections.abc import Iterable, Mapping

from hyperloom.agents.kernel.backends.fuse.generate.index import Index, MisfitError, dense_part, memory_order
from hyperloom.agents.kernel.backends.fuse.generate.names import LAUNCH_OPTIONS, free_name, plain_name
from hyperloom.runtime.fusion.graph import Graph, Size, UnfusableError


class Memory:
    def __init__(
        self, graph: Graph, function: str, stored: Iterable[int], broadcast: Mapping[str, tuple[int, ...]]
    ) -> None:
        self.graph, self.function = graph, function
        self._taken, self._pointers = {function}, dict[int, str]()
        self.inputs = [number for number, node in enumerate(graph.nodes) if node.operator == "input"]
        self.broadcast = {number: broadcast.get(graph.nodes[number].name, ()) for number in self.inputs}
        self.tensors = {number: self.claim(graph.nodes[number].name) for number in self.inputs}
        sizes = [size for node in graph.nodes for size in node.shape + node.strides]
        variables = sorted({name for size in sizes for name in size.variables}.union(graph.sums))
        self.variables = {
            name: self.claim(f"n_{name}" if plain_name(name) in LAUNCH_OPTIONS else name)
            for name in variables
        }
        self.strides: dict[str, tuple[int, int]] = {}
        """Variables that stand for the stride of an input's axis."""
        returned = [view.node for view in graph.result.views]
        for number in (*returned, *stored):
            if number not in self.tensors:
                name = graph.nodes[number].name
                wishes = [name, f"{name}_out"] if name else ["out" if number in returned else "partial"]
                self.tensors[number] = self.claim(*wishes)

    def claim(self, *wishes: str) -> str:
        self._taken.add(name := free_name(self._taken, *wishes))
        return name

    def pointer(self, node: int) -> str:
        if node not in self._pointers:
            self._pointers[node] = self.claim(f"{self.tensors.get(node, 'partial')}_ptr")
        return self._pointers[node]

    def kernel_name(self, root: int, kernels: int) -> str:
        return self._own_name(
            f"{self.tensors[self.graph.home(root).node]}_kernel" if kernels > 1 else "kernel"
        )

    def function_name(self, root: int) -> str:
        home = self.graph.home(root).node
        part = "" if home == root else f"_part_{self.graph.parts(home).index(root) + 1}"
        return self._own_name(self.tensors[home] + part)

    def _own_name(self, ending: str) -> str:
        """The launcher's own underscores keep it apart from another's kernels."""
        lead = "_" * (len(self.function) - len(self.function.lstrip("_")))
        return lead + self.claim(f"{self.function}_{ending}")

    def spell(self, size: Size) -> str:
        factors = [self.variables[name] for name in size.variables]
        return " * ".join([*factors, str(size.factor)] if size.factor != 1 or not factors else factors)

    def address(self, number: int, index: Index) -> Index:
        """Strides that follow from the sizes are written out. The others are the kernel's arguments."""
        node, axes = self.graph.nodes[number], self.broadcast.get(number, ())
        loose = {name for axis in axes for name in node.shape[axis].variables}
        order = memory_order(node.shape, node.strides)
        needed = [axis for axis in order if axis in axes or loose & set(node.strides[axis].variables)]
        # These come from a larger tensor, of which this one is a part.
        given = [axis for axis in dense_part(node.shape, node.strides)[1] if is_aligned(node.strides[axis])]
        for passed in ({*needed, *given}, {*needed}):
            with contextlib.suppress(MisfitError):
                return self._with_strides(number, index, passed)
        raise UnfusableError(f"a view of {node.name} hides an axis that may be broadcast")

    def _with_strides(self, number: int, index: Index, passed: set[int]) -> Index:
        node, address = self.graph.nodes[number], Index()
        order = memory_order(node.shape, node.strides)
        for axis in reversed(list(itertools.dropwhile(lambda axis: axis not in passed, order))):
            place, index = index.divide(node.strides[axis])
            address += place * (self._stride(number, axis) if axis in passed else node.strides[axis])
        return address + index

    def _stride(self, number: int, axis: int) -> Size:
        key = f"{number}.{axis}"
        if key not in self.strides:
            self.strides[key] = (number, axis)
            self.variables[key] = self.claim(f"{self.tensors[number]}_stride_{axis}")
        return Size(1, (key,))


def is_aligned(stride: Size) -> bool:
    """Triton notes of an argument only whether 16 divides it, and must know that to vectorise."""
    return stride.factor % 16 == 0
