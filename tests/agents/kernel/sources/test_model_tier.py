"""The model tier and the retry policy, against a scripted server on loopback."""

import json

import pytest

from hyperloom.agents.kernel.sources import triage
from hyperloom.errors import InputError
from hyperloom.llm import ATTEMPTS
from hyperloom.records.triage import HotKernel, Profile
from hyperloom.settings import Settings


def choice(path):
    return {"path": path, "reason": "It fits."}


@pytest.fixture
def server(server, define):
    for name in ("a.py", "b.py"):
        define(name, "_twin", "_second_twin")
    define("c.py", "_alone")
    server.script = [choice("src/b.py")]
    return server


@pytest.fixture
def ask(root):
    def ask(*names, **settings):
        kernels = [HotKernel(name=name, calls=1, time_us=1) for name in names or ["_twin"]]
        return triage(Profile(kernels=kernels), Settings(source_roots=[root], llm_resolve=True, **settings))

    return ask


def test_a_key_is_not_consent(server, hyperloom, report, root):
    command = ["analyze", report(("op", "-", "_twin", 1)), "--source-root", root, "--json"]
    assert json.loads(hyperloom(*command).stdout)["kernels"][0]["status"] == "unresolved"
    assert server.requests == []
    kernel = json.loads(hyperloom(*command, "--llm-resolve", "--llm-model", "small").stdout)["kernels"][0]
    assert (kernel["method"], kernel["source"]["path"]) == ("llm", str(root / "b.py"))
    assert server.requests[0]["model"] == "small"


def test_it_is_asked_only_about_ties_and_only_once(server, ask, root):
    for _ in range(2):
        assert [k.method for k in ask("_twin", "_alone", "_absent").kernels] == ["llm", "symbol_index", None]
    (request,) = server.requests
    assert request["response_format"]["type"] == "json_schema"
    sent = request["messages"][1]["content"]
    assert [each["path"] for each in json.loads(sent)["candidates"]] == ["src/a.py", "src/b.py"]
    assert str(root) not in sent


@pytest.mark.parametrize(
    "answer", [choice("src/c.py"), choice("../outside.py"), b"not json", b"{}", b'{"choices": []}']
)
def test_an_answer_off_the_shortlist_does_not_count(server, ask, answer):
    server.script = [answer]
    result = ask()
    assert (result.kernels[0].status, len(result.warnings), len(server.requests)) == ("unresolved", 1, 1)


def test_rate_limits_server_errors_and_time_outs_are_retried(server, ask):
    server.script = [None, 429, 503, choice("src/a.py")]
    assert ask(llm_timeout_s=2).kernels[0].source.path.name == "a.py"


@pytest.mark.parametrize(("status", "requests"), [(400, 2), (401, 1), (500, ATTEMPTS)])
def test_a_failing_endpoint_is_given_up_with_a_warning(server, ask, status, requests):
    server.script = [status]
    result = ask("_twin", "_second_twin")
    assert [kernel.status for kernel in result.kernels] == ["unresolved"] * 2
    assert len(server.requests) == requests
    assert f"HTTP {status}" in result.warnings[0]


def test_asking_with_no_endpoint_is_a_set_up_error(ask):
    with pytest.raises(InputError, match="OPENAI_BASE_URL"):
        ask()
