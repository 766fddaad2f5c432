"""A method's edit as a function above its class, which is how its guarded copy ships."""

import ast
import copy
from collections.abc import Collection, Iterator

from hyperloom.parsing.python import names_in
from hyperloom.patches.diff import PatchError, lines_of, newline_of
from hyperloom.runtime.loading.syntax import (
    first_line_of,
    parse_expression,
    parse_text,
    saved_tensors_of,
    statements_of,
)


def method_of(text: str, owner: str, name: str) -> tuple[ast.ClassDef, ast.FunctionDef]:
    found = [
        (top, node)
        for top in parse_text(text).body
        if isinstance(top, ast.ClassDef) and top.name == owner
        for node in top.body
        if isinstance(node, ast.FunctionDef) and node.name == name
    ]
    if len(found) != 1:
        raise PatchError(f"`{owner}.{name}` is not one method, before and after the edit")
    return found[0]


def as_called(method: ast.FunctionDef) -> ast.FunctionDef:
    """As the guard meets it: after a `backward` has unpacked its tensors, which it may do only once.

    Those are further parameters. Defaults and annotations may name what only the class has.
    """
    plain = copy.deepcopy(method)
    plain.decorator_list, plain.returns, plain.args.defaults = [], None, []
    plain.args.kw_defaults = [None] * len(plain.args.kwonlyargs)
    for parameter in (each for each in ast.walk(plain.args) if isinstance(each, ast.arg)):
        parameter.annotation = None
    plain.body = statements_of(plain)
    if unpacking := saved_tensors_of(plain):
        plain.body.remove(unpacking)
        plain.args.args += map(ast.arg, sorted(names_in(unpacking, ast.Store)))
    return plain


def lifted(shipped: str, edited: str, owner: str, name: str, function: str) -> str:
    """The edited text with the method's new body in `function`, and the class as it ships."""
    (old_class, old), (new_class, new) = (method_of(text, owner, name) for text in (shipped, edited))
    if _without_body(old_class, old) != _without_body(new_class, new):
        raise PatchError(f"the edit changes more of `{owner}` than the body of `{name}`")
    unpacked = [each and ast.dump(each) for each in map(saved_tensors_of, (old, new))]
    if unpacked[0] != unpacked[1]:
        raise PatchError(f"the edit changes how `{name}` starts by unpacking its saved tensors")
    called, lines = as_called(new), lines_of(edited)
    if not called.body or lines[called.body[0].lineno - 1].encode()[: called.body[0].col_offset].strip():
        raise PatchError(f"the body of `{name}` does not start on a line of its own")
    start = first_line_of(called.body[0]) - 1
    while lines[start - 1].lstrip().startswith("#"):
        start -= 1
    newline, indent = newline_of(edited), lines[new.lineno - 1][: new.col_offset]
    header = f"def {function}({ast.unparse(called.args)}):{newline}"
    body = lines[start : new.end_lineno]
    text = header + "".join(line.removeprefix(indent) for line in body)
    if list(map(ast.dump, getattr(parse_text(text).body[0], "body", ()))) != list(map(ast.dump, called.body)):
        text = header + "".join(body)  # A string of several lines would lose its indentation.
    as_shipped = "".join(lines_of(shipped)[first_line_of(old_class) - 1 : old_class.end_lineno])
    above, below = lines[: first_line_of(new_class) - 1], lines[new_class.end_lineno :]
    return "".join([*above, text.rstrip(), newline * 3, as_shipped.rstrip(), newline, *below])


def refuse_whole_objects(function: ast.FunctionDef, tested: Collection[str]) -> None:
    """`tested` is the Python with which a guard asks for each argument, or for an object's attributes.

    The judge's stand-in for such an object has only those, so whoever is handed it would see another.
    """
    parameters = {each.arg for each in (*function.args.posonlyargs, *function.args.args)}
    objects = parameters.difference(tested).union(*(_owners(parse_expression(each)) for each in tested))
    read: set[ast.AST] = {node.value for node in ast.walk(function) if isinstance(node, ast.Attribute)}
    asked = {ast.unparse(parse_expression(each)) for each in tested}  # An earlier patch's guard does that.
    for call in (node for node in ast.walk(function) if isinstance(node, ast.Call)):
        read.update(ast.walk(call) if ast.unparse(call) in asked else ())
    for node in ast.walk(function):
        if isinstance(node, ast.Name | ast.Attribute) and node not in read and ast.unparse(node) in objects:
            raise PatchError(
                f"it uses `{ast.unparse(node)}` as a whole, of which only attributes were recorded"
            )


def _owners(asked: ast.expr) -> Iterator[str]:
    """`self` and `self.a`, of `getattr(getattr(self, "a", None), "b", None)`."""
    path = list[str]()
    while isinstance(asked, ast.Call):
        path.insert(0, ast.literal_eval(asked.args[1]))
        asked = asked.args[0]
    return (".".join([ast.unparse(asked), *path[:length]]) for length in range(len(path)))


def _without_body(owner: ast.ClassDef, method: ast.FunctionDef) -> str:
    twin, hollow = copy.copy(owner), copy.copy(method)
    hollow.body = []
    twin.body = [hollow if each is method else each for each in owner.body]
    return ast.dump(twin)
