"""Public models as they ship, with random weights, real widths and few layers."""

import functools
import importlib
from collections.abc import Callable
from dataclasses import dataclass

import torch

NEW_TOKENS = 32
Size = tuple[int, int]
"""A batch, and a length in tokens or a side in patches."""


def normal(*shape):
    return torch.randn(shape, dtype=torch.bfloat16)


def tokens(config, batch, length):
    return {"input_ids": torch.randint(config.vocab_size, (batch, length))}


def flux_inputs(config, batch, side):
    places = torch.arange(side)
    return {
        "hidden_states": normal(batch, side * side, config.in_channels),
        "encoder_hidden_states": normal(batch, 8 * side, config.joint_attention_dim),
        "pooled_projections": normal(batch, config.pooled_projection_dim),
        "timestep": torch.full((batch,), 0.5, dtype=torch.bfloat16),
        "img_ids": torch.cartesian_prod(places[:1], places, places).bfloat16(),
        "txt_ids": torch.zeros(8 * side, 3, dtype=torch.bfloat16),
    }


def sd3_inputs(config, batch, side):
    return {
        "hidden_states": normal(batch, config.in_channels, 2 * side, 2 * side),
        "encoder_hidden_states": normal(batch, 333, config.joint_attention_dim),
        "pooled_projections": normal(batch, config.pooled_projection_dim),
        "timestep": torch.full((batch,), 500),
    }


def wan_inputs(config, batch, side):
    return {
        "hidden_states": normal(batch, config.in_channels, 5, 2 * side, 2 * side),
        "encoder_hidden_states": normal(batch, 512, config.text_dim),
        "timestep": torch.full((batch,), 500),
    }


def pixels(config, batch, side):
    return {"pixel_values": normal(batch, 3, side * config.patch_size, side * config.patch_size)}


def forward(module, inputs):
    return module(**inputs)[0]


def prefill(module, inputs):
    return module(**inputs, logits_to_keep=1).logits


def generate(module, inputs):
    return module.generate(**inputs, min_new_tokens=NEW_TOKENS, max_new_tokens=NEW_TOKENS, do_sample=False)


def decode(module, inputs):
    """The last tokens go in one by one. They are given, since two greedy answers soon part."""
    prompt, *steps = inputs["input_ids"].tensor_split([*range(-4, 0)], dim=1)
    cache = module(prompt, logits_to_keep=1).past_key_values
    return torch.cat([module(step, past_key_values=cache).logits for step in steps], dim=1)


@dataclass(frozen=True)
class Model:
    kind: str
    """The class, after its package."""
    config: dict
    shrunk: dict
    """What `--small` changes in the config."""
    block: str
    """How the names of its repeated blocks' classes end."""
    draw: Callable
    size: Size
    """The only one that the workload has."""
    unseen: tuple[Size, ...]
    timed: Callable = forward
    checked: Callable = forward
    is_small: bool = False

    def build(self, device):
        """Every process gets the same weights."""
        package, name = self.kind.split(".")
        kind = getattr(importlib.import_module(package), name)
        config = self.config | (self.shrunk if self.is_small else {})
        torch.manual_seed(0)
        torch.set_default_dtype(torch.bfloat16)
        with torch.device(device):
            module = kind(kind.config_class(**config)) if package == "transformers" else kind(**config)
        torch.set_default_dtype(torch.float32)
        # As diffusers does when it loads a checkpoint.
        in_fp32 = set(getattr(kind, "_keep_in_fp32_modules", None) or ()) if package == "diffusers" else set()
        for place, weight in module.named_parameters():
            if in_fp32 & set(place.split(".")):
                weight.data = weight.data.float()
            if weight.ndim == 1:  # Scales of 1 and biases of 0 would hide a kernel that ignores them.
                weight.data += 0.05 * torch.randn_like(weight)
        return module.eval()

    def inputs(self, module, size):
        batch, length = size
        if self.is_small:
            batch, length = min(batch, 2 + batch % 2), 5 + length % 7  # A batch of 1 has other layouts.
        torch.manual_seed(1)
        with next(module.parameters()).device:
            return self.draw(module.config, batch, length)


def decoder(hidden, intermediate, heads, kv_heads, layers, **others):
    return {
        "hidden_size": hidden,
        "intermediate_size": intermediate,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "num_hidden_layers": layers,
        **others,
    }


SMALL_DECODER = decoder(64, 96, 4, 2, 2, head_dim=16, vocab_size=320, pad_token_id=0, eos_token_id=1)
SMALL_DIT = {"num_layers": 2, "num_attention_heads": 2, "attention_head_dim": 32}
language = functools.partial(
    Model,
    shrunk=SMALL_DECODER,
    block="DecoderLayer",
    draw=tokens,
    size=(8, 1024),
    unseen=((3, 777), (1, 2311)),
    timed=prefill,
)
diffusion = functools.partial(Model, block="TransformerBlock", unseen=((3, 37), (1, 53)))
QWEN3 = "transformers.Qwen3ForCausalLM", decoder(4096, 12288, 32, 8, 8)

DEVELOPED_ON = {
    "qwen3-prefill": language(*QWEN3),
    "qwen3-generate": language(*QWEN3, timed=generate, checked=decode, unseen=((3, 777), (13, 211))),
    "flux": diffusion(
        "diffusers.FluxTransformer2DModel",
        {"num_layers": 2, "num_single_layers": 4},
        SMALL_DIT | {"num_single_layers": 2, "axes_dims_rope": (8, 12, 12), "joint_attention_dim": 32},
        draw=flux_inputs,
        size=(1, 64),
    ),
}
HELD_OUT = {
    "gemma3": language(
        "transformers.Gemma3ForCausalLM", decoder(2560, 10240, 8, 4, 6, sliding_window=1024)
    ),  # 4B
    "phi3": language("transformers.Phi3ForCausalLM", decoder(3072, 8192, 32, 32, 4)),  # Mini
    "olmoe": language(  # 1B-7B
        "transformers.OlmoeForCausalLM",
        decoder(2048, 1024, 16, 16, 4, num_experts=64, num_experts_per_tok=8),
        shrunk=SMALL_DECODER | {"num_experts": 4, "num_experts_per_tok": 2},
    ),
    "sd3.5": diffusion(  # Large
        "diffusers.SD3Transformer2DModel",
        {"num_layers": 4, "num_attention_heads": 38, "caption_projection_dim": 2432, "qk_norm": "rms_norm"},
        SMALL_DIT | {"caption_projection_dim": 64, "joint_attention_dim": 32},
        draw=sd3_inputs,
        size=(2, 64),
    ),
    "wan2.1": diffusion(  # T2V 1.3B
        "diffusers.WanTransformer3DModel",
        {"num_layers": 4, "num_attention_heads": 12, "ffn_dim": 8960},
        SMALL_DIT | {"ffn_dim": 96, "text_dim": 32},
        draw=wan_inputs,
        size=(1, 40),
        unseen=((3, 19), (1, 31)),
    ),
    "dinov3": Model(  # ViT-L/16
        "transformers.DINOv3ViTModel",
        {"hidden_size": 1024, "intermediate_size": 4096, "num_attention_heads": 16, "num_hidden_layers": 6},
        {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 2, "num_hidden_layers": 2},
        block="ViTLayer",
        draw=pixels,
        size=(64, 14),
        unseen=((21, 17), (5, 32)),
    ),
}
MODELS = DEVELOPED_ON | HELD_OUT
