"""The lines with which a shipped Python callee hands the calls of its domain to its copy."""

import ast
from collections.abc import Iterator
from pathlib import Path

from hyperloom.patches.diff import PatchError
from hyperloom.patches.editor import WIDTH, Editor
from hyperloom.patches.guards.python_modules import Version
from hyperloom.patches.guards.python_scopes import in_own_scope, locals_of, mentions
from hyperloom.runtime.loading.loader import import_root
from hyperloom.runtime.loading.syntax import first_line_of, parse_expression, parse_text, statements_of


def last_name(node: ast.expr) -> str:
    """`jit`, of `triton.jit(debug=True)`."""
    while isinstance(node, ast.Call):
        node = node.func
    return node.attr if isinstance(node, ast.Attribute) else ast.unparse(node)


def passed_on(function: ast.FunctionDef) -> list[str]:
    arguments = function.args
    texts = [each.arg for each in arguments.posonlyargs + arguments.args]
    if arguments.vararg:
        texts.append(f"*{arguments.vararg.arg}")
    texts += [f"{each.arg}={each.arg}" for each in arguments.kwonlyargs]
    if arguments.kwarg:
        texts.append(f"**{arguments.kwarg.arg}")
    return texts


def dispatch_launcher(editor: Editor, function: ast.FunctionDef, copy: str, test: str) -> None:
    nodes = (node for statement in function.body for node in in_own_scope(statement))
    if any(isinstance(node, ast.Yield | ast.YieldFrom) for node in nodes):
        raise PatchError(f"`{function.name}` is a generator, which cannot hand a call to a copy")
    parameters = {each.arg for each in ast.walk(function.args) if isinstance(each, ast.arg)}
    read = {each.name for each in mentions(parse_expression(test), {}, {}) if each.imports is None}
    if hidden := read & (locals_of(function).keys() - parameters):
        raise PatchError(f"`{function.name}` has a local `{min(hidden)}`, which hides a name of the guard")
    _start_with(editor, function, [f"if {test}:", *_call(editor, f"return {copy}", function)])


def dispatch_kernel(
    editor: Editor, shipped: Version, function: ast.FunctionDef, copy: str, test: str, flag: str
) -> None:
    arguments, jit = function.args, function.decorator_list[-1] if function.decorator_list else None
    if not jit or ast.unparse(jit).partition("(")[0] not in ("triton.jit", "jit"):
        raise PatchError(f"`{function.name}` is not made by `triton.jit`")
    if not arguments.args or arguments.vararg or arguments.kwonlyargs or arguments.kwarg:
        raise PatchError(f"`{function.name}` cannot take one more parameter at its end")
    if not shipped.of("tl"):
        raise PatchError(f"the file of `{function.name}` does not import `triton.language` as `tl`")
    editor.require_import("triton")
    heuristics = f'@triton.heuristics({{"{flag}": lambda args: bool({test})}})'
    editor.insert_above(jit.lineno, [heuristics], past_comments=False)
    editor.add_parameters(function, [f"{flag}: tl.constexpr = False"])
    _start_with(editor, function, [f"if {flag}:", *_call(editor, copy, function), f"{editor.step}return"])


def refuse_device_calls(path: Path, name: str, edited: str) -> None:
    """Under `triton.heuristics`, a kernel is no longer a device function."""
    for file, text in ((path, edited), *_texts_naming(path, name)):
        try:
            nodes = list(ast.walk(parse_text(text)))
        except (SyntaxError, ValueError):
            continue
        names = {each.asname or name for each in nodes if isinstance(each, ast.alias) and each.name == name}
        if file == path:
            names.add(name)
        for caller in (each for each in nodes if isinstance(each, ast.FunctionDef)):
            if "jit" in map(last_name, caller.decorator_list) and any(
                getattr(node, "id", None) in names or getattr(node, "attr", None) == name
                for node in ast.walk(caller)
            ):
                raise PatchError(f"`{name}` is also a device function of `{caller.name}` in {file.name}")


def _texts_naming(path: Path, name: str) -> Iterator[tuple[Path, str]]:
    root = import_root(path)
    package = root / path.relative_to(root).parts[0]
    for file in (*package.rglob("*.py"), *root.glob("*.py")):
        try:
            data = file.read_bytes()
        except OSError:
            continue
        if name.encode() in data:
            yield file, data.decode(errors="replace")


def _call(editor: Editor, start: str, function: ast.FunctionDef) -> list[str]:
    step, arguments = editor.step, passed_on(function)
    if len(step) + len(line := f"{step}{start}({', '.join(arguments)})") <= WIDTH:
        return [line]
    return [f"{step}{start}(", *(f"{step}{step}{each}," for each in arguments), f"{step})"]


def _start_with(editor: Editor, function: ast.FunctionDef, lines: list[str]) -> None:
    body = statements_of(function)
    if not body or not editor.starts_its_line(body[0]):
        raise PatchError(f"the body of `{function.name}` does not start on a line of its own")
    editor.insert_above(first_line_of(body[0]), lines)
