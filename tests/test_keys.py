import shlex

import pytest
from places import STORED

from hyperloom.keys import is_secret, shown_command
from hyperloom.orchestrator.redaction import redacted
from hyperloom.records.run import Run


@pytest.mark.parametrize(
    "variable",
    [
        "SGLANG_USE_AITER_FP8_PER_TOKEN=1",
        "SGLANG_MINIMAX_VIT_TOKEN_BLOCK=128",
        "VLLM_SHARED_EXPERTS_STREAM_TOKEN_THRESHOLD=2.5e2",
        "HF_HUB_DISABLE_IMPLICIT_TOKEN=True",
        "MY_KEY=off",
        "MY_BUCKETS_BY_TOKEN=16,32,4k",
        "MOE_TOKEN_DISPATCHER=flashinfer_cutlass_fp8",
        "QUANT_PER_TOKEN=dynamic",
        "SGLANG_ROUTING_KEY=prefix",
        "SGLANG_TOKEN_MAP=/models/0123456789abcdef0123/map.pt",
        "TORCH_COMPILE_CACHE_KEY_TAG=nightly",
        "TOKENIZERS_PARALLELISM=maybe",
        "GIT_AUTHOR_NAME=Ada",
    ],
)
def test_a_setting_is_no_secret(variable):
    assert not is_secret(*variable.split("="))


@pytest.mark.parametrize(
    "variable",
    [
        "VLLM_API_KEY=word",
        "SGLANG_ADMIN_KEY=word",
        "VLLM_UPLOAD_TOKEN=a1b2c3d4e5f6a7b8c9",
        "HF_TOKEN=word",
        "HF_TOKEN_WRITE=word",
        "OPENAI_API_KEY_2=word",
        "AWS_ACCESS_KEY_ID=word",
        "GITHUB_TOKEN=word",
        "GITHUB_PAT=word",
        "CI_TOKEN_READ=a1b2c3d4e5f6a7b8c9",
        "PGPASSWORD=word",
        "SSH_AUTH_SOCK=/run/agent",
        "MY_KEY=123456789012345678901234",
    ],
)
def test_a_key_is_one(variable):
    assert is_secret(*variable.split("="))


@pytest.mark.parametrize(
    "command",
    [
        "bench --api-key {} --batch 4",
        "bench --hf-token={} --max-tokens 64",
        "bench --client.apiKey {}",
        "bench --env=API_KEY={}",
        "env NAME_KEY={} SGLANG_FP8_PER_TOKEN=1 python bench.py",
        "sh -c 'NAME_KEY={} python bench.py --token {}; echo done'",
        """bash -lc 'export HF_TOKEN="{}" && bench --password "{}"'""",
        "bench --header 'Authorization: Bearer {}'",
        "bench --header 'x-api-key: {}'",
        """bench --extra '{"api_key": "{}", "top_k": 5}'""",
        "bench --url https://me:{}@127.0.0.1:8000/v1",
        "bench --url 'http://127.0.0.1/v1?key={}&model=m'",
        "curl -u me:{} http://127.0.0.1",
    ],
)
@pytest.mark.parametrize("key", ["pw", "made-up_0123.456789"])
def test_a_command_loses_its_key_and_nothing_else(command, key):
    shown = shown_command(shlex.split(command.replace("{}", key)))
    assert list(shown) == shlex.split(command.replace("{}", "***"))
    assert shown_command(shown) == shown


def test_a_key_is_known_by_its_form_by_the_environment_and_with_spaces(monkeypatch):
    monkeypatch.setenv("SERVICE_API_KEY", "from-the-shell")
    command = ["-k", "from-the-shell", "sk-0123456789abcdefgh", "--password=a b;c", "--api-key", "123456"]
    assert shown_command(command) == ("-k", "***", "***", "--password=***", "--api-key", "***")


@pytest.mark.parametrize(
    "command",
    [
        "python -u bench.py --tokenizer llama --eos-token end --num-tokens 4096 --use-auth-token --tp 8",
        "sh -c 'bench --api-key $KEY --url http://127.0.0.1:8000/v1'",
    ],
)
def test_a_command_without_a_key_is_shown_whole(command):
    assert list(shown_command(shlex.split(command))) == shlex.split(command)


def test_a_message_that_quotes_a_key_loses_it():
    run = Run.model_validate_json((STORED / "run-1.json").read_text())

    def saying(text):
        kernel = run.kernels[0].model_copy(update={"detail": text})
        return run.model_copy(update={"warnings": (text,), "kernels": (kernel,)})

    assert redacted(saying("refused: made-up"), ["eval", "--token", "made-up"]) == saying("refused: ***")
