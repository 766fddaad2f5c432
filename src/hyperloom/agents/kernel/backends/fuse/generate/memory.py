"""The tensors and the sizes that the launcher and its kernels share, and their names."""

from collections.abc import Iterable, Mapping

from hyperloom.agents.kernel.backends.fuse.generate.index import Index, MisfitError, memory_order
from hyperloom.agents.kernel.backends.fuse.generate.names import LAUNCH_OPTIONS, free_name
from hyperloom.runtime.fusion.graph import Graph, Size, UnfusableError


class Memory:
    def __init__(
        self, graph: Graph, function: str, stored: Iterable[int], broadcast: Mapping[str, tuple[int, ...]]
    ) -> None:
        self.graph, self.function = graph, function
        self._taken = {function}
        self.inputs = [number for number, node in enumerate(graph.nodes) if node.operator == "input"]
        self.broadcast = {number: broadcast.get(graph.nodes[number].name, ()) for number in self.inputs}
        self.tensors = {number: self.claim(graph.nodes[number].name) for number in self.inputs}
        sizes = [size for node in graph.nodes for size in node.shape + node.strides]
        variables = sorted({name for size in sizes for name in size.variables})
        self.variables = {
            name: self.claim(f"n_{name}" if name in LAUNCH_OPTIONS else name) for name in variables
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

    def kernel_name(self, root: int, kernels: int) -> str:
        middle = f"_{self.tensors[root]}" if kernels > 1 else ""
        return f"{self.function}{middle}_kernel"

    def spell(self, size: Size) -> str:
        factors = [self.variables[name] for name in size.variables]
        return " * ".join([*factors, str(size.factor)] if size.factor != 1 or not factors else factors)

    def address(self, number: int, index: Index) -> Index:
        """The index itself, unless an axis may be broadcast: then some strides are only known at run time."""
        node, axes = self.graph.nodes[number], self.broadcast.get(number)
        if not axes:
            return index
        loose = {name for axis in axes for name in node.shape[axis].variables}
        order = memory_order(node.shape, node.strides)
        passed = [axis for axis in order if axis in axes or loose & set(node.strides[axis].variables)]
        address = Index()
        for axis in reversed(order[order.index(passed[0]) :] if passed else []):
            try:
                place, index = index.divide(node.strides[axis])
            except MisfitError:
                raise UnfusableError(f"a view of {node.name} hides an axis that may be broadcast") from None
            address += place * (self._stride(number, axis) if axis in passed else node.strides[axis])
        return address + index

    def _stride(self, number: int, axis: int) -> Size:
        key = f"{number}.{axis}"
        if key not in self.strides:
            self.strides[key] = (number, axis)
            self.variables[key] = self.claim(f"{self.tensors[number]}_stride_{axis}")
        return Size(1, (key,))
