"""What is mechanical about a C++ kernel: size constants, launch bounds and unrolling."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from hyperloom.agents.kernel.backends.tune.space.knobs import Knob, powers_of_two
from hyperloom.parsing.cpp_lexing import WORD, closing, code_of
from hyperloom.parsing.cpp_outline import CppFunction, functions_in, with_aliases
from hyperloom.patches.diff import newline_of

SIZE_NAME = re.compile(r"block|thread|vec|unroll|tile|warps|waves|per_?[a-z]|items|elems", re.IGNORECASE)
FIXED_NAME = re.compile(
    r"(warp|wave(front)?)_?size|threads_?per_?(warp|wave)|quant|page|group", re.IGNORECASE
)
"""These belong to the hardware, or to the data's layout."""
POWERS = powers_of_two(1024)
"""A constant with any other value is more likely a fact about the data than a choice."""
MOST_LOOPS = 4
_CONSTANT = re.compile(
    r"\bconst(?:expr)?\s+[\w:]+(?:\s+int)?\s+(?P<name>\w+)\s*=\s*(?P<value>[1-9]\d*)[uUlL]*\s*;"
    r"|^[ \t]*#[ \t]*define[ \t]+(?P<macro>\w+)[ \t]+\(?(?P<body>[1-9]\d*)\)?[ \t\r]*$",
    re.MULTILINE,
)
_DERIVED = re.compile(r"\bconst(?:expr)?\s[^;(){}=]*?\b(\w+)\s*=[^;{}]*;|#[ \t]*define[ \t]+(\w+)[^\n]*")
_BLOCK = re.compile(
    r"\b(?:dim3\s+(?:block|threads)\w*\s*[({]|(?:block|threads)\w*\s*=\s*)(?:std::min[^;]*,\s*)?([1-9]\d+)[)}]*\s*;"
)
_BOUNDS = re.compile(r"__launch_bounds__\s*\(([^(),]+)(,[^()]+)?\)")
_LOOP = re.compile(
    r"^(?P<pragma>[ \t]*#[ \t]*pragma[ \t]+unroll[^\n]*\n)?(?P<indent>[ \t]*)for\s*\(", re.MULTILINE
)
TextSpan = tuple[str, int, int]


@dataclass(frozen=True)
class Setting:
    knob: Knob
    shipped: int
    place: TextSpan
    spelling: str = "{}"
    keeps_results: bool = False
    """Whether every value computes the same, whatever the kernel does."""


def settings_of(texts: Mapping[str, str], file: str, name: str) -> list[Setting]:
    """`texts` are all the files of its library, and `file` defines it."""
    codes = {path: code_of(text) for path, text in texts.items()}
    kernels = [each for each in functions_in(texts[file]) if each.name == name]
    launches = list(_launch_regions(texts, codes, name))
    regions = [*((file, each.start, each.end) for each in kernels), *launches]
    found = [
        each
        for path in dict.fromkeys(each[0] for each in regions)
        for each in _constants(path, texts, codes, regions)
    ]
    for path, start, end in launches:
        for block in _BLOCK.finditer(codes[path], start, end):
            found += [
                _sized(
                    f"block@{_line(codes[path], block.start())}", int(block[1]), (path, *block.span(1)), 32
                )
            ]
    for kernel in kernels:
        found += _inside(kernel, file, codes[file])
    by_place = {each.place: each for each in reversed(found) if each.shipped in each.knob.values}
    return list({each.knob.name: each for each in by_place.values()}.values())[::-1]


def _launch_regions(texts: Mapping[str, str], codes: Mapping[str, str], name: str) -> Iterator[TextSpan]:
    """Around each launch, the largest block that launches no other kernel."""
    defined = (each for text in texts.values() if "__global__" in text for each in functions_in(text))
    kernels = {each.name for each in defined if each.is_kernel} - {name}
    for path in (path for path, code in codes.items() if name in code):
        code, own, others = (
            codes[path],
            with_aliases([codes[path]], [name]),
            with_aliases([codes[path]], kernels),
        )
        for host in (each for each in functions_in(texts[path]) if not each.is_kernel and own & each.words):
            end = host.start
            while (opening := code.find("{", end, host.end)) >= 0:
                words = set(WORD.findall(code, opening, stop := closing(code, opening)))
                if words & own and not words & (others - own if name in words else others):
                    yield path, opening, stop
                    end = stop
                else:
                    end = opening + 1 if words & own else stop


def _constants(
    path: str, texts: Mapping[str, str], codes: Mapping[str, str], regions: list[TextSpan]
) -> Iterator[Setting]:
    code = codes[path]
    for found in _CONSTANT.finditer(code):
        name, group = found["name"] or found["macro"], "value" if found["name"] else "body"
        owner = next(
            (each for each in functions_in(texts[path]) if each.start < found.start() < each.end), None
        )
        scope = (
            [(path, found.start(), owner.end)]
            if owner and found["name"]
            else [(each, 0, len(codes[each])) for each in codes]
        )
        if (
            SIZE_NAME.search(name)
            and not FIXED_NAME.search(name)
            and _is_private(name, scope, codes, regions)
        ):
            least = 32 if re.search("thread|block", name, re.IGNORECASE) and int(found[group]) >= 32 else 1
            yield _sized(name, int(found[group]), (path, *found.span(group)), least)


def _is_private(name: str, scope: list[TextSpan], codes: Mapping[str, str], regions: list[TextSpan]) -> bool:
    """Whether this kernel and its launches read it, and nothing else does, even through another constant."""
    names, is_read = [name], False
    for each in names:
        for path, start, end in scope:
            code = codes[path]
            for mention in re.compile(rf"\b{each}\b").finditer(code, start, end):
                at = mention.start()
                if any(file == path and first <= at < last for file, first, last in regions):
                    is_read = True
                    continue
                derived = next(
                    (found for found in _DERIVED.finditer(code) if found.start() <= at < found.end()), None
                )
                if derived:
                    names += {derived[1] or derived[2]} - set(names)
                elif "static_assert" not in code[code.rfind(";", 0, at) + 1 : at]:
                    return False
    return is_read


def _inside(kernel: CppFunction, path: str, code: str) -> Iterator[Setting]:
    if bounds := _BOUNDS.search(code, kernel.start, code.index("{", kernel.start)):
        knob = Knob(f"launch_bounds@{_line(code, bounds.start())}", (0, 1, 2, 4, 8), first=2)
        yield Setting(knob, 0, (path, bounds.end(1), bounds.end() - 1), ", {}", keeps_results=True)
    for loop in list(_LOOP.finditer(code, kernel.start, kernel.end))[:MOST_LOOPS]:
        # A loop with a bare pragma is unrolled in full, which keeps its arrays in registers.
        if not loop["pragma"] or re.search(r"\d", loop["pragma"]):
            knob = Knob(f"unroll@{_line(code, loop.end())}", (0, 1, 2, 4, 8, 16), first=4)
            place = path, loop.start(), loop.start("indent")
            yield Setting(knob, 0, place, "#pragma unroll {}" + newline_of(code), keeps_results=True)


def _sized(name: str, value: int, place: TextSpan, least: int) -> Setting:
    return Setting(Knob(name, tuple(each for each in POWERS if each >= least), is_tile=True), value, place)


def _line(code: str, offset: int) -> int:
    return code.count("\n", 0, offset) + 1
