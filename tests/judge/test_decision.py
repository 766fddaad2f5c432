import math
import random

import pytest
import torch

from hyperloom.judge.decision import Evidence, decide, floor_for
from hyperloom.judge.statistics import mean_interval, median_interval, shuffled_blocks, speedup
from hyperloom.judge.timing import CONFIRMING, QUICK
from hyperloom.runtime.requests import Measure
from hyperloom.runtime.worker.compare import mismatch, what_would_pass


def simulate(gains, effort, noise=0.02):
    """Timings by arm, with drift, one-sided outliers, and a penalty for going first."""
    blocks, repeats = effort
    samples, clock = [[[] for _ in range(blocks)] for _ in gains], 100.0
    for number, order in Measure(None, (), shuffled_blocks(len(gains), blocks), repeats, "graph").rounds:
        for position, arm in enumerate(order):
            clock *= math.exp(random.gauss(0.0005, 0.003))
            outlier = 1 + random.expovariate(2) * (random.random() < 0.05)
            first = 1.03 if position == 0 else 1
            samples[arm][number].append(clock / gains[arm] * random.gauss(1, noise) * outlier * first)
    return samples


def evidence(gain=1.0, calls=1, noise=0.002, again=1.0, **fields):
    original, copy, variant = simulate([1, again, gain], CONFIRMING, noise)
    return Evidence(
        name="", shapes="", calls=calls, original=original, original_again=copy, variant=variant, **fields
    )


def test_the_cost_of_going_first_falls_on_no_side_of_any_block():
    random.seed(0)
    original, _, variant = simulate([1, 1, 1], CONFIRMING, noise=0)
    ratios = [speedup([1], [[one]], [[other]]).estimate for one, other in zip(original, variant, strict=True)]
    assert sum(abs(math.log(ratio)) > 0.02 for ratio in ratios) < len(ratios) / 3


def test_the_best_of_200_useless_variants_is_almost_never_kept():
    random.seed(0)
    searches, fooled, kept = 300, 0, 0
    for _ in range(searches):
        # No variant gains more than the floor, and a few come close to it.
        gains = [min(random.gauss(1, 0.005), 1.015) for _ in range(200)]
        seen = [speedup([1], *([arm] for arm in simulate([1, gain], QUICK))).estimate for gain in gains]
        fooled += max(seen) > 1.02
        kept += decide([evidence(gains[seen.index(max(seen))], noise=0.02)], 0.02).decision == "keep"
    assert fooled > 0.95 * searches
    assert kept < 0.01 * searches


def test_a_real_gain_survives_the_same_noise():
    random.seed(0)
    assert sum(decide([evidence(1.05, noise=0.02)], 0.02).decision == "keep" for _ in range(200)) >= 190


@pytest.mark.parametrize(
    ("cases", "decision", "reason"),
    [
        ([{"gain": 1.1}], "keep", "at least"),
        ([{"gain": 1.01}], "within_noise", "No gain"),
        ([{"gain": 0.9}], "slower", "slower than the original"),
        ([{"gain": 1.1, "again": 1.2}], "inconclusive", "two copies"),
        ([{"gain": 2, "calls": 1000}, {"gain": 0.95}], "slower", "longer on"),
        ([{"gain": 1, "calls": 1000}, {"gain": 5}], "within_noise", "No gain"),
        ([{"gain": 10, "bound_us": 50}], "inconclusive", "bandwidth bound"),
        ([{"gain": 10, "bound_us": 500}], "keep", "at least"),
        ([{"gain": 2, "original_host_us": 30, "variant_host_us": 300}], "slower", "on the host"),
        ([{"gain": 10, "original_host_us": 10, "variant_host_us": 80}], "keep", "at least"),
        ([{"gain": 1.5, "original_host_us": 10, "variant_host_us": 80}], "slower", "on the host"),
        ([{"gain": 10}, {"original_host_us": 10, "variant_host_us": 80}], "slower", "on the host"),
    ],
)
def test_the_keep_rule(cases, decision, reason):
    random.seed(0)
    verdict = decide([evidence(**case) for case in cases], 0.02)
    assert verdict.decision == decision and reason in verdict.detail


