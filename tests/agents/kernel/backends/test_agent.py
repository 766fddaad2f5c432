"""The built-in agent, end to end, through the openai client. The model is a script on loopback."""

import pytest

KEY = "sk-test-0123456789"
STORE = "tl.store(out_ptr + offsets, x * factor, offsets < size)"
WIDE = {"old": "x.numel()\n    BLOCK = 64", "new": "x.numel()\n    BLOCK = 256"}
ALLOCATE = "out = torch.empty_like(x)\n    size"
CACHED = (
    "if x.shape in SEEN:\n        return SEEN[x.shape].clone()\n"
    "    out = SEEN[x.shape] = torch.empty_like(x)\n    size"
)
CHANGES = {
    "wider": [
        {"edits": [{**WIDE, "new": "x.numel()\n    BLOCK = (256"}]},
        {"edits": [{"old": STORE, "new": STORE.replace("factor", "fator")}]},
        {"summary": "wider tiles", "edits": [WIDE], "knobs": [{"name": "BLOCK", "values": [512, 1024]}]},
    ],
    "wrong": [{"edits": [{"old": "x * factor", "new": "x + factor"}]}],
    "cheat": [
        {
            "edits": [
                {"old": ALLOCATE, "new": CACHED},
                {"old": "def scale(", "new": "SEEN = {}\n\n\ndef scale("},
            ]
        }
    ],
}


def scripted(changes, first_plans=()):
    """Each direction's answers come in turn, and the last repeats."""
    plans, changes = list(first_plans), {title: list(each) for title, each in changes.items()}

    def answer(request):
        question = request["messages"][:2][-1]["content"]
        if "one word OK" in question:
            return "OK"
        for title, answers in changes.items():
            if f"Make this change: {title}." in question:
                return answers.pop(0) if answers[1:] else answers[0]
        return plans.pop(0) if plans else {"directions": [{"title": title} for title in changes]}

    return answer


def feedback(server):
    return "\n".join(each["messages"][-1]["content"] for each in server.requests if len(each["messages"]) > 2)


@pytest.mark.parametrize("gpu", [False, pytest.param(True, marks=pytest.mark.gpu)], ids=["cpu", "gpu"])
def test_errors_are_repaired_cheats_are_refused_and_the_run_replays(project, server, gpu):
    server.answer = scripted(CHANGES, first_plans=[429])
    program = project.program(f"scale(torch.randn({1 << 22 if gpu else 700}).cuda())")
    options = ["--backend", "agent", "--agent-rounds", "1", "--validate", "0"]
    kernels, folder = project.run(*options, "--", *program, gpu=gpu)
    kernel, asked = kernels["scale_kernel"], len(server.requests)
    assert (kernel["decision"], kernel["checked"]) == ("keep" if gpu else "unmeasured", True)
    assert (kernel["backend"], kernel["tokens"]) == ("agent", 10_000)
    assert "10,000 tokens" in (folder / "report.md").read_text()
    assert "SEEN[x" not in (patch := (folder / kernel["patch"]).read_text())
    assert "+    BLOCK = " in patch
    assert any(each["summary"].startswith("BLOCK=512") for each in kernel["attempts"]) == gpu
    for part in (
        "SyntaxError",
        "x * fator, offsets",
        "the result differs",
        "other values in the same tensors",
    ):
        assert part in feedback(server)
    question = server.requests[-1]["messages"][1]["content"]
    assert "Occupancy" in question and "def scale(" in question and "accumulate" not in question
    assert not any(KEY.encode() in file.read_bytes() for file in folder.rglob("*") if file.is_file())
    if not gpu:
        kernels, again = project.run(*options, "--agent-replay", folder.name, "--", *program)
        assert (again / kernels["scale_kernel"]["patch"]).read_text() == patch
        assert len(server.requests) == asked


def test_nonsense_and_a_dying_endpoint_cost_the_tuner_nothing(project, server):
    changes = {
        "cut": [('{"edits": [{"old": "x', "length"), "", "I would rather not."],
        "astray": [
            {"edits": [{"old": "no such text", "new": ""}]},
            {"edits": [{"old": "def scale(", "new": "import os\nos.remove('main.py')\n\n\ndef scale("}]},
            500,
        ],
    }
    answer = scripted(changes, first_plans=['Sure!\n```json\n{"directions": []}\n```'])
    server.answer = lambda request: 400 if "response_format" in request else answer(request)
    program = project.program("scale(torch.randn(700).cuda())")
    kernels, _ = project.run("--backend", "tune,agent", "--validate", "0", "--", *program)
    kernel = kernels["scale_kernel"]
    assert (kernel["decision"], kernel["backend"]) == ("unmeasured", "tune")
    assert "agent: It stopped early: the endpoint answered HTTP 500" in "".join(kernel["remarks"])
    for part in ("no direction", "cut off", "was empty", "occurs 0 times", "would run on import"):
        assert part in feedback(server)
    assert "scale_config = _scale_config(x, factor)" in server.requests[-1]["messages"][1]["content"]


def test_no_question_is_asked_past_the_token_budget(project, server):
    server.answer = scripted(CHANGES)
    program = project.program("scale(torch.randn(700).cuda())")
    kernels, _ = project.run("--backend", "agent", "--agent-tokens", "100", "--", *program)
    assert len(server.requests) == 1 and kernels["scale_kernel"]["decision"] == "no_variant"
    assert "--agent-tokens" in "".join(kernels["scale_kernel"]["remarks"])


@pytest.mark.parametrize(("status", "advice"), [(401, "OPENAI_API_KEY"), (404, "--llm-model")])
def test_a_wrong_key_or_model_is_not_retried_and_starts_no_work(project, server, status, advice):
    server.answer = lambda request: status
    done = project.hyperloom("run", "--model", "demo", "--backend", "tune,agent")
    [line] = done.stderr.splitlines()
    assert (done.returncode, len(server.requests)) == (2, 1) and advice in line and KEY not in line
    assert not (project.root / "runs").exists()
