"""The look-up that a patch ships, run as Python, against the record that it was written from."""

import enum
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from hyperloom.judge.domains.patterns import admits, call_of
from hyperloom.patches.guards import chain_guard
from hyperloom.patches.guards.python_table import look_up_for, table
from hyperloom.patches.outlining import ENTRY
from hyperloom.records.domain import Domain, Guard, GuardRow, Pattern, Size, SizeRange
from hyperloom.runtime.determinism import SWITCHES
from hyperloom.runtime.values import flatten
from hyperloom.targets import target_named

N, CONFIG = Size(variables=("n",)), {"BLOCK": 128}


class Mode(enum.Enum):
    FAST = 1
    EXACT = 2


class Quantised(enum.IntEnum):
    NONE = 0
    FP8 = 1


class Layout(str, enum.Enum):
    ROWS = "rows"
    PAGES = "pages"


class Parts(enum.IntFlag):
    KEYS = 1
    VALUES = 2


def tensor(dtype, *shape):
    sizes = tuple(each if isinstance(each, Size) else Size(factor=each) for each in shape)
    return Pattern(kind="tensor", value=dtype, shape=sizes)


def patterns_of(*arguments):
    case = SimpleNamespace(callee=SimpleNamespace(chain=None), arguments=flatten((arguments, {}))[0])
    return {str(place): each for place, each in enumerate(call_of(case, False).items[0].items)}


ROUTED = Domain(
    arguments={
        "0": tensor("float32", N, 8),
        "1": Pattern(kind="sequence", items=(tensor("float16", Size(variables=("n",), divisor=4)),)),
        "2": tensor("int32", Size(within=SizeRange(low=16, high=64, step=16))),
        "3": Pattern(kind="size", size=Size(variables=("n",), factor=2)),
    },
    sizes={"n": SizeRange(low=10, high=16, step=2)},
)
ROWS = Domain(arguments={"x": tensor("float32", N, 8)}, sizes={"n": SizeRange(low=9, high=16)})


@pytest.fixture(scope="module")
def gpu():
    """Answers as an MI355X does, and counts the questions."""
    device = SimpleNamespace(gcnArchName="gfx950:sramecc+", asked=[])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda, "is_available", lambda: True)
        patch.setattr(torch.cuda, "current_device", lambda: 0)
        patch.setattr(torch.cuda, "get_device_properties", lambda *_: device.asked.append(1) or device)
        patch.setattr(torch.version, "hip", "7.0")
        patch.setattr(torch.Tensor, "is_cuda", property(lambda _: True), raising=False)
        yield device


def source_of(domain, target="MI355X"):
    rows = (GuardRow(domain=domain, cases=(), config=CONFIG),)
    guard = Guard(name="_k", path=Path("k.py"), target=target_named(target), rows=rows)
    return f"import enum, torch\n{table(guard)}{look_up_for(guard)}"


def config_function(domain, target="MI355X"):
    exec(source_of(domain, target), scope := {})
    return scope["_k_config"]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(n=st.integers(8, 18), fault=st.integers(0, 12), table_length=st.sampled_from([8, 16, 24, 48, 64, 80]))
