"""The function that allocates, launches, and returns what the chain returned.

It runs on an eager host's hot path, so it does little, and calls nothing of Triton's but the launch.
"""

import math
from collections.abc import Container, Iterable, Sequence

from hyperloom.agents.kernel.backends.fuse.generate.index import dense_part
from hyperloom.agents.kernel.backends.fuse.generate.kernel import Kernel
from hyperloom.agents.kernel.backends.fuse.generate.memory import Memory
from hyperloom.agents.kernel.backends.fuse.generate.statements import INDENT, wrapped
from hyperloom.runtime.fusion.graph import ONE, Node, Result, Size, UnfusableError, View, product


def write_launcher(
    name: str, kernels: Sequence[Kernel], memory: Memory, pairs: Container[int]
) -> tuple[str, tuple[str, ...]]:
    """Its text, and the inputs that it takes. `pairs` are those that arrive as complex tensors."""
    _check_broadcasts(memory)
    launcher = _Launcher(memory, kernels)
    body = [launcher.allocation(number) for number in memory.tensors if number not in memory.inputs]
    body += [launcher.launch(kernel) for kernel in kernels]
    result = memory.graph.result
    if result.kind == "tuple" and len(result.items) > 1:
        items = [launcher.result(each) for each in result.items]
        text = wrapped(f"{INDENT}return (", items, ")")
        body.append(text if "\n" in text else f"{INDENT}return {', '.join(items)}")
    else:
        body.append(f"{INDENT}return {launcher.result(result)}")
    body = [*launcher.sizes(), *body]
    inputs = [number for number in memory.inputs if number in launcher.used]
    signature = wrapped(f"def {name}(", [memory.tensors[number] for number in inputs], "):")
    floats = [memory.tensors[number] for number in inputs if number in pairs]
    body = [*(f"{INDENT}{each} = torch.view_as_real({each})" for each in floats), *body]
    return "\n".join([signature, *body]), tuple(memory.graph.nodes[number].name for number in inputs)


