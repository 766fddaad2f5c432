import math
import random
import threading
import time
from collections import Counter

import pytest

from hyperloom.agents.kernel.backends.budget import Budget, Claim
from hyperloom.agents.kernel.backends.tune.search.generations import explore
from hyperloom.agents.kernel.backends.tune.search.local import Search
from hyperloom.agents.kernel.backends.tune.space.knobs import Knob
from hyperloom.records.judging import Attempt

POWERS = (1, 2, 4, 8, 16, 32, 64, 128, 256)
TILE, WARPS = Knob("tile", POWERS, load=1), Knob("warps", POWERS[:5], load=-1)


def run(knobs, shipped, speedup, width=1, deadline=math.inf, wait=lambda: None, **options):
    """Returns the best config, and all that were tried, by the order in which they were asked for."""
    search = Search(tuple(zip((knob.name for knob in knobs), shipped, strict=True)), knobs, **options)
    tried, tell = [], search.tell

    def rank(search, configs, to_beat):
        wait()
        ranks = [speedup(**dict(config)) for config in configs]
        named = {"backend": "", "summary": "", "patch": ""}
        return [Attempt(**named, outcome="timed" if rank else "dropped", rank=rank) for rank in ranks]

    def note(config, *result):
        tried.append(config)
        tell(config, *result)

    search.tell = note
    assert bool(explore({search: 1}, rank, Budget(deadline, width))) == (deadline < math.inf)
    assert max(Counter(tried).values(), default=1) <= 2
    return dict(next(iter(search.leaders), ())), list(map(dict, dict.fromkeys(tried)))


def on_a_slope(configs, is_rising):
    sums = [sum(math.log2(value / 16) for _, value in config) for config in configs]
    named = {"backend": "", "summary": "", "patch": "", "outcome": "timed"}
    return [Attempt(**named, rank=1.3 ** (each if is_rising else -each)) for each in sums]


def test_it_crosses_a_ridge_that_single_moves_cannot():
    best, _ = run([TILE, WARPS], (32, 2), lambda tile, warps: tile / 32 if tile == 16 * warps else 0.5)
    assert best == {"tile": 256, "warps": 16}


def test_a_range_stops_borrowing_from_one_whose_leader_was_hopeless_there():
    knobs = [Knob(name, POWERS) for name in "abcd"]
    small, large = (Search(tuple((knob.name, 16) for knob in knobs), knobs) for _ in range(2))
    tried = []

    def rank(search, configs, to_beat):
        tried.extend(configs if search is large else ())
        return on_a_slope(configs, is_rising=search is large)

    explore({small: 1, large: 1}, rank, Budget(math.inf, 1))
    assert {value for _, value in small.centre} == {1} and {value for _, value in large.centre} == {256}
    assert not [config for config in tried if math.prod(value for _, value in config) < 16**4 / 8]


@pytest.mark.parametrize("width", [1, 14])
def test_a_range_that_the_budget_starved_still_gets_what_another_found_late(width):
    knobs = [Knob(name, POWERS) for name in "abcd"]
    major, minor, unlike = (Search(tuple((knob.name, 16) for knob in knobs), knobs) for _ in range(3))
    budget, counts = Budget(math.inf, width), Counter()

    def rank(search, configs, to_beat):
        counts[search] += len(configs)
        if counts[major] > 30:
            budget.deadline = 1
        return on_a_slope(configs, is_rising=search is not unlike)

    assert {minor, unlike} <= explore({major: 1000, minor: 1, unlike: 1}, rank, budget)
    assert major.best_speedup > 4 and minor.centre == major.centre
    assert unlike.best_speedup >= 1 and unlike.centre != major.centre
    assert max(counts[minor], counts[unlike]) <= budget.batch + 2


def test_a_leader_is_offered_again_if_it_was_in_the_batch_that_the_budget_refused():
    knobs = [Knob(name, POWERS) for name in "abcd"]
    major, minor = (Search(tuple((knob.name, 16) for knob in knobs), knobs) for _ in range(2))
    budget, peak = Budget(math.inf, 14), tuple((knob.name, 256) for knob in knobs)

    def rank(search, configs, to_beat):
        if major.centre == peak:
            budget.deadline = 1
        return on_a_slope(configs, is_rising=True)

    assert minor in explore({major: 1000, minor: 1}, rank, budget)
    assert minor.centre == peak


