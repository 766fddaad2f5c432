"""A domain in words."""

import re

from hyperloom.judge.domains.patterns import leaves
from hyperloom.records.domain import Domain, Guard, Pattern

MOST_ROWS, MOST_TENSORS = 12, 3
UNGUARDED = (
    "Its domain is every call that its text admits. It was checked at the recorded dtypes, on {count} calls."
)
UNDER_COMPILE = (
    "Where torch.compile traces its launcher with a dynamic size, it steps aside. With static sizes, or "
    "inside a custom operator, it takes effect."
)
STEPS_ASIDE = (
    "It steps aside under autograd, autocast, torch.compile and tracers, and for a module with hooks."
)


def describe_guard(guard: Guard) -> list[str]:
    rows = list(dict.fromkeys(map(_row, guard.domains)))
    listed = "; ".join(rows[:MOST_ROWS]) + (f"; and {len(rows) - MOST_ROWS} more" if rows[MOST_ROWS:] else "")
    pinned = sorted({name for row in guard.rows for name in row.pins} | set(guard.settings))
    also = f" {', '.join(f'`{name}`' for name in pinned)} must be as recorded too." if pinned else ""
    if guard.chain:
        return [
            f"It serves {listed}. Strides, scalars, and the classes and attributes of objects must be as "
            f"recorded. Any other call, or other GPU than {guard.target.arch}, runs the shipped code.",
            STEPS_ASIDE,
        ]
    served = (
        f"It serves {listed}. Strides, scalars and flags must be as recorded. "
        f"Any other call, or other GPU than {guard.target.arch}, runs the shipped code."
    )
    return [served + also, UNDER_COMPILE] if guard.path.suffix == ".py" else [served]


def as_written(argument: str) -> str:
    """`self.a`, for which a guard asks with `getattr(self, "a", None)`."""
    return re.sub(r', "(\w+)", None\)', r".\1", argument).replace("getattr(", "")


def _row(domain: Domain) -> str:
    tensors = [
        f"{as_written(name)} {_tensor(leaf)}"
        for name, each in domain.arguments.items()
        for leaf in leaves(each)
        if leaf.shape and (not domain.products or any(size.variables for size in leaf.shape))
    ]
    ranges = [f"{name} from {span}" for name, span in domain.sizes.items()]
    ranges += [f"{name} = {' + '.join(map(str, terms))}" for name, terms in domain.sums.items()]
    ranges += [f"{' * '.join(each.variables)} from {each.within}" for each in domain.products]
    shown = ", ".join([*tensors[:MOST_TENSORS], *(["..."] if tensors[MOST_TENSORS:] else [])])
    return (
        f"{shown or 'the recorded arguments'} with {' and '.join(ranges)}"
        if ranges
        else f"just {shown or 'the recorded call'}"
    )


def _tensor(pattern: Pattern) -> str:
    sizes = (f"{size} or 1" if size.or_one else str(size.within or size) for size in pattern.shape)
    return f"{pattern.value}[{', '.join(sizes)}]"
