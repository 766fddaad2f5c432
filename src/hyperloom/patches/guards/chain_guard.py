"""The guard of a fused chain, as Python: a test for each row, and the function that chooses among them.

It runs on an eager host's hot path, and the shipped lines are its other branch.
"""

import keyword
from collections.abc import Iterator, Mapping
from pathlib import PurePath

from hyperloom.parsing.python import unused_name
from hyperloom.patches.guards.python_table import SWITCHES, literal
from hyperloom.patches.outlining import ENTRY, wrapped
from hyperloom.records.domain import PIN, Guard, GuardRow, Pattern, Size
from hyperloom.runtime.wire import CLASS, IMPORTED, IS_CALLED, LACKS, Scalar, Target

LAUNCHER = "def"
"""The key of a row's config that names its launcher. The others are pins on globals, or give the leaf of
each of the launcher's parameters."""
SEQUENCES = {"tuple": "tuple", "size": "torch.Size"}
HELPERS = '''\
def _is_eager():
    """Compilers, tracers, autocast and hooks need to see the shipped operators."""
    return not (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or torch.is_autocast_enabled()
        or torch.get_default_dtype() is not torch.float32
        or torch._C._len_torch_dispatch_stack()
        or (torch._C._len_torch_function_stack() and _is_overridden())
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
        or torch.nn.modules.module._global_forward_hooks
        or torch.nn.modules.module._global_forward_pre_hooks
    )


def _is_overridden():
    """By a mode that does more than choose a device, or judge this file."""
    modes = torch.overrides._get_current_function_mode_stack()
    return any(not type(mode).__module__.startswith(("torch.utils._device", "hyperloom.")) for mode in modes)


@functools.cache
def _is_proved_on(index):
{switches}\
    gpu = torch.cuda.get_device_properties(index)
    return {is_proved}


def _is_here(tensor):
    index = torch.cuda.current_device() if tensor.is_cuda else None
    return index is not None and tensor.device.index in (index, None) and _is_proved_on(index)


def _is_tensor(value, rank):
    is_plain = type(value) in (torch.Tensor, torch.nn.Parameter)
    return is_plain and value.layout is torch.strided and not value.is_nested and value.ndim == rank


def _fits(tensor, device, dtype, shape, strides=None):
    if not _is_tensor(tensor, len(shape)) or (tensor.requires_grad and torch.is_grad_enabled()):
        return False
    if tensor.dtype is not dtype or tensor.shape != shape or tensor.device != device:
        return False
    if tensor.is_neg() or tensor.is_conj():
        return False
    if strides is None:
        return tensor.is_contiguous()
    return all(n == 1 or a == b for n, a, b in zip(shape, tensor.stride(), strides))


def _equals(value, proved):
    return type(value) is type(proved) and value == proved


@functools.cache
def _is_class(kind, file, name):
    path = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
    return kind.__qualname__ == name and f"/{{path}}".endswith(file)


def _is_unhooked(module):
    hooks = module._forward_hooks or module._forward_pre_hooks or module._compiled_call_impl
    return not hooks and "forward" not in vars(module)
'''
"""Those that a file does not call are left out of it."""


def table(guard: Guard) -> str:
    """All that depends on its rows."""
    parameters = ", ".join(guard.rows[0].domain.arguments)
    tests, lines = [], [f"def {ENTRY}({parameters}):"]
    lines += ['    """None for a call that was not proved, which the shipped code then takes."""']
    torchs_switch = "" if guard.is_deterministic else " or torch.are_deterministic_algorithms_enabled()"
    lines += [f"    if not _is_eager(){torchs_switch}:", "        return None"]
    for number, row in enumerate(guard.rows, 1):
        test = "_serves" + (f"_{number}" if len(guard.rows) > 1 else "")
        tests.append(_Test(row).text(test))
        lines += [f"    if {test}({parameters}):", *_launch(row)]
    own = "\n\n\n".join([*tests, "\n".join([*lines, "    return None"])]) + "\n"
    switches = "" if guard.is_deterministic else SWITCHES.format(otherwise=False)
    helpers = HELPERS.format(is_proved=_is_target(guard.target), switches=switches).rstrip().split("\n\n\n")
    optional = ("_is_class", "_is_unhooked", "_equals")
    unused = tuple(f"def {name}(" for name in optional if f"{name}(" not in own)
    return "\n\n\n".join([*(each for each in helpers if not any(name in each for name in unused)), own])


