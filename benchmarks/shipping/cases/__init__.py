"""Every case by name, those with a baseline first."""

from shipping.cases import attention, gemm, linear_attention, moe, rope, rows, sampling

_ALL = [
    case for module in (gemm, moe, attention, rows, rope, linear_attention, sampling) for case in module.CASES
]
CASES = {case.name: case for case in sorted(_ALL, key=lambda case: case.baseline is None)}
