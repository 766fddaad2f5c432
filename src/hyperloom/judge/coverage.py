"""The changes of a patch that no checked call runs. Nothing is known of those."""

import ast
import contextlib
import difflib
import itertools
import re
import secrets
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hyperloom.judge.domains.patterns import call_of, sizes_of
from hyperloom.judge.examiner import Answer
from hyperloom.judge.json_changes import ChangedEntry, changed_entries, numbers_in
from hyperloom.parsing.launch_site import Function, blocks_of, is_device_code, names_in, parse
from hyperloom.patches.diff import Patched, overlay_of
from hyperloom.patches.editor import Editor
from hyperloom.patches.guards.python_table import look_up
from hyperloom.runtime.loading.syntax import bound_by
from hyperloom.runtime.requests import MARK, Cover, Covered, Overlay
from hyperloom.runtime.wire import Target

MOST_CALLS = 64
Jump = ast.Return | ast.Break | ast.Continue


@dataclass(frozen=True)
class Line:
    """A statement of a function. Of a compound one, only the header."""

    code: tuple[str, ...]
    """With the headers of the branches and loops around it."""
    node: ast.stmt
    span: range
    is_device_code: bool
    later: tuple[ast.stmt, ...]
    """What follows it in its own block and in those around it."""


def unrun(
    files: Sequence[Patched],
    before: Mapping[Path, str],
    answers: Sequence[Answer],
    target: Target,
    ask: Callable[[Cover], Covered],
    forced: Callable[[Sequence[Patched]], Iterable[Overlay]],
) -> list[str]:
    """An added or changed line must run in the variant, and a removed or skipped one in the code before."""
    added: dict[str, list[Line]] = {}
    removed: dict[str, list[Line]] = {}
    skipped: dict[str, list[Line]] = {}
    arms: dict[int, str] = {}
    marked = []
    for file in files:
        if file.path.suffix == ".py":
            path = str(file.path)
            added[path], removed[path], skipped[path] = _changed(before.get(file.path, ""), file.text, target)
            marked.append(Patched(file.path, _with_marks(file, added[path], arms), file.added_lines))
        else:
            marked.append(file)
    earlier = {str(path): text for path, text in before.items()}
    for overlay in (overlay_of(marked), *forced(marked)):
        _cross_off(added, arms, {**earlier, **overlay}, answers, ask)  # With the rest of its base.
    for lost in (removed, skipped):
        _cross_off(lost, {}, earlier, answers, ask)
    return [
        *(f"changes {_place(path, lines[0].node)}" for path, lines in _runs(added)),
        *(f"changes {place}" for place in arms.values()),
        *(f"removes {_place(path, lines[0].node)}" for path, lines in _runs(removed)),
        *(f"skips {_place(path, lines[0].node)}" for path, lines in _runs(skipped)),
        *unread(files, answers),
    ]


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
    first = {
        (each.case.name, repr([launch.constexprs for launch in each.checked.launches])): each
        for each in reversed(answers)
    }
    sized = [each for each in reversed(answers) if each.trial.sizes]
    for answer in [*reversed(first.values()), *sized, *answers][:MOST_CALLS]:
        if not arms and not any(wanted.values()):
            return
        for config in range(answer.checked.configs) if answer.checked.configs > 1 else [None]:
            covered = ask(Cover(answer.case, overlay, answer.trial, tuple(wanted), copy, config))
            for path, lines in covered.lines.items():
                wanted[path] = [line for line in wanted[path] if set(lines).isdisjoint(line.span)]
            for mark in covered.marks:
                arms.pop(mark, None)


def _changed(before: str, after: str, target: Target) -> tuple[list[Line], list[Line], list[Line]]:
    """The lines that are added, those that are removed, and those that a new exit or definition hides."""
    old, new = _functions(before), _functions(after)
    shipped = {line.code for lines in old.values() for line in lines if line.is_device_code}
    copied = {line.code for name in new.keys() - old for line in new[name] if line.is_device_code}
    added, removed, skipped = list[Line](), list[Line](), list[Line]()
    for name, lines in new.items():
        if name not in old:
            # A copy of a kernel brings along the branches of the shipped one.
            if not _is_look_up(name, lines, target):
                added += [line for line in lines if line.code not in shipped]
            continue
        old_code, new_code = ([line.code for line in each] for each in (old[name], lines))
        matcher, passed_over = difflib.SequenceMatcher(None, old_code, new_code, False), set[ast.AST]()
        for kind, start, end, new_start, new_end in matcher.get_opcodes():
            was, now = old[name][start:end], lines[new_start:new_end]
            if kind == "equal":
                skipped += [line for line, same in zip(was, now, strict=True) if same.node in passed_over]
            else:
                removed += was
                added += now
                passed_over.update(_behind_new_jumps(was, now))
    repeated = {line.code for line in added}
    for hidden in _bindings(after) - _bindings(before):
        for name in (name for name in old if hidden in (name, name.partition(".")[0])):
            skipped += [line for line in old[name] if line.code not in repeated]
    # Without a `raise`, a call that failed before may now succeed, which harms none that worked.
    removed, skipped = (
        [line for line in lost if not isinstance(line.node, ast.Raise)] for lost in (removed, skipped)
    )
    return added, removed, [line for line in skipped if line.code not in copied]


