"""`vllm bench latency`. Its first batch is preceded by the sweep."""

import importlib
import sys
import time
from collections.abc import Sequence
from typing import Any

from hyperloom.runtime.engines import sweep
from hyperloom.runtime.findings import Batch, Tokens
from hyperloom.runtime.probe import marks


def hook(vllm: Any) -> None:
    original, has_swept = vllm.LLM.generate, False

    def generate(llm: Any, prompts: Any, sampling_params: Any, **options: Any) -> Any:
        nonlocal has_swept

        def greedily(own: Sequence[Sequence[int]], outputs: int) -> tuple[float, Tokens]:
            if "--enable-prefix-caching" in sys.argv:  # Or every round but the first would skip its prefill.
                llm.reset_prefix_cache()
            greedy = vllm.SamplingParams(
                temperature=0, ignore_eos=True, max_tokens=outputs, detokenize=sampling_params.detokenize
            )
            given = [{"prompt_token_ids": list(prompt)} for prompt in own]
            start = time.perf_counter()
            results = original(llm, given, sampling_params=greedy, **options)
            seconds = time.perf_counter() - start
            return seconds, tuple(tuple(result.outputs[0].token_ids) for result in results)

        if not has_swept:
            has_swept = True
            batch = Batch(len(prompts), len(prompts[0]["prompt_token_ids"]), sampling_params.max_tokens)
            sweep.run([batch], greedily)
        return [] if sweep.skips_own_batches() else original(llm, prompts, sampling_params, **options)

    vllm.LLM.generate = generate
    marks.note("expected")


if __name__ == "__main__":
    benchmark = sys.argv.pop(1)
    package = importlib.import_module("vllm")
    if hasattr(package, "LLM") and "--use-beam-search" not in sys.argv:
        hook(package)
    sweep.run_main_block(importlib.import_module(benchmark))
