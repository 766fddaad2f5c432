"""A domain in words."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from hyperloom.judge.domains.patterns import leaves
from hyperloom.records.domain import Domain, Guard, Pattern, SizeRange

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
    rows = list(_rows(guard.domains))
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


def joined(spans: Iterable[SizeRange]) -> str:
    """Ranges that meet are given as one."""
    merged: list[SizeRange] = []
    for span in sorted(spans, key=lambda span: (span.step, span.low % span.step, span.low)):
        last = merged[-1] if merged else None
        if (
            last
            and last.step == span.step
            and span.low in range(last.low, last.high + 2 * last.step, last.step)
        ):
            merged[-1] = SizeRange(low=last.low, high=max(last.high, span.high), step=span.step)
        else:
            merged.append(span)
    return " and ".join(f"of {span.low}" if span.low == span.high else f"from {span}" for span in merged)


def _rows(domains: Iterable[Domain]) -> Iterator[str]:
    """Those that read alike but for their first variable's range share a clause."""
    alike: dict[tuple[str, ...], list[SizeRange]] = defaultdict(list)
    for domain in domains:
        first, others = list(domain.sizes)[:1], list(domain.sizes)[1:]
        limits = [f"{name} from {domain.sizes[name]}" for name in others]
        limits += [f"{name} = {' + '.join(map(str, terms))}" for name, terms in domain.sums.items()]
        limits += [f"{' * '.join(each.variables)} from {each.within}" for each in domain.products]
        alike[(_tensors(domain), *first, *limits)] += [domain.sizes[name] for name in first]
    for (tensors, *ranges), spans in alike.items():
        if spans:
            ranges[0] += f" {joined(spans)}"
            yield f"{tensors or 'the recorded arguments'} with {' and '.join(ranges)}"
        else:
            yield f"just {tensors or 'the recorded call'}"


def _tensors(domain: Domain) -> str:
    """The first few, and the first that has each variable."""
    tensors = [
        (f"{as_written(name)} {_tensor(leaf)}", {each for size in leaf.shape for each in size.variables})
        for name, argument in domain.arguments.items()
        for leaf in leaves(argument)
        if leaf.shape and (not domain.products or any(size.variables for size in leaf.shape))
    ]
    shown, seen = list[str](), set[str]()
    for text, variables in tensors:
        if len(shown) < MOST_TENSORS or variables - seen:
            shown.append(text)
            seen |= variables
    return ", ".join([*shown, "..."] if len(shown) < len(tensors) else shown)


def _tensor(pattern: Pattern) -> str:
    sizes = (f"{size} or 1" if size.or_one else str(size.within or size) for size in pattern.shape)
    return f"{pattern.value}[{', '.join(sizes)}]"
