"""A guard's rows as C++, and the few helpers that they call."""

import math
import re
from collections.abc import Iterator, Sequence

from hyperloom.patches.diff import PatchError
from hyperloom.records.domain import Domain, Guard, Pattern, Size, SizeRange
from hyperloom.runtime import determinism
from hyperloom.runtime.wire import Scalar, Target

INCLUDES = """\
#include <cstdint>
#include <cstdlib>
#include <initializer_list>
#include <limits>
#include <string_view>
#include <type_traits>
#include <utility>

#include <strings.h>
"""
DEVICE_INCLUDES = """\
#if defined(USE_ROCM) || defined(__HIPCC__) || defined(__HIP_PLATFORM_AMD__)
#include <hip/hip_runtime_api.h>
#else
#include <cuda_runtime_api.h>
#endif
"""
_HELPERS = """\
struct Range {
  Range(int64_t only) : low(only), high(only), step(1) {}
  Range(int64_t first, int64_t last, int64_t by) : low(first), high(last), step(by) {}
  bool has(int64_t n) const { return low <= n && n <= high && (step == 1 || (n - low) % step == 0); }
  int64_t low, high, step;
};
using Axes = std::initializer_list<Range>;
enum Place { kHost, kGpu };

template <typename T, typename = void> struct IsOptional : std::false_type {};
template <typename T> struct IsOptional<T, decltype(void(std::declval<T>().value()))> : std::true_type {};
template <typename T> bool given(const T& x) {
  if constexpr (IsOptional<T>::value) return x.has_value(); else return true;
}
template <typename T> decltype(auto) get(const T& x) {
  if constexpr (IsOptional<T>::value) return x.value(); else return x;
}
template <typename T, typename V> bool is(const T& x, V value) {
  using Held = std::decay_t<decltype(get(x))>;
  if constexpr (std::is_floating_point_v<Held>) return given(x) && get(x) == static_cast<Held>(value);
  else return given(x) && get(x) == value;
}
@TENSORS@
template <typename T> int64_t length(const T& x, int axis) {
  return given(x) && axis < rank(get(x)) ? get(x).size(axis) : -1;
}
// Without strides, it has to be contiguous.
template <typename T>
bool tensor(const T& x, std::string_view dtype, Place place, Axes shape, Axes strides = {}) {
  if (!given(x)) return false;
  const auto& t = get(x);
  if (rank(t) != static_cast<int64_t>(shape.size())) return false;
  for (int axis = 0; axis < rank(t); ++axis) {
    if (!shape.begin()[axis].has(t.size(axis))) return false;
    if (strides.size() && !strides.begin()[axis].has(t.stride(axis))) return false;
  }
  return (strides.size() || contiguous(t)) && on_gpu(t) == (place == kGpu) &&
         holds(t, dtype) && address(t) % 16 == 0;
}
"""
_ATEN = """
template <typename T> int64_t rank(const T& t) { return t.defined() ? t.dim() : -1; }
template <typename T> bool contiguous(const T& t) { return t.is_contiguous(); }
template <typename T> bool on_gpu(const T& t) { return t.is_cuda(); }
template <typename T> uintptr_t address(const T& t) {
  return reinterpret_cast<uintptr_t>(t.const_data_ptr());
}
template <typename T> bool holds(const T& t, std::string_view dtype) {
  return getDtypeNames(t.scalar_type()).first == dtype;
}
"""
_DLPACK = """
template <typename T> int64_t rank(const T& t) { return t.ndim(); }
template <typename T> bool contiguous(const T& t) { return t.IsContiguous(); }
template <typename T> bool on_gpu(const T& t) {
  return t.device().device_type == kDLCUDA || t.device().device_type == kDLROCM;
}
template <typename T> uintptr_t address(const T& t) {
  return reinterpret_cast<uintptr_t>(t.data_ptr()) + t.byte_offset();
}
template <typename T> bool holds(const T& t, std::string_view dtype) {
  static constexpr struct { std::string_view name; int code, bits; } kTypes[] = {
      {"int8", kDLInt, 8}, {"int16", kDLInt, 16}, {"int32", kDLInt, 32}, {"int64", kDLInt, 64},
      {"uint8", kDLUInt, 8}, {"uint16", kDLUInt, 16}, {"uint32", kDLUInt, 32}, {"uint64", kDLUInt, 64},
      {"bool", kDLBool, 8}, {"bfloat16", kDLBfloat, 16},
      {"float16", kDLFloat, 16}, {"float32", kDLFloat, 32}, {"float64", kDLFloat, 64},
      {"float8_e4m3fn", kDLFloat8_e4m3fn, 8}, {"float8_e4m3fnuz", kDLFloat8_e4m3fnuz, 8},
      {"float8_e5m2", kDLFloat8_e5m2, 8}, {"float8_e8m0fnu", kDLFloat8_e8m0fnu, 8}};
  const auto held = t.dtype();
  for (const auto& type : kTypes) {
    if (type.code == held.code && type.bits == held.bits) return held.lanes == 1 && type.name == dtype;
  }
  return false;
}
"""
_ON_TARGET = """
// Whether every visible GPU is {arch}.
inline bool on_target() {{
#if {negation}(defined(USE_ROCM) || defined(__HIPCC__) || defined(__HIP_PLATFORM_AMD__))
  static const bool answer = [] {{
    int count = 0;
    if ({api}GetDeviceCount(&count) != {api}Success) return false;
    for (int device = 0; device < count; ++device) {{
      {properties} gpu;
      if ({api}GetDeviceProperties(&gpu, device) != {api}Success) return false;
      if ({differs}) return false;
    }}
    return count > 0;
  }}();
  return answer;
#else
  return false;
#endif
}}
"""
_MAY_ROUND = """
// Whether no engine was asked for deterministic results.
inline bool may_round() {{
  static const bool answer = [] {{
    for (const char* name : {{{switches}}}) {{
      const char* value = std::getenv(name);
      bool is_off = !value;
      for (const char* off : {{{off}}}) is_off = is_off || !strcasecmp(value, off);
      if (!is_off) return false;
    }}
    return true;
  }}();
  return answer;
}}
"""


