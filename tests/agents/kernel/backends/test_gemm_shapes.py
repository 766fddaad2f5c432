"""Which products are worth a recording run."""

import pytest

from hyperloom.agents.kernel.backends.gemm import shapes
from hyperloom.agents.kernel.backends.registry import prepare
from hyperloom.records.run import Conditions
from hyperloom.records.triage import Argument, OperatorCall, Usage
from hyperloom.settings import Settings
from hyperloom.targets import target_named


def linear(m, n, k, time_us):
    x = Argument(shape=(m, k), strides=(k, 1), dtype="bf16")
    w = Argument(shape=(k, n), strides=(1, k), dtype="bf16")
    call = OperatorCall(name="aten::mm", arguments=(x, w))
    return Usage(kernel="library", calls=10, time_us=10 * time_us, operators=(call,))


PREFILL, AT_BANDWIDTH = linear(8192, 4096, 4096, 900), linear(8, 12288, 4096, 36)
SHORT, SKINNY, COLD = linear(8, 1024, 4096, 12), linear(8, 50257, 1024, 120), linear(64, 64, 64, 2)


def chosen(gpu, torch, eager_flags=(), **settings):
    target = target_named(gpu)
    conditions = Conditions(
        workload="", target=target, measured=True, torch=torch, triton="", eager_flags=eager_flags
    )
    usages = shapes.by_key([PREFILL, AT_BANDWIDTH, SHORT, SKINNY, COLD], (), target)
    return [
        usages[key][0] for key in shapes.with_candidates(usages, 11_000, conditions, Settings(**settings))
    ]


def test_on_cuda_only_a_long_skinny_product_far_from_its_floor_has_a_candidate():
    assert chosen("H100", "2.13.0+cu130") == [SKINNY]
    assert chosen("H100", "2.13.0+cu130", backends=("gemm",)) == [SKINNY, AT_BANDWIDTH]
    assert not chosen("H100", "2.13.0+cu130", eager_flags=("--enforce-eager",))


@pytest.mark.parametrize(
    ("gpu", "torch", "expected"),
    [
        ("MI355X", "2.9.1", [PREFILL, SKINNY, AT_BANDWIDTH, SHORT]),
        ("H100", "2.14.0", [PREFILL, SKINNY, SHORT]),
    ],
)
def test_where_the_library_has_solutions_each_hot_shape_above_its_floor_has_one(gpu, torch, expected):
    assert chosen(gpu, torch) == expected


def test_it_takes_nothing_of_tunes_budget_and_adds_nothing_to_the_users():
    assert {(each.clock, each.seconds) for each in prepare(Settings(budget_s=90))} == {("tune", 90)}
    assert [each.clock for each in prepare(Settings())] == ["tune", "tune", "gemm"]
