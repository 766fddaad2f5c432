"""Edits to a source text that leave all else, comments and line endings included, as it is."""

import ast
import itertools
from collections.abc import Sequence

from hyperloom.parsing.python import Function, imported_names, parse
from hyperloom.patches.diff import lines_of, newline_of
from hyperloom.runtime.loading.syntax import Import

WIDTH = 100


class Editor:
    def __init__(self, text: str) -> None:
        self._bom, self._text = text[: text.startswith("\ufeff")], text.removeprefix("\ufeff")
        self._lines = lines_of(self._text)
        self._starts = [0, *itertools.accumulate(map(len, self._lines))]
        self._newline = newline_of(text)
        self._edits: list[tuple[int, int, str]] = []
        self.step = "\t" if any(line.startswith("\t") for line in self._lines) else "    "

    def text_of(self, node: ast.expr | ast.keyword) -> str:
        return self._text[slice(*self._span(node))]

    def starts_its_line(self, node: ast.stmt) -> bool:
        line = self._lines[node.lineno - 1]
        return not line.encode()[: node.col_offset].strip() and not line.lstrip().startswith("elif")

    def wrap(self, node: ast.expr, before: str, after: str) -> None:
        start, end = self._span(node)
        self._edits += [(start, start, before), (end, end, after)]

    def prefix(self, node: ast.stmt, text: str) -> None:
        start = self._span(node)[0]
        self._edits.append((start, start, text))

    def replace(self, node: ast.expr, text: str) -> None:
        self._edits.append((*self._span(node), text))

    def insert_above(self, line: int, lines: Sequence[str], past_comments: bool = True) -> None:
        indent = self.indent_of(line)
        while past_comments and line > 1 and self._lines[line - 2].startswith(indent + "#"):
            line -= 1
        start = self._starts[line - 1]
        self._edits.append(
            (start, start, "".join((indent + each if each else "") + self._newline for each in lines))
        )

    def indent(self, node: ast.stmt) -> None:
        lines = range(node.lineno - 1, node.end_lineno or 0)
        self._edits += [
            (self._starts[at], self._starts[at], self.step) for at in lines if self._lines[at].strip()
        ]

    def swap(self, node: ast.expr, text: str) -> str:
        """Replaces a node, and returns what stood there, with the edits made to it so far."""
        start, end = self._span(node)
        inner = [edit for edit in self._edits if start <= edit[0] and edit[1] <= end]
        self._edits = [edit for edit in self._edits if edit not in inner] + [(start, end, text)]
        return self._applied(inner, start, end)

    def replace_around(self, outer: ast.stmt, inner: ast.expr, before: str, after: str) -> None:
        """Leaves `inner` open to other edits."""
        (start, end), (inner_start, inner_end) = self._span(outer), self._span(inner)
        self._edits += [(start, inner_start, before), (inner_end, end, after)]

    def insert_below(self, line: int, lines: Sequence[str]) -> None:
        start, gap = self._starts[line], "" if self._lines[line - 1].endswith("\n") else self._newline
        self._edits.append((start, start, gap + "".join(each + self._newline for each in lines)))

    def add_parameters(self, function: Function, texts: Sequence[str]) -> None:
        arguments = function.args
        last = arguments.args[-1]
        tail = arguments.defaults[-1] if arguments.defaults else last
        end, line = self._span(tail)[1], tail.end_lineno or 0
        if (
            self._text[end : self._starts[line]].partition("#")[0].strip() == ","
            and last.lineno > function.lineno
        ):
            self.insert_below(line, [f"{self.indent_of(last.lineno)}{each}," for each in texts])
        else:
            self._edits.append((end, end, "".join(f", {each}" for each in texts)))

    def add_argument(self, call: ast.Call, text: str) -> None:
        closing = self._span(call)[1] - 1
        if not _arguments(call):
            self._edits.append((closing, closing, text))
            return
        last = max(_arguments(call), key=lambda node: (node.lineno, node.col_offset))
        between = "".join(
            line.partition("#")[0] for line in lines_of(self._text[self._span(last)[1] : closing])
        )
        has_comma, end_line = "," in between, call.end_lineno or 0
        if has_comma and not self._text[self._starts[end_line - 1] : closing].strip():
            start = self._starts[end_line - 1]
            self._edits.append((start, start, f"{self.indent_of(last.lineno)}{text},{self._newline}"))
        else:
            place = closing if has_comma or ")" in between else self._span(last)[1]
            self._edits.append((place, place, f" {text}," if has_comma else f", {text}"))

    def spread_out(self, call: ast.Call) -> None:
        """Gives each argument of a call on one long line a line of its own."""
        if call.lineno == call.end_lineno and len(self._lines[call.lineno - 1].rstrip()) > WIDTH:
            indent, end = self._newline + self.indent_of(call.lineno), self._span(call)[1] - 1
            lines = "".join(f"{indent}{self.step}{self.text_of(each)}," for each in _arguments(call))
            self._edits.append((self._span(call.func)[1], end, f"({lines}{indent}"))

    def require_import(self, module: str) -> None:
        body = parse(self._text).body
        if module not in imported_names(parse(self._text)):
            anchors = [
                node for node in body if isinstance(node, Import) and "__future__" not in ast.unparse(node)
            ]
            anchor = next(
                (node for node in anchors if "triton" in ast.unparse(node)),
                anchors[0] if anchors else body[0],
            )
            self.insert_above(anchor.lineno, [f"import {module}"], past_comments=False)

    def indent_of(self, line: int) -> str:
        text = self._lines[line - 1]
        return text[: len(text) - len(text.lstrip(" \t"))]

    def result(self) -> str:
        return self._bom + self._applied(self._edits, 0, len(self._text))

    def _applied(self, edits: Sequence[tuple[int, int, str]], position: int, stop: int) -> str:
        parts = []
        for start, end, text in sorted(edits, key=lambda edit: edit[:2]):
            parts += [self._text[position:start], text]
            position = end
        return "".join(parts) + self._text[position:stop]

    def _span(self, node: ast.expr | ast.keyword | ast.stmt | ast.arg) -> tuple[int, int]:
        def offset(line: int, column: int) -> int:  # `ast` counts columns in bytes.
            return self._starts[line - 1] + len(self._lines[line - 1].encode()[:column].decode())

        return offset(node.lineno, node.col_offset), offset(node.end_lineno or 0, node.end_col_offset or 0)


def _arguments(call: ast.Call) -> list[ast.expr | ast.keyword]:
    return [*call.args, *call.keywords]
