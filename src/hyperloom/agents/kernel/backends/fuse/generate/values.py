"""Expressions in a kernel, with their dtypes."""

import math
import struct
from dataclasses import dataclass
from enum import IntEnum

TRITON_TYPES = {
    "bool": "int1",
    "float8_e4m3fn": "float8e4nv",
    "float8_e5m2": "float8e5",
    "float8_e4m3fnuz": "float8e4b8",
    "float8_e5m2fnuz": "float8e5b16",
}
HALVES = ("bfloat16", "float16")
FLOAT = "float32"


class Binding(IntEnum):
    """How tightly an expression holds together, as in Python."""

    COMPARISON = 0
    BITS = 1
    SUM = 2
    PRODUCT = 3
    SIGN = 4
    ATOM = 5


_BINDINGS = {"+": Binding.SUM, "-": Binding.SUM} | dict.fromkeys(("*", "//", "%"), Binding.PRODUCT)
_BINDINGS |= dict.fromkeys("&|^", Binding.BITS)


@dataclass(eq=False)
class Value:
    template: str
    arguments: tuple["Value", ...] = ()
    dtype: str = "int32"
    binding: Binding = Binding.ATOM
    needs: tuple[Binding, ...] = ()
    """An argument that holds together less tightly gets brackets."""
    role: str = ""
    """`index`, `cheap`, `load`, `split`, `part`, `cast`, `neg` or `abs`, where that matters."""
    number: float | None = None
    name: str = ""
    """With a name, it gets a statement of its own."""
    word: str = ""
    """To make up a name from, if it needs one."""
    stored_as: str = ""
    """The name that it takes if it needs one."""
    has_columns: bool = False

    def __post_init__(self) -> None:
        self.has_columns = any(each.has_columns for each in self.arguments)

    def named(self, name: str) -> "Value":
        """The first name stays."""
        if self.number is None:
            self.name = self.name or name
        return self

    def __add__(self, other: "Value | float") -> "Value":
        return infix(self, "+", other)

    def __radd__(self, other: float) -> "Value":
        return infix(other, "+", self)

    def __sub__(self, other: "Value | float") -> "Value":
        return infix(self, "-", other)

    def __mul__(self, other: "Value | float") -> "Value":
        return infix(self, "*", other)

    def __rmul__(self, other: float) -> "Value":
        return infix(other, "*", self)


def triton_type(dtype: str) -> str:
    return f"tl.{TRITON_TYPES.get(dtype, dtype)}"


def is_float(dtype: str) -> bool:
    return "float" in dtype


def literal(number: "Value | float", dtype: str = "int32") -> Value:
    if isinstance(number, Value):
        return number
    text = repr(number) if math.isfinite(number) else f'float("{number}")'
    return Value(text, (), dtype, Binding.SIGN if text[0] == "-" else Binding.ATOM, number=number)


def rounded(number: float, dtype: str) -> float:
    """The number as a tensor of this dtype would hold it."""
    if dtype == "bool":
        return bool(number)
    if not is_float(dtype):
        half = 1 << (int(dtype.rpartition("t")[2]) - 1)
        return int(number) % (2 * half) if dtype == "uint8" else (int(number) + half) % (2 * half) - half
    try:
        packed = struct.pack("<f", number)
        if dtype == "bfloat16":
            bits = int.from_bytes(packed, "little")
            packed = ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).to_bytes(4, "little")
        single = float(struct.unpack("<f", packed)[0])
        return float(struct.unpack("<e", struct.pack("<e", single))[0]) if dtype == "float16" else single
    except OverflowError:
        return math.copysign(math.inf, number)


def constant(number: float, dtype: str) -> Value:
    """A literal. Triton rounds it to fp32 itself, so those keep the source's spelling."""
    exact = rounded(number, dtype)
    return literal(float(number) if dtype == FLOAT and 0 < abs(exact) < 1e38 else exact, dtype)


def typed(value: Value) -> Value:
    """A literal takes its dtype from the tensor beside it. This one keeps its own."""
    if value.number is None:
        return value
    return Value(f"tl.cast({{0}}, {triton_type(value.dtype)})", (value,), value.dtype, word="fill")


def infix(left: Value | float, symbol: str, right: Value | float) -> Value:
    first, second = literal(left), literal(right)
    binding = _BINDINGS.get(symbol, Binding.COMPARISON)
    dtype = "bool" if binding == Binding.COMPARISON else (first if first.number is None else second).dtype
    tighter = Binding(binding + 1)
    needs = (binding if binding >= Binding.SUM else tighter, tighter)
    return Value(f"{{0}} {symbol} {{1}}", (first, second), dtype, binding, needs)


def call(function: str, *arguments: Value | float, options: str = "", dtype: str = "") -> Value:
    values = tuple(map(literal, arguments))
    slots = [f"{{{place}}}" for place in range(len(values))]
    dtype = dtype or next((each for each in reversed(values) if each.number is None), values[-1]).dtype
    text = f"{function}({', '.join([*slots, options] if options else slots)})"
    return Value(text, values, dtype, word=function.rpartition(".")[2])


def where(condition: Value, chosen: Value | float, other: Value | float) -> Value:
    first, second = literal(chosen), literal(other)
    if second.number is not None:
        first = typed(first)
    dtype = (first if first.number is None else second).dtype
    return call("tl.where", condition, first, second, dtype=dtype)


def prefix(symbol: str, value: Value) -> Value:
    return Value(f"{symbol}{{0}}", (value,), value.dtype, Binding.SIGN, (Binding.ATOM,))


def negated(value: Value) -> Value:
    """Triton 3.6 takes `-x` for `0 - x`, which loses the sign of a zero."""
    if value.role == "neg":
        return value.arguments[0]
    result = value * -1
    result.role = "neg"
    return result


def bitcast(value: Value, dtype: str) -> Value:
    template = f"{{0}}.to({triton_type(dtype)}, bitcast=True)"
    word = "bits" if is_float(value.dtype) else value.word
    return Value(template, (value,), dtype, needs=(Binding.ATOM,), word=word)


def cast(value: Value, dtype: str) -> Value:
    if value.dtype == dtype:
        return value
    if value.number is not None:
        return constant(value.number, dtype)
    if value.role == "cast" and value.dtype == FLOAT and is_float(value.arguments[0].dtype):
        return cast(value.arguments[0], dtype)
    if value.role == "neg" and is_float(value.dtype) and dtype in (FLOAT, *HALVES):
        return negated(cast(value.arguments[0], dtype))
    has_fp8 = "float8" in dtype or "float8" in value.dtype
    # ATen goes through fp32 here, and Triton lacks some of the direct conversions.
    if FLOAT not in (dtype, value.dtype) and (has_fp8 or (dtype in HALVES and not is_float(value.dtype))):
        value = _converted(value, FLOAT)
    if dtype == "uint8" and is_float(value.dtype):
        value = _converted(value, "int32")  # ATen lets a negative number wrap around.
    return infix(value, "!=", 0) if dtype == "bool" else _converted(value, dtype)


def _converted(value: Value, dtype: str) -> Value:
    word = "fp8" if "float8" in dtype else dtype.replace("bfloat", "bf").replace("float", "f")
    template = f"{{0}}.to({triton_type(dtype)})"
    return Value(template, (value,), dtype, needs=(Binding.ATOM,), role="cast", word=word)
