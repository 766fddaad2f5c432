"""An attention operator's sizes and work."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace

from hyperloom.agents.kernel.plan.floors import Work, bits_of
from hyperloom.records.triage import OperatorCall

_BACKWARD_COST = 2.5
# Each with whether heads come before tokens, and the position of the argument that makes it causal.
_OPERATORS = (
    (r"aten::_flash_attention_forward", False, 8),
    (r"aten::_flash_attention_backward", False, 11),
    (r"aten::_efficient_attention_forward", False, 9),
    (r"aten::_efficient_attention_backward", False, 14),
    (r"aten::_cudnn_attention_forward", True, 10),
    (r"aten::_scaled_dot_product_(cudnn|efficient)_attention", True, 6),
    (r"aten::_scaled_dot_product_flash_attention", True, 4),
    (r"aten::scaled_dot_product_attention", True, 5),
    (r"aten::(_scaled_dot_product_\w+|_cudnn)_attention_backward", True, None),
    (r"flash_attn::_flash_attn_forward|aiter::(mha|fmha_v3)_fwd", False, 5),
    (r"flash_attn::_flash_attn_backward|aiter::(mha|fmha_v3)_bwd", False, None),
)


@dataclass(frozen=True)
class Attention:
    batch: int
    heads: int
    kv_heads: int
    queries: int
    keys: int
    width: int
    value_width: int
    dtype: str | None
    is_causal: bool | None
    is_backward: bool

    @property
    def work(self) -> Work:
        """Where the mask is unknown it counts as causal, so that the floor stays one."""
        pairs: float = self.queries * self.keys
        if self.is_causal is not False:
            pairs -= min(self.queries, self.keys) ** 2 / 2
        widths = self.width + self.value_width
        flops = 2 * self.batch * self.heads * pairs * widths * (_BACKWARD_COST if self.is_backward else 1)
        elements = self.batch * (self.heads * self.queries + self.kv_heads * self.keys) * widths
        return Work(flops, elements * (bits_of(self.dtype) or 0) / 8, self.dtype)

    @property
    def group(self) -> "Attention":
        """A decode has one more key at each step, and those are no lines of their own."""
        return replace(self, keys=0) if self.queries == 1 else self

    def title(self, keys: Collection[int]) -> str:
        name = "Attention backward" if self.is_backward else "Attention"
        causal = ", causal" if self.is_causal else ""
        span = f"{min(keys)} to {max(keys)}" if len(keys) > 1 else min(keys)
        return (
            f"{name} {self.queries} x {span}, batch {self.batch}, "
            f"{self.heads} heads of {self.width}, {self.dtype or 'dtype unknown'}{causal}"
        )


def attention_of(call: OperatorCall) -> Attention | None:
    row = next((row for row in _OPERATORS if re.fullmatch(row[0], call.name)), None)
    is_backward = call.name.endswith(("backward", "bwd"))
    tensors = call.tensors[is_backward:][:3]  # A backward pass takes the gradient first.
    if not row or [len(tensor.shape) for tensor in tensors] != [4, 4, 4]:
        return None
    _, heads_first, causal_at = row
    query, key, value = (tensor.shape for tensor in tensors)
    heads, tokens = (1, 2) if heads_first else (2, 1)
    mask = "" if causal_at is None else call.at(causal_at).value
    return Attention(
        batch=query[0],
        heads=query[heads],
        kv_heads=key[heads],
        queries=query[tokens],
        keys=key[tokens],
        width=query[3],
        value_width=value[3],
        dtype=tensors[0].dtype,
        is_causal=mask not in ("False", "0") if mask else None,
        is_backward=is_backward,
    )
