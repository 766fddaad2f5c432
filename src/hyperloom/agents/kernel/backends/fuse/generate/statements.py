"""Turns a kernel's values into lines: each is computed once, and named only where that helps."""

import string
from collections import Counter
from collections.abc import Iterable, Sequence

from hyperloom.agents.kernel.backends.fuse.generate.names import free_name
from hyperloom.agents.kernel.backends.fuse.generate.values import Binding, Value

LINE = 110
INDENT = "    "


def write_statements(stores: Sequence[Value], parameters: Iterable[str], loads_first: bool) -> list[str]:
    """With the loads first, none of them waits behind a reduction's barrier."""
    values, stores = _shared(stores)
    own = _with_statements(values)
    phases = {"index": 0, "load": 1 if loads_first else 2}
    order: dict[Value, None] = {}
    for value in sorted(
        [each for each in values if each in own or each in stores],
        key=lambda each: phases.get(_role(each), 2),
    ):
        _schedule(value, own, order)
    return _Writer(list(order), own, set(parameters)).lines()


def _role(value: Value) -> str:
    """A load's conversion is part of it."""
    return "load" if value.role == "cast" and value.arguments[0].role == "load" else value.role


def _shared(stores: Sequence[Value]) -> tuple[list[Value], list[Value]]:
    """All distinct values, each after its arguments, and the stores among them."""
    distinct: dict[tuple[object, ...], Value] = {}
    seen: dict[Value, Value] = {}

    def visit(value: Value) -> Value:
        if value not in seen:
            value.arguments = tuple(map(visit, value.arguments))
            seen[value] = distinct.setdefault((value.template, value.arguments), value).named(value.name)
        return seen[value]

    roots = [visit(store) for store in stores]
    return list(distinct.values()), roots


def _slots(value: Value) -> list[Value]:
    """Its arguments, as often as its text has them."""
    fields = [field for _, field, _, _ in string.Formatter().parse(value.template) if field]
    return [value.arguments[int(field)] for field in fields] or list(value.arguments)


def _with_statements(values: Sequence[Value]) -> set[Value]:
    uses = Counter(argument for value in values for argument in _slots(value))
    own, lengths = set[Value](), dict[Value, int]()

    def length(value: Value) -> int:
        return len(value.template) + sum(
            len(_wishes(each)[-1]) if each in own else lengths[each] - 2 for each in _slots(value)
        )

    for value in values:
        is_shared = uses[value] > 1 and value.arguments and value.role not in ("cheap", "part")
        if (value.name and value.role != "part") or is_shared or value.role in ("load", "split"):
            own.add(value)
        if value.role in ("cast", "split"):
            [source] = value.arguments
            if source.role == "cast":
                own.add(source)
            elif source.role == "load" and uses[source] == 1 and value.role == "cast":
                own.remove(source)
                own.add(value)
        while length(value) > LINE - len(INDENT) - len(_wishes(value)[-1]) - 3:
            inline = [each for each in value.arguments if each not in own and each.arguments]
            if not (inline := [each for each in inline if each.role != "part"]):
                break
            own.add(max(inline, key=lambda each: (each.role != "cheap", lengths[each])))
        lengths[value] = len(_wishes(value)[-1]) + 2 if value.role == "part" else length(value)
    return own


def _schedule(value: Value, own: set[Value], order: dict[Value, None]) -> None:
    if value not in order:
        for each in _read_by(value, own):
            _schedule(each, own, order)
        order[value] = None


def _read_by(value: Value, own: set[Value]) -> list[Value]:
    """The statements whose names are in its text."""
    return [found for each in value.arguments for found in ([each] if each in own else _read_by(each, own))]


def _stem(value: Value) -> str:
    """The nearest name from the source."""
    while not value.name and value.role != "load":
        tensors = [each for each in value.arguments if each.arguments and each.role != "index"]
        if not tensors:
            return ""
        value = next((each for each in tensors if each.dtype != "bool"), tensors[0])
    return value.name or value.word


def _wishes(value: Value) -> list[str]:
    if value.role == "part":
        return [value.name or f"{_stem(value)}_{'odd' if value.template == '1' else 'even'}"]
    if value.name or value.role in ("load", "index", "cheap"):
        return [value.name or value.word or "offset"]
    if value.stored_as:
        return [value.stored_as]
    stem, word = _stem(value), value.word
    if value.role == "cast":
        [source] = value.arguments
        if source.role == "load":
            return _wishes(source)
        if source.name or source.role in ("part", "cast"):
            return [name := _wishes(source)[0], f"{name}_{word}"]
        word = source.word
    return ["_".join(filter(None, [stem, word or "term"]))]


class _Writer:
    def __init__(self, order: list[Value], own: set[Value], parameters: set[str]) -> None:
        self.order, self.own, self.parameters = order, own, parameters
        self.names: dict[Value, list[str]] = {}
        self.last_use = {each: place for place, value in enumerate(order) for each in _read_by(value, own)}

    def lines(self) -> list[str]:
        lines = []
        for place, value in enumerate(self.order):
            text = self._spell(value)
            if value in self.own:
                # As in the source, a name is used again once its value is no longer needed.
                live = {
                    name
                    for each, names in self.names.items()
                    if self.last_use[each] > place
                    for name in names
                }
                live |= self.parameters
                if value.role == "split":
                    [source] = value.arguments
                    stem = self._spell(source) if source.role == "part" else _stem(value)
                    even = free_name(live, f"{stem}_even")
                    self.names[value] = [even, free_name({*live, even}, f"{stem}_odd")]
                else:
                    self.names[value] = [free_name(live, *_wishes(value))]
                text = f"{', '.join(self.names[value])} = {text}"
            lines.append(INDENT + text)
        return lines

    def _spell(self, value: Value) -> str:
        if value.role == "part":
            return self.names[value.arguments[0]][int(value.template)]
        texts = []
        for place, each in enumerate(value.arguments):
            need = value.needs[place] if value.needs else Binding.COMPARISON
            if each in self.own:
                texts.append(self.names[each][0])
            else:
                texts.append(f"({self._spell(each)})" if each.binding < need else self._spell(each))
        return value.template.format(*texts)


def wrapped(head: str, items: Sequence[str], tail: str) -> str:
    """A call or a signature, on one line if it fits."""
    if len(line := f"{head}{', '.join(items)}{tail}") <= LINE:
        return line
    outer = head[: len(head) - len(head.lstrip())]
    if len(inner := outer + INDENT + ", ".join(items)) <= LINE:
        return f"{head}\n{inner}\n{outer}{tail}"
    return "\n".join([head, *(f"{outer}{INDENT}{item}," for item in items), outer + tail])
