"""Writes a candidate as a function, and as the call that takes its place."""

import ast
import re
from collections.abc import Collection, Mapping

from hyperloom.parsing.python import unused_name
from hyperloom.patches.diff import lines_of
from hyperloom.patches.editor import WIDTH, Editor
from hyperloom.runtime.findings import Place
from hyperloom.runtime.wire import Chain
from hyperloom.workload.chains.candidates import Candidate

STEP = "    "


def has_its_own_lines(candidate: Candidate, text: str) -> bool:
    lines = [line.encode() for line in lines_of(text)]
    for statement in (*candidate.statements, *candidate.staying):
        first, last = lines[statement.lineno - 1], lines[(statement.end_lineno or 0) - 1]
        if first[: statement.col_offset].strip() or first.lstrip().startswith(b"elif"):
            return False
        if last[statement.end_col_offset :].strip()[:1] not in b"#":
            return False
    return True


def name_for(function: str, text: str, taken: Collection[str]) -> str:
    """`Qwen3RMSNorm.forward` gives `_qwen3_rms_norm`."""
    stem = re.sub(r"\.(forward|__call__)$", "", function)
    stem = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", stem)
    stem = "_".join(re.findall("[a-z0-9]+", stem.lower()))[:60] or "chain"
    number, name = 1, f"_{stem}"
    while name in taken or re.search(rf"(?<!\w)(_fused)?{name}\b", text):
        number += 1
        name = f"_{stem}_{number}"
    return name


def moved(candidate: Candidate, text: str, name: str, place: Place, taken: Collection[str]) -> Chain:
    """`taken` has the names that its function uses."""
    shipped, inner, lines = Editor(text), Editor(text), candidate.lines
    indent, names = shipped.indent_of(lines[0]), dict[ast.expr, str]()
    for hole in candidate.holes:
        names[hole] = unused_name(_name_of(hole), {*taken, *names.values()})
    # A hole above a statement that stays is still evaluated before that.
    last_staying = max((each.lineno for each in candidate.staying), default=0)
    early = [hole for hole in candidate.holes if hole.lineno < last_staying]
    arguments = [
        *candidate.inputs,
        *(names[each] if each in early else _text(shipped, each) for each in names),
    ]
    if candidate.expression:
        for hole, parameter in names.items():
            inner.replace(hole, parameter)
        value = inner.swap(candidate.expression, "")
        body = f"{indent}return {value if _is_one_line(value) else f'({value})'}\n"
        shipped.replace(candidate.expression, _call(name, arguments, indent, 2 * len(STEP) + len(name)))
        call = _lines(shipped.result(), text, lines)
    else:
        before = {each.lineno: _lines(text, text, _span(each)) for each in candidate.staying}
        for hole in early:
            value = _text(shipped, hole)
            line = f"{indent}{names[hole]} = {value if _is_one_line(value) else f'({value})'}\n"
            before[hole.lineno] = before.get(hole.lineno, "") + line
        outputs = ", ".join(candidate.outputs)
        body = _body(candidate, text, names) + (f"{indent}return {outputs}\n" if outputs else "")
        start = f"{indent}{outputs} = " if outputs else f"{indent}return "
        call = "".join(map(before.__getitem__, sorted(before)))
        call += f"{start}{_call(name, arguments, indent, len(start))}\n"
    body = "".join(STEP + line.removeprefix(indent) if line.strip() else "\n" for line in lines_of(body))
    parameters = (*candidate.inputs, *names.values())
    return Chain(
        name, place.path, place.package, lines[0], lines[-1], call, parameters, body.replace("\r\n", "\n")
    )


def _body(candidate: Candidate, text: str, names: Mapping[ast.expr, str]) -> str:
    """Each statement that moves, with the comments above it."""
    body, start = "", candidate.lines[0]
    for statement in sorted((*candidate.statements, *candidate.staying), key=lambda each: each.lineno):
        editor, own = Editor(text), _span(statement)
        for hole in (each for each in names if each.lineno in own):
            editor.replace(hole, names[hole])
        if statement in candidate.statements:
            body += _lines(editor.result(), text, range(start, own.stop))
        elif start < own.start:
            body += _lines(text, text, range(start, own.start))
        start = own.stop
    return re.sub(r"\n\s*\n\n", "\n\n", body)


def _span(node: ast.stmt) -> range:
    return range(node.lineno, (node.end_lineno or 0) + 1)


def _lines(edited: str, text: str, lines: range) -> str:
    """What has become of these lines of the text."""
    new = lines_of(edited)
    end = lines[-1] + len(new) - len(lines_of(text))
    return "".join(line.rstrip("\r\n") + "\n" for line in new[lines[0] - 1 : end])


def _call(name: str, arguments: list[str], indent: str, column: int) -> str:
    line = f"{name}({', '.join(arguments)})"
    if column + len(line) <= WIDTH and _is_one_line(line):
        return line
    return f"{name}(\n{''.join(f'{indent}{STEP}{each},{chr(10)}' for each in arguments)}{indent})"


def _text(editor: Editor, hole: ast.expr) -> str:
    return editor.text_of(hole).replace("\r\n", "\n")


def _is_one_line(text: str) -> bool:
    return "\n" not in text


def _name_of(hole: ast.expr) -> str:
    """`self.q_proj(x).view(shape)` gives `q_proj_out`."""
    name, node = "value", hole
    while isinstance(node, ast.Call | ast.Attribute | ast.Subscript):
        if isinstance(node, ast.Call):
            name = getattr(node.func, "attr", None) or getattr(node.func, "id", None) or name
        node = node.func if isinstance(node, ast.Call) else node.value
    return f"{name.strip('_') or 'value'}_out"
