"""Adds a cost up over a whole launch, by following the kernel's integers through its loops and branches."""

import functools
import re
from collections import Counter
from collections.abc import Callable, Sequence

from hyperloom.agents.kernel.diagnosis.costs import UncountableError
from hyperloom.agents.kernel.diagnosis.integers import Open, Value, rule_for
from hyperloom.runtime.ir import Block, Operation
from hyperloom.runtime.wire import Launch

MOST_STEPS = 2_000_000
AXES = "xyz"
Cost = Callable[[Operation], Counter[str]]


class _NeededError(Exception):
    """A bound or a branch depends on an open variable. Whoever owns that is to go through its values."""

    def __init__(self, variable: str) -> None:
        self.variable = variable


def total(kernel: Operation, launch: Launch, cost: Cost) -> Counter[str]:
    """Raises UncountableError unless the launch's integers settle it."""
    return _Tally(kernel, launch, cost).over_grid(0)


class _Tally:
    def __init__(self, kernel: Operation, launch: Launch, cost: Cost) -> None:
        self._kernel, self._steps = kernel, 0
        self._grid = dict(zip(AXES, (*launch.grid, 1, 1), strict=False))
        self._costs = {each: found for each in kernel.walk() if (found := cost(each))}
        self._costly = {each for each in kernel.walk() if not self._costs.keys().isdisjoint(each.walk())}
        self._rules = {each: rule_for(each) for each in kernel.walk()}
        self._values: dict[str, Value] = {
            name: int(given)
            for name, parameter in kernel.parameters(r"i\d+").items()
            if isinstance(given := launch.scalars.get(parameter), int)
        }

    def over_grid(self, axis: int) -> Counter[str]:
        if not self._costs:
            return Counter()
        if axis == len(AXES):
            return self._program()
        extent = self._grid[AXES[axis]]
        return self._over(AXES[axis], range(extent), functools.partial(self.over_grid, axis + 1))

    def _over(self, variable: str, values: range, body: Callable[[], Counter[str]]) -> Counter[str]:
        """Most bodies cost the same each time, and are then visited once."""
        self._values[variable] = Open(variable)
        try:
            return Counter({kind: each * len(values) for kind, each in body().items()} if values else {})
        except _NeededError as needed:
            if needed.variable != variable:
                raise
        found: Counter[str] = Counter()
        for value in values:
            self._values[variable] = value
            found.update(body())
        return found

    def _program(self) -> Counter[str]:
        blocks = {each.label: each for each in self._kernel.blocks}
        block, found = self._kernel.blocks[0], Counter[str]()
        while True:
            found.update(self._block(block))
            jump = block.operations[-1]
            if not (labels := re.findall(r"\^\w+", jump.text)):
                return found
            is_first = jump.name == "cf.br" or self._settled(jump.operands[:1], "a branch")[0]
            block = blocks[labels[0 if is_first else 1]]

    def _block(self, block: Block) -> Counter[str]:
        self._steps += len(block.operations)
        if self._steps > MOST_STEPS:
            raise UncountableError("its programs and loops differ too much to be counted one by one")
        found: Counter[str] = Counter()
        for operation in block.operations:
            if operation.name == "scf.if":
                found.update(self._branch(operation))
                continue
            if operation in self._costs:
                found.update(self._costs[operation])
            elif operation in self._costly:
                found.update(self._loop(operation))
            if operation.results:
                self._define(operation, [self._result(operation)])
        return found

    def _result(self, operation: Operation) -> Value:
        if operation.name == "tt.get_program_id":
            return self._values[operation.text[0]]
        if operation.name == "tt.get_num_programs":
            return self._grid[operation.text[0]]
        rule = self._rules[operation]
        return rule(self._values) if rule else None

    def _define(self, operation: Operation, values: Sequence[Value]) -> None:
        """Every result is set, since sibling regions use the same names again."""
        names = []
        for result in filter(None, operation.results.replace(" ", "").split(",")):
            stem, _, count = result.partition(":")
            names += [f"{stem}#{index}" for index in range(int(count))] if count else [stem]
        self._values.update(zip(names, [*values, *[None] * len(names)], strict=False))

    def _branch(self, operation: Operation) -> Counter[str]:
        condition = self._values.get(operation.operands[0])
        if operation not in self._costly and not isinstance(condition, int):
            self._define(operation, [condition] * (operation.text.count(",") + 1))
            return Counter()
        taken = 0 if self._settled(operation.operands[:1], "a branch")[0] else 1
        if taken == len(operation.blocks):
            return Counter()
        found = self._block(operation.blocks[taken])
        if operation.results:
            yielded = operation.blocks[taken].operations[-1].operands
            self._define(operation, [self._values.get(each) for each in yielded])
        return found

    def _loop(self, operation: Operation) -> Counter[str]:
        if operation.name != "scf.for":
            raise UncountableError("a while loop has no trip count")
        counter, *rest = operation.operands
        start, stop, step = self._settled(rest[:3], "a loop's trip count")
        if step <= 0:
            raise UncountableError("a loop's step is not positive")
        self._values.update(dict.fromkeys(rest[3::2]))  # What the loop carries is not followed.
        return self._over(counter, range(start, stop, step), lambda: self._block(operation.blocks[0]))

    def _settled(self, names: Sequence[str], what: str) -> list[int]:
        values = [self._values.get(each) for each in names]
        if None in values:
            raise UncountableError(f"{what} does not follow from the launch's integers")
        for value in values:
            if isinstance(value, Open):
                raise _NeededError(value.variable)
        return [each for each in values if isinstance(each, int)]
