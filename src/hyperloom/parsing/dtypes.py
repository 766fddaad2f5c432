"""One name for each dtype, however a report, a trace or torch spells it."""

_DTYPES = {
    "float": "fp32",
    "float32": "fp32",
    "double": "fp64",
    "float64": "fp64",
    "half": "fp16",
    "float16": "fp16",
    "bfloat16": "bf16",
    "int": "int32",
    "i32": "int32",
    "long": "int64",
    "long int": "int64",
    "i64": "int64",
    "short int": "int16",
    "signed char": "int8",
    "unsigned char": "uint8",
    "unsigned int": "uint32",
    "long unsigned int": "uint64",
}
_FLOAT_CODES = {"5": "fp16", "6": "fp32", "15": "bf16"}


def dtype_name(text: str) -> str | None:
    name = " ".join(text.lower().split()).removeprefix("c10::").removeprefix("torch.")
    return _DTYPES.get(name, name) or None


def float_argument(text: str) -> str | None:
    """The profiler writes a `torch.dtype` argument as its code, and a live run by its name."""
    name = _FLOAT_CODES.get(text) or dtype_name(text)
    return name if name in _FLOAT_CODES.values() else None
