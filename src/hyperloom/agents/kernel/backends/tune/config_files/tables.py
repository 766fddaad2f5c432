"""The ways in which frameworks key a file's configs by the number of tokens."""

import itertools
import json
import re
from dataclasses import dataclass
from typing import Any, Protocol

from hyperloom.agents.kernel.backends.tune.rewrites.rewrite import DeclinedError
from hyperloom.patches.diff import newline_of

ConfigEntry = dict[str, Any]
ConfigTable = dict[str, ConfigEntry]


class Keying(Protocol):
    def serving(self, table: ConfigTable, tokens: int) -> str:
        """The key of the entry that this many tokens get."""

    def span(self, table: ConfigTable, tokens: int, allowed: range) -> range:
        """The token counts that change along with `tokens`."""

    def with_entry(self, table: ConfigTable, span: range, tokens: int, entry: ConfigEntry) -> ConfigTable:
        """A table that gives `entry` to the span, and to every other count what it got before."""


class Nearest:
    """vLLM and SGLang: each key is a count, and the nearest wins."""

    def serving(self, table: ConfigTable, tokens: int) -> str:
        if not all(key.isdecimal() for key in table):
            raise DeclinedError("not all of its keys are token counts")
        return min(table, key=lambda key: abs(int(key) - tokens))

    def span(self, table: ConfigTable, tokens: int, allowed: range) -> range:
        key, edges = self.serving(table, tokens), (allowed[0], allowed[-1], *_midpoints(table))
        served = [each for each in edges if each in allowed and self.serving(table, each) == key]
        return range(min(served), max(served) + 1)

    def with_entry(self, table: ConfigTable, span: range, tokens: int, entry: ConfigEntry) -> ConfigTable:
        def wanted(count: int) -> ConfigEntry:
            return entry if count in span else table[self.serving(table, count)]

        # A new key draws counts from its neighbours, so further keys have to hold each border in place.
        borders = [span[0] - 1, span[0], span[-1], span[-1] + 1, *_midpoints(table)]
        counts = {tokens, *map(int, table)}
        while True:
            result = {str(count): wanted(count) for count in sorted(counts)}
            moved = [
                each for each in borders if each > 0 and result[self.serving(result, each)] != wanted(each)
            ]
            if not moved:
                return result
            counts.add(moved[0])


@dataclass(frozen=True)
class UpperBounds:
    """AITER: the first `M_LEQ_n` that fits, of the reader's bounds, or else the last `M_GEQ_n`."""

    bounds: tuple[int, ...]

    def serving(self, table: ConfigTable, tokens: int) -> str:
        fitting = [key for bound in self.bounds if tokens <= bound and (key := f"M_LEQ_{bound}") in table]
        fitting += [
            key for bound in self.bounds[::-1] if tokens >= bound and (key := f"M_GEQ_{bound}") in table
        ]
        others = [key for key in table if not key.startswith(("M_LEQ_", "M_GEQ_"))]
        if not fitting and len(others) != 1:
            raise DeclinedError(f"it is not clear which of its entries serves {tokens} tokens")
        return (fitting or others)[0]

    def span(self, table: ConfigTable, tokens: int, allowed: range) -> range:
        below = max((bound for bound in self.bounds if bound < tokens), default=0)
        if tokens > self.bounds[-1]:
            raise DeclinedError(f"it has no key of its own for {tokens} tokens")
        return range(below + 1, min(bound for bound in self.bounds if bound >= tokens) + 1)

    def with_entry(self, table: ConfigTable, span: range, tokens: int, entry: ConfigEntry) -> ConfigTable:
        below = span[0] - 1
        fence = {f"M_LEQ_{below}": table[self.serving(table, below)]} if below else {}
        result = table | fence | {f"M_LEQ_{span[-1]}": entry}
        for count in (bound + step for bound in self.bounds for step in (-1, 0) if bound < span[0]):
            if result[self.serving(result, count)] != table[self.serving(table, count)]:
                raise DeclinedError(f"an entry for {tokens} tokens would also change that for {count}")
        bounded = [key for bound in self.bounds if (key := f"M_LEQ_{bound}") in result]
        return {key: result[key] for key in [*bounded, *result]}


class SizeClasses:
    """AITER: a name for each power of two from 32 on."""

    def serving(self, table: ConfigTable, tokens: int) -> str:
        keys = [self._name(tokens), *["xlarge"] * (tokens > 256), "any"]
        return next((key for key in keys if key in table), keys[0])

    def span(self, table: ConfigTable, tokens: int, allowed: range) -> range:
        top = 1 << (tokens - 1).bit_length()
        return range(top // 2 + 1, top + 1)

    def with_entry(self, table: ConfigTable, span: range, tokens: int, entry: ConfigEntry) -> ConfigTable:
        return table | {self._name(tokens): entry}

    def _name(self, tokens: int) -> str:
        if tokens < 32:
            raise DeclinedError("one entry serves every count below 32 tokens")
        top = 1 << (tokens - 1).bit_length()
        return "large" if top == 256 else f"medium_M{top}" if top < 256 else f"xlarge_M{top}"


def aiter_keying(*texts: str) -> Keying | None:
    """From the texts of the files between the launcher and the read. A caller's bounds beat the standard."""
    reader, numbers = "\n".join(texts), r"[\[(](\d+(?:, \d+)*)[\])]"
    if re.search(r"\bbounds=(?![\[(]\d|None)", reader):
        return None
    bounds = set(re.findall(rf"\bbounds(?: = |=){numbers}", reader))
    bounds = bounds or set(re.findall(rf"(?m)^STANDARD_M_BOUNDS = {numbers}", reader))
    if "M_LEQ_{" in reader and len(bounds) == 1:
        return UpperBounds(tuple(sorted(map(int, bounds.pop().split(",")))))
    is_classed = all(each in reader for each in ('"medium_M128"', "M <= 256", '"large"', "xlarge_M{"))
    return SizeClasses() if is_classed else None


def parsed(text: str) -> ConfigTable:
    table = json.loads(text)
    if not table or not isinstance(table, dict) or not all(isinstance(each, dict) for each in table.values()):
        raise DeclinedError("it is not a table of configs")
    return table


def written(table: ConfigTable, like: str) -> str:
    """In the layout of the text `like`, so that a diff shows only what has changed."""
    indent = re.search(r'\n([ \t]+)"', like)
    text = json.dumps(table, indent=indent[1] if indent else 4).replace("\n", newline_of(like))
    return like[: like.index("{")] + text + like[like.rindex("}") + 1 :]


def _midpoints(table: ConfigTable) -> list[int]:
    """The counts on both sides of each point where the nearest key changes."""
    counts = sorted(map(int, table))
    return [(low + high) // 2 + step for low, high in itertools.pairwise(counts) for step in (-1, 0, 1)]
