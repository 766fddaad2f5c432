"""The watcher of `nn.Module` calls, in a real workload that has only the CPU."""

import pytest
from programs import workload_of

from hyperloom.runtime.findings import Plan
from hyperloom.settings import Settings
from hyperloom.workload.process import observe

PROGRAM = """
    import contextlib, dataclasses, threading, types

    @dataclasses.dataclass
    class Result:
        logits: torch.Tensor
        cache: object

    class Decoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = torch.nn.Linear(8, 5000)

        def forward(self, x, mask):
            return Result(self.linear(x).t(), types.SimpleNamespace(keys=torch.empty(9)))

    class Failing(torch.nn.Module):
        def forward(self):
            raise KeyError

    class Hostile(dict):
        def items(self):
            raise OSError("no")

    with contextlib.suppress(KeyError):
        Failing()()
    decoder = Decoder()
    for length in range(9, 15):
        decoder(torch.ones(2, 8), mask=torch.ones(length))
    thread = threading.Thread(target=torch.nn.ReLU(), args=[torch.ones(3)])
    thread.start()
    thread.join()
    assert torch.nn.Identity()(Hostile(a=1)) == {"a": 1}

    graphs = []
    inner = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh())
    compiled = torch.compile(inner, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    for _ in range(3):
        compiled(torch.ones(4))
    assert len(graphs) == 1
    torch.vmap(torch.nn.Sigmoid())(torch.ones(2, 2))
"""


@pytest.fixture(scope="module")
def calls(new_project):
    project = new_project()
    workload = workload_of(project.program(PROGRAM), measured=True, cwd=project.root)
    plan = Plan("run", "gpu", workload.conditions.target, watches_models=True)
    [process] = observe(workload, workload.command, plan, project.root / "log", Settings()).processes
    assert not process.activities
    return {each.model: each for each in process.model_calls}


def test_only_real_outermost_calls_are_seen_on_any_thread_and_after_an_error(calls):
    counts = {name: each.count for name, each in calls.items()}
    assert counts == {"Failing": 1, "Decoder": 6, "ReLU": 1, "Sequential": 3}


def test_steps_whose_mask_grows_are_of_one_kind_and_the_first_is_not_timed(calls):
    assert len(calls["Decoder"].times_us) == 5


def test_a_bounded_sample_of_the_result_is_kept_without_its_cache(calls):
    first, second = calls["Decoder"].samples
    assert {place: len(values) for place, values in first.outputs.items()} == {".logits[5000, 2]": 2048}
    assert first.outputs == second.outputs and first.inputs != second.inputs
