"""The chains that models have between their GEMMs, with their inputs laid out as models have them."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch.nn import functional


@dataclass(frozen=True)
class Sizes:
    batch: int
    tokens: int
    hidden: int = 3072
    inner: int = 12288
    heads: int = 24
    head: int = 128
    device: str = "cpu"

    def random(self, *shape, dtype=torch.bfloat16):
        return torch.randn(shape, device=self.device).to(dtype)

    def rows(self, *shape):
        return self.random(self.batch, self.tokens, *shape)

    def states(self):
        return self.rows(self.hidden)

    def by_head(self, heads=None):
        return self.rows(heads or self.heads, self.head)

    def angles(self, *shape, dtype=torch.bfloat16):
        return {"cos": self.random(*shape, dtype=dtype), "sin": self.random(*shape, dtype=dtype)}


@dataclass(frozen=True)
class Form:
    chain: Callable
    inputs: Callable[[Sizes], dict]
    sums: bool
    """Then the order of summation is not eager's."""


FORMS: dict[str, Form] = {}


def form(inputs, sums=False):
    def register(chain):
        FORMS[chain.__name__] = Form(chain, inputs, sums)
        return chain

    return register


@form(lambda s: {"x": s.states(), "weight": s.random(s.hidden)}, sums=True)
def rms_norm(x, weight):
    wide = x.float()
    variance = wide.pow(2).mean(-1, keepdim=True)
    normed = wide * torch.rsqrt(variance + 1e-6)
    return weight * normed.to(x.dtype)


@form(lambda s: {"x": s.states(), "residual": s.states(), "weight": s.random(s.hidden)}, sums=True)
def add_rms_norm(x, residual, weight):
    residual = residual + x
    return rms_norm(residual, weight), residual


@form(lambda s: {"x": s.states(), "weight": s.random(s.hidden), "bias": s.random(s.hidden)}, sums=True)
def layer_norm(x, weight, bias):
    return functional.layer_norm(x, x.shape[-1:], weight, bias)


@form(lambda s: {"x": s.states(), "embedding": s.random(s.batch, 3 * s.hidden)}, sums=True)
def modulated_norm(x, embedding):
    shift, scale, gate = embedding.chunk(3, dim=1)
    normed = functional.layer_norm(x, x.shape[-1:], eps=1e-6)
    return normed * (1 + scale[:, None]) + shift[:, None], gate


@form(lambda s: {"x": s.states(), "branch": s.states(), "gate": s.random(s.batch, s.hidden)})
def gated_residual(x, branch, gate):
    return x + gate.unsqueeze(1) * branch


@form(lambda s: {"x": s.states(), "branch": s.states(), "table": s.random(s.batch, 3, s.hidden)}, sums=True)
def gate_then_norm(x, branch, table):
    gate, shift, scale = table.float().chunk(3, dim=1)
    x = (x.float() + branch * gate).type_as(x)
    return x, (functional.layer_norm(x.float(), x.shape[-1:]) * (1 + scale) + shift).type_as(x)


@form(lambda s: {"gate": s.rows(s.inner), "up": s.rows(s.inner)})
def swiglu(gate, up):
    return functional.silu(gate) * up


@form(lambda s: {"x": s.rows(2 * s.inner)})
def geglu(x):
    up, gate = x.chunk(2, dim=-1)
    return up * functional.gelu(gate)


@form(lambda s: {"x": s.rows(2 * s.inner)})
def clamped_glu(x):
    gate, up = x[..., ::2].clamp(max=7.0), x[..., 1::2].clamp(-7.0, 7.0)
    return (up + 1) * (gate * torch.sigmoid(gate * 1.702))


@form(lambda s: {"attended": s.states(), "x": s.rows(s.inner)})
def gelu_then_cat(attended, x):
    return torch.cat([attended, functional.gelu(x, approximate="tanh")], dim=2)


def rotated(x, cos, sin):
    low, high = x.chunk(2, dim=-1)
    return x * cos + torch.cat([-high, low], dim=-1) * sin


