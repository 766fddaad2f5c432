"""Questions about Python source."""

import ast
import functools

from hyperloom.runtime.loading.syntax import Import, bound_by, parse_text

Function = ast.FunctionDef | ast.AsyncFunctionDef


@functools.lru_cache(maxsize=32)
def parse(text: str) -> ast.Module:
    """The tree is shared, so nothing may change it."""
    return parse_text(text)


def names_in(node: ast.AST, context: type[ast.expr_context] = ast.Load) -> set[str]:
    return {
        each.id for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, context)
    }


def names_taken(node: ast.AST) -> set[str]:
    taken = set()
    for each in ast.walk(node):
        if isinstance(each, ast.Name) and not isinstance(each.ctx, ast.Del):
            taken.add(each.id)
        elif isinstance(each, ast.arg):
            taken.add(each.arg)
        elif isinstance(each, Function):
            taken.add(each.name)
    return taken


def imported_names(module: ast.Module) -> set[str]:
    imports = (node for node in module.body if isinstance(node, Import))
    return {bound_by(each) for node in imports for each in node.names}


def unused_name(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    return name


def same(one: ast.AST, other: ast.AST) -> bool:
    return type(one) is type(other) and ast.dump(one) == ast.dump(other)


def as_operand(node: ast.expr) -> str:
    text = ast.unparse(node)
    return text if isinstance(node, ast.Name | ast.Attribute | ast.Subscript | ast.Call) else f"({text})"


def blocks_of(node: ast.stmt) -> list[tuple[str, list[ast.stmt]]]:
    owners = [node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())]
    return [
        (f"{name} {number}", block)
        for number, owner in enumerate(owners)
        for name, block in ast.iter_fields(owner)
        if isinstance(block, list) and block and isinstance(block[0], ast.stmt)
    ]


def is_device_code(function: Function) -> bool:
    return any("jit" in ast.unparse(each) for each in function.decorator_list)


def defaults_of(function: Function) -> dict[str, ast.expr]:
    given = function.args
    pairs = [
        *zip(reversed([*given.posonlyargs, *given.args]), reversed(given.defaults), strict=False),
        *zip(given.kwonlyargs, given.kw_defaults, strict=True),
    ]
    return {parameter.arg: default for parameter, default in pairs if default}


def function_at(tree: ast.AST, name: str, line: int) -> Function | None:
    functions = (node for node in ast.walk(tree) if isinstance(node, Function) and node.name == name)
    return next((each for each in functions if each.lineno <= line <= (each.end_lineno or 0)), None)