def _is_target(target: Target) -> str:
    if target.backend == "hip":
        return f'bool(torch.version.hip) and gpu.gcnArchName.split(":")[0] == "{target.arch}"'
    capability = divmod(int(target.arch.removeprefix("sm_")), 10)
    return f"not torch.version.hip and (gpu.major, gpu.minor) == {capability}"


def _launch(row: GuardRow) -> list[str]:
    leaves = [text for name, each in row.domain.arguments.items() for text, _ in _leaves(name, each)]
    arguments = [
        leaves[place]
        for key, place in row.config.items()
        if key != LAUNCHER and not key.startswith(PIN) and isinstance(place, int)
    ]
    return wrapped(f"        return {row.config[LAUNCHER]}(", arguments, ")").splitlines()


class _Test:
    def __init__(self, row: GuardRow) -> None:
        self._domain = domain = row.domain
        self._globals = {name: row.config[PIN + name] for name in row.pins}
        self._names: dict[str, str] = {}
        for name in (*domain.sizes, *domain.sums, "device"):
            self._names[name] = unused_name(name, {*domain.arguments, *self._names.values()})

    def text(self, name: str) -> str:
        domain, names = self._domain, self._names
        leaves = [leaf for each in domain.arguments.items() for leaf in _leaves(*each)]
        tensors = [(text, each) for text, each in leaves if each.kind == "tensor"]
        sources = {
            variable: next(
                (text, each, axis)
                for text, each in tensors
                for axis, size in enumerate(each.shape)
                if size == Size(variables=(variable,))
            )
            for variable in domain.sizes
        }
        read = {text: each for text, each, _ in sources.values()} or dict(tensors[:1])
        first = next(iter(read))
        structure = [test for each in domain.arguments.items() for test in _structure(*each)]
        structure += [f"_is_tensor({text}, {len(each.shape)})" for text, each in read.items()]
        values = [f"_is_here({first})"]
        values += [f"{span.low} <= {names[each]} <= {span.high}" for each, span in domain.sizes.items()]
        values += [
            f"{each.within.low} <= {self._size(each)} <= {each.within.high}"
            for each in domain.products
            if each.within
        ]
        values += filter(None, (self._value(*leaf) for leaf in leaves))
        for place, value in self._globals.items():
            module, _, path = place.partition(":")
            values.append(f"_equals(importlib.import_module({literal(module)}).{path}, {literal(value)})")
        lines = [
            f"def {name}({', '.join(domain.arguments)}):",
            "    try:",
            *_all_of("if not (", structure, "):"),
            "            return False",
            *(f"        {names[each]} = {text}.shape[{axis}]" for each, (text, _, axis) in sources.items()),
            *(
                f"        {names[each]} = {' + '.join(map(self._size, terms))}"
                for each, terms in domain.sums.items()
            ),
            f"        {names['device']} = {first}.device",
            *_all_of("return (", values, ")"),
            "    except (AttributeError, ImportError):",
            "        return False",
        ]
        return "\n".join(lines)

    def _value(self, text: str, pattern: Pattern) -> str | None:
        device = self._names["device"]
        if not text:
            return None
        if pattern.kind == "tensor":
            layouts = [(pattern.shape, pattern.strides)]
            if ones := {name for size in pattern.shape if size.or_one for name in size.variables}:
                layouts.append(
                    (_at_one(pattern.shape, ones), pattern.strides and _at_one(pattern.strides, ones))
                )
            sizes = [
                ", ".join(map(self._tuple, filter(lambda each: each is not None, pair))) for pair in layouts
            ]
            tests = [f"_fits({text}, {device}, torch.{pattern.value}, {each})" for each in sizes]
            return tests[0] if len(tests) == 1 else f"({' or '.join(tests)})"
        if pattern.size:
            return f"_equals({text}, {self._size(pattern.size)})"
        if pattern.kind == "dtype":
            return f"{text} is torch.{pattern.value}"
        if pattern.kind == "text":
            return f"_equals({text}, {device})"
        if pattern.kind == "float":
            return f'_equals({text}, float("{pattern.value}"))'
        is_singleton = pattern.value is None or isinstance(pattern.value, bool)
        return f"{text} is {pattern.value}" if is_singleton else f"_equals({text}, {literal(pattern.value)})"

    def _tuple(self, sizes: tuple[Size, ...] | None) -> str:
        items = [self._size(each) for each in sizes or ()]
        return f"({', '.join(items)}{',' if len(items) == 1 else ''})"

    def _size(self, size: Size) -> str:
        return str(Size(factor=size.factor, variables=tuple(self._names[each] for each in size.variables)))


