"""How a kernel's rows and columns are shared out among its programs."""

from dataclasses import dataclass

from hyperloom.runtime.fusion.graph import Size
from hyperloom.runtime.wire import Target

MOST_WARPS = 16
SHORTEST_RUN = 128
"""Of columns, that keeps memory busy."""
ROWS_ACROSS = 64
"""The same, where it is the rows that adjoin in memory."""
LARGEST_BLOCK = 32768


@dataclass(frozen=True)
class Tile:
    elements: int
    """For one program. A row that must stay whole may be longer, and then gets more warps."""
    warps: int


@dataclass(frozen=True)
class Outline:
    """What tiling needs to know of a kernel."""

    rows: Size
    counts: tuple[int, ...] = (1,)
    """The lengths of the spans of its widest row."""
    reduces: bool = False
    run: Size | None = None
    """How many rows adjoin in memory, if a tensor is transposed."""


@dataclass(frozen=True)
class Block:
    """One program's share."""

    rows: int = 1
    columns: int = 0
    """0 for whole rows."""
    steps: int = 1
    """Programs along a row."""
    warps: int = 1


def candidates(target: Target) -> list[Tile]:
    """16 elements a thread are two 16-byte loads of bf16, or one for each half of a rotation."""
    shapes = [(16, 128), (32, 128), (8, 128), (16, 256), (64, 128), (32, 64)]
    return [Tile(each * threads, threads // target.warp_size) for each, threads in shapes]


def padded(count: int) -> int:
    return 1 << (count - 1).bit_length()


def cut(outline: Outline, tile: Tile) -> Block:
    longest, columns = max(outline.counts), 0
    width = sum(map(padded, outline.counts))
    if not outline.reduces:
        share = max(SHORTEST_RUN, tile.elements // padded(len(outline.counts)))
        divisor = longest & -longest
        # A block that divides the row needs no mask, and wastes no lanes.
        wanted = min(share, divisor) if divisor >= SHORTEST_RUN else min(share, 2 * SHORTEST_RUN)
        wanted = ROWS_ACROSS if outline.run else wanted
        if wanted < longest:
            columns, width = wanted, wanted * len(outline.counts)
    rows = max(1, tile.elements // padded(width))
    if not columns and 8 <= min(outline.counts) < width // 2:
        rows *= 2  # Or the narrowest span would give a thread less than 16 bytes.
    if outline.run:
        rows = max(rows, min(ROWS_ACROSS, LARGEST_BLOCK // padded(width)))
    if not outline.rows.variables:
        rows = min(rows, padded(outline.rows.factor))
    lanes = 1 << (width.bit_length() - 1)  # Rounded down, so that a lesser span still fills its threads.
    growth = max(1, lanes * (rows if outline.run else 1) // tile.elements)
    steps = -(-longest // columns) if columns else 1
    return Block(rows, columns, steps, min(MOST_WARPS, tile.warps * growth))
