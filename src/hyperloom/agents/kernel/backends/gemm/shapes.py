"""Which of a profile's products have a candidate, and the key under which TunableOp knows a call."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from hyperloom.agents.kernel.backends.gemm import skinny
from hyperloom.agents.kernel.plan.floors import NEAR_FLOOR, target_for
from hyperloom.agents.kernel.plan.gemms import Product, product_of
from hyperloom.agents.kernel.plan.tables.aiter import Aiter
from hyperloom.agents.kernel.plan.tables.tunableop import keys_of
from hyperloom.parsing.dtypes import dtype_name
from hyperloom.records.run import Conditions
from hyperloom.records.triage import Argument, Device, Kernel, OperatorCall, Usage
from hyperloom.runtime.wire import Case, Target
from hyperloom.settings import Settings

MOST_SHAPES = 16
FIRST_TO_TUNE_ON_CUDA = (2, 14)


def has_other_solutions(conditions: Conditions) -> bool:
    version = tuple(map(int, re.findall(r"\d+", conditions.torch)[:2]))
    return conditions.target.backend == "hip" or version >= FIRST_TO_TUNE_ON_CUDA


def key_of(call: OperatorCall, target: Target) -> str | None:
    product = product_of(call)
    keys = keys_of(product, Aiter((), target).fp8) if product else []
    return ",".join(keys[0].key.values()) if keys else None


def by_key(usages: Sequence[Usage], kernels: Sequence[Kernel], target: Target) -> dict[str, list[Usage]]:
    """Hottest first. A kernel with a source is not the library's, whatever operator it stands in for."""
    own, found = {each.name for each in kernels if each.status == "patchable"}, defaultdict(list)
    for usage in usages:
        if usage.operators and usage.kernel not in own and (key := key_of(usage.operators[0], target)):
            found[key].append(usage)
    return dict(sorted(found.items(), key=lambda item: -sum(each.time_us for each in item[1])))


def with_candidates(
    usages: dict[str, list[Usage]], gpu_us: float, conditions: Conditions, settings: Settings
) -> list[str]:
    """The keys that are worth a recording run."""
    target, keys = conditions.target, []
    sheet = target_for(Device.of(target))
    for key, own in usages.items():
        product, time_us = product_of(own[0].operators[0]), sum(each.time_us for each in own)
        if not product or not (calls := calls_of(own)) or time_us < settings.min_share * gpu_us:
            continue
        is_near_floor = (product.work.floor_us(sheet) or 0) >= NEAR_FLOOR * time_us / calls
        if is_near_floor and settings.backends != ("gemm",):
            continue
        # An engine has linear layers of its own.
        is_skinny = not conditions.eager_flags and not skinny.objection(product, time_us / calls)
        if is_skinny or has_other_solutions(conditions):
            keys.append(key)
    return keys[:MOST_SHAPES]


def calls_of(usages: Sequence[Usage]) -> float:
    return sum(each.calls / each.operators[0].launches for each in usages)


def call_of(case: Case) -> OperatorCall:
    """As a profile has it."""
    positional = case.arguments["tuple"][0]["tuple"]
    return OperatorCall(name=f"aten::{case.callee.name}", arguments=tuple(map(_argument, positional)))


def product_in(case: Case) -> Product:
    product = product_of(call_of(case))
    assert product
    return product


def _argument(stored: Any) -> Argument:
    if isinstance(stored, dict) and "tensor" in stored:
        _, dtype, shape, strides, _ = stored["tensor"]
        return Argument(shape=shape, strides=strides, dtype=dtype_name(dtype))
    return Argument(value=f"torch.{stored.get('dtype')}" if isinstance(stored, dict) else "")
