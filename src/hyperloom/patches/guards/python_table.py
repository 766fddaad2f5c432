"""A guard as Python: a table of calls, and the look-up in it."""

import ast
import json
from collections.abc import Iterable, Iterator

from hyperloom.parsing.python import Function
from hyperloom.patches.editor import WIDTH, Editor
from hyperloom.records.domain import Guard, GuardRow, Pattern
from hyperloom.runtime import determinism
from hyperloom.runtime.loading.syntax import first_line_of
from hyperloom.runtime.wire import OBJECT, Scalar, Target

LOOK_UP = """\
{seen} = {{}}


def {name}_facts(value):
    if value is None or type(value) is int:
        return (value,)
    if isinstance(value, torch.Tensor):
        strides = value.stride()
        is_dense = value.is_contiguous() and strides[-1:] != (0,)
        layout = () if is_dense else ("sparse" if value.is_sparse else "strides", *strides)
        return (value.dtype, *value.shape, *layout, *(() if value.is_cuda else ("cpu",)), ...)
{clauses}\
    if isinstance(value, (list, tuple, dict)):
        items = value.items() if isinstance(value, dict) else value
        return (*[fact for item in items for fact in {name}_facts(item)], ...)
    if isinstance(value, (int, float, str, range, torch.dtype)):
        return (value,)
    return (value.type if isinstance(value, torch.device) else getattr(value, "name", type(value)),)


def {name}_find(facts):
{switches}\
    if not torch.cuda.is_available() or {other_vendor}:
        return {{}}
    gpu = torch.cuda.get_device_properties(torch.cuda.current_device())
    if {other_gpu}:
        return {{}}
    for ranges, call, config in {table}:
        # Each size is read from the place where its mark lands.
        marks = [-(10**15) - 2 * place for place in range(len(ranges))]
        marked = {name}_facts(call(*marks))
        if len(facts) != len(marked):
            continue
        sizes = [facts[marked.index(mark)] for mark in marks]
        if all([type(n) is int and n in span for n, span in zip(sizes, ranges)]):
            pairs = zip(facts, {name}_facts(call(*sizes)))
            if all([a in b if type(a) is int and type(b) is range else a == b for a, b in pairs]):
                return config
    return {{}}


def {name}_config(*arguments):
{torchs_switch}\
    try:
        facts = {name}_facts(arguments)
    except (RuntimeError, ValueError):  # A tensor without strides.
        return {{}}
    if torch.compiler.is_compiling():
        from torch.fx.experimental.symbolic_shapes import has_static_value

        # A compiled graph may be run at any value of a dynamic size, without coming here again.
        sizes = [n for n in facts if isinstance(n, (int, float, torch.SymInt))]
        return dict({name}_find(facts)) if all([has_static_value(n) for n in sizes]) else {{}}
    try:
        return dict({seen}[facts])
    except TypeError:  # A tracer's symbolic size.
        return {{}}
    except KeyError:
        if len({seen}) > 4096:
            {seen}.clear()
        return dict({seen}.setdefault(facts, {name}_find(facts)))
"""
DEFINITIONS = """\
    if type(value).__name__ in {names}:
        attributes = value._asdict() if isinstance(value, tuple) else vars(value)
        value = {{"{key}": type(value), **attributes}}
    while hasattr(value, "arg_names") and hasattr(value, "fn"):
        value = value.fn
    if callable(value) and getattr(value, "__name__", None) in {names}:
        return (value.__name__,)
"""
"""For a table whose calls have functions or whole objects among their arguments."""
ENUMS = """\
    if isinstance(value, enum.Enum):
        return (value.name,)
"""
"""For a table with values that go by their names. The member of an enum may also be a number or a string."""
SWITCHES = f"""\
    from os import environ

    for switch in {json.dumps(determinism.SWITCHES)}:
        if environ.get(switch, "").lower() not in {json.dumps(determinism.OFF)}:
            return {{otherwise}}
"""
TORCHS_SWITCH = """\
    if torch.are_deterministic_algorithms_enabled():
        return {}
"""
"""Both are for a patch that may round otherwise. Only torch's is cheap enough to read at each call."""


def stem_of(function: str) -> str:
    return function.strip("_").removesuffix("_kernel")


def guard_name(owner: str, text: str) -> str:
    """What the names of a new guard in this text start with."""
    name = f"_{stem_of(owner)}"
    while any(
        f"{name}_{part}".lower() in text.lower()
        for part in ("facts", "find", "config", "table", "seen", "names")
    ):
        name += "_new"
    return name


