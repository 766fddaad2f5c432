"""Configs by token count, in a folder that a variable may replace."""

import functools
import json
import os
from pathlib import Path

import torch

from experts.server import get_server_args


@functools.lru_cache
def read_table(experts):
    name = f"E={experts},device_name={torch.cuda.get_device_name()}.json"
    folder = Path(os.environ.get("SGLANG_MOE_CONFIG_DIR", Path(__file__).parent), "configs")
    for path in (folder / version / name for version in ("new", "old")):
        if path.exists():
            return {int(count): config for count, config in json.loads(path.read_text()).items()}
    return None


def config_for(experts, M):
    configs = None if get_server_args().is_deterministic else read_table(experts)
    if configs:
        return configs[min(configs, key=lambda count: abs(count - M))]
    return {"BLOCK_M": 4 if M <= 6 else 8 if M <= 5000 else 16, "BLOCK_K": 8}
