"""A Gaussian process over the knobs, which says how fast a config may be, and how sure that is."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from hyperloom.agents.kernel.backends.tune.rewrites.hints import CACHING
from hyperloom.agents.kernel.backends.tune.space.knobs import Config, Knob

Array: TypeAlias = NDArray[np.float64]
REACH, HINT_REACH = 3, 8
"""In doublings of a knob, over which speeds are alike. A first guess, which the timings then correct."""
NOISE = 0.01
"""As a share of the variance."""
DARING = 2
"""A config ranks by its expected speed plus this many standard deviations."""
LEAST_SPREAD = 0.05
FAILURE = 0.8
"""A config that cannot be used counts as this much of a slow one."""
LEAST_TO_LEARN, LESSONS, LESSON_STEP = 15, 3, 0.15
MOST_BEST, MOST_LATEST = 100, 150
"""The work grows with the cube of their sum."""


class SpeedModel:
    def __init__(self, knobs: Sequence[Knob]) -> None:
        self._knobs, self._point_of = knobs, functools.cache(self._point)
        self._guess = np.array([1 / (HINT_REACH if _is_a_hint(knob) else REACH) for knob in knobs])
        self._scales = self._guess

    def by_promise(
        self, candidates: Sequence[Config], scores: Mapping[Config, float | None], pending: Sequence[Config]
    ) -> Iterator[Config]:
        """Each is taken to be tried once it is given out, as the pending are, so that the next differs."""
        best = sorted(scores, key=lambda config: -(scores[config] or 0))[:MOST_BEST]
        known = list(dict.fromkeys([*best, *list(scores)[-MOST_LATEST:]]))
        speeds = _standardised([scores[config] for config in known])
        points, open_points = self._points(known), self._points(candidates)
        for _ in range(LESSONS if len(known) > LEAST_TO_LEARN else 0):
            self._learn(points, speeds)
        expected = self._likeness(open_points, points) @ np.linalg.solve(self._covariance(points), speeds)
        tried = self._points([*known, *pending])
        root = np.linalg.inv(np.linalg.cholesky(self._covariance(tried)))
        explained = root @ self._likeness(tried, open_points)
        variance = 1 - (explained**2).sum(0)
        for _ in candidates:
            at = int((expected + DARING * np.sqrt(variance.clip(0))).argmax())
            yield candidates[at]
            shared = self._likeness(open_points[[at]], open_points)[0] - explained[:, at] @ explained
            row = shared / math.sqrt(max(0, variance[at]) + NOISE)
            explained, variance, expected[at] = np.vstack([explained, row]), variance - row**2, -math.inf

    def _learn(self, points: Array, speeds: Array) -> None:
        """One step toward the scales under which these speeds are likeliest, held back by the first guess."""
        distances, inverse = self._distances(points, points), np.linalg.inv(self._covariance(points))
        weights = inverse @ speeds
        pulls = (np.outer(weights, weights) - inverse) * (-5 / 3 * (1 + distances) * np.exp(-distances))
        by_knob = pulls.sum(1) @ points**2 - (points * (pulls @ points)).sum(0)
        slopes = by_knob * self._scales**2 - np.log(self._scales / self._guess)
        self._scales = self._scales * np.exp(LESSON_STEP * np.tanh(slopes / 2))

    def _covariance(self, points: Array) -> Array:
        return self._likeness(points, points) + NOISE * np.eye(len(points))

    def _likeness(self, some: Array, others: Array) -> Array:
        """Matérn's, of order 5/2, which allows for cliffs better than a Gaussian does."""
        distances = self._distances(some, others)
        return (1 + distances + distances**2 / 3) * np.exp(-distances)

    def _distances(self, some: Array, others: Array) -> Array:
        some, others = some * self._scales, others * self._scales
        squares: Array = (some**2).sum(1)[:, None] + (others**2).sum(1) - 2 * some @ others.T
        return np.sqrt(5 * squares.clip(0))

    def _points(self, configs: Sequence[Config]) -> Array:
        return np.array(list(map(self._point_of, configs))).reshape(len(configs), len(self._knobs))

    def _point(self, config: Config) -> list[float]:
        """Switching an option on is as far as doubling a tile."""
        return [
            0 if value < 1 else 1 + math.log2(value / knob.first) / 2 if knob.first else math.log2(value)
            for knob, (_, value) in zip(self._knobs, config, strict=True)
        ]


def _is_a_hint(knob: Knob) -> bool:
    return bool(knob.first) and knob.family in ("", CACHING)


def _standardised(scores: Sequence[float | None]) -> Array:
    """Not as logarithms, since it is the fast ones that have to be told apart."""
    slow = FAILURE * float(np.quantile(list(filter(None, scores)), 0.2))
    speeds = np.array([each or slow for each in scores])
    speeds /= speeds.max()
    standardised: Array = (speeds - speeds.mean()) / (speeds.std() + LEAST_SPREAD)
    return standardised
