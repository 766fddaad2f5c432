"""Chooses the next config to try, while earlier ones are still compiling.

A candidate lies one or two moves from one of the best configs so far. Its speed is predicted from what the
same moves did elsewhere, and the most promising goes first. Now and then a random leap leaves the region.
"""

import itertools
import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from hyperloom.agents.kernel.backends.tune.space.knobs import Config, Knob

Move = tuple[int, int]
"""A knob's position, and its new value."""
Notch = tuple[int, int, int]
"""A knob's position, and its values before and after."""
GAIN = 1.01
"""Less is timing noise."""
PARENTS = 4
PATIENCE_PER_MOVE, LEAST_PATIENCE = 3, 30
LEAP_EVERY, LEAP_MOVES = 6, 4
FAILURE = 0.5
HOPE, PAIR_DOUBT = 0.05, 0.15
"""As logarithms of speed-ups: what an untried move may bring, and what a second move must make up for."""


def moves(config: Config, knobs: Sequence[Knob]) -> Iterator[Move]:
    """One knob by one notch, or one option on or off."""
    for position, (knob, (_, value)) in enumerate(zip(knobs, config, strict=True)):
        if knob.first and not value:
            yield position, knob.first
            continue
        notch = min(range(len(knob.values)), key=lambda at: abs(knob.values[at] - value))
        nearby = [knob.values[at] for at in (notch + 1, notch - 1) if 0 <= at < len(knob.values)]
        if knob.first:
            nearby.append(0)
        yield from ((position, neighbour) for neighbour in dict.fromkeys(nearby))


def moved(config: Config, move: Move, knobs: Sequence[Knob]) -> Config:
    knob, values = knobs[move[0]], dict(config)
    values[knob.name] = move[1]
    if move[1]:
        values.update(knob.requires)
    for other in knobs:
        is_rival = move[1] and other is not knob and other.family and other.family == knob.family
        if is_rival or any(values[name] != needed for name, needed in other.requires):
            values[other.name] = 0
    return tuple(values.items())


def neighbours(config: Config, knobs: Sequence[Knob]) -> list[Config]:
    return [moved(config, move, knobs) for move in moves(config, knobs)]


def score(config: Config, knobs: Sequence[Knob], speedup: float) -> float:
    """An option or a rewrite has to earn the lines that it adds to the patch."""
    pairs = zip(knobs, config, strict=True)
    return speedup / math.prod(knob.least_gain for knob, (_, value) in pairs if knob.first and value)


