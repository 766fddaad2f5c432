"""A Markdown report as sections, each with its tier, its prose and its tables."""

import re
from dataclasses import dataclass, field
from typing import Literal

from markdown_it import MarkdownIt
from markdown_it.token import Token

from hyperloom.agents.kernel.intake.reports.cells import plain

Tier = Literal["compute", "other"]
_MARKER = re.compile(r"reasoning-candidate\s+tier\s*=\s*(\w+)", re.I)
_TIER_HEADING = re.compile(
    r"\W*(?:detailed analysis\W*)?"
    r"(?:(compute kernel)|(?:kernel )?fusion (?:opp|ins)|system.level|warnings?$)",
    re.I,
)
_LABEL = re.compile(r"^\s*\*\*([A-Za-z ]{1,40}?)\s*(?::\s*\*\*|\*\*\s*:)", re.M)
_PIPE = re.compile(r"(?<!\\)\|")
_WIDE_ROW = re.compile(r"(\|[^|]*){5}")
_RULE = re.compile(r"\|?[\s:|]*-[-\s:|]*")


@dataclass(frozen=True)
class TableLine:
    number: int
    cells: tuple[str, ...]


@dataclass(frozen=True)
class Table:
    header: TableLine
    body: tuple[TableLine, ...]
    tier: Tier


@dataclass
class Section:
    heading: str
    tables: list[Table] = field(default_factory=list)
    prose: dict[str, str] = field(default_factory=dict)
    """The text after each bold label, by the label in lower case."""
    strays: list[int] = field(default_factory=list)
    """The lines that look like a wide table's rows, and belong to no table."""


def parse_sections(text: str) -> list[Section]:
    numbers, lines = _repair_tables([line.strip() for line in text.split("\n")])
    # Stray indents and a rule under a paragraph are layout here, not code blocks and headings.
    parser = MarkdownIt("commonmark").enable("table").disable(["code", "lheading", "inline", "reference"])
    tokens = parser.parse("\n".join(lines))

    sections = [Section("")]
    tier: Tier = "compute"
    tier_level = 0
    for at, token in enumerate(tokens):
        if token.type == "heading_open":
            heading, level = plain(tokens[at + 1].content), int(token.tag[1])
            sections.append(Section(heading))
            if named := _TIER_HEADING.match(heading):
                tier, tier_level = "compute" if named[1] else "other", level
            elif level <= tier_level and not re.match(r"\W*P\d", heading, re.I):
                tier, tier_level = "compute", 0
        elif token.type == "html_block" and (marker := _MARKER.search(token.content)):
            tier = "compute" if marker[1].lower() == "compute" else "other"
        elif token.type == "table_open":
            sections[-1].tables.append(_table(token, numbers, lines, tier))
        elif token.type == "paragraph_open":
            if tier == "compute":
                sections[-1].strays += [
                    numbers[n] for n in range(*token.map or ()) if _WIDE_ROW.match(lines[n])
                ]
            _, *labelled = _LABEL.split(tokens[at + 1].content)
            for label, prose in zip(labelled[::2], labelled[1::2], strict=True):
                sections[-1].prose.setdefault(" ".join(label.lower().split()), " ".join(prose.split()))
    return sections


def _repair_tables(lines: list[str]) -> tuple[list[int], list[str]]:
    """Mends two slips that end a table for Markdown but not for a reader. Also gives each line's number."""
    filled = [at for at, line in enumerate(lines) if line]
    gaps: set[int] = set()
    for before, at, after in zip(filled, filled[1:], [*filled[2:], None], strict=False):
        starts_table = after is not None and _is_rule(lines[after])
        if _is_rule(lines[at]) and "|" in lines[before]:
            lines[at] = "|" + "-|" * len(_split(lines[before]))  # A rule of another width than its header.
        if lines[at].startswith("|") and lines[before].startswith("|") and not starts_table:
            gaps.update(range(before + 1, at))  # Blank lines between rows.
    kept = [at for at in range(len(lines)) if at not in gaps]
    return [at + 1 for at in kept], [lines[at] for at in kept]


def _is_rule(line: str) -> bool:
    return "|" in line and bool(_RULE.fullmatch(line))


def _table(token: Token, numbers: list[int], lines: list[str], tier: Tier) -> Table:
    # The parser pads and trims rows to the header's width, which would hide a missing cell.
    first, end = token.map or (0, 0)
    header, _, *body = (TableLine(numbers[at], _split(lines[at])) for at in range(first, end))
    return Table(header, tuple(line for line in body if len(line.cells) > 1), tier)


def _split(line: str) -> tuple[str, ...]:
    if line.endswith("-->"):
        line = line.rpartition("<!--")[0] or line
    cells = _PIPE.split(line.lstrip("> ").rstrip().removeprefix("|"))
    if not cells[-1]:
        cells.pop()
    return tuple(plain(cell.replace("\\|", "|")) for cell in cells)
