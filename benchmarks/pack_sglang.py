"""SGLang 0.5.16 without its compiled operators, as one folder for a machine that has only torch 2.11.

pack_sglang.py DIR
. DIR/engine.sh
hyperloom run --model $ENGINE_MODEL --framework sglang --dummy-weights -- $ENGINE_FLAGS

No file of SGLang is changed. The model has the widths of Qwen3-30B-A3B, and 4 layers.
"""

import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path

PACKAGES = """
sglang==0.5.16 transformers==5.12.1 tokenizers==0.22.2 compressed-tensors==0.15.0.1 loguru==0.8.0 gguf==0.19.0
dill==0.4.1 orjson==3.13.0 msgspec==0.23.0 pybase64==1.5.4 pyzmq==27.3.0 setproctitle==1.3.8
partial-json-parser==0.2.1.1.post7 fastapi==0.136.1 starlette==1.0.0 uvicorn==0.58.0 python-multipart==0.0.37
pydantic==2.14.4 pydantic-core==2.50.5 annotated-types==0.8.0 typing-inspection==0.4.5
openai==3.76.1 anyio==4.16.0 distro==1.9.0 jiter==0.21.0 sniffio==1.3.1 httpx2==2.18.2 httpcore2==2.18.2
truststore==0.10.5 typing-extensions==4.16.0 zstandard==0.26.0
"""
CONFIG = {
    "architectures": ["Qwen3MoeForCausalLM"],
    "model_type": "qwen3_moe",
    "dtype": "bfloat16",
    "num_hidden_layers": 4,
    "hidden_size": 2048,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "head_dim": 128,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 768,
    "norm_topk_prob": True,
    "max_position_embeddings": 40960,
    "vocab_size": 151936,
}
TOKENIZER = {"added_tokens": [], "model": {"type": "WordLevel", "vocab": {"?": 0}, "unk_token": "?"}}
"""The benchmark loads one, and then passes token ids."""
ENVIRONMENT = """\
ENGINE=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
export PYTHONPATH=${PYTHONPATH:+$PYTHONPATH:}$ENGINE/site ENGINE_MODEL=$ENGINE/model
export SGLANG_SKIP_SGL_KERNEL_VERSION_CHECK=1 SGLANG_ENABLE_JIT_DEEPGEMM=0 HF_HUB_OFFLINE=1 DO_NOT_TRACK=1
export SGLANG_IS_FLASHINFER_AVAILABLE=0 SGLANG_HOST_IP=127.0.0.1 GLOO_SOCKET_IFNAME=lo NCCL_SOCKET_IFNAME=lo
export SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE=memory://
export ENGINE_FLAGS="--attention-backend triton --moe-runner-backend triton --sampling-backend pytorch \\
--grammar-backend none --context-length 8192 --max-total-tokens 262144 --cuda-graph-max-bs-decode 32 \\
--mem-fraction-static 0.6 --nccl-port 29500"
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="DIR", help="a new one")
    parser.add_argument("--python-version", default="3.12", help="of that machine; default: 3.12")
    options = parser.parse_args()
    if options.folder.exists():
        sys.exit(f"{options.folder} exists already")
    site, model = options.folder / "site", options.folder / "model"
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-compile", "--target", site]
    wheels = ["--only-binary=:all:", "--python-version", options.python_version, *PACKAGES.split()]
    if subprocess.call([*install, *wheels]):
        sys.exit("pip could not fetch the engine")
    shutil.copytree(Path(__file__).with_name("sglang_stand_ins"), site, dirs_exist_ok=True)
    model.mkdir()
    (model / "config.json").write_text(json.dumps(CONFIG))
    (model / "tokenizer.json").write_text(json.dumps(TOKENIZER))
    (model / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "PreTrainedTokenizerFast"}))
    (options.folder / "engine.sh").write_text(ENVIRONMENT)


if __name__ == "__main__":
    main()
