"""Finds `__global__` definitions in HIP and CUDA source.

It parses declarations and scopes, and skips bodies. A full C++ grammar needs preprocessed text:
kernel files are dense with attribute macros, and with `#if` branches that each open the same brace.
"""

import re
from dataclasses import dataclass, field, replace
from itertools import takewhile

from hyperloom.agents.kernel.sources.definitions import FileContents, KernelDefinition
from hyperloom.parsing.cpp_lexing import OPAQUE, branch_step
from hyperloom.parsing.symbols import ANONYMOUS

_BODY_TOKEN = re.compile(rf"{OPAQUE}|[{{}}]", re.DOTALL)
_TOKEN = re.compile(rf"{OPAQUE}|\w+|::|[{{}}();<>,=]", re.DOTALL)
_DIRECTIVE = re.compile(r"#\s*(\w*)\s*(.*)", re.DOTALL)
_DEFINE = re.compile(r"(\w+)(?:\(([^)]*)\))?(.*)", re.DOTALL)
_MACRO = re.compile(r"[A-Z][A-Z0-9_]+")
_ATTRIBUTE = re.compile(r"__\w+__|__declspec|alignas|decltype|requires|noexcept|void")
_BODY = "{"
_MAX_EXPANSION_DEPTH = 4


@dataclass
class _State:
    scopes: list[tuple[str, ...] | str] = field(default_factory=list)
    """A namespace's names, or `_BODY`."""
    pending: list[re.Match[str]] = field(default_factory=list)
    """The declaration so far."""
    disabled: bool = False

    def copy(self) -> "_State":
        return replace(self, scopes=list(self.scopes), pending=list(self.pending))


def parse_cpp(text: str, first_line: int = 1) -> FileContents:
    parser = _Parser(text, first_line, {}, _State())
    parser.run()
    macros = [name for name in parser.macros if not parser.defines_kernels(name)]
    return FileContents(definitions=tuple(parser.definitions), kernel_macros=tuple(macros))


