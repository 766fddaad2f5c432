"""Finds Triton, Gluon and FlyDSL kernels in Python source, and HIP or CUDA source held in its strings."""

import ast
import re
from collections.abc import Iterable, Iterator
from typing import Literal

from hyperloom.agents.kernel.sources.cpp_parser import parse_cpp
from hyperloom.agents.kernel.sources.definitions import FileContents, KernelDefinition
from hyperloom.parsing.python import Function
from hyperloom.runtime.loading.syntax import parse_text

_MAY_DEFINE = re.compile(r"(?:@|= ?)[\w.]*jit\b|import[^\n]*\bjit as|flydsl|__global__")
_MAX_INDIRECTION = 8


def parse_module(text: str) -> ast.Module | None:
    try:
        return parse_text(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def statements(body: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Every statement at any depth, without visiting expressions."""
    for node in body:
        yield node
        for part in ("body", "orelse", "handlers", "finalbody", "cases"):
            if isinstance(children := getattr(node, part, None), list):
                yield from statements(children)


def parse_python(text: str) -> FileContents:
    if not any(word in text for word in ("jit", "flydsl", "__global__")) or not _MAY_DEFINE.search(text):
        return FileContents()
    if (tree := parse_module(text)) is None:
        return FileContents(problem="this Python cannot parse it")
    module = _ParsedModule(tree)
    definitions = list(module.kernels())
    if "__global__" in text:
        for node in ast.walk(tree):
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and "__global__" in node.value:
                definitions += parse_cpp(node.value, node.lineno).definitions
    return FileContents(definitions=tuple(definitions))


class _ParsedModule:
    def __init__(self, tree: ast.Module) -> None:
        self._nodes = list(statements(tree.body))
        self._top_level = [node for node in tree.body if isinstance(node, Function)]
        self._imports: dict[str, str] = {}
        self._bindings: dict[str, list[ast.Assign | Function]] = {}
        self._extended: set[str] = set()
        self._renames: list[tuple[ast.expr, ast.expr]] = []
        for node in self._nodes:
            match node:
                case ast.AugAssign(target=ast.Name(id=name)):
                    self._extended.add(name)
                case ast.Assign(targets=[ast.Attribute(ast.Attribute(kernel, "_func"), "__name__")]):
                    self._renames.append((kernel, node.value))
            if isinstance(node, ast.Import):
                self._imports.update((alias.asname, alias.name) for alias in node.names if alias.asname)
            elif isinstance(node, ast.ImportFrom):
                self._imports.update((a.asname or a.name, f"{node.module}.{a.name}") for a in node.names)
            elif isinstance(node, Function):
                self._bindings.setdefault(node.name, []).append(node)
            elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
                self._bindings.setdefault(node.targets[0].id, []).append(node)

    def kernels(self) -> Iterator[KernelDefinition]:
        last = {node.name: node for node in self._top_level}
        shadowed = {node for node in self._top_level if last[node.name] is not node}
        for node in self._nodes:
            if isinstance(node, Function) and node not in shadowed:
                for decorator in node.decorator_list:
                    yield from self._kernel(node, decorator)
            elif isinstance(node, ast.Assign) and isinstance(call := node.value, ast.Call) and call.args:
                # kernel = triton.jit(function), or triton.jit(...)(function)
                function = self._binding(call.args[0])
                if isinstance(function, Function) and not function.decorator_list:
                    yield from self._kernel(function, call.func if isinstance(call.func, ast.Call) else call)

    def _kernel(self, function: Function, decorator: ast.expr) -> Iterator[KernelDefinition]:
        call = decorator if isinstance(decorator, ast.Call) else None
        if not (kind := self._kind(call.func if call else decorator)):
            return
        constants = [a.arg for a in function.args.args if a.arg.isupper() or _is_constexpr(a)]
        stems: list[str] = []
        for keyword in call.keywords if call else ():
            if keyword.arg in ("repr", "name"):
                stems = list(self._stems(keyword.value, constants, 0)) or [f"{function.name}_*"]
        for kernel, name in self._renames:
            if self._binding(kernel) is function:
                stems += list(self._stems(name, constants, 0)) or [f"{function.name}_*"]
        yield KernelDefinition(
            function.name, function.lineno, kind, stems=tuple(stems), constants=tuple(constants)
        )

    def _kind(self, callee: ast.expr) -> Literal["triton", "flydsl"] | None:
        words: list[str] = []
        while isinstance(callee, ast.Attribute):
            words.insert(0, callee.attr)
            callee = callee.value
        if not isinstance(callee, ast.Name):
            return None
        *modules, last = [*self._imports.get(callee.id, callee.id).split("."), *words]
        if last == "jit" and {"triton", "gluon"} & {*modules}:
            return "triton"
        return "flydsl" if last == "kernel" and {"flydsl", "flyc"} & {*modules} else None

    def _binding(self, name: ast.expr) -> ast.Assign | Function | None:
        """The nearest one above the use."""
        bindings = self._bindings.get(name.id, []) if isinstance(name, ast.Name) else []
        return next((node for node in reversed(bindings) if node.lineno <= name.lineno), None)

    def _stems(self, node: ast.AST | None, constants: list[str], depth: int) -> Iterator[str]:
        """The literal starts of the names that an expression gives. Adds the keys it lists to `constants`."""
        inner: list[ast.AST | None] = []
        match node:
            case ast.Constant(value=str(text)):
                yield text
            case ast.JoinedStr(values=[ast.Constant(value=str(text)), *_]):
                yield f"{text}*"
            case ast.BinOp(left=left):
                yield from (f"{stem.rstrip('*')}*" for stem in self._stems(left, constants, depth))
            case ast.Call(args=[ast.Constant(value=str(text)), *rest]):  # make_repr("stem", [keys])
                listed = [each for argument in rest for each in ast.walk(argument)]
                keys = [k.value for k in listed if isinstance(k, ast.Constant) and isinstance(k.value, str)]
                constants += keys
                yield from [text] if keys else [text, f"{text}_*"]
            case ast.Name(id=name) if name in self._extended and depth < _MAX_INDIRECTION:
                stems = self._stems(self._binding(node), constants, depth + 1)
                yield from (f"{stem.rstrip('*')}*" for stem in stems)
            case ast.Call(func=ast.Name() as called):
                inner = [self._binding(called)]
            case ast.Name():
                inner = [self._binding(node)]
            case ast.Assign(value=value) | ast.Lambda(body=value):
                inner = [value]
            case ast.IfExp():
                inner = [node.body, node.orelse]
            case ast.FunctionDef():
                inner = [each.value for each in statements(node.body) if isinstance(each, ast.Return)]
        if depth < _MAX_INDIRECTION:
            for each in inner:
                yield from self._stems(each, constants, depth + 1)


def _is_constexpr(argument: ast.arg) -> bool:
    return isinstance(argument.annotation, ast.Attribute) and argument.annotation.attr == "constexpr"