def helpers(is_dlpack: bool, is_deterministic: bool) -> str:
    text = _HELPERS.replace("@TENSORS@", _DLPACK if is_dlpack else _ATEN)
    switches, off = (", ".join(map(_string, each)) for each in (determinism.SWITCHES, determinism.OFF))
    return text if is_deterministic else text + _MAY_ROUND.format(switches=switches, off=off)


def on_target(target: Target) -> str:
    if target.backend == "hip":
        name = "std::string_view(gpu.gcnArchName)"  # Features follow a colon.
        differs = f"{name}.substr(0, {name}.find(':')) != {_string(target.arch)}"
        return _ON_TARGET.format(
            arch=target.arch, negation="", api="hip", properties="hipDeviceProp_t", differs=differs
        )
    differs = f"gpu.major * 10 + gpu.minor != {''.join(filter(str.isdigit, target.arch))}"
    return _ON_TARGET.format(
        arch=target.arch, negation="!", api="cuda", properties="cudaDeviceProp", differs=differs
    )


def keys_of(guard: Guard) -> list[str]:
    """The table's arguments: those given by position, then the keywords in alphabetical order."""
    forms = {
        (*(key for key in keys if " " in key), *sorted(key for key in keys if " " not in key))
        for keys in (row.domain.arguments for row in guard.rows)
    }
    if len(forms) > 1:
        raise PatchError(
            "the recorded calls of a C++ entry do not all pass the same arguments in the same way"
        )
    return list(next(iter(forms), ()))


def table(guard: Guard) -> str:
    """With bare line feeds. It is the only part of a guarded copy that depends on the rows."""
    names = {key: f"a{number}" for number, key in enumerate(keys_of(guard), 1)}
    lines = [f"// The calls for which the copy for {identifier(guard.name)} was checked."]
    if names:
        lines.append(f"template <{', '.join(f'typename {name.upper()}' for name in names.values())}>")
        lines.append(
            f"bool serves({', '.join(f'const {name.upper()}& {name}' for name in names.values())}) {{"
        )
    else:
        lines.append("template <typename... Any> bool serves(const Any&...) {")
    for row in guard.rows:
        lines += _row(row.domain, names)
    return "\n".join([*lines, "  return false;", "}", ""])


