"""A randomly initialised Llama with Liger's kernels. It knows nothing of Hyperloom.

pip install transformers liger-kernel
hyperloom run -- python examples/liger_llama.py
"""

import torch
from liger_kernel.transformers import apply_liger_kernel_to_llama
from transformers import LlamaConfig, LlamaModel

apply_liger_kernel_to_llama()
config = LlamaConfig(hidden_size=4096, intermediate_size=14336, num_hidden_layers=4, num_key_value_heads=8)
with torch.device("cuda"):
    model = LlamaModel(config).to(torch.bfloat16).eval()
with torch.inference_mode():
    for _ in range(10):
        hidden = model(torch.randint(config.vocab_size, (4, 2048), device="cuda")).last_hidden_state
print(hidden.float().std().item())
