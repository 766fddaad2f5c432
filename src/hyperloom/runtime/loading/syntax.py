"""The one way to parse Python source."""

import ast
import os
import threading
import warnings
from collections import Counter
from collections.abc import Iterable

from hyperloom.runtime.loading.garbage import uncollected

Import = ast.Import | ast.ImportFrom
_ONE_AT_A_TIME = threading.RLock()
# A child forked in the middle of another thread's parse would find the lock taken for good.
os.register_at_fork(
    before=_ONE_AT_A_TIME.acquire,
    after_in_parent=_ONE_AT_A_TIME.release,
    after_in_child=_ONE_AT_A_TIME.release,
)


def parse_text(text: str, filename: str = "<unknown>") -> ast.Module:
    """Safe on any thread, which `ast.parse` is not.

    Some releases of CPython 3.11 count a tree's depth in state that all threads share. A collection
    in mid-parse runs finalizers, those let another thread parse, and the first then raises SystemError.
    """
    with _ONE_AT_A_TIME, uncollected(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Other people's invalid escapes are not ours to report.
        return ast.parse(text.removeprefix("\ufeff"), filename)  # noqa: TID251


def first_line_of(statement: ast.stmt) -> int:
    """With its decorators, as a code object counts it."""
    return min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))


def bound_by(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def mentions_in(nodes: Iterable[ast.AST]) -> Counter[str]:
    """Of names and attributes."""
    inner = (each for node in nodes for each in ast.walk(node))
    return Counter(
        name for each in inner if (name := getattr(each, "id", None) or getattr(each, "attr", None))
    )


def line_range(node: ast.stmt | ast.expr) -> range:
    return range(node.lineno, (node.end_lineno or 0) + 1)


def statements_of(function: ast.FunctionDef | ast.AsyncFunctionDef) -> list[ast.stmt]:
    return function.body[ast.get_docstring(function) is not None :]


def saved_tensors_of(function: ast.FunctionDef | ast.AsyncFunctionDef) -> ast.Assign | None:
    """The `x, y = ctx.saved_tensors` with which a `backward` starts."""
    match statements_of(function):
        case [
            ast.Assign(targets=[target], value=ast.Attribute(ast.Name(), "saved_tensors")) as first,
            after,
            *_,
        ]:
            is_plain = not any(isinstance(each, ast.Attribute | ast.Subscript) for each in ast.walk(target))
            names = [each.id for each in ast.walk(target) if isinstance(each, ast.Name)]
            return (
                first if is_plain and len(set(names)) == len(names) and after.lineno > first.lineno else None
            )
    return None


def nearest_choice(code: ast.AST) -> ast.expr | None:
    """The `M` of `min(configs, key=lambda x: abs(x - M))`."""
    for node in ast.walk(code):
        match node:
            case ast.Call(
                func=ast.Name(id="min"),
                keywords=[
                    ast.keyword(
                        value=ast.Lambda(
                            args=ast.arguments(args=[key]),
                            body=ast.Call(func=ast.Name(id="abs"), args=[ast.BinOp(left, ast.Sub(), right)]),
                        )
                    )
                ],
            ):
                is_key = any(getattr(each, "id", None) == key.arg for each in ast.walk(left))
                return right if is_key else left
    return None


def parse_expression(text: str) -> ast.expr:
    match parse_text(f"({text})").body:
        case [ast.Expr(value)]:
            return value
    raise SyntaxError(f"{text!r} is not one expression")