def test_it_finds_a_far_peak_in_a_small_part_of_the_space():
    peak, knobs = (128, 2, 256, 1, 64, 16), [Knob(name, POWERS) for name in "abcdef"]

    def speedup(**values):
        distance = sum(abs(math.log2(one / other)) for one, other in zip(values.values(), peak, strict=True))
        return 1.1 ** (16 - distance)

    for width in (1, 8):
        best, tried = run(knobs, [16] * 6, speedup, width)
        assert tuple(best.values()) == peak and len(tried) < 350


def test_a_rewrite_is_used_only_if_it_earns_its_lines_and_never_with_its_rival():
    knobs = [TILE, *(Knob(name, (0, 1), first=1, family=name[0]) for name in ("fold", "flatten", "hint"))]
    knobs.append(Knob("narrow", (0, 1), first=1, requires=(("tile", 2),)))

    def speedup(tile, fold, flatten, hint, narrow):
        assert not (fold and flatten) and (tile == 2 or not narrow)
        return 1.5**fold * 1.2**flatten * 1.005**hint * 2**narrow

    best, _ = run(knobs, (64, 0, 0, 0, 0), speedup)
    assert best == {"tile": 2, "fold": 1, "flatten": 0, "hint": 0, "narrow": 1}


def test_nothing_heavier_than_a_config_that_did_not_fit_is_compiled():
    _, tried = run([TILE, WARPS], (16, 4), lambda tile, warps: None if tile > 4 * warps else tile / 16)
    unfit = [each for each in tried if each["tile"] > 4 * each["warps"]]
    for place, one in enumerate(unfit):
        assert not any(
            each["tile"] >= one["tile"] and each["warps"] <= one["warps"] for each in unfit[place + 1 :]
        )
    assert unfit


def test_no_leap_goes_to_a_far_heavier_config():
    knobs = [Knob(name, POWERS, load=1) for name in "abcdef"]
    search = Search(tuple((knob.name, 16) for knob in knobs), knobs)
    leaps = {search._leap(search.shipped) for _ in range(200)}
    assert len(leaps) > 50 and max(math.prod(dict(each).values()) for each in leaps) <= 2 * 16**6


def test_it_stops_at_the_roofline_and_with_the_budget():
    assert len(run([TILE, WARPS], (16, 4), lambda **_: 1)[1]) >= 20
    # The shipped config's four neighbours, and seven more beside the three that lead with it.
    assert len(run([TILE, WARPS], (16, 4), lambda **_: 1, copy_share=1)[1]) == 11
    assert run([TILE, WARPS], (16, 4), lambda **_: 1, deadline=0) == ({}, [])


def test_a_kernel_whose_turn_comes_too_late_gets_one_batch():
    assert len(run([TILE, WARPS], (16, 4), lambda **_: 1, width=9, deadline=1)[1]) == 3


def test_what_is_tried_does_not_depend_on_which_compile_ends_first():
    def speedup(tile, warps):
        return 2 ** -abs(math.log2(tile / 128)) + 2 ** -abs(math.log2(warps / 8))

    def wait():
        time.sleep(random.random() / 200)

    first, *others = (run([TILE, WARPS], (2, 1), speedup, width=9, wait=wait) for _ in range(3))
    assert others == [first, first]


def test_a_lucky_timing_does_not_hold_the_lead():
    luck = iter([1.3])

    def speedup(tile, warps):
        return next(luck, 0.9) if (tile, warps) == (32, 4) else 1.15 if (tile, warps) == (8, 4) else 0.9

    assert run([TILE, WARPS], (16, 4), speedup)[0] == {"tile": 8, "warps": 4}


@pytest.mark.parametrize("seed", range(5))
def test_it_starts_again_with_a_rewrite_that_pays_only_far_from_the_best_config_without_it(seed):
    knobs = [
        *(Knob(name, POWERS) for name in "abcd"),
        Knob("plain", (0, 1), first=1, family="dot", requires=(("a", 2),)),
    ]

    def speedup(plain, **tiles):
        peak, height = ((2, 128, 128, 1), 3.7) if plain else ((32, 8, 8, 32), 2.1)
        return height / 1.2 ** sum(abs(math.log2(a / b)) for a, b in zip(tiles.values(), peak, strict=True))

    best, _ = run(knobs, (16, 16, 16, 16, 0), speedup, width=17, seed=seed)
    assert best == {"a": 2, "b": 128, "c": 128, "d": 1, "plain": 1}


