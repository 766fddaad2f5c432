"""Runs a search against a table, with the noise of a quick timing."""

import math
import random
import statistics
from types import SimpleNamespace

from searching.forest import grow, predict

from hyperloom.agents.kernel.backends.budget import Budget
from hyperloom.agents.kernel.backends.tune.search.generations import explore
from hyperloom.agents.kernel.backends.tune.search.local import Search
from hyperloom.agents.kernel.backends.tune.search.model import FAILURE
from hyperloom.agents.kernel.backends.tune.tuner import FINALISTS
from hyperloom.records.judging import Attempt

NOISE = 0.01
WIDTH = 17
"""As on 16 cores with one GPU."""
TREES, LEAST_SAMPLES = 12, 12


def candidates_of(search, region):
    search._model = SimpleNamespace(by_promise=lambda candidates, *_: candidates)
    return list(Search._by_promise(search, region))


class ForestSearch(Search):
    """The same candidates, in the order of a random forest's upper bound."""

    def _by_promise(self, region=None):
        configs = candidates_of(self, region)
        if len(self._scores) < LEAST_SAMPLES:
            return configs
        worst = FAILURE * min(filter(None, self._scores.values()))
        samples = [
            ([value for _, value in config], math.log(score or worst))
            for config, score in self._scores.items()
        ]
        forest = [grow(self._random.choices(samples, k=len(samples)), self._random) for _ in range(TREES)]

        def bound(config):
            guesses = [predict(tree, [value for _, value in config]) for tree in forest]
            return statistics.fmean(guesses) + (max(guesses) - min(guesses)) / 4

        return sorted(configs, key=bound, reverse=True)


class BlindSearch(Search):
    """The same candidates, in any order."""

    def _by_promise(self, region=None):
        configs = candidates_of(self, region)
        return self._random.sample(configs, len(configs))


METHODS = {"shipping": Search, "random forest": ForestSearch, "blind": BlindSearch}


def replay(table, method, seed):
    """The share of the table's best speed that the finalists reach, and how many configs were tried."""
    knobs, rows, tried = table.knobs, {row.values: row for row in table.rows}, {}

    def row_of(config):
        return rows.get(tuple(value for _, value in config))

    def attempt(config):
        tried[config] = tried.get(config, 0) + 1
        row, noise = (
            row_of(config),
            random.Random(repr((seed, config, tried[config]))).lognormvariate(0, NOISE),
        )
        rank = row and row.speedup and row.speedup * noise
        return Attempt(backend="", summary="", patch="", outcome=row.outcome if row else "failed", rank=rank)

    shipped = tuple(zip((knob.name for knob in knobs), table.shipped, strict=True))
    search = method(shipped, knobs, table.copy_share, seed=seed)
    explore({search: 1}, lambda _, configs, to_beat: list(map(attempt, configs)), Budget(math.inf, WIDTH))
    reached = max([1, *(row_of(config).speedup for config in search.leaders[:FINALISTS])])
    return min(1, reached / table.best), len(tried)