def identifier(name: str) -> str:
    word = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")
    return word if word[:1].isalpha() else f"n{word}"


def literal(value: Scalar) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        return f"std::string_view({_string(value)}, {len(value.encode())})"
    if isinstance(value, float) and math.isinf(value):
        return f"{'-' if value < 0 else ''}std::numeric_limits<double>::infinity()"
    if (
        isinstance(value, int | float)
        and not math.isnan(value)
        and (isinstance(value, float) or abs(value) < 1 << 63)
    ):
        return repr(value)
    raise PatchError(f"a C++ guard cannot test for the value {value}")


def _row(domain: Domain, names: dict[str, str]) -> list[str]:
    # Numbered, since a variable's own name may be a keyword of C++, or one of ours.
    variables = {variable: f"n{number}" for number, variable in enumerate(domain.sizes, 1)}
    sources: dict[str, str] = {}
    terms = [
        term
        for key, name in names.items()
        for term in _terms(domain.arguments[key], name, variables, sources, "")
    ]
    if unknown := variables.keys() - sources.keys():
        raise PatchError(f"the size `{min(unknown)}` is not the length of any tensor's axis")
    ranges = [f"{_range(domain.sizes[each])}.has({variables[each]})" for each in variables]
    test = " &&\n      ".join([*ranges, *terms]) or "true"
    if variables:
        lengths = ", ".join(f"{variables[each]} = {sources[each]}" for each in variables)
        test = f"const int64_t {lengths};\n      {test}"
    return [f"  if ({test})", "    return true;"]


def _terms(
    pattern: Pattern, name: str, variables: dict[str, str], sources: dict[str, str], exists: str
) -> Iterator[str]:
    """Notes in `sources` where each variable can be read. A list's item is read only if it `exists`."""
    if pattern.kind == "tensor":
        for axis, size in enumerate(pattern.shape):
            if len(size.variables) == 1 and size == Size(variables=size.variables):
                length = f"length({name}, {axis})"
                sources.setdefault(size.variables[0], f"{exists} ? {length} : -1" if exists else length)
        axes = [_axes(each, variables) for each in (pattern.shape, pattern.strides) if each is not None]
        dtype = _string(str(pattern.value).removeprefix("torch."))
        yield f"tensor({name}, {dtype}, {'kGpu' if pattern.on_gpu else 'kHost'}, {', '.join(axes)})"
    elif pattern.kind == "size" and pattern.size and pattern.size.within:
        yield f"given({name}) && {_range(pattern.size.within)}.has(get({name}))"
    elif pattern.kind == "size" and pattern.size:
        yield f"is({name}, {_size(pattern.size, variables)})"
    elif pattern.kind == "plain":
        yield f"!given({name})" if pattern.value is None else f"is({name}, {literal(pattern.value)})"
    elif pattern.kind == "dtype":
        dtype = _string(str(pattern.value).removeprefix("torch."))
        yield f"given({name}) && getDtypeNames(get({name})).first == {dtype}"
    elif pattern.kind == "sequence":
        yield (whole := f"given({name}) && get({name}).size() == {len(pattern.items)}")
        for index, item in enumerate(pattern.items):
            yield from _terms(
                item, f"get({name})[{index}]", variables, sources, " && ".join(filter(None, (exists, whole)))
            )
    else:
        raise PatchError(f"a C++ guard cannot test an argument of the kind `{pattern.kind}`")


def _axes(sizes: Sequence[Size], variables: dict[str, str]) -> str:
    return "{" + ", ".join(_size(each, variables) for each in sizes) + "}"


def _size(size: Size, variables: dict[str, str]) -> str:
    if size.within:
        return _range(size.within)
    numbered = size.model_copy(update={"variables": tuple(variables[each] for each in size.variables)})
    return str(numbered).replace("//", "/")


def _range(sizes: SizeRange) -> str:
    return f"Range({sizes.low}, {sizes.high}, {sizes.step})"


def _string(text: str) -> str:
    """Octal escapes, unlike hexadecimal ones, end after three digits."""
    escaped = re.sub(rb'[^ -~]|["\\?]', lambda byte: b"\\%03o" % ord(byte[0]), text.encode())
    return f'"{escaped.decode()}"'
