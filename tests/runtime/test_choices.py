"""An autotuner's choice is made once in a run. The kernel is interpreted, and its times are scripted."""

import pytest
import triton
import triton.language as tl
from triton.runtime.autotuner import Autotuner
from triton.runtime.interpreter import InterpretedFunction

from hyperloom.runtime.choices import Choices
from hyperloom.runtime.findings import Plan
from hyperloom.runtime.probe.install import remember_choices
from hyperloom.targets import target_named

DEFINE = Autotuner.__init__


def kernel(size, BLOCK: tl.constexpr):
    pass


def edited(size, BLOCK: tl.constexpr):
    size += 1


@pytest.fixture
def start(monkeypatch, tmp_path):
    """A start of the workload. It returns the chosen tile, and how many configs were tried for it."""

    def start(sizes=(8,), function=kernel, tiles=(16, 32, 64), shadows=(), judge=None, **options):
        monkeypatch.setattr(Autotuner, "__init__", DEFINE)
        if judge is None:
            shadowed, file = dict.fromkeys(shadows, ""), str(tmp_path / "choices")
            start.known = remember_choices(
                Plan("run", "gpu", target_named("H100"), shadows=shadowed, choices=file)
            )
        else:
            Choices(judge, lambda tuner: True, None).install()
        tried = []

        def time(call, quantiles):
            tried.append(call)
            return [abs(len(tried) - 2)]

        configs = [triton.Config({"BLOCK": tile}) for tile in tiles]
        tuner = triton.autotune(configs, ["size"], do_bench=time, **options)(InterpretedFunction(function))
        for size in sizes:
            tuner[(1,)](size)
        return tuner.best_config.kwargs["BLOCK"], len(tried)

    return start


def test_a_later_start_and_the_judge_take_the_first_starts_choice(start):
    assert start() == (32, 3)
    assert start() == (32, 0)
    assert start(sizes=(8, 9), judge=start.known) == (32, 0)


@pytest.mark.parametrize(
    "change",
    [
        {"sizes": (9,)},
        {"function": edited},
        {"tiles": (16, 32, 128)},
        {"shadows": [__file__]},
        {"pre_hook": lambda *args, **kwargs: None},
    ],
    ids=lambda change: next(iter(change)),
)
def test_it_is_made_anew_where_it_may_not_hold_or_its_trials_may_show(start, change):
    start()
    assert start(**change) == (32, 3)