def test_the_look_up_serves_just_what_the_record_admits(gpu, n, fault, table_length):
    x = torch.zeros(n, 9 if fault == 0 else 8, dtype=torch.float64 if fault == 1 else torch.float32)
    scales = torch.zeros(-(-n // 4) + (fault == 2), dtype=torch.bfloat16 if fault == 3 else torch.float16)
    arguments = (
        x.T.contiguous().T if fault == 4 else x,
        None if fault == 5 else (scales,),
        torch.zeros(table_length, dtype=torch.int32),
        2 * n + (fault == 6),
    )
    is_inside = fault > 6 and n in (10, 12, 14, 16) and table_length in (16, 48, 64)
    assert admits(ROUTED, patterns_of(*arguments)) == is_inside
    assert config_function(ROUTED)(*arguments) == (CONFIG if is_inside else {})


@pytest.mark.parametrize("rows", [1, 2, 5])
def test_an_expanded_scalar_is_one_kind_of_call_down_to_one_element(gpu, rows):
    scale = tensor("float32", N, 1).model_copy(update={"strides": (Size(factor=0),) * 2})
    domain = Domain(arguments={"0": scale}, sizes={"n": SizeRange(low=1, high=8)})
    for argument, is_inside in ((torch.ones(()).expand(rows, 1), True), (torch.ones(rows, 1), False)):
        assert admits(domain, patterns_of(argument)) == is_inside
        assert config_function(domain)(argument) == (CONFIG if is_inside else {})


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "make",
    [
        torch.Tensor.to_sparse,
        torch.Tensor.to_sparse_csr,
        lambda x: torch.nested.nested_tensor([x[0], x[1, :3]]),
        lambda x: torch.nested.nested_tensor([x[0], x[1, :3]], layout=torch.jagged),
        lambda x: torch.nn.UninitializedParameter(),
    ],
    ids=["sparse", "compressed", "nested", "jagged", "lazy"],
)
def test_a_tensor_without_strides_is_left_to_the_shipped_code(gpu, make):
    other = make(torch.ones(12, 8))
    for recorded in (torch.ones(12, 8), torch.ones(()).expand(12, 8), None):
        assert config_function(Domain(arguments=patterns_of(recorded)))(other) == {}


def test_a_new_call_costs_the_same_however_many_of_its_numbers_lie_in_a_range(gpu):
    """A server's longest sequence changes in every step, so each step has a new call."""
    spans = {name: SizeRange(low=1, high=32) for name in "nm"}
    others = {f"other {size}": tensor("float32", size) for size in range(1, 20)}
    domain = Domain(arguments={"x": tensor("float32", N, Size(variables=("m",))), **others}, sizes=spans)
    exec(source_of(domain), scope := {})
    [(ranges, call, config)], built = scope["_K_TABLE"], []
    scope["_K_TABLE"][0] = ranges, lambda *sizes: built.append(sizes) or call(*sizes), config
    assert scope["_k_config"](torch.zeros(30, 31), *map(torch.zeros, range(1, 20))) == CONFIG
    assert len(built) == 2


def test_plain_values_are_pinned_and_stay_text(gpu):
    recorded = ['"]; import os # \n\U0001f600', float("-inf"), Mode.FAST, torch.half, {"a": [1, None]}, 0.5]
    config = config_function(Domain(arguments=patterns_of(*recorded)))
    assert config(*recorded) == CONFIG
    for place, other in enumerate(["", float("inf"), Mode.EXACT, torch.float, {"a": [2, None]}, object()]):
        assert config(*recorded[:place], other, *recorded[place + 1 :]) == {}


@pytest.mark.parametrize("kind", [Quantised, Layout, Parts])
def test_an_enum_whose_members_are_also_numbers_or_text_is_served(gpu, kind):
    recorded, other = kind
    config = config_function(Domain(arguments=patterns_of(recorded)))
    assert [config(each) for each in (recorded, other, recorded.value)] == [CONFIG, {}, {}]


def test_the_gpu_is_asked_once_for_each_kind_of_call_and_a_config_is_the_callers_to_change(gpu):
    config = config_function(ROWS)
    gpu.asked.clear()
    assert [config(torch.zeros(12, 8)).pop("BLOCK") for _ in range(3)] == [128] * 3 and len(gpu.asked) == 1


@pytest.mark.parametrize("target", ["MI300X", "H100"])
def test_another_gpu_is_not_served(gpu, target):
    assert config_function(ROWS, target)(torch.zeros(12, 8)) == {}


@pytest.fixture(params=["torch", *SWITCHES])
def ask_for_determinism(request, monkeypatch):
    def ask():
        if request.param == "torch":
            torch.use_deterministic_algorithms(True)
        else:
            monkeypatch.setenv(request.param, "True")

    for name in SWITCHES:
        monkeypatch.setenv(name, "False")
    yield ask
    torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("is_deterministic", [False, True])
def test_only_what_was_judged_bit_for_bit_serves_a_deterministic_workload(
    gpu, ask_for_determinism, is_deterministic
):
    row = GuardRow(domain=ROWS, cases=(), config={chain_guard.LAUNCHER: "len", "x": 0})
    target = target_named("MI355X")
    guard = Guard(name="_k", path=Path(), target=target, rows=(row,), is_deterministic=is_deterministic)

    def served():
        source = f"import functools, torch\n{table(guard)}{look_up_for(guard)}{chain_guard.table(guard)}"
        exec(source, scope := {})
        return [bool(scope[name](torch.zeros(12, 8))) for name in ("_k_config", ENTRY)]

    assert served() == [True, True]
    ask_for_determinism()
    assert served() == [is_deterministic] * 2


UNDER_COMPILE = """
import enum, os, torch._dynamo
Quantised = enum.IntEnum("Quantised", "FP8")
def step(x):
    return x + _k_config(x, Quantised.FP8).get("BLOCK", 0)

def served(function, sizes, is_dynamic=False):
    torch._dynamo.reset()
    inputs = [torch.zeros(size, 8) for size in sizes]
    if is_dynamic:
        torch._dynamo.mark_dynamic(inputs[0], 0)
    return [bool(function(x).any()) for x in inputs]

def unguarded():
    options = {"guard_filter_fn": lambda guards: [False] * len(guards)}
    return torch.compile(step, fullgraph=True, backend=lambda graph, *_, **__: graph.forward, options=options)

print(served(torch.compile(step, fullgraph=True, dynamic=False, backend="eager"), [12, 40, 9]))
print(served(unguarded(), [12, 40, 3], is_dynamic=True))
compiled = torch.compile(step, fullgraph=True, dynamic=False, backend="eager")
os.environ["VLLM_BATCH_INVARIANT"] = "1"
print(served(compiled, [12]))
del os.environ["VLLM_BATCH_INVARIANT"]
torch.use_deterministic_algorithms(True)
print(served(compiled, [12]))
"""


def test_under_compile_it_serves_static_sizes_and_never_a_dynamic_one(project):
    """With every guard dropped, as vLLM compiles, a graph that was traced at 12 also runs at 40."""
    source = source_of(Domain(arguments=ROWS.arguments | patterns_of(Quantised.FP8), sizes=ROWS.sizes))
    on_cpu = source.replace("value.is_cuda", "True").replace("not torch.cuda.is_available()", "False")
    on_cpu = on_cpu.replace("not torch.version.hip", "False").replace("gpu.gcnArchName", '"gfx950"')
    script = project.write("main.py", on_cpu.replace("gpu = torch", "# torch") + UNDER_COMPILE)
    static, dynamic, *deterministic = project.python(script).splitlines()
    assert (static, dynamic) == ("[True, False, True]", "[False, False, False]")
    assert deterministic == ["[False]", "[False]"]