def _behind_new_jumps(was: Sequence[Line], now: Sequence[Line]) -> Iterator[ast.AST]:
    """A `return` that only has another value skips nothing new."""
    known = {(line.code[:-1], type(line.node)) for line in was}
    for line in now:
        if isinstance(line.node, Jump) and (line.code[:-1], type(line.node)) not in known:
            yield from (node for statement in line.later for node in ast.walk(statement))


def _is_look_up(name: str, lines: Sequence[Line], target: Target) -> bool:
    """Whether it is one of the functions that Hyperloom's own guards have, word for word."""
    prefix = re.fullmatch(r"(\w+)_(?:facts|find|config)", name)
    forms = itertools.product((False, True), repeat=2)
    texts = [look_up(prefix[1], target, *form) for form in forms if prefix]
    own = [[line.code for line in _functions(text).get(name, [])] for text in texts]
    return [line.code for line in lines] in own


def _functions(text: str) -> dict[str, list[Line]]:
    found: dict[str, list[Line]] = {}
    for prefix, node in _outside_functions(text):
        if isinstance(node, Function):
            found.setdefault(prefix + node.name, []).extend(_lines(node.body, (), is_device_code(node)))
    return found


def _bindings(text: str) -> Counter[str]:
    """How often each name of the file, or of one of its classes, is defined or assigned."""
    found = Counter[str]()
    for prefix, node in _outside_functions(text):
        if isinstance(node, Function | ast.ClassDef):
            found[prefix + node.name] += 1
        elif isinstance(node, ast.Import | ast.ImportFrom):
            found.update(prefix + bound_by(alias) for alias in node.names)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            found.update(prefix + name for name in names_in(node, ast.Store))
    return found


def _outside_functions(text: str) -> list[tuple[str, ast.stmt]]:
    """Each statement with the classes around it, as in `Outer.Inner.`."""

    def within(body: Sequence[ast.stmt], prefix: str) -> Iterator[tuple[str, ast.stmt]]:
        for node in body:
            yield prefix, node
            if not isinstance(node, Function):
                inner = prefix + f"{node.name}." if isinstance(node, ast.ClassDef) else prefix
                yield from within([child for _, block in blocks_of(node) for child in block], inner)

    with contextlib.suppress(SyntaxError):  # The judge has reported that.
        return list(within(parse(text).body, ""))
    return []


def _lines(
    body: Sequence[ast.stmt], around: tuple[str, ...], on_device: bool, after: tuple[ast.stmt, ...] = ()
) -> Iterator[Line]:
    for place, node in enumerate(body, 1):
        blocks, later = blocks_of(node), (*body[place:], *after)
        header = ast.unparse(node).partition("\n")[0] if blocks else ast.unparse(node)
        has_no_code = isinstance(node, ast.Pass | ast.Global | ast.Nonlocal | ast.Try) or (
            isinstance(node, ast.Expr | ast.AnnAssign) and isinstance(node.value, ast.Constant | None)
        )
        if not has_no_code or (isinstance(node, ast.Pass) and around and not on_device):
            end = blocks[0][1][0].lineno if blocks else (node.end_lineno or 0) + 1
            span = range(node.lineno, max(end, node.lineno + 1))
            yield Line((*around, header), node, span, on_device, later)
        for name, block in blocks:
            inner = () if isinstance(node, Function) else later
            yield from _lines(block, (*around, header, name), on_device, inner)


def _with_marks(file: Patched, lines: Sequence[Line], arms: dict[int, str]) -> str:
    """What shares a line with its condition says when it runs: an expression's arm, or a short branch."""
    editor = Editor(file.text)
    for line in (each for each in lines if not each.is_device_code):
        parts = [child for child in ast.iter_child_nodes(line.node) if isinstance(child, ast.expr)]
        for node in (node for part in parts for node in ast.walk(part) if isinstance(node, ast.IfExp)):
            for arm in (node.body, node.orelse):
                arms[len(arms)] = _place(str(file.path), arm)
                editor.wrap(arm, f"({MARK}({len(arms) - 1}) or (", "))")
        if not editor.starts_its_line(line.node) and not isinstance(line.node, ast.If):
            arms[len(arms)] = _place(str(file.path), line.node)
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