@pytest.mark.parametrize("seed", range(5))
def test_a_rewrite_that_fixes_a_tile_gets_its_own_tiles_long_before_the_search_stalls(seed):
    tiles = [Knob(name, POWERS, is_tile=True, load=1) for name in "mnk"]
    hints = [Knob(f"hint{number}", (0, 1), first=1) for number in range(8)]
    knobs = [*tiles, WARPS, Knob("plain", (0, 1), first=1, family="dot", requires=(("k", 2),)), *hints]

    def speedup(m, n, k, warps, plain, **hints):
        peak, height = ((8, 32, 2, 2), 4) if plain else ((32, 16, 8, 4), 2)
        distance = sum(abs(math.log2(a / b)) for a, b in zip((m, n, k, warps), peak, strict=True))
        return height / (1.8 if plain else 1.4) ** distance * 1.02 ** sum(hints.values())

    _, tried = run(knobs, (16, 16, 16, 4, *[0] * 9), speedup, width=17, seed=seed)
    assert any(each["plain"] and speedup(**each) >= 4 for each in tried[:100])


def test_at_the_roofline_it_follows_gains_that_count_only_together():
    def speedup(tile, warps):
        return {16: 1, 32: 1.004, 64: 1.008, 128: 1.03}.get(tile, 0.9) * (1 if warps == 4 else 0.9)

    best, _ = run([TILE, WARPS], (16, 4), speedup, copy_share=1)
    assert best == {"tile": 128, "warps": 4}


def test_turns_go_to_kernels_in_proportion_to_what_they_might_save():
    budget, claims, turns = Budget(math.inf, 1), [Claim(3), Claim(1)], Counter()

    def compete(claim):
        while budget.take_turn(claim):
            turns[claim.recoverable] += 1

    assert budget.take_turn(Claim(1))
    threads = [threading.Thread(target=compete, args=[each]) for each in claims]
    for thread in threads:
        thread.start()
    for granted in range(41):
        while len(budget._waiting) < 2 or turns.total() < granted:
            time.sleep(0.001)
        budget.deadline = math.inf if granted < 40 else 0
        budget.end_turn()
    for thread in threads:
        thread.join()
    assert turns == {3: 30, 1: 10}


@pytest.mark.parametrize("seed", range(3))
def test_a_move_that_once_lost_comes_again_before_the_hints_that_change_nothing(seed):
    hints = [Knob(name, (0, 1, 2, 4), first=2) for name in "uvwxyz"]
    knobs = [*(Knob(name, POWERS) for name in "ab"), *hints]

    def speedup(a, b, **_):
        """A larger `b` pays only once `a` is small."""
        small, large = math.log2(16 / a), math.log2(b / 16)
        return 1.3 ** (small + large * (small - 2) / 2 if large > 0 else small + large)

    _, tried = run(knobs, (16, 16, *[0] * 6), speedup, width=9, seed=seed)
    assert (1, 256) in [(each["a"], each["b"]) for each in tried[:70]]


def test_a_tiling_that_is_just_behind_gets_its_own_stages():
    knobs = [
        *(Knob(name, POWERS[4:], is_tile=True, load=1) for name in "mnk"),
        Knob("group", (1, 4, 16, 32, 64), is_tile=True),
        WARPS,
        Knob("stages", (1, 2, 3, 4, 5, 6), load=1),
    ]
    shipped, wider = (128, 128, 64, 1, 8, 3), (128, 256, 64, 8)

    def speedup(m, n, k, group, warps, stages):
        if (m, n, k, warps) == wider:
            return {3: 0.97, 4: 1.05}.get(stages, 0.7) - group / 1e4
        rough = random.Random(f"{m} {n} {k} {warps} {stages}").uniform(0.5, 0.95)
        return (1 if (m, n, k, 1, warps, stages) == shipped else rough) - group / 1e4

    def misses(refits):
        found = (run(knobs, shipped, speedup, 14, seed=seed, refits=refits)[0] for seed in range(8))
        return sum(speedup(**best) < 1.04 for best in found)

    assert misses(0) > 0 and misses(4) == 0