class Search:
    def __init__(
        self,
        shipped: Config,
        knobs: Sequence[Knob],
        hints: Callable[[], Iterable[Config]] = tuple,
        is_enough: Callable[[float], bool] = lambda speedup: False,
        on_gain: Callable[[Config], None] = lambda config: None,
    ) -> None:
        """`hints` go before all else. From a speed-up that `is_enough`, only small moves are tried."""
        self._shipped, self._knobs, self._hints, self._is_enough = shipped, knobs, hints, is_enough
        self._on_gain = on_gain
        self._scores: dict[Config, float | None] = {shipped: 1.0}
        self._asked, self._too_heavy = {shipped}, list[Config]()
        self._effects: dict[Notch, list[tuple[float, float]]] = defaultdict(list)
        self._around: dict[Config, list[tuple[Config, tuple[Notch, ...]]]] = {}
        self._centre, self._since_gain = shipped, 0
        self._random = random.Random(0)

    @property
    def leaders(self) -> list[Config]:
        """Best first, without the shipped config."""
        return [each for each in self._ranked() if each != self._shipped]

    @property
    def best_speedup(self) -> float:
        return self._scores[self._centre] or 1

    def faster_than(self, speedup: float) -> list[Config]:
        return [each for each in self.leaders if (self._scores[each] or 0) > speedup]

    def ask(self) -> Config | None:
        """None if nothing is worth trying until another result comes in."""
        config = next(filter(self._is_open, self._candidates()), None)
        self._asked |= {config} if config else set()
        return config

    def tell(self, config: Config, speedup: float | None, is_too_heavy: bool = False) -> None:
        """`speedup` is None for a config that cannot be used."""
        own = score(config, self._knobs, speedup) if speedup else None
        for other, other_score in self._scores.items():
            if len(steps := _steps(other, config)) == 1:
                [(position, old, new)] = steps
                best = max(own or 0, other_score or 0)
                effect = math.log((own or FAILURE * best) / (other_score or FAILURE * best)) if best else 0
                self._effects[position, old, new].append((effect, best**4))
                self._effects[position, new, old].append((-effect, best**4))
        self._scores[config] = own
        self._asked.add(config)
        if is_too_heavy:
            self._too_heavy.append(config)
        self._since_gain += 1
        if (own or 0) > self.best_speedup * GAIN:
            self._centre, self._since_gain = config, 0
            self._on_gain(config)

    def _ranked(self) -> list[Config]:
        usable = {config: each for config, each in self._scores.items() if each}
        return sorted(usable, key=lambda config: -usable[config])

    def _candidates(self) -> Iterator[Config]:
        yield from self._hints()
        nearest = neighbours(self._centre, self._knobs)
        patience = max(LEAST_PATIENCE, PATIENCE_PER_MOVE * len(nearest))
        if self._since_gain >= patience:
            yield from nearest
            return
        parents = self._ranked()[:PARENTS]
        if self._is_enough(self.best_speedup):
            yield from nearest
            yield from (each for parent in parents for each in self._one_notch_from(parent))
            return
        if len(self._asked) > len(nearest) and len(self._asked) % LEAP_EVERY == 0:
            leap = self._random.choice(parents)
            for _ in range(LEAP_MOVES):
                leap = self._random.choice(neighbours(leap, self._knobs) or [leap])
            yield leap
        effects = {step: _weighted_mean(seen) for step, seen in self._effects.items()}
        predicted: dict[Config, float] = {}
        for parent in parents:
            level = math.log(self._scores[parent] or 1)
            for config, steps in self._surroundings(parent):
                if config not in self._asked:
                    change = sum(effects.get(step, HOPE) for step in steps) - PAIR_DOUBT * (len(steps) - 1)
                    predicted[config] = max(level + change, predicted.get(config, -math.inf))
        yield from sorted(predicted, key=lambda config: -predicted[config])

    def _one_notch_from(self, parent: Config) -> list[Config]:
        """Near the roofline a notch gains too little to move the centre, though several may add up."""
        notches = (move for move in moves(parent, self._knobs) if not self._knobs[move[0]].first)
        return [moved(parent, move, self._knobs) for move in notches]

    def _surroundings(self, parent: Config) -> list[tuple[Config, tuple[Notch, ...]]]:
        """Two moves too: knobs hold each other back, as a larger tile needs more warps or fewer stages."""

        def beside(config: Config) -> Iterator[tuple[Config, Notch]]:
            for position, value in moves(config, self._knobs):
                yield moved(config, (position, value), self._knobs), (position, config[position][1], value)

        if parent not in self._around:
            near = list(beside(parent))
            far = ((end, (step, last)) for config, step in near for end, last in beside(config))
            self._around[parent] = list(itertools.chain(((config, (step,)) for config, step in near), far))
        return self._around[parent]

    def _is_open(self, config: Config) -> bool:
        def is_heavier(other: Config) -> bool:
            return all(
                self._knobs[position].load * (new - old) > 0 for position, old, new in _steps(other, config)
            )

        return config not in self._asked and not any(map(is_heavier, self._too_heavy))


def _steps(one: Config, other: Config) -> list[Notch]:
    pairs = enumerate(zip(one, other, strict=True))
    return [(position, old, new) for position, ((_, old), (_, new)) in pairs if old != new]


def _weighted_mean(seen: Sequence[tuple[float, float]]) -> float:
    return sum(value * weight for value, weight in seen) / (sum(weight for _, weight in seen) or 1)