class _Launcher:
    def __init__(self, memory: Memory, kernels: Sequence[Kernel]) -> None:
        self.memory, self.nodes = memory, memory.graph.nodes
        self.used = {number for kernel in kernels for number in kernel.tensors}
        self.variables = {name for each in kernels for name in each.variables + product(each.rows).variables}
        self.layouts = {number: self._layout(number) for number in memory.tensors}

    def _layout(self, number: int) -> View:
        """A new tensor is allocated as the result has it, which saves a view."""
        node = self.nodes[number]
        views = [view for view in self.memory.graph.result.views if view.node == number]
        for view in views if node.operator != "input" else []:
            if _is_dense(view) and product(view.shape) == product(node.shape):
                return view
        return View(number, node.shape, node.strides)

    def _tensor(self, number: int) -> str:
        self.used.add(number)
        return self.memory.tensors[number]

    def _size(self, size: Size) -> str:
        self.variables.update(size.variables)
        return self.memory.spell(size)

    def _tuple(self, sizes: Iterable[Size]) -> str:
        return _tuple([self._size(each) for each in sizes])

    def _by_use(self) -> list[int]:
        """The inputs, with those first that the launcher takes anyway."""
        return sorted(
            self.memory.inputs, key=lambda each: (each not in self.used, not self.nodes[each].shape)
        )

    def allocation(self, number: int) -> str:
        layout, dtype = self.layouts[number], self.nodes[number].dtype
        if not (inputs := self._by_use()):
            raise UnfusableError("it has no input to take a device from")
        alike = [
            each
            for each in inputs
            if (self.nodes[each].shape, self.nodes[each].strides) == (layout.shape, layout.strides)
            and not self.memory.broadcast[each]
        ]
        model = (alike or inputs)[0]
        if alike:
            function, arguments = "torch.empty_like", [self._tensor(model)]
        elif _strides(layout) == _contiguous(layout.shape):
            function, arguments = f"{self._tensor(model)}.new_empty", [self._tuple(layout.shape)]
        else:
            function = f"{self._tensor(model)}.new_empty_strided"
            arguments = [self._tuple(layout.shape), self._tuple(_strides(layout))]
        if dtype != self.nodes[model].dtype:
            arguments.append(f"dtype=torch.{dtype}")
        return wrapped(f"{INDENT}{self.memory.tensors[number]} = {function}(", arguments, ")")

    def launch(self, kernel: Kernel) -> str:
        arguments = [self.memory.tensors[number] for number in kernel.tensors]
        arguments += [self.memory.variables[name] for name in kernel.variables]
        arguments += [f"num_warps={kernel.warps}", "enable_fp_fusion=False"]
        return wrapped(f"{INDENT}{kernel.name}[({kernel.programs},)](", arguments, ")")

    def result(self, result: Result) -> str:
        items = [self.result(each) for each in result.items]
        if result.view:
            return self._view(result.view)
        if result.size:
            return self._size(result.size)
        if result.kind == "tuple":
            return _tuple(items)
        if result.kind in ("list", "shape"):
            return f"[{', '.join(items)}]" if result.kind == "list" else f"torch.Size({_tuple(items)})"
        if isinstance(result.constant, float) and not math.isfinite(result.constant):
            return f'float("{result.constant}")'
        return f"torch.{result.constant}" if result.kind == "dtype" else repr(result.constant)

    def _view(self, view: View) -> str:
        name = self._tensor(view.node)
        if view == self.layouts[view.node]:
            return name
        if self.memory.broadcast.get(view.node):
            raise UnfusableError(f"it returns a view of {name}, which may be broadcast")
        arguments = [self._tuple(view.shape), self._tuple(_strides(view))]
        if view.offset:
            arguments.append(" + ".join([f"{name}.storage_offset()", *map(self._size, view.offset)]))
        return f"{name}.as_strided({', '.join(arguments)})"

    def sizes(self) -> list[str]:
        """Reads the variables that the rest has used."""
        memory, lines = self.memory, []
        sums: list[str] = []
        for each, terms in reversed(memory.graph.sums.items()):
            if each in self.variables:
                sums.insert(0, f"{memory.variables[each]} = {' + '.join(map(self._size, terms))}")
        missing = self.variables - memory.strides.keys() - memory.graph.sums.keys()
        for number in self._by_use():
            names = []
            for axis, size in enumerate(self.nodes[number].shape):
                name = next((each for each in missing if size == Size(1, (each,))), None)
                if name is None or axis in memory.broadcast[number]:
                    names.append("_")
                else:
                    missing.remove(name)
                    names.append(memory.variables[name])
            found = [axis for axis, name in enumerate(names) if name != "_"]
            if len(found) == 1:
                lines.append(f"{names[found[0]]} = {self._tensor(number)}.shape[{found[0]}]")
            elif found:
                lines.append(f"{', '.join(names)} = {self._tensor(number)}.shape")
        lines += [f"{memory.variables[name]} = {self._derived(name)}" for name in sorted(missing)] + sums
        for key, (number, axis) in memory.strides.items():
            if key in self.variables:
                tensor = self._tensor(number)
                line = f"{memory.variables[key]} = {tensor}.stride({axis})"
                is_loose = axis in memory.broadcast[number]
                lines.append(f"{line} if {tensor}.shape[{axis}] > 1 else 0" if is_loose else line)
        return [INDENT + line for line in lines]

    def _derived(self, name: str) -> str:
        """A variable that is no axis's length by itself."""
        for number in self._by_use():
            for axis, size in enumerate(self.nodes[number].shape):
                if size.variables == (name,) and axis not in self.memory.broadcast[number]:
                    return f"{self._tensor(number)}.shape[{axis}] // {size.factor}"
        raise UnfusableError(f"no input is sure to have an axis of length {name}")


def _tuple(items: Sequence[str]) -> str:
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"


def _contiguous(shape: Sequence[Size]) -> list[Size]:
    return [product(shape[axis + 1 :]) for axis in range(len(shape))]


def _strides(view: View) -> list[Size]:
    """With the usual ones on axes of length 1."""
    usual = _contiguous(view.shape)
    return [usual[axis] if size == ONE else view.strides[axis] for axis, size in enumerate(view.shape)]


def _is_dense(view: View) -> bool:
    return dense_part(view.shape, view.strides)[0] == product(view.shape) and not view.offset


def _check_broadcasts(memory: Memory) -> None:
    """A result that has a variable only from an axis that may be broadcast would shrink with it."""
    nodes = memory.graph.nodes
    loose: list[set[str]] = []
    for number, node in enumerate(nodes):
        sources = [each.view.node for each in node.operands if each.view]
        firm = {name for each in sources for name in _variables(nodes[each]) - loose[each]}
        if node.operator == "join" and any(loose[each] for each in sources):
            raise UnfusableError("it joins a tensor that may be broadcast")
        axes = memory.broadcast.get(number, ())
        own = {name for axis in axes for name in node.shape[axis].variables}
        loose.append(own.union(*(loose[each] for each in sources)) - firm)
    for view in memory.graph.result.views:
        if view.node not in memory.inputs and loose[view.node]:
            raise UnfusableError(f"a result has its length {min(loose[view.node])} from a broadcast axis")


def _variables(node: Node) -> set[str]:
    return set(product(node.shape).variables)
