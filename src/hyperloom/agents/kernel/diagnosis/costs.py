"""What one operation of the IR computes or moves, from its types."""

import math
import re
from collections import Counter

from hyperloom.runtime.ir import Operation

_SHAPED = re.compile(r"(?:tensor|tensordesc)<((?:\d+x)+)(?:!tt\.ptr<)?([a-z]+\d+)")
_POINTER = re.compile(r"!tt\.ptr<([a-z]+\d+)")
_MOVES = re.compile(r"tt\.(load|store|atomic_\w+|descriptor_\w+)")
_SCALED_BITS = {"e2m1": 4, "e4m3": 8, "e5m2": 8, "bf16": 16, "fp16": 16}


class UncountableError(Exception):
    """The message says why."""


def flops_of(operation: Operation) -> Counter[str]:
    """By operand type."""
    if operation.name not in ("tt.dot", "tt.dot_scaled"):
        _require_plain(operation)
        return Counter()
    shapes = [(_extents(each), kind) for each, kind in _SHAPED.findall(operation.text)]
    (left, element), (result, _) = shapes[0], shapes[-1]
    depth, bits = left[-1], _bits(element)
    if operation.name == "tt.dot_scaled":
        formats = re.findall(r"\b[lr]hs = (\w+)", operation.text)
        if len(formats) != 2 or not set(formats) <= _SCALED_BITS.keys():
            raise UncountableError(f"a scaled dot has the formats {formats}")
        bits = max(_SCALED_BITS[each] for each in formats)
        if formats[0] == "e2m1" and left[-2] == result[-2]:
            depth *= 2  # Two values to a byte.
    precision = re.search(r"inputPrecision = (\w+)", operation.text)
    kind = {64: "fp64", 32: precision[1] if precision else "fp32"}.get(bits, f"{bits}-bit")
    return Counter({kind.replace("ieee", "fp32"): 2 * math.prod(result) * depth})


def bytes_of(operation: Operation) -> Counter[str]:
    if not _MOVES.fullmatch(operation.name):
        _require_plain(operation)
        return Counter()
    if shaped := _SHAPED.findall(operation.text):
        count, element = math.prod(_extents(shaped[-1][0])), shaped[-1][1]
    elif pointer := _POINTER.search(operation.text):
        count, element = 1, pointer[1]
    else:
        raise UncountableError(f"the type of a {operation.name} cannot be read")
    return Counter(bytes=count * -(-_bits(element) // 8))


def _require_plain(operation: Operation) -> None:
    if operation.name == "tt.call":
        raise UncountableError("the kernel calls a function that is not inlined")
    if operation.name.startswith(("ttg.", "ttng.", "amdg.", "amdgpu.")):
        raise UncountableError("the kernel is written in the GPU's own operations")


def _extents(text: str) -> list[int]:
    return [int(each) for each in text.split("x")[:-1]]


def _bits(element: str) -> int:
    return int(element.lstrip("abcdefghijklmnopqrstuvwxyz"))
