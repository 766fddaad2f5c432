"""The changes of a patch that no checked call runs. Nothing is known of those."""

import ast
import secrets
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from hyperloom.judge.changed_lines import (
    Line,
    changed_lines,
    lines_by_function,
    lines_of_new_functions,
    mentions,
)
from hyperloom.judge.domains.patterns import call_of, sizes_of
from hyperloom.judge.examiner import Answer
from hyperloom.judge.json_changes import ChangedEntry, changed_entries, numbers_in
from hyperloom.patches.diff import Patched, overlay_of, read_text
from hyperloom.patches.editor import Editor
from hyperloom.runtime.loading.loader import import_root
from hyperloom.runtime.loading.syntax import mentions_in
from hyperloom.runtime.requests import MARK, Cover, Covered, Overlay
from hyperloom.runtime.walks import reached_from
from hyperloom.runtime.wire import Target

MOST_CALLS = 64


def unrun(
    files: Sequence[Patched],
    before: Mapping[Path, str],
    answers: Sequence[Answer],
    target: Target,
    ask: Callable[[Cover], Covered],
    forced: Callable[[Sequence[Patched]], Iterable[Overlay]],
    is_guarded: bool,
) -> list[str]:
    """An added or changed line must run in the variant, and a removed or skipped one in the code before.

    A guard keeps other flags away, so behind one a statement may move or go with an arm that no call takes.
    """
    added: dict[str, list[Line]] = {}
    removed: dict[str, list[Line]] = {}
    skipped: dict[str, list[Line]] = {}
    arms: dict[int, str] = {}
    lost_arms: dict[int, str] = {}
    earlier = {str(path): text for path, text in before.items()}
    marked, marked_earlier = [], dict(earlier)
    for file in files:
        if file.path.suffix == ".py":
            path = str(file.path)
            added[path], removed[path], skipped[path] = changed_lines(
                before.get(file.path, ""), file.text, target
            )
            moved = {line.code[-1] for line in removed[path] if is_guarded}
            text = _with_marks(path, file.text, added[path], arms, moved)
            marked.append(Patched(file.path, text, file.added_lines))
            if not is_guarded and (lost := removed[path] + skipped[path]):
                marked_earlier[path] = _with_marks(path, earlier[path], lost, lost_arms)
        else:
            marked.append(file)
    for overlay in (overlay_of(marked), *forced(marked)):
        _cross_off(added, arms, {**earlier, **overlay}, answers, ask)  # With the rest of its base.
    for wanted in (removed, skipped):
        _cross_off(wanted, lost_arms, marked_earlier, answers, ask)
    return [
        *(f"changes {_place(path, lines[0].node)}" for path, lines in _runs(added)),
        *(f"changes {place}" for place in arms.values()),
        *(f"removes {_place(path, lines[0].node)}" for path, lines in _runs(removed)),
        *(f"skips {_place(path, lines[0].node)}" for path, lines in _runs(skipped)),
        *(f"drops {place}" for place in lost_arms.values()),
        *unread(files, answers),
    ]


def dropped(
    files: Sequence[Patched],
    before: Mapping[Path, str],
    answers: Sequence[Answer],
    ask: Callable[[Cover], Covered],
) -> list[str]:
    """A patch may drop a call to a function of its package only if each line behind that call ran before."""
    edited = [file for file in files if file.path.suffix == ".py" and file.path in before]
    fewer = {name for file in edited for name in mentions(before[file.path]) - mentions(file.text)}
    if not fewer:
        return []
    earlier = {str(path): text for path, text in before.items()}
    packages = [_package_of(file.path) for file in edited]
    called = {
        (path, name): _lines_of(name, earlier.get(path) or read_text(Path(path)))
        for path, name in _entered(earlier, answers, ask)
        if path.endswith(".py") and _package_of(Path(path)) in packages
    }

    def callees(caller: tuple[str, str] | None) -> list[tuple[str, str]]:
        names = mentions_in(line.node for line in called[caller]) if caller else fewer
        return [(path, name) for path, name in called if name in names]

    if not (gone := set(filter(None, reached_from(None, callees)))):
        return []
    # Some are reached by no name, such as through a table.
    gone |= called.keys() - _entered({**earlier, **overlay_of(files)}, answers, ask)
    kept = {line.code for file in edited for line in lines_of_new_functions(before[file.path], file.text)}
    lost: dict[str, list[Line]] = defaultdict(list)
    for path, name in sorted(gone):
        lost[path] += [
            line
            for line in called[path, name]
            if line.code not in kept and not isinstance(line.node, ast.Raise)
        ]
    _cross_off(lost, {}, earlier, answers, ask)
    return [f"drops a call, and so skips {_place(path, lines[0].node)}" for path, lines in _runs(lost)]