def _at_one(sizes: tuple[Size, ...], ones: set[str]) -> tuple[Size, ...]:
    return tuple(
        Size(factor=size.factor, variables=tuple(name for name in size.variables if name not in ones))
        for size in sizes
    )


def _all_of(opening: str, tests: list[str], closing: str) -> list[str]:
    lines = [f"            {'and ' if number else ''}{test}" for number, test in enumerate(tests)]
    return [f"        {opening}", *lines, f"        {closing}"]


def _entries(pattern: Pattern) -> Mapping[Scalar, Pattern]:
    return {_constant(pair.items[0]): pair.items[1] for pair in pattern.items}


def _constant(pattern: Pattern) -> Scalar:
    return pattern.size.factor if pattern.size else pattern.value


def _parts(text: str, pattern: Pattern) -> Iterator[tuple[str, Pattern]]:
    """Each with how Python asks for it. What only describes an object has no text."""
    if pattern.kind == "sequence":
        yield from ((text and f"{text}[{number}]", item) for number, item in enumerate(pattern.items))
        return
    for key, item in (entries := _entries(pattern)).items():
        if key in (CLASS, IS_CALLED, LACKS, IMPORTED):
            yield "", item
        elif CLASS not in entries:
            yield f"{text}[{literal(key)}]", item
        elif str(key).isidentifier() and not keyword.iskeyword(str(key)):
            yield f"{text}.{key}", item
        else:
            yield f"getattr({text}, {literal(key)})", item


def _leaves(text: str, pattern: Pattern) -> Iterator[tuple[str, Pattern]]:
    if pattern.kind in ("sequence", "dict"):
        for part in _parts(text, pattern):
            yield from _leaves(*part)
    else:
        yield text, pattern


def _structure(text: str, pattern: Pattern) -> Iterator[str]:
    """Once these hold, the leaves can be read."""
    if not text or pattern.kind not in ("sequence", "dict"):
        return
    entries = _entries(pattern) if pattern.kind == "dict" else {}
    facts = {
        key: [each.value for each in entries[key].items] for key in (CLASS, LACKS, IMPORTED) if key in entries
    }
    if pattern.kind == "sequence":
        kind = SEQUENCES.get(str(pattern.value), "list")
        yield f"type({text}) is {kind} and len({text}) == {len(pattern.items)}"
    elif IMPORTED in facts:
        module, name = facts[IMPORTED]
        home = f"sys.modules.get({literal(module)})"
        yield f"{text} is getattr({home}, {literal(name)})" if name else f"{text} is {home}"
    elif CLASS in facts:
        path, module, name = map(str, facts[CLASS])
        file = "/" + "/".join(PurePath(path).parts[-module.count(".") - 1 :])
        yield f"_is_class(type({text}), {literal(file)}, {literal(name)})"
        yield from (f"not hasattr({text}, {literal(each)})" for each in facts.get(LACKS, ()))
        if IS_CALLED in entries:
            yield f"_is_unhooked({text})"
    else:
        yield f"type({text}) is dict and list({text}) == [{', '.join(map(literal, entries))}]"
    for part in _parts(text, pattern):
        yield from _structure(*part)
