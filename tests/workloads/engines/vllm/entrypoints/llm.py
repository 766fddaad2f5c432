"""A stand-in with vLLM's names, its dummy pass, and a compile cache that is blind to patches."""

import os
import time
from pathlib import Path
from types import SimpleNamespace

import model


class LLM:
    def __init__(self):
        cache = Path(os.environ["VLLM_CACHE_ROOT"], "compiled")
        if not cache.exists():
            cache.parent.mkdir(parents=True, exist_ok=True)
            cache.write_text(str(model.STEP_S))
        model.STEP_S, self.clock = float(cache.read_text()), 0
        time.perf_counter = lambda: self.clock
        model.forward(999)

    def generate(self, prompts, sampling_params, use_tqdm):
        assert sampling_params.ignore_eos
        self.clock += model.forward(sum(len(prompt["prompt_token_ids"]) for prompt in prompts))
        outputs = [[model.next_token(prompt["prompt_token_ids"][-1])] for prompt in prompts]
        for _ in range(sampling_params.max_tokens - 1):
            self.clock += model.forward(len(prompts))
            for tokens in outputs:
                tokens.append(model.next_token(tokens[-1]))
        return [SimpleNamespace(outputs=[SimpleNamespace(token_ids=tokens)]) for tokens in outputs]