def write_above(editor: Editor, function: Function | ast.ClassDef, guard: Guard, is_timed: bool) -> None:
    origin = "Tuned for {}." if is_timed else "Compiled for {}, and never timed."
    comment = [
        f"# {origin.format(guard.target.name)} Other GPUs, and calls that are not listed, run as before.",
        "# A row has the ranges of its sizes, the arguments at those sizes, and the config.",
        "# A tensor is (dtype, *shape), and is contiguous unless it has strides.",
    ]
    functions = look_up_for(guard).replace("    ", editor.step).splitlines()
    if names := _values_of("definition", guard):
        functions.insert(0, f"{guard.name.upper()}_NAMES = {{{', '.join(map(literal, names))}}}")
    editor.insert_above(first_line_of(function), [*comment, *table(guard).splitlines(), *functions, "", ""])
    editor.require_import("torch")
    if _values_of("text", guard):
        editor.require_import("enum")


def call_to(name: str, parameters: Iterable[str], is_launch: bool) -> str:
    """For a bare launch, it stands in a heuristic whose parameter is `args`."""
    if is_launch:
        return f"{name}_config(*[args.get(name) for name in {json.dumps(list(parameters))}])"
    return f"{name}_config({', '.join(parameters)})"


def look_up_for(guard: Guard) -> str:
    has_definitions, has_enums = (bool(_values_of(kind, guard)) for kind in ("definition", "text"))
    return look_up(guard.name, guard.target, has_definitions, has_enums, guard.is_deterministic)


def look_up(name: str, target: Target, has_definitions: bool, has_enums: bool, is_deterministic: bool) -> str:
    if target.backend == "hip":
        other_vendor, other_gpu = "not torch.version.hip", f'gpu.gcnArchName.split(":")[0] != "{target.arch}"'
    else:
        capability = divmod(int(target.arch.removeprefix("sm_")), 10)
        other_vendor, other_gpu = "torch.version.hip", f"(gpu.major, gpu.minor) != {capability}"
    definitions = DEFINITIONS.format(names=f"{name.upper()}_NAMES", key=OBJECT)
    return LOOK_UP.format(
        name=name,
        clauses=(ENUMS if has_enums else "") + (definitions if has_definitions else ""),
        switches="" if is_deterministic else SWITCHES.format(otherwise="{}"),
        torchs_switch="" if is_deterministic else TORCHS_SWITCH,
        table=_table_name(name),
        other_vendor=other_vendor,
        other_gpu=other_gpu,
        seen=f"{name.upper()}_SEEN",
    )


def table(guard: Guard) -> str:
    rows = [f"    {line}\n" for row in guard.rows for line in _row(row)]
    return f"{_table_name(guard.name)} = [\n{''.join(rows)}]\n"


def _values_of(kind: str, guard: Guard) -> list[str]:
    def within(patterns: Iterable[Pattern]) -> Iterator[str]:
        for pattern in patterns:
            if pattern.kind == kind:
                yield str(pattern.value)
            yield from within(pattern.items)

    return sorted({value for domain in guard.domains for value in within(domain.arguments.values())})


def _table_name(name: str) -> str:
    return f"{name.upper()}_TABLE"


def _row(row: GuardRow) -> list[str]:
    domain = row.domain
    head = f"lambda {', '.join(domain.sizes)}: [" if domain.sizes else "lambda: ["
    items = [f"{literal(name)}: {literal(value)}" for name, value in row.config.items()]
    return [
        "(",
        f"    [{', '.join(repr(span.values) for span in domain.sizes.values())}],",
        *_listed(head, list(map(pattern_text, domain.arguments.values())), "],"),
        *_listed("{", items, "},"),
        "),",
    ]


def _listed(opening: str, items: list[str], closing: str) -> list[str]:
    """As many on a line as fit."""
    line = f"    {opening}{', '.join(items)}{closing}"
    if len(line) + 4 <= WIDTH:
        return [line]
    lines: list[str] = []
    for item in items:
        if lines and len(lines[-1]) + len(item) + 6 <= WIDTH:
            lines[-1] += f" {item},"
        else:
            lines.append(f"        {item},")
    return [f"    {opening}", *lines, f"    {closing}"]


def pattern_text(pattern: Pattern) -> str:
    if pattern.kind == "tensor":
        parts = [f"torch.{pattern.value}", *map(str, pattern.shape)]
        if pattern.strides is not None:
            parts += ['"strides"', *map(str, pattern.strides)]
        if not pattern.on_gpu:
            parts.append('"cpu"')
        return f"({', '.join(parts)}{',' if len(parts) == 1 else ''})"
    if pattern.kind in ("sequence", "dict"):
        return f"[{', '.join(map(pattern_text, pattern.items))}]"
    if pattern.kind == "float":
        return f'float("{pattern.value}")'
    if pattern.kind == "dtype":
        return f"torch.{pattern.value}"
    return str(pattern.size) if pattern.size else literal(pattern.value)


def literal(value: Scalar) -> str:
    is_plain = isinstance(value, str) and value.isascii() and value.isprintable()
    return json.dumps(value) if is_plain else ascii(value)
