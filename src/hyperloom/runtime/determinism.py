"""Whether the workload has asked for results that do not vary with the run, or with the batch."""

import os

SWITCHES = ("VLLM_BATCH_INVARIANT", "SGLANG_ENABLE_DETERMINISTIC_INFERENCE")
"""SGLang sets its own from `--enable-deterministic-inference`."""
OFF = ("", "0", "false", "n", "no")


def is_asked_for() -> bool:
    import torch

    is_switched_on = any(os.environ.get(name, "").lower() not in OFF for name in SWITCHES)
    return is_switched_on or torch.are_deterministic_algorithms_enabled()