@dataclass
class _Parser:
    text: str
    first_line: int
    macros: dict[str, tuple[list[str] | None, str]]
    """Those that mention `__global__`, with their parameters and bodies."""
    state: _State
    depth: int = 0
    definitions: list[KernelDefinition] = field(default_factory=list)
    branches: list[_State] = field(default_factory=list)

    def run(self) -> None:
        at = 0
        while True:
            state = self.state
            in_body = bool(state.scopes) and state.scopes[-1] == _BODY
            if not (match := (_BODY_TOKEN if in_body else _TOKEN).search(self.text, at)):
                return
            token, at = match[0], match.end()
            if token[0] == "#":
                self._directive(token)
            elif token[0] == "/" or state.disabled:
                continue
            elif token == "}":
                del state.scopes[-1:]
            elif in_body:
                if token == "{":
                    state.scopes.append(_BODY)
            else:
                self._declaration_token(match)

    def defines_kernels(self, macro: str) -> bool:
        """As opposed to standing for `__global__` in a declaration."""
        body = self.macros[macro][1]
        earlier = takewhile(macro.__ne__, self.macros)
        return "{" in body or any(self.defines_kernels(name) for name in earlier if f"{name}(" in body)

    def _declaration_token(self, match: re.Match[str]) -> None:
        state, token = self.state, match[0]
        if token == "{":
            words = [each[0] for each in state.pending]
            if words.count("(") > words.count(")"):  # A braced default argument.
                state.scopes.append(_BODY)
                return
            state.scopes.append(self._open_scope(words))
        if token in "{;":
            state.pending = []
            return
        state.pending.append(match)
        if token == ")" and state.pending[0][0] in self.macros:
            self._expand()

    def _directive(self, text: str) -> None:
        word, rest = _DIRECTIVE.findall(text)[0]
        step = branch_step(word)
        if step == "open":
            self.branches.append(self.state.copy())
            self.state.disabled |= word == "if" and rest.split()[:1] == ["0"]
        elif step == "next" and self.branches:
            self.state = self.branches[-1].copy()
        elif step == "close" and self.branches:
            self.state.disabled = self.branches.pop().disabled
        elif word == "define" and (define := _DEFINE.match(rest)):
            name, parameters, body = define.groups()
            if "__global__" in body or any(each in self.macros for each in _MACRO.findall(body)):
                names = (
                    None
                    if parameters is None
                    else re.findall(r"\w+", parameters.replace("...", "__VA_ARGS__"))
                )
                self.macros[name] = names, re.sub(r"\\\r?\n", " ", body)

    def _open_scope(self, words: list[str]) -> tuple[str, ...] | str:
        if "namespace" in words:
            names = words[words.index("namespace") + 1 :]
            return tuple(name for name in names if name not in ("::", "inline")) or (ANONYMOUS,)
        if words[-2:] == ["extern", '"C"']:
            return ()
        if "__global__" in words or "void" in words:
            self._function(words)
        return _BODY

    def _function(self, words: list[str]) -> None:
        groups = _bracket_groups(words)
        calls = [(at, items) for at, items in groups if words[at] == "(" and at]
        named = [(_name_before(words, at, groups), items) for at, items in calls]
        named = [(at, items) for at, items in named if not _ATTRIBUTE.fullmatch(words[at])]
        if not named:
            return
        at, parameters = next(((a, n) for a, n in named if not _MACRO.fullmatch(words[a])), named[-1])
        macros = () if "__global__" in words[:at] else tuple(filter(_MACRO.fullmatch, words[:at]))
        if "__global__" not in words[:at] and (not macros or "__device__" in words[:at]):
            return
        namespace = [name for scope in self.state.scopes for name in scope]
        qualifier = at
        while qualifier > 1 and words[qualifier - 1] == "::":
            qualifier -= 2
        self.definitions.append(
            KernelDefinition(
                function=words[at],
                line=self._line(self.state.pending[at]),
                kind="hip_cpp",
                namespace=() if '"C"' in words else (*namespace, *words[qualifier:at:2]),
                template_arguments=next((n for start, n in groups if words[start - 1] == "template"), 0),
                parameters=parameters,
                macros=macros,
            )
        )

    def _expand(self) -> None:
        """Parses a call of a macro that defines whole kernels."""
        pending = self.state.pending
        words = [each[0] for each in pending]
        parameters, body = self.macros[words[0]]
        if parameters is None or not self.defines_kernels(words[0]) or words.count("(") != words.count(")"):
            return
        arguments = self.text[pending[1].end() : pending[-1].start()].split(",", len(parameters) - 1)
        values = {name: " ".join(value.split()) for name, value in zip(parameters, arguments, strict=False)}
        body = re.sub(r"\s*##\s*", "", re.sub(r"\w+", lambda word: values.get(word[0], word[0]), body))
        self.state.pending = []
        if self.depth < _MAX_EXPANSION_DEPTH:
            inner = _Parser(body, self._line(pending[0]), self.macros, self.state.copy(), self.depth + 1)
            inner.run()
            self.definitions += inner.definitions

    def _line(self, token: re.Match[str]) -> int:
        return self.first_line + self.text.count("\n", 0, token.start())


def _bracket_groups(words: list[str]) -> list[tuple[int, int]]:
    """Where each outermost bracket opens, and how many items it holds."""
    groups = []
    stack: list[str] = []
    start = commas = 0
    for at, word in enumerate(words):
        in_expression = len(stack) > 1 and stack[-1] == "("
        if word == "(" or (word == "<" and not in_expression):
            if not stack:
                start, commas = at, 0
            stack.append(word)
        elif word == ",":
            commas += len(stack) == 1
        elif (word == ")" and "(" in stack) or (word == ">" and stack[-1:] == ["<"]):
            while stack.pop() + word not in ("()", "<>"):  # A `<` left open was a comparison.
                pass
            if not stack:
                groups.append((start, commas + (words[start + 1 : at] not in ([], ["void"]))))
    return groups


def _name_before(words: list[str], bracket: int, groups: list[tuple[int, int]]) -> int:
    if words[bracket - 1] == ">":  # An explicit specialisation.
        return max((start for start, _ in groups if start < bracket), default=bracket) - 1
    return bracket - 1
