"""Finds the C++ function that a recorded entry point is bound to."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from hyperloom.parsing.cpp_lexing import WORD, bracketed, code_of, without_comments
from hyperloom.parsing.cpp_outline import functions_in
from hyperloom.patches.diff import PatchError
from hyperloom.patches.guards.cpp_library import Item, Library
from hyperloom.runtime.walks import reached_from
from hyperloom.runtime.wire import Entry

_FUNCTION = re.compile(
    r"(?:(?:TORCH_FN|torch::wrap_pybind_function)\s*\(\s*)?&?\s*([\w:]+(?:<.*>)?[\w:]*)\s*\)?", re.DOTALL
)
_KEYWORD = re.compile(r'(?:\barg\(\s*"(\w+)"\s*\)|"(\w+)"_a)[^=]*(?:=\s*(.*))?', re.DOTALL)
_STRING = re.compile(r'"((?:[^"\\]|\\.)*)"')


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str = ""
    default: str | None = None


@dataclass(frozen=True)
class Binding:
    target: str
    """As C++, such as `Kernel<float, 128>::run`."""
    keywords: tuple[Parameter, ...] = ()
    """The parameters as Python knows them, if the binding says."""


@dataclass(frozen=True)
class HostFunction:
    item: Item
    """The function, or the class whose static member it is."""
    name: str
    name_at: int
    body_at: int
    """Offsets in the item. The second is just past the brace."""
    parameters: tuple[Parameter, ...]
    template: tuple[Parameter, ...] = ()
    """Each with the entry's own argument as its default."""
    binding: Binding = field(default=Binding(""), compare=False)

    @property
    def is_member(self) -> bool:
        return self.item.declaration.kind == "type"


def host_of(library: Library, entry: Entry, kernel: str) -> HostFunction:
    if entry.library.route == "aiter_template":
        raise PatchError(
            f"`{entry.function}` passes bare pointers to C++, where a guard cannot see their shapes"
        )
    hosts = {host for binding in _bindings(library, entry) for host in _hosts(library, binding)}
    if len(hosts) > 1:  # Such as one for the CPU and one for the GPU.
        hosts = {
            host
            for host in hosts
            if any(kernel in item.code for item in reached_from(host.item, library.uses))
        }
    if len(hosts) != 1:
        count = "several C++ functions" if hosts else "no named C++ function"
        raise PatchError(f"`{entry.function}` is bound to {count} in the library's sources")
    [host] = hosts
    if str(host.item.path) in entry.library.generated:
        raise PatchError(f"`{host.name}` is defined in a file that the framework generates")
    return host


def _bindings(library: Library, entry: Entry) -> Iterator[Binding]:
    if entry.library.route == "sglang_jit":
        arguments = entry.library.recipe["arguments"]
        wrappers = (*(arguments.get("cpp_wrappers") or ()), *(arguments.get("cuda_wrappers") or ()))
        yield from (Binding(target) for name, target in wrappers if name == entry.function)
        if wrappers:
            return
    name = entry.function.rpartition("::")[2]
    calls = [call for text in library.texts.values() if name in text for call in _registrations(text, name)]
    schemas = {_schema(call[0]) for call in calls if "(" in call[0]}
    for call in calls:
        found = (_KEYWORD.search(each) for each in call[1:])
        keywords = tuple(Parameter(each[1] or each[2], default=each[3]) for each in found if each)
        for target in filter(None, map(_FUNCTION.fullmatch, call[1:])):
            yield Binding(target[1], keywords or (next(iter(schemas)) if len(schemas) == 1 else ()))


def _registrations(text: str, name: str) -> Iterator[list[str]]:
    """The name or schema, and then the other arguments, of each `def` or `impl`."""
    text = without_comments(text.replace("\\\r\n", " ").replace("\\\n", " "))
    code = code_of(text)
    for call in re.finditer(r"\b(?:def|impl|TVM_FFI_DLL_EXPORT_TYPED_FUNC)\s*\(", code):
        arguments = [text[each].strip() for each in bracketed(code, call.end() - 1)[0]]
        label = "".join(_STRING.findall(arguments[0])) or arguments[0] if arguments else ""
        if label.partition("(")[0].rpartition("::")[2].strip() == name:
            yield [label, *arguments[1:]]


def _schema(text: str) -> tuple[Parameter, ...]:
    items = (text[each].partition("=") for each in bracketed(text, text.index("("))[0])
    return tuple(
        Parameter(declared.split()[-1], default=default.strip() or None)
        for declared, _, default in items
        if declared.strip() not in ("", "*")
    )


def _hosts(library: Library, binding: Binding) -> Iterator[HostFunction]:
    path, arguments = binding.target, []
    if (opening := path.find("<")) >= 0:
        items, end = bracketed(path, opening)
        arguments = [path[each].strip() for each in items if path[each].strip()]
        path = path[:opening] + path[end:]
    *scopes, name = path.removeprefix("::").split("::")
    for item in library.named(name):
        is_kernel = "__global__" in item.code.partition("{")[0]
        if item.declaration.kind == "function" and not is_kernel and _is_in(item, scopes):
            yield _host(item, name, 0, arguments, binding)
    for item in library.named(scopes[-1]) if scopes else ():
        if item.declaration.kind == "type" and _is_in(item, scopes[:-1]) and "{" in item.code:
            for member in functions_in(item.text):
                if member.name == name and "static" in WORD.findall(member.code.partition("(")[0]):
                    yield _host(item, name, member.start, arguments, binding)


def _is_in(item: Item, scopes: list[str]) -> bool:
    return set(scopes) <= set(item.declaration.namespace)


def _host(item: Item, name: str, start: int, arguments: list[str], binding: Binding) -> HostFunction:
    code = item.code
    declarator = re.compile(rf"\b{name}\s*\(").search(code, start)
    if not declarator or (start and "template" in WORD.findall(code[start : declarator.start()])):
        raise PatchError(f"{item.place} is specialised, or a template inside a class")
    items, end = bracketed(code, declarator.end() - 1)
    body = code.index("{", end) + 1
    if "#" in code[start:body]:
        raise PatchError(f"the signature of {item.place} depends on the preprocessor")
    template: list[Parameter] = []
    if head := re.match(r"template\s*<", code):
        template = _parameters(item, bracketed(code, head.end() - 1)[0])
        is_specialised = re.search(rf"\b{item.names[0]}\s*<", code[: code.index("{")])
        if is_specialised or len(arguments) > len(template):
            raise PatchError(f"{item.place} is specialised, or takes other template arguments")
        given = [
            Parameter(each.name, each.type, value) for each, value in zip(template, arguments, strict=False)
        ]
        template[: len(given)] = given
    return HostFunction(
        item, name, declarator.start(), body, tuple(_parameters(item, items)), tuple(template), binding
    )


def _parameters(item: Item, places: list[slice]) -> list[Parameter]:
    found = []
    for place in places:
        declared, _, default = item.code[place].partition("=")
        if declared.strip() in ("", "void"):
            continue
        parts = re.fullmatch(r"\s*(?!const\s+\w+\s*$)(\S.*[\s*&>])(\w+)\s*", declared, re.DOTALL)
        if not parts or "..." in declared:
            raise PatchError(f"{item.place} has a parameter that cannot be passed on by name")
        found.append(Parameter(parts[2], " ".join(parts[1].split()), default.strip() or None))
    return found
