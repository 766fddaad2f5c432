"""A workload script for a kernel that only a report or trace names."""

import ast
from collections.abc import Iterator, Sequence
from pathlib import Path

from hyperloom.parsing.launch_site import launches_in, parse
from hyperloom.records.triage import Kernel, Operand

MOST_CALLS = 4
DTYPES = {
    "bfloat16": ("bf16", "bfloat16"),
    "float16": ("fp16", "half", "float16", "f16"),
    "float32": ("fp32", "float", "float32", "f32"),
    "float64": ("fp64", "double", "float64"),
    "float8_e4m3fn": ("fp8", "float8_e4m3fn", "fp8_e4m3", "e4m3"),
    "float8_e4m3fnuz": ("float8_e4m3fnuz",),
    "float8_e5m2": ("float8_e5m2", "bf8"),
    "uint8": ("uint8", "u8", "byte", "unsigned char"),
    "int8": ("int8", "i8", "char", "signed char"),
    "int32": ("int", "int32", "i32"),
    "int64": ("long", "long int", "int64", "i64"),
    "bool": ("bool",),
}
TEMPLATE = '''\
"""A starter workload. Fill in each `...`, give indices and lengths real values, and then:

    hyperloom run -- python THIS_FILE
"""

import torch

from hyperloom.runtime import load

launcher = load({path!r}, {name!r})


def tensor(shape, dtype):
    if dtype.is_floating_point:
        return torch.randn(shape, device="cuda").to(dtype)
    # Bytes are mostly E8M0 scales, for which 127 is 1.
    return torch.full(shape, 127 if dtype == torch.uint8 else 0, dtype=dtype, device="cuda")


for _ in range({calls}):
{body}
'''


def starter_script(kernel: Kernel) -> str | None:
    """None if the kernel's file cannot be parsed, or it has no top-level launcher or definition."""
    assert kernel.source
    frames = [each for each in (kernel.launcher, *kernel.callers, *kernel.other_launchers) if each]
    files = [
        kernel.source.path,
        *(file for frame in frames for file in _here(frame.path, kernel.source.path)),
    ]
    functions = [(file, node) for file in dict.fromkeys(files) for node in _functions(file)]
    launchers = [
        (file, node)
        for file, node in functions
        if any(
            ast.unparse(index.value).rpartition(".")[2] == kernel.source.function
            for _, index in launches_in(node)
        )
    ]
    named = {frame.function for frame in frames}
    launchers.sort(key=lambda found: found[1].name not in named)
    itself = [(file, node) for file, node in functions if node.name == kernel.source.function]
    if not launchers and not itself:
        return None
    file, function = (launchers or itself)[0]
    callee = "launcher(" if launchers else "launcher[...](  # the grid"
    calls = [_call(callee, function, operands) for operands in kernel.shapes[:MOST_CALLS] or [()]]
    return TEMPLATE.format(
        path=str(file), name=function.name, calls=max(1, min(kernel.calls, 20)), body="\n".join(calls)
    )


def _here(spelled: str, near: Path) -> Iterator[Path]:
    """A frame's file, which may be spelled for another machine, in the tree that holds `near`."""
    parts = [part for part in Path(spelled).parts if part not in ("/", "..")]
    for start in range(len(parts) - 1 or 1):
        for folder in near.parents:
            try:
                if (file := folder.joinpath(*parts[start:])).suffix == ".py" and file.is_file():
                    yield file
                    return
            except (OSError, ValueError):
                return


def _functions(file: Path) -> list[ast.FunctionDef]:
    try:
        return [
            node for node in parse(file.read_text(errors="replace")).body if isinstance(node, ast.FunctionDef)
        ]
    except (OSError, SyntaxError, ValueError):
        return []


def _call(callee: str, function: ast.FunctionDef, operands: Sequence[Operand]) -> str:
    arguments = function.args
    positional = arguments.posonlyargs + arguments.args
    defaults = [None] * (len(positional) - len(arguments.defaults)) + [
        *arguments.defaults,
        *arguments.kw_defaults,
    ]
    tensors = [operand for operand in operands if operand.shape]
    lines = []
    for parameter, default in zip(positional + arguments.kwonlyargs, defaults, strict=True):
        annotation = " ".join(ast.unparse(parameter.annotation).split()) if parameter.annotation else ""
        keyword = "" if parameter in arguments.posonlyargs else f"{parameter.arg}="
        if tensors and ("Tensor" in annotation or not (annotation or default)):
            lines.append(f"{keyword}{_tensor(tensors.pop(0))},")
        elif default:
            lines.append(f"# {keyword}{' '.join(ast.unparse(default).split())},")
        elif annotation == "torch.dtype":
            lines.append(f"{keyword}torch.bfloat16,  # a guess")
        else:
            lines.append(f"{keyword}...,  # {annotation}" if annotation else f"{keyword}...,")
    lines += [f"# also reported: {_tensor(operand)}" for operand in tensors]
    return "\n".join([f"    {callee}", *(f"        {line}" for line in lines), "    )"])


def _tensor(operand: Operand) -> str:
    spelled = (operand.dtype or "").lower().removeprefix("c10::").removeprefix("torch.")
    dtype = next((f"torch.{name}" for name, spellings in DTYPES.items() if spelled in spellings), "...")
    return f"tensor({operand.shape}, {dtype})"
