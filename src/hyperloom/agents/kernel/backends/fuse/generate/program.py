"""What one program of a kernel sees: its rows and columns, and its loads, stores and reductions."""

import functools
import operator

from hyperloom.agents.kernel.backends.fuse.generate.index import ROW, Digit, Index, Term
from hyperloom.agents.kernel.backends.fuse.generate.memory import Memory
from hyperloom.agents.kernel.backends.fuse.generate.tiling import Block, Outline, padded
from hyperloom.agents.kernel.backends.fuse.generate.values import Binding, Value, call, infix, literal, where
from hyperloom.runtime.fusion.graph import ONE, Size

PROGRAM_ID = "tl.program_id(0)"


class Program:
    """With one row, its blocks have one axis. With more, they are rows by columns.

    An access with a `group` above 1 takes that many neighbours for each of the program's columns.
    """

    def __init__(self, outline: Outline, block: Block, memory: Memory) -> None:
        self.outline, self.block, self.memory = outline, block, memory
        self.pointers: dict[int, str] = {}
        self.loaded: set[int] = set()
        self.variables: set[str] = set()
        self.run = outline.run if block.rows > 1 and outline.run != outline.rows else None

    def load(self, node: int, address: Index, group: int = 1) -> Value:
        self.loaded.add(node)
        value = self._access("tl.load", node, address, group, [])
        value.dtype, value.role = self.memory.graph.nodes[node].dtype, "load"
        value.word = self.memory.graph.nodes[node].name or self.memory.tensors.get(node, "")
        return value

    def load_part(self, node: int, address: Index, group: int, part: int) -> Value:
        """One of every two or four elements, by one contiguous load that serves all parts."""
        value, halvings = self.load(node, address, group), group.bit_length() - 1
        shape = [self._lanes(address.columns[0][0].counter // group), *[2] * halvings]
        if self.block.rows > 1:
            is_tall = address.rows or self._row_mask()
            shape.insert(0, self.block.rows if is_tall else 1)
        for bit in range(halvings):
            template = "tl.split({0})" if bit else f"tl.split(tl.reshape({{0}}, {tuple(shape)}))"
            split = Value(template, (value,), value.dtype, role="split")
            value = Value(str(part >> bit & 1), (split,), value.dtype, role="part")
        return value

    def store(self, node: int, address: Index, value: Value, group: int = 1) -> Value:
        value.stored_as = self.memory.tensors.get(node, "")
        return self._access("tl.store", node, address, group, [value])

    def fold(self, function: str, value: Value) -> Value:
        result = call(function, value, options="axis=1, keep_dims=True" if self.block.rows > 1 else "axis=0")
        result.has_columns = False
        return result

    def pad(self, value: Value, count: int, neutral: float) -> Value:
        """A whole block, with nothing in the lanes beyond the last column."""
        if value.has_columns and padded(count) == count:
            return value
        return where(self._in_row(count, 1), value, neutral)

    def place(self, index: Index, group: int = 1) -> Value:
        return functools.reduce(operator.add, self._summands(index, group) or [literal(0)])

    def _access(self, function: str, node: int, address: Index, group: int, rest: list[Value]) -> Value:
        self.pointers[node] = self.memory.pointer(node)
        address = self.memory.address(node, address)
        pointer = Value(self.pointers[node])
        for summand in self._summands(address, group):
            pointer += summand
            pointer.role = "index" if summand.word == "start" else "cheap"
            pointer.word = f"{self.pointers[node]}s"
        # Also where all rows read the same: the load then has the layout of the rest, and needs no shuffle.
        masks = [self._row_mask()] if address.terms else []
        if address.columns:
            count = address.columns[0][0].counter
            if count != self._lanes(count, group) * self.block.steps:
                masks.append(self._in_row(count, group))
        elif rest and self.block.steps > 1:
            masks.append(infix(self._step(), "==", 0))
        if not (present := [each for each in masks if each]):
            return call(function, pointer, *rest)
        mask = present[0] if len(present) == 1 else _index(infix(present[0], "&", present[1]), "mask")
        if masks[0] and address.terms and not address.rows and self.block.rows > 1:
            # Triton 3.4 does not broadcast a pointer to its mask.
            pointer = Value("tl.broadcast({0}, {1})[0]", (pointer, mask))
        access = call(function, pointer, *rest, mask)
        access.template = access.template.replace(f"{{{len(rest) + 1}}}", f"mask={{{len(rest) + 1}}}")
        return access

    def _summands(self, index: Index, group: int) -> list[Value]:
        rows = [self._term(term, 1) for term in reversed(index.rows)]
        if len(rows) > 1:
            rows = [functools.reduce(operator.add, rows)]
            rows[0].role, rows[0].word = "index", "start"
        columns = [self._term(term, group) for term in reversed(index.columns)]
        return [*rows, *map(self._size, index.offset), *columns]

    def _term(self, term: Term, group: int) -> Value:
        digit, step = term
        value = self._row_digit(digit) if digit.counter == ROW else self._column_digit(digit, group)
        if step != ONE:
            value = value * self._size(step)
            value.role = "cheap"
        return value

    def _size(self, size: Size) -> Value:
        self.variables.update(size.variables)
        text = self.memory.spell(size)
        return Value(text, binding=Binding.PRODUCT if "*" in text else Binding.ATOM)

    def _digit(self, counter: Value, inner: Size, size: Size, length: Size) -> Value:
        value = counter if inner == ONE else infix(counter, "//", self._size(inner))
        if inner * size != length:
            value = infix(value, "%", self._size(size))
        if value is counter:
            return value
        names = [self.memory.variables[each] for each in size.variables] if size.factor == 1 else []
        return _index(value, "_".join([*names, "index"]))

    def _column_digit(self, digit: Digit, group: int) -> Value:
        columns = self._columns(digit.counter, group)
        return self._digit(columns, digit.inner, digit.size, Size(digit.counter))

    def _row_digit(self, digit: Digit) -> Value:
        rows, run = self.outline.rows, self.run
        if not run:
            return self._digit(self._row(), digit.inner, digit.size, rows)
        plane = _index(infix(self._row_block(), "//", self._blocks_in(run)), "plane")
        if inner := digit.inner.over(run):
            return self._digit(plane, inner, digit.size, rows.over(run) or ONE)
        if run.over(digit.inner * digit.size):
            return self._digit(self._row(), digit.inner, digit.size, run)
        flat = _index(plane * self._size(run) + self._row(), "flat_row")
        return self._digit(flat, digit.inner, digit.size, rows)

    def _row_block(self) -> Value:
        program = Value(PROGRAM_ID)
        if self.block.steps == 1:
            return program
        value = infix(program, "//", self.block.steps)
        value.role, value.word = "index", "row_block"
        return value

    def _blocks_in(self, run: Size) -> Value:
        if not run.variables:
            return literal(-(-run.factor // self.block.rows))
        return _index(call("tl.cdiv", self._size(run), self.block.rows), "blocks")

    def _row(self) -> Value:
        """Counted within its run, if there is one. No block then straddles two, so Triton sees it adjoin."""
        first, rows = self._row_block(), self.block.rows
        if rows == 1:
            return _index(first, "row")
        if self.run:
            first = infix(first, "%", self._blocks_in(self.run))
        return _index(first * rows + Value(f"tl.arange(0, {rows})[:, None]"), "rows")

    def _row_mask(self) -> Value | None:
        rows = self.run or self.outline.rows
        if rows.factor % self.block.rows == 0:
            return None
        return _index(infix(self._row(), "<", self._size(rows)), "row_mask")

    def _step(self) -> Value:
        value = infix(Value(PROGRAM_ID), "%", self.block.steps)
        value.role, value.word = "index", "col_block"
        return value

    def _lanes(self, count: int, group: int = 1) -> int:
        return self.block.columns * group or padded(count)

    def _columns(self, count: int, group: int) -> Value:
        lanes = self._lanes(count, group)
        value = Value(f"tl.arange(0, {lanes})" + ("[None, :]" if self.block.rows > 1 else ""))
        value.has_columns = True
        return _index(self._step() * lanes + value if self.block.steps > 1 else value, "cols")

    def _in_row(self, count: int, group: int) -> Value:
        return _index(infix(self._columns(count, group), "<", count), "col_mask")


def _index(value: Value, name: str) -> Value:
    value.role = "index"
    return value.named(name)
