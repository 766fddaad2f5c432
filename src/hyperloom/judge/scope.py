"""Which parts of a given patch the recorded calls can reach. The rest cannot be judged."""

import ast
from collections.abc import Iterable, Sequence
from pathlib import Path

from hyperloom.parsing.cpp_outline import changed_beyond
from hyperloom.patches.diff import Patched, apply_diff, read_text
from hyperloom.patches.library_sources import texts_of
from hyperloom.records.judging import Recording, Variant
from hyperloom.runtime.loading.slices import Statement, by_code, closure, outline, outside_the_outline
from hyperloom.runtime.native.includes import is_cpp
from hyperloom.runtime.wire import Definition


def unreached(variant: Variant, recordings: Sequence[Recording]) -> list[str]:
    """The changes that no call runs, by name. A new definition that nothing uses does no harm."""
    files = _python_files(variant)
    reached, found = _reached_names(files, recordings), []
    for file in (each for each in files if each.path.exists()):
        shipped = read_text(file.path)
        old, new = _statements(shipped, file.path), _statements(file.text, file.path)
        changed = [each for text, each in old.items() if text not in new]
        bound = {name for each in old.values() for name in each.binds}
        changed += [
            each for text, each in new.items() if text not in old and (not each.binds or each.binds & bound)
        ]
        if _main_block(shipped) != _main_block(file.text):
            found.append(f"the `__main__` block or a star import of {file.path.name}")
        found += [
            f"`{min(each.binds)}` in {file.path.name}"
            if each.binds
            else f"line {each.node.lineno} of {file.path.name}"
            for each in changed
            if not each.names & reached and not isinstance(each.node, ast.Import | ast.ImportFrom)
        ]
    unread = _json_files(variant) - _looked_up(recordings)
    return [
        *dict.fromkeys(found),
        *_unreached_cpp(variant, recordings),
        *(path.name for path in sorted(unread)),
    ]


def is_reached(variant: Variant, recording: Recording) -> bool:
    files = _python_files(variant)
    names = _reached_names(files, [recording])
    for file in files:
        old = _statements(read_text(file.path), file.path) if file.path.exists() else {}
        new = _statements(file.text, file.path)
        if any(each.names & names for text, each in new.items() if text not in old):
            return True
    built = _built_from([recording])
    return bool(_json_files(variant) & _looked_up([recording])) or any(
        each in built for each in _cpp_files(variant)
    )


def _unreached_cpp(variant: Variant, recordings: Sequence[Recording]) -> list[str]:
    files, built = _cpp_files(variant), _built_from(recordings)
    kernels = {case.launch.kernel.function for recording in recordings for case in recording.cases}
    beyond = [f"`{name}` in {Path(file).name}" for file, name in changed_beyond(built, files, kernels)]
    return beyond + [Path(each).name for each in files if each not in built and Path(each).exists()]


def _cpp_files(variant: Variant) -> dict[str, str]:
    return {str(each.path): each.text for each in apply_diff(variant.diff, variant.root) if is_cpp(each.path)}


def _built_from(recordings: Sequence[Recording]) -> dict[str, str]:
    launches = (recording.cases[0].launch for recording in recordings)
    return {path: text for launch in launches if launch.entry for path, text in texts_of(launch).items()}


def _json_files(variant: Variant) -> set[Path]:
    return {each.path for each in apply_diff(variant.diff, variant.root) if each.path.suffix == ".json"}


def _looked_up(recordings: Iterable[Recording]) -> set[Path]:
    """By the launchers themselves. What their callers read is fixed in the recorded arguments."""
    cases = (case for recording in recordings for case in recording.cases if case.level == "launcher")
    return {Path(each.path).resolve() for case in cases for each in case.lookups if each.widths is not None}


def _python_files(variant: Variant) -> list[Patched]:
    return [each for each in apply_diff(variant.diff, variant.root) if each.path.suffix == ".py"]


def _statements(text: str, path: Path) -> dict[str, Statement]:
    try:
        return by_code(outline(text, str(path)).statements)
    except SyntaxError:  # The judge reports that.
        return {}


def _main_block(text: str) -> list[str]:
    try:
        return outside_the_outline(text)
    except SyntaxError:
        return []


def _reached_names(files: Sequence[Patched], recordings: Iterable[Recording]) -> set[str]:
    """By name alone, across the patched files and those of the kernels and their launchers."""
    names, paths = set[str](), {file.path for file in files}
    for case in (case for recording in recordings for case in recording.cases):
        launcher = Definition(case.site.function, case.site.path, case.site.line)
        for each in (case.launch.kernel, *case.launch.helpers, *[launcher] * (case.level == "launcher")):
            names.add(each.function)
            paths.add(Path(each.path))
    texts = [(file.text, file.path) for file in files]
    texts += [
        (path.read_bytes().decode(errors="replace"), path)
        for path in paths
        if path.is_file() and not is_cpp(path)
    ]
    statements = (each for text, path in texts for each in _statements(text, path).values())
    return closure(names, statements, with_attributes=True)
