"""The one parser of device-kernel names: mangled, demangled and plain."""

import re
import shutil
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

ANONYMOUS = "(anonymous namespace)"
Demangler = Callable[[str], str | None]
_MAX_DEMANGLED_INPUT = 20_000
_DECORATION = re.compile(r" \[clone [^\]]*\]$|\.kd$|\.intern\.\w+$")
_ANONYMOUS_MARK = "\x01"
_MANGLED_PART = re.compile(r"L?(\d{1,6})")


@dataclass(frozen=True)
class Symbol:
    name: str
    """The function's own name. Empty if the text was cut before it."""
    namespace: tuple[str, ...] = ()
    cpp: bool = False
    """False for a bare identifier, as Triton, assembly and `extern "C"` kernels have."""
    is_prefix: bool = False
    """The text was cut inside `name`."""
    is_function: bool = False
    """It shows a return type, template arguments or parameters. Assembly kernels never do."""
    template_arguments: int | None = None
    parameters: int | None = None

    @property
    def qualified(self) -> str:
        return "::".join((*self.namespace, self.name))


def _itanium_demangler(mangled: str) -> str | None:
    import itanium_demangler

    try:
        tree = itanium_demangler.parse(mangled)
        return str(tree) if tree else None
    except Exception:  # It raises whatever comes for the types it lacks: KeyError for bf16.
        return None


def _llvm(mangled: str) -> str | None:
    try:
        import pycxxfilt

        text: str | None = pycxxfilt.demangle(mangled)
    except (ImportError, ValueError):
        return None
    return text


def _cxxfilt(mangled: str) -> str | None:
    if not (program := shutil.which("llvm-cxxfilt") or shutil.which("c++filt")):
        return None
    try:
        done = subprocess.run([program], input=mangled, capture_output=True, text=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return done.stdout.strip()


DEMANGLERS: tuple[Demangler, ...] = (_itanium_demangler, _llvm, _cxxfilt)


@lru_cache(maxsize=4096)
def parse_symbol(text: str, demanglers: Sequence[Demangler] = DEMANGLERS) -> Symbol:
    text = text.strip()
    cut = text.endswith("...")
    text = _DECORATION.sub("", text.removesuffix("..."))
    if not text.startswith("_Z"):
        return _parse_demangled(text, cut)
    from_prefix = _parse_mangled_prefix(text)
    if cut or len(text) > _MAX_DEMANGLED_INPUT or not text.isascii():
        return from_prefix
    for demangle in demanglers:
        if (demangled := demangle(text)) and demangled != text:
            symbol = _parse_demangled(re.sub(r"_GLOBAL__N_\w*", ANONYMOUS, demangled), cut=False)
            # The prefix is unambiguous, so a demangler that disagrees with it has misread something.
            if not from_prefix.name or symbol.qualified == from_prefix.qualified:
                return symbol
    return from_prefix


def same_kernel(listed: str, full: str) -> bool:
    """Whether a report's spelling of a name, which may be cut or bare, denotes the trace's `full` name."""
    if listed.endswith("..."):
        return full.startswith(listed[:-3])
    if _DECORATION.sub("", listed) == _DECORATION.sub("", full):
        return True
    bare = parse_symbol(listed)
    return (
        bare.template_arguments is None and bool(bare.name) and bare.qualified == parse_symbol(full).qualified
    )


def _parse_mangled_prefix(text: str) -> Symbol:
    nested = text.startswith("_ZN")
    at = 3 if nested else 2
    parts: list[str] = []
    while (nested or not parts) and (match := _MANGLED_PART.match(text, at)):
        at = match.end() + int(match[1])
        part = text[match.end() : at]
        parts.append(ANONYMOUS if part.startswith("_GLOBAL__N") else part)
    if not parts or (nested and at == len(text)):
        return Symbol("", tuple(parts), cpp=True)
    return Symbol(
        parts[-1],
        tuple(parts[:-1]),
        cpp=True,
        is_prefix=at > len(text),
        is_function=text[at:] not in ("", "E"),
    )


def _parse_demangled(text: str, cut: bool) -> Symbol:
    if re.fullmatch(r"[\w.$]*", text):
        return Symbol(text, is_prefix=cut)
    outline, groups = _outline(text.replace(ANONYMOUS, _ANONYMOUS_MARK))
    # The last word that is followed by nothing but its own brackets; earlier words are the return type.
    match = re.search(r"(?<![\w$:\x01])([\w$:\x01]+)(<>)?(\(\))?(?: const)?$", outline.replace("<>::", "::"))
    if not match or re.match(r"std::|decltype$|void$", match[1]):
        return Symbol("", cpp=cut or "::" in outline)
    *namespace, name = match[1].replace(_ANONYMOUS_MARK, ANONYMOUS).lstrip(":").split("::")
    has_template, has_parameters = bool(match[2]), bool(match[3])
    return Symbol(
        name,
        tuple(namespace),
        cpp=bool(namespace) or has_template or has_parameters or text.startswith("void "),
        is_prefix=cut and not has_template and not has_parameters,
        is_function=has_template or has_parameters or match.start() > 0,
        template_arguments=groups[-1 - has_parameters] if has_template else None,
        parameters=groups[-1] if has_parameters else None,
    )


def _outline(text: str) -> tuple[str, list[int | None]]:
    """The text with its outermost brackets emptied, and how many items each held (None if never closed)."""
    outline: list[str] = []
    groups: list[int | None] = []
    open_brackets: list[str] = []
    start = commas = 0
    for match in re.finditer(r"[<>(){},]", text):
        char = match[0]
        # Inside parentheses, < and > may be operators. They are counted only in a parameter list.
        in_expression = bool(open_brackets) and open_brackets[-1] != "<" and len(open_brackets) > 1
        if char in "({" or (char == "<" and not in_expression):
            if not open_brackets:
                outline += [text[start : match.start()], "<>" if char == "<" else "()"]
                groups.append(None)
                start, commas = match.end(), 0
            open_brackets.append(char)
        elif char == ",":
            commas += len(open_brackets) == 1
        elif open_brackets and open_brackets[-1] + char in ("<>", "()", "{}"):
            open_brackets.pop()
            if not open_brackets:
                groups[-1] = commas + (text[start : match.start()].strip() not in ("", "void"))
                start = match.end()
    return "".join(outline) + ("" if open_brackets else text[start:]), groups