def _queries_and_keys(s):
    return {"q": s.by_head(), "k": s.by_head(s.heads // 3), **s.angles(s.batch, s.tokens, s.head)}


@form(_queries_and_keys)
def rope_halves(q, k, cos, sin):
    cos, sin = cos.unsqueeze(1), sin.unsqueeze(1)
    return rotated(q.transpose(1, 2), cos, sin), rotated(k.transpose(1, 2), cos, sin)


@form(lambda s: {"x": s.by_head().transpose(1, 2), **s.angles(s.tokens, s.head // 2)})
def rope_partial(x, cos, sin):
    turning, resting = x[..., : cos.shape[-1]], x[..., cos.shape[-1] :]
    return torch.cat([rotated(turning, cos, sin), resting], dim=-1)


@form(lambda s: {"x": s.by_head(), **s.angles(s.tokens, s.head, dtype=torch.float32)})
def rope_pairs(x, cos, sin):
    real, imaginary = x.unflatten(-1, (-1, 2)).unbind(-1)
    turned = torch.stack([-imaginary, real], dim=-1).flatten(3)
    return (x.float() * cos[:, None] + turned.float() * sin[:, None]).to(x.dtype)


@form(lambda s: {"x": s.by_head(), **s.angles(s.tokens, 1, s.head // 2, dtype=torch.float32)})
def rope_in_place(x, cos, sin):
    even, odd = x[..., 0::2], x[..., 1::2]
    out = torch.empty_like(x)
    out[..., 0::2] = even * cos - odd * sin
    out[..., 1::2] = even * sin + odd * cos
    return out


@form(lambda s: {"x": s.by_head(), "turns": s.random(s.tokens, 1, s.head // 2, 2, 2, dtype=torch.float32)})
def rope_matrices(x, turns):
    pairs = x.float().unflatten(-1, (-1, 1, 2))
    out = turns[..., 0] * pairs[..., 0] + turns[..., 1] * pairs[..., 1]
    return out.reshape(x.shape).type_as(x)


@form(
    lambda s: {"x": s.by_head(), "turns": torch.view_as_complex(s.random(s.tokens, s.head // 2, 2).float())}
)
def rope_complex(x, turns):
    pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * turns.unsqueeze(1)).flatten(3).type_as(x)


@form(lambda s: {**_queries_and_keys(s), "q_gain": s.random(s.head), "k_gain": s.random(s.head)}, sums=True)
def qk_norm_rope(q, k, cos, sin, q_gain, k_gain):
    return rope_halves(rms_norm(q, q_gain), rms_norm(k, k_gain), cos, sin)


@form(lambda s: {**FORMS["rope_pairs"].inputs(s), "weight": s.random(s.head)}, sums=True)
def norm_rope_pairs(x, weight, cos, sin):
    return rope_pairs(functional.rms_norm(x, weight.shape, weight, 1e-6), cos, sin)


@form(lambda s: {"q": s.rows(3, s.heads, s.head)[:, :, 1], "weight": s.random(s.head)}, sums=True)
def norm_of_a_slice(q, weight):
    return rms_norm(q, weight)


@form(
    lambda s: {
        "image": s.by_head(),
        "text": s.random(s.batch, 7, s.heads, s.head),
        "gain": s.random(s.head),
    },
    sums=True,
)
def norm_then_join(image, text, gain):
    return torch.cat([rms_norm(each.transpose(1, 2), gain) for each in (image, text)], 2)


@form(lambda s: {"x": s.states()})
def fp8_by_token(x):
    scale = x.abs().amax(-1, keepdim=True).float().clamp(min=1e-12) / 448
    return (x / scale).clamp(-448, 448).to(torch.float8_e4m3fn), scale


@form(lambda s: {"gate": s.rows(s.inner), "up": s.rows(s.inner)})
def swiglu_fp8_by_group(gate, up):
    groups, scale = fp8_by_token(swiglu(gate, up).unflatten(-1, (-1, 128)))
    return groups.flatten(-2), scale.squeeze(-1)


@form(lambda s: {"x": s.states()})
def int8_by_token(x):
    scale = x.float().abs().max(dim=-1, keepdim=True).values / 127
    return (x / scale).round().clamp(-128, 127).to(torch.int8), scale


@form(lambda s: {"x": s.random(s.batch, s.hidden, s.tokens).transpose(1, 2), "residual": s.states()})
def add_transposed(x, residual):
    return residual + x


@form(lambda s: {"x": s.by_head()})
def repeat_heads(x):
    return x.transpose(1, 2)[:, :, None].expand(-1, -1, 2, -1, -1).flatten(1, 2)
