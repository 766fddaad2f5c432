"""Writes a candidate as a function, and as the call that takes its place."""

import ast
import re
from collections.abc import Collection

from hyperloom.parsing.launch_site import names_in, unused_name
from hyperloom.patches.diff import lines_of
from hyperloom.patches.editor import WIDTH, Editor
from hyperloom.runtime.wire import Chain, Place
from hyperloom.workload.chains.candidates import Candidate

STEP = "    "


def has_its_own_lines(candidate: Candidate, text: str) -> bool:
    first, last, lines = candidate.statements[0], candidate.statements[-1], lines_of(text)
    rest = lines[candidate.lines[-1] - 1].encode()[last.end_col_offset :].strip()
    is_elif = lines[first.lineno - 1].lstrip().startswith("elif")
    return (
        not lines[first.lineno - 1].encode()[: first.col_offset].strip() and rest[:1] in b"#" and not is_elif
    )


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


def moved(candidate: Candidate, text: str, name: str, place: Place) -> Chain:
    shipped, lines = Editor(text), candidate.lines
    taken = {
        each
        for statement in candidate.statements
        for each in names_in(statement) | names_in(statement, ast.Store)
    }
    holes = []
    for hole in candidate.holes:
        holes.append(unused_name(_name_of(hole), taken))
        taken.add(holes[-1])
    inner, indent = Editor(text), shipped.indent_of(lines[0])
    for hole, parameter in zip(candidate.holes, holes, strict=True):
        inner.replace(hole, parameter)
    arguments = [*candidate.inputs, *(_argument(shipped, each) for each in candidate.holes)]
    if candidate.expression:
        value = inner.swap(candidate.expression, "")
        body = f"{indent}return {value if _is_one_line(value) else f'({value})'}\n"
        shipped.replace(candidate.expression, _call(name, arguments, indent, 2 * len(STEP) + len(name)))
        call = _lines(shipped.result(), text, lines)
    else:
        outputs = ", ".join(candidate.outputs)
        body = _lines(inner.result(), text, lines) + (f"{indent}return {outputs}\n" if outputs else "")
        start = f"{indent}{outputs} = " if outputs else f"{indent}return "
        call = f"{start}{_call(name, arguments, indent, len(start))}\n"
    body = "".join(STEP + line.removeprefix(indent) if line.strip() else "\n" for line in lines_of(body))
    parameters = (*candidate.inputs, *holes)
    return Chain(
        name, place.path, place.package, lines[0], lines[-1], call, parameters, body.replace("\r\n", "\n")
    )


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


def _argument(editor: Editor, hole: ast.expr) -> str:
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