def _lines_of(name: str, text: str) -> list[Line]:
    """Of each function or method with that name."""
    return [
        line
        for each, lines in lines_by_function(text).items()
        if each.split(".")[-1] == name
        for line in lines
    ]


def _package_of(path: Path) -> Path:
    """A lone file's is its folder."""
    root = import_root(path)
    return root / path.relative_to(root).parts[0] if path.parent != root else root


def _entered(
    overlay: Overlay, answers: Sequence[Answer], ask: Callable[[Cover], Covered]
) -> set[tuple[str, str]]:
    copy = 2 + secrets.randbits(30)
    found = (ask(Cover(each.case, overlay, each.trial, (), copy)).entered for each in _distinct(answers))
    return {(path, name) for entered in found for path, names in entered.items() for name in names}


def _distinct(answers: Sequence[Answer]) -> list[Answer]:
    """The first of each case, and of the sizes that launch differently."""
    first = {
        (each.case.name, repr([launch.constexprs for launch in each.checked.launches])): each
        for each in reversed(answers)
    }
    return list(reversed(first.values()))[:MOST_CALLS]


def unread(files: Sequence[Patched], answers: Sequence[Answer]) -> list[str]:
    changes = (
        f"changes the entry {'/'.join(entry.keys)} of {file.path.name}"
        for file in files
        if file.path.suffix == ".json"
        for entry in changed_entries(file)
        if not any(_was_read(entry, answer) for answer in answers)
    )
    return list(dict.fromkeys(changes))


def _cross_off(
    wanted: dict[str, list[Line]],
    arms: dict[int, str],
    overlay: Overlay,
    answers: Sequence[Answer],
    ask: Callable[[Cover], Covered],
) -> None:
    """Each case comes first, then the sizes that launch differently, and so on until nothing is left."""
    copy = 2 + secrets.randbits(30)
    sized = [each for each in reversed(answers) if each.trial.sizes]
    for answer in [*_distinct(answers), *sized, *answers][:MOST_CALLS]:
        if not arms and not any(wanted.values()):
            return
        for config in range(answer.checked.configs) if answer.checked.configs > 1 else [None]:
            covered = ask(Cover(answer.case, overlay, answer.trial, tuple(wanted), copy, config))
            for path, lines in covered.lines.items():
                wanted[path] = [line for line in wanted[path] if set(lines).isdisjoint(line.span)]
            for mark in covered.marks:
                arms.pop(mark, None)


def _with_marks(
    path: str, text: str, lines: Sequence[Line], arms: dict[int, str], moved: Container[str] = ()
) -> str:
    """What shares a line with its condition says when it runs: an expression's arm, or a short branch."""
    editor = Editor(text)
    for line in (each for each in lines if not each.is_device_code):
        parts = [child for child in ast.iter_child_nodes(line.node) if isinstance(child, ast.expr)]
        choices = [node for part in parts for node in ast.walk(part) if isinstance(node, ast.IfExp)]
        for node in () if line.code[-1] in moved else choices:
            for arm in (node.body, node.orelse):
                arms[len(arms)] = _place(path, arm)
                editor.wrap(arm, f"({MARK}({len(arms) - 1}) or (", "))")
        if not editor.starts_its_line(line.node) and not isinstance(line.node, ast.If):
            arms[len(arms)] = _place(path, line.node)
            editor.prefix(line.node, f"{MARK}({len(arms) - 1}); ")
    return editor.result()


def _runs(lines: Mapping[str, Sequence[Line]]) -> Iterator[tuple[str, list[Line]]]:
    """One branch is named once."""
    for path, own in lines.items():
        branches: dict[tuple[str, ...], list[Line]] = {}
        for line in own:
            branches.setdefault(line.code[:-1], []).append(line)
        yield from ((path, branch) for branch in branches.values())


def _place(path: str, node: ast.stmt | ast.expr) -> str:
    return f"`{ast.unparse(node).partition(chr(10))[0][:60]}` on line {node.lineno} of {Path(path).name}"


def _was_read(entry: ChangedEntry, answer: Answer) -> bool:
    """Whether a call of the size that the entry is for launched with its value."""
    recorded = sizes_of(call_of(answer.case, False))
    sizes = recorded | {(each.leaf, each.axis): each.size for each in answer.trial.sizes}
    passed = [
        value
        for launch in answer.checked.launches
        for value in (launch.scalars | launch.constexprs | launch.options).values()
    ]
    is_its_size = set(numbers_in(entry.keys)) <= {*sizes.values(), *passed}
    return is_its_size and (entry.value is None or entry.value in passed)