@pytest.mark.parametrize(
    ("interval", "count"), [(median_interval, 30), (mean_interval, 3), (mean_interval, 7)]
)
def test_an_interval_covers_the_truth_95_times_in_100(interval, count):
    random.seed(0)
    found = [interval([random.lognormvariate(0, 0.05) for _ in range(count)]) for _ in range(2000)]
    assert 0.94 < sum(each.low <= 1 <= each.high for each in found) / len(found) < 0.975


def test_the_tolerance_follows_the_dtype_and_the_originals_own_spread():
    torch.manual_seed(0)
    exact = torch.randn(8, 256)
    noisy, narrow = exact + 1e-3 * torch.randn(8, 256), exact.bfloat16()
    assert mismatch(exact, exact, noisy, "x")
    assert not mismatch(exact, exact + 1e-3 * torch.randn(8, 256), noisy, "x")
    assert not mismatch(narrow, narrow, noisy.bfloat16(), "x")
    assert "throughout" in mismatch(narrow, narrow, (exact * 1.012).bfloat16(), "x")


def test_rounding_has_a_tail_but_a_fault_cannot_hide_in_it():
    torch.manual_seed(0)
    x, cos, y, sin = torch.randn(4, 4096, 1024).bfloat16()
    rounded, fused = x * cos - y * sin, (x.float() * cos - y.float() * sin).bfloat16()
    allowed = 2**-6 * (rounded.abs() + rounded.float().square().mean(-1, keepdim=True).sqrt())
    assert ((fused - rounded).abs() > allowed).any()
    assert not mismatch(rounded, rounded, fused, "x")

    def spoiled(where, by):
        copy = rounded.clone()
        copy[where] += by * allowed[where]
        return mismatch(rounded, rounded, copy, "x")

    assert "1 of" in spoiled((-1, -1), 6)
    assert "1 of" in spoiled((-1, -1), torch.nan)
    assert "4096 of" in spoiled((..., -1), 3)
    exact = rounded.float()
    assert mismatch(exact, exact, exact + 2e-4 * (exact == exact.max()) * (exact + 1.5), "x")


def test_integers_are_exact_unless_the_original_varies():
    slots = torch.arange(100)
    assert mismatch(slots, slots, slots.flip(0), "x")
    assert not mismatch(slots, slots.roll(1), slots.flip(0), "x")
    assert mismatch(slots, slots.roll(1), slots.clamp(max=98), "x")


def test_the_check_is_checked():
    torch.manual_seed(0)
    steady = torch.randn(8, 256)
    spiked = steady.clone()
    spiked[0, 0] = 30
    assert what_would_pass(steady, steady) is None
    assert what_would_pass(steady, torch.randn(8, 256)) == "zeros"
    assert what_would_pass(spiked, spiked + torch.randn(8, 256) / 2) == "a spoiled last tile"


def test_resubmitting_a_no_op_200_times_rarely_buys_a_keep():
    """Each fresh process has a bias of its own. On an H100, 100 no-ops lay between 0.977x and 1.018x."""
    random.seed(0)

    def buys_a_keep(floor_of):
        tries = ((floor_of(number), random.gauss(0, 0.007)) for number in range(2, 202))
        # The samples of one try agree far too well for a lesser bias to pass.
        near = ((floor, bias) for floor, bias in tries if bias > floor - 0.004)
        return any(decide([evidence(1 + bias)], floor).decision == "keep" for floor, bias in near)

    assert sum(buys_a_keep(lambda number: floor_for(number, 0.02)) for _ in range(1000)) < 10
    assert sum(buys_a_keep(lambda number: 0.02) for _ in range(100)) > 10


def test_a_gain_that_other_calls_outweigh_is_named_but_not_kept():
    random.seed(0)
    rare = evidence(1.07).model_copy(update={"shapes": "bfloat16[8192x2048]"})
    verdict = decide([rare, evidence(calls=9)], 0.02)
    assert verdict.decision == "within_noise" and verdict.detail.endswith("x as fast: bfloat16[8192x2048].")
    assert "best case" not in decide([evidence(1.01), evidence(calls=9)], 0.02).detail
