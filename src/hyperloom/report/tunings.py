"""The tuning database as plain text and as JSON."""

import json
from collections.abc import Sequence
from pathlib import Path

from hyperloom.records.tuning import Knobs, RocmlirRow, TritonTuning, Tuning
from hyperloom.store.rocmlir import problem_key
from hyperloom.store.tuning_key import tuning_key
from hyperloom.text import counted, printable


def render_tunings(tunings: Sequence[Tuning], path: Path) -> str:
    lines = [
        line
        for each in tunings
        for line in (_triton_lines(each) if isinstance(each, TritonTuning) else _rocmlir_lines(each))
    ]
    return "\n".join(map(printable, [*lines, f"{counted(len(tunings), 'tuning')} in {path}"]))


def tunings_json(tunings: Sequence[Tuning]) -> str:
    entries = [_triton(each) if isinstance(each, TritonTuning) else _rocmlir(each) for each in tunings]
    return json.dumps({"schema_version": 1, "tunings": entries}, indent=2)


def _triton_lines(tuning: TritonTuning) -> list[str]:
    problem = tuning.problem
    tensors = (
        f"{name} {problem.dtypes.get(name)}[{'x'.join(map(str, sizes))}]"
        for name, sizes in problem.shape.sizes.items()
    )
    constants = (f"{name}={value}" for name, value in problem.shape.constants.items())
    result = f"{tuning.speedup:.2f}x" if tuning.speedup else "the shipped config stays"
    return [
        f"{problem.kernel} ({problem.source_hash[:8]}) on {problem.arch}, {problem.compute_units} CUs, "
        f"Triton {problem.triton}, supportsSplitK {str(tuning_key(problem).supports_split_k).lower()}",
        f"  up to {', '.join([*tensors, *constants])}",
        f"  {_spelled(tuning.winner or tuning.shipped)}: {result}"
        + ("" if tuning.is_complete else " (the budget ran out)"),
    ]


def _rocmlir_lines(row: RocmlirRow) -> list[str]:
    units = f", {row.compute_units} CUs" if row.compute_units else ""
    return [f"rocMLIR {row.operation} on {row.arch}{units}", f"  {problem_key(row)}", f"  {row.config}"]


def _spelled(knobs: Knobs) -> str:
    return ", ".join(f"{name}={value}" for name, value in knobs.items() if value != 0)


def _triton(tuning: TritonTuning) -> dict[str, object]:
    return {
        "tool": tuning.tool,
        **tuning.problem.model_dump(exclude={"output_dtypes", "has_linear_epilogue"}),
        "supports_split_k": tuning_key(tuning.problem).supports_split_k,
        "config": tuning.winner or tuning.shipped,
        **tuning.model_dump(include={"shipped", "speedup", "is_complete", "measured_at"}),
    }


def _rocmlir(row: RocmlirRow) -> dict[str, object]:
    return {
        "tool": row.tool,
        "kernel": row.operation,
        "arch": row.arch,
        "compute_units": row.compute_units and int(row.compute_units),
        "chiplets": row.chiplets and int(row.chiplets),
        "key": problem_key(row),
        "arguments": row.arguments,
        "supports_split_k": tuning_key(row).supports_split_k,
        "config": row.config,
    }
