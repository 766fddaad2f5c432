"""Turns a free edit of C++ into renamed copies beside the shipped definitions, a table, and one dispatch."""

import hashlib
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from hyperloom.patches.diff import Patched, PatchError, newline_of
from hyperloom.patches.guards import cpp_table
from hyperloom.patches.guards.cpp_copies import Copies, Insertion, above
from hyperloom.patches.guards.cpp_dispatch import build_condition, dispatch
from hyperloom.patches.guards.cpp_entry import HostFunction, host_of
from hyperloom.patches.guards.cpp_library import Library
from hyperloom.patches.guards.cpp_table import table
from hyperloom.patches.library_sources import texts_of
from hyperloom.records.domain import Guard
from hyperloom.runtime.native.includes import DEVICE_SUFFIXES, graph_of
from hyperloom.runtime.wire import Case, Entry

__all__ = ["guarded_copy", "home", "table"]


def home(files: Sequence[Patched], case: Case) -> Path:
    """The file that will hold the table."""
    return host_of(_library(files, case), _entry(case), case.launch.kernel.function).item.path


def guarded_copy(files: Sequence[Patched], case: Case, guard: Guard) -> dict[Path, str]:
    """The new text of each file. All rows must be for the case's own entry, in its own library."""
    entry, kernel = _entry(case), case.launch.kernel
    shipped, edited = _library((), case), _library(files, case)
    host, new_host = (host_of(each, entry, kernel.function) for each in (shipped, edited))
    if host.item.path != new_host.item.path or _signature(host) != _signature(new_host):
        raise PatchError(f"the edit changes the signature or the binding of {host.item.place}")
    copies = Copies(shipped, edited, new_host, [file.path for file in files])

    tag = _tag(guard, case, [*shipped.texts.values(), *(file.text for file in files)])

    def rename(word: str) -> str:
        suffix = f"_for_{tag}"
        return word + (suffix.upper() if word.isupper() else suffix)

    # A tree that a command builds does not say whether it has device code.
    asks_gpu = entry.library.has_device_code or any(
        str(each).endswith(DEVICE_SUFFIXES) for each in (kernel.path, *copies.paths)
    )
    insertions = [
        *copies.insertions(rename, host.item),
        _guard(shipped, host, guard, f"{tag}_guard", asks_gpu),
        _dispatch(
            shipped,
            host,
            entry,
            dispatch(host, guard, f"{tag}_guard", rename(host.item.names[0]), asks_gpu, "\t"),
        ),
    ]
    texts = {
        path: _inserted(shipped.texts[path], [each for each in insertions if each.path == path])
        for path in dict.fromkeys(each.path for each in insertions)
    }
    if texts[host.item.path].replace("\r\n", "\n").count(table(guard)) != 1:
        raise PatchError(f"{host.item.path.name} holds this guard's table already")
    return texts


def _entry(case: Case) -> Entry:
    if not case.launch.entry:
        raise PatchError(f"`{case.launch.kernel.function}` was not recorded at a C++ entry point")
    return case.launch.entry


def _library(files: Sequence[Patched], case: Case) -> Library:
    library, overlay = _entry(case).library, {str(file.path): file.text for file in files}
    texts = {Path(path): text for path, text in texts_of(case.launch).items()}
    for file in files:
        if file.path not in texts:
            raise PatchError(f"{file.path.name} is not among the shipped sources of the library")
        texts[file.path] = file.text
    graph = graph_of(library, overlay)
    includes = {path.resolve(): {each.resolve() for each in used} for path, used in graph.items()}
    return Library(texts, includes)


def _signature(host: HostFunction) -> object:
    types = ["".join(each.type.split()) for each in host.parameters]
    return host.binding, types, [(each.type, each.default) for each in host.template]


def _tag(guard: Guard, case: Case, texts: Sequence[str]) -> str:
    """Another patch may copy the same helper, or serve another instance of the same template."""
    entry = _entry(case)
    owner = f"{entry.library.name} {entry.function} {case.launch.kernel.function}"
    name = f"{cpp_table.identifier(guard.name).lower()}_{hashlib.sha256(owner.encode()).hexdigest()[:4]}"
    tags = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
    return next(tag for tag in tags if not any(tag in text for text in texts))


def _guard(shipped: Library, host: HostFunction, guard: Guard, namespace: str, asks_gpu: bool) -> Insertion:
    """Outside every namespace, because of its includes."""
    path, items = host.item.path, shipped.items(host.item.path)
    outer = [each for each in items[: items.index(host.item) + 1] if not each.declaration.namespace][-1]
    is_dlpack = any(re.search(r"\bTensorView\b|\bffi::", each.type) for each in host.parameters)
    parts = [
        cpp_table.INCLUDES + (cpp_table.DEVICE_INCLUDES if asks_gpu else ""),
        f"namespace {namespace} {{",
        cpp_table.helpers(is_dlpack, guard.is_deterministic)
        + (cpp_table.on_target(guard.target) if asks_gpu else ""),
        f"{table(guard)}}}  // namespace {namespace}\n",
    ]
    return Insertion(path, above(shipped.texts[path], items, outer), "\n" + "\n".join(parts))


def _dispatch(shipped: Library, host: HostFunction, entry: Entry, lines: Sequence[str]) -> Insertion:
    """`lines` are indented by tabs, which become the function's own step."""
    path, text = host.item.path, shipped.texts[host.item.path]
    at = host.item.declaration.start + host.body_at
    rest = re.compile(r"[ \t]*(?://[^\n]*)?\r?\n").match(text, at)
    first = re.compile(r"^([ \t]+)[^\s#]", re.MULTILINE).search(host.item.text, host.body_at)
    indent = first[1] if first else "  "
    step = indent[: max(1, len(indent) // 2)] if host.is_member else indent
    lines = [indent + line.replace("\t", step) for line in lines]
    if entry.library.route == "sglang_jit":
        others = [each for file, each in shipped.texts.items() if file != path]
        if condition := build_condition(entry.library, text, others):
            lines = [f"#if {condition}", *lines, "#endif"]
    block = "".join(f"{line}\n" for line in lines)
    return Insertion(path, rest.end(), block) if rest else Insertion(path, at, f"\n{block}")


def _inserted(text: str, insertions: Sequence[Insertion]) -> str:
    newline = newline_of(text)

    def parts() -> Iterator[str]:
        position = 0
        for each in sorted(insertions, key=lambda each: each.at):
            yield text[position : each.at]
            yield re.sub(r"\r?\n", newline, each.text)
            position = each.at
        yield text[position:]

    return "".join(parts())
