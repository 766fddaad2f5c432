"""The one key under which a tuning is both written and looked up."""

import json
import re

from hyperloom.records.tuning import Knobs, RocmlirRow, TritonProblem, TuningKey

CHIP = re.compile(r"gfx[0-9a-z]+")
SPLIT_K_KNOB = re.compile(r"(^|[._])(split_?k|k_?splits?)(_?factor)?$", re.IGNORECASE)
_SHORT_NAMES = {"float32": "f32", "float16": "f16", "bfloat16": "bf16"}
_ATOMIC_ADDS = (
    (r"gfx950|gfx12\w\w|sm_(9\d|\d{3})\w?", {"f32", "f16", "bf16"}),
    (r"gfx908|gfx90a|gfx942|sm_[78]\d", {"f32", "f16"}),
    (r"gfx11\w\w", {"f32"}),
)


def tuning_key(problem: TritonProblem | RocmlirRow) -> TuningKey:
    if isinstance(problem, RocmlirRow):
        inferred = supports_split_k(problem.arch, (problem.output_dtype,), problem.has_linear_epilogue)
        return TuningKey(
            tool="rocmlir",
            kernel=problem.operation,
            source_hash="",
            arch=problem.arch,
            compute_units="/".join(filter(None, (problem.compute_units, problem.chiplets))),
            version="",
            dtypes=problem.output_dtype,
            shape=problem.arguments,
            supports_split_k=inferred if problem.stated_split_k is None else problem.stated_split_k,
        )
    return TuningKey(
        tool="triton",
        kernel=problem.kernel,
        source_hash=problem.source_hash,
        arch=problem.arch,
        compute_units=str(problem.compute_units),
        version=problem.triton,
        dtypes=json.dumps(problem.dtypes, sort_keys=True),
        shape=json.dumps(problem.shape.model_dump(exclude_none=True), sort_keys=True),
        supports_split_k=supports_split_k(problem.arch, problem.output_dtypes, problem.has_linear_epilogue),
    )


def without_split_k(knobs: Knobs) -> Knobs:
    return {name: 1 if SPLIT_K_KNOB.search(name) else value for name, value in knobs.items()}


def supports_split_k(arch: str, output_dtypes: tuple[str, ...], has_linear_epilogue: bool) -> bool:
    """Each split finishes its part of the sum alone, and adds it to the output atomically."""
    chip = found[0] if (found := CHIP.search(arch)) else arch
    addable = next((dtypes for chips, dtypes in _ATOMIC_ADDS if re.fullmatch(chips, chip)), set())
    outputs = {_SHORT_NAMES.get(each, each) for each in output_dtypes}
    return has_linear_epilogue and bool(outputs) and outputs <= addable
