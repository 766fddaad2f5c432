"""The lines with which a shipped C++ function hands the calls of its domain to its copy."""

import re
from collections.abc import Iterator, Sequence

from hyperloom.parsing.cpp_declarations import macros_in
from hyperloom.parsing.cpp_lexing import code_of
from hyperloom.patches.diff import PatchError
from hyperloom.patches.editor import WIDTH
from hyperloom.patches.guards.cpp_entry import HostFunction, Parameter
from hyperloom.patches.guards.cpp_table import keys_of
from hyperloom.records.domain import Guard
from hyperloom.runtime.wire import Library

_ABSENT = re.compile(r"None|\w+::nullopt|\w+::none\(\)")
_PLAIN = re.compile(r"true|false|-?\d+(\.\d*)?(e[-+]?\d+)?f?")
_TESTED = re.compile(r"(?:#[ \t]*ifn?def[ \t]+|\bdefined[ \t]*\(?[ \t]*)([A-Za-z]\w*)")
_OF_THE_PLATFORM = re.compile(r"USE_\w+|\w+_VERSION|\w+_ARCH|NDEBUG")


def dispatch(
    host: HostFunction, guard: Guard, namespace: str, copy: str, asks_gpu: bool, step: str
) -> list[str]:
    given = _given(host, guard)
    tests = [
        f"{namespace}::serves({', '.join(each.name for each in given)})",
        *_defaults(host, given, namespace),
    ]
    if not guard.is_deterministic:
        tests.append(f"{namespace}::may_round()")
    if asks_gpu:
        tests.append(f"{namespace}::on_target()")
    if host.template:
        copy += f"<{', '.join(each.name for each in host.template)}>"
    if host.is_member:
        copy += f"::{host.name}"
    call = f"return {copy}({', '.join(each.name for each in host.parameters)});"
    lines = _block("if", tests, [call], step)
    # Other instances of a template take the same arguments, and were never judged.
    return (
        _block("if constexpr", list(map(_is_instance, host.template)), lines, step)
        if host.template
        else lines
    )


def build_condition(library: Library, text: str, others: Sequence[str]) -> str:
    """For a file that is built again for each set of `-D` flags. Empty if its text heeds none."""
    code, terms = code_of(text), []
    flags = dict(each[2:].partition("=")[::2] for each in library.defines if each.startswith("-D"))
    for name, value in flags.items():
        if any(re.search(rf"\b{re.escape(name)}\b", each) for each in (text, *others)):
            terms.append(_is_defined_as(name, value))
    defined = {name for each in (text, *others) for name in macros_in(each)}
    for name in dict.fromkeys(_TESTED.findall(code)):
        if name in flags or _OF_THE_PLATFORM.fullmatch(name):
            continue
        if default := re.search(
            rf"ifndef[ \t]+{name}\s+#[ \t]*define[ \t]+{name}[ \t]+(-?\d+)[ \t\r]*\n", code
        ):
            terms.append(_is_defined_as(name, default[1]))
        elif name not in defined:
            terms.append(f"!defined({name})")
    return " && ".join(terms)


def _is_defined_as(name: str, value: str) -> str:
    if not re.fullmatch(r"(-?\d+|true|false)?", value):
        raise PatchError(f"a guard cannot test that the macro `{name}` is `{value}`")
    return f"defined({name}) && {name} == {value}" if value else f"defined({name})"


def _given(host: HostFunction, guard: Guard) -> list[Parameter]:
    keywords, found = [each.name for each in host.binding.keywords], []
    for position, key in enumerate(keys_of(guard)):
        if " " not in key:
            position = keywords.index(key) if key in keywords else len(host.parameters)
        if position >= len(host.parameters):
            raise PatchError(f"`{host.name}` has no parameter for the recorded {key}")
        parameter = host.parameters[position]
        is_tensor = any(row.domain.arguments[key].kind == "tensor" for row in guard.rows)
        if is_tensor and (
            not re.search(r"\bTensor(View)?\b", parameter.type) or "stable::" in parameter.type
        ):
            raise PatchError(f"`{host.name}` takes {key} as `{parameter.type}`, which a guard cannot read")
        found.append(parameter)
    return found


def _defaults(host: HostFunction, given: Sequence[Parameter], namespace: str) -> Iterator[str]:
    """An argument that the recorded calls left out was judged only at its default."""
    keywords = host.binding.keywords
    for position, parameter in enumerate(host.parameters):
        if parameter in given:
            continue
        default = (keywords[position].default if position < len(keywords) else None) or ""
        if _ABSENT.fullmatch(default):
            yield f"!{namespace}::given({parameter.name})"
        elif _PLAIN.fullmatch(default.lower()):
            yield f"{namespace}::is({parameter.name}, {default.lower()})"
        else:
            raise PatchError(
                f"`{parameter.name}` of `{host.name}` was not recorded, and has no plain default"
            )


def _is_instance(parameter: Parameter) -> str:
    value = parameter.default
    if value is None:
        raise PatchError(f"the entry does not name the template argument `{parameter.name}`")
    if parameter.type in ("typename", "class"):
        return f"std::is_same_v<{parameter.name}, {value}>"
    return f"{parameter.name} == {value if re.fullmatch(r'[-:A-Za-z0-9_]+', value) else f'({value})'}"


def _block(keyword: str, tests: Sequence[str], body: Sequence[str], step: str) -> list[str]:
    head = f"{keyword} ({' && '.join(tests)}) {{"
    if len(head) > WIDTH:
        head = f"{keyword} (" + f" &&\n{step * 2}".join(tests) + ") {"
    return [*head.split("\n"), *(step + each for each in body), "}"]
