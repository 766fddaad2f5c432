"""Chooses the next configs to try, while earlier ones are still compiling.

The candidates lie a few moves from the best configs so far, or a random leap away. A model of the timings
puts them in order, by what each may reach. Once that stalls far from the roofline, the search starts again in
regions that the best config is not in.
"""

import itertools
import math
import random
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from hyperloom.agents.kernel.backends.tune.search.model import SpeedModel
from hyperloom.agents.kernel.backends.tune.search.moves import (
    added_load,
    balanced,
    moved,
    moves,
    neighbours,
    steps_between,
    surroundings,
)
from hyperloom.agents.kernel.backends.tune.space.knobs import Config, Knob

GAIN = 1.01
"""Less is timing noise."""
NEAR_COPY = (0.95, 1.15)
"""Of a plain copy's speed. Beyond that, the kernel reads only a part of its tensors."""
FAR_FROM_COPY = 0.7
PARENTS = 4
PATIENCE_PER_MOVE, LEAST_PATIENCE = 3, 30
RESTARTS, RESTART_PATIENCE = 4, 12
RETILINGS = 2
"""In each batch."""
LEAPS, LEAP_STARTS, LEAP_MOVES = 60, 10, (2, 6)
LEAST_TO_MODEL = 6
"""With fewer results, it tries single moves, which show what each knob does."""


def score(config: Config, knobs: Sequence[Knob], speedup: float) -> float:
    """An option or a rewrite has to earn the lines that it adds to the patch."""
    pairs = zip(knobs, config, strict=True)
    return speedup / math.prod(knob.least_gain for knob, (_, value) in pairs if knob.first and value)


@dataclass(frozen=True)
class Region:
    """The configs with one rewrite on, or off."""

    position: int
    is_on: bool

    def __contains__(self, config: Config) -> bool:
        return bool(config[self.position][1]) == self.is_on


class Search:
    def __init__(
        self,
        shipped: Config,
        knobs: Sequence[Knob],
        copy_share: float = 0,
        starts: Sequence[Config] = (),
        seed: int = 0,
        refits: int = 0,
    ) -> None:
        """`copy_share` is how much of the shipped time a plain copy would take. `starts` go first.

        Before it ends far from the roofline, the `refits` best tilings get their own warps and stages.
        """
        self._refits = refits
        self.shipped, self.knobs, self._copy_share, self._starts = shipped, knobs, copy_share, starts
        self._scores: dict[Config, float | None] = {shipped: 1.0}
        self._asked, self._too_heavy = {shipped}, list[Config]()
        self._timed_twice = {shipped}
        self._model, self._around = SpeedModel(knobs), dict[Config, list[Config]]()
        self.centre, self._since_gain = shipped, 0
        self._regions: dict[Config, list[Region]] = {}
        self._fruitless = Counter[Region]()
        self._random = random.Random(seed)

    @property
    def leaders(self) -> list[Config]:
        """Best first, without the shipped config."""
        return [config for config in self._ranked() if config != self.shipped]

    @property
    def best_speedup(self) -> float:
        return self._scores[self.centre] or 1

    @property
    def has_gained(self) -> bool:
        return self.centre != self.shipped

    def faster_than(self, speedup: float) -> list[Config]:
        return [config for config in self.leaders if (self._scores[config] or 0) > speedup]

    def ask(self, count: int, hints: Iterable[Config] = ()) -> list[Config]:
        """Empty if nothing is worth trying until another result comes in."""
        configs = []
        # The best of many quick timings is often a lucky one.
        if self.centre not in self._timed_twice:
            self._timed_twice.add(self.centre)
            configs.append(self.centre)
        candidates = filter(self._is_open, itertools.chain(self._starts, hints, self._candidates()))
        for config in itertools.islice(candidates, count - len(configs)):
            self._asked.add(config)
            configs.append(config)
        return configs

    def tell(self, config: Config, speedup: float | None, is_too_heavy: bool = False) -> None:
        """`speedup` is None for a config that cannot be used."""
        own = score(config, self.knobs, speedup) if speedup else None
        if earlier := self._scores.get(config):
            self._scores[config] = own and math.sqrt(earlier * own)
            if not self._scores[self.centre] or self._best_of(self._scores) > self.best_speedup * GAIN:
                self.centre = self._ranked()[0]
            return
        for region in [region for region in self._fruitless if config in region]:
            if (own or 0) > GAIN * self._best_of(other for other in self._scores if other in region):
                self._fruitless[region] = 0
        self._scores[config] = own
        self._asked.add(config)
        if is_too_heavy:
            self._too_heavy.append(config)
        self._since_gain += 1
        if (own or 0) > self.best_speedup * GAIN:
            self.centre, self._since_gain = config, 0

    def untried(self, configs: Iterable[Config]) -> list[Config]:
        """Those without a result, even if they were asked for in a batch that the budget refused."""
        return [each for each in dict.fromkeys(configs) if each not in self._scores and self._may_fit(each)]

    def _ranked(self) -> list[Config]:
        usable = {config: each for config, each in self._scores.items() if each}
        return sorted(usable, key=lambda config: -usable[config])

    def _best_of(self, configs: Iterable[Config]) -> float:
        return max((self._scores[config] or 0 for config in configs), default=0)

    def _candidates(self) -> Iterator[Config]:
        yield from itertools.islice(filter(self._is_open, self._retilings()), RETILINGS)
        nearest = neighbours(self.centre, self.knobs)
        of_copy = self.best_speedup * self._copy_share
        if self._since_gain >= max(LEAST_PATIENCE, PATIENCE_PER_MOVE * len(nearest)):
            yield from nearest
            yield from balanced(self.centre, self.knobs, 2)
            # A borrowed start may have led away before these were tried.
            yield from neighbours(self.shipped, self.knobs)
            if not FAR_FROM_COPY <= of_copy <= NEAR_COPY[1]:
                yield from self._restarts()
                yield from self._refitted()
        elif NEAR_COPY[0] <= of_copy <= NEAR_COPY[1]:
            yield from nearest
            for parent in self._ranked()[:PARENTS]:
                yield from self._one_notch_from(parent)
        else:
            if len(self._scores) < LEAST_TO_MODEL:
                yield from nearest
            yield from self._by_promise()

    def _retilings(self) -> Iterator[Config]:
        """A rewrite that fixes one tile needs the others, and the warps, chosen again.

        Its first timings put the model off, and the budget usually ends before a restart would come.
        """
        reshaping = {at for at, knob in enumerate(self.knobs) if knob.is_tile or knob.load < 0}
        for position, knob in enumerate(self.knobs):
            if not knob.requires:
                continue
            yield moved(self.shipped, (position, knob.first), self.knobs)
            if best := next((each for each in self._ranked() if each in Region(position, True)), None):
                for config in (*balanced(best, self.knobs, 2), *neighbours(best, self.knobs)):
                    if {at for at, _, _ in steps_between(best, config)} <= reshaping:
                        yield config

    def _refitted(self) -> Iterator[Config]:
        """A tiling that is just behind with the leader's stages may be ahead with one more."""
        tiles = [at for at, knob in enumerate(self.knobs) if knob.is_tile and knob.load]
        best = dict[Config, Config]()
        for config in self._ranked():
            best.setdefault(tuple(config[at] for at in tiles), config)
        for config in itertools.islice(best.values(), self._refits):
            for move in moves(config, self.knobs):
                if move[0] not in tiles:
                    yield moved(config, move, self.knobs)

    def _restarts(self) -> Iterator[Config]:
        if self.centre not in self._regions:
            self._regions[self.centre] = self._other_regions()
        for region in self._regions[self.centre]:
            if self._fruitless[region] >= RESTART_PATIENCE:
                continue
            for config in filter(self._is_open, self._by_promise(region)):
                if self._fruitless[region] >= RESTART_PATIENCE:
                    break
                self._fruitless[region] += 1
                yield config

    def _other_regions(self) -> list[Region]:
        """With a rewrite of the kernel's structure the other way. Far tiles are the model's to try."""
        regions = []
        for position, (knob, (_, value)) in enumerate(zip(self.knobs, self.centre, strict=True)):
            if knob.family and (knob.requires or len(knob.values) > 2):
                regions.append(Region(position, not value))
        best = {
            region: self._best_of(config for config in self._scores if config in region) for region in regions
        }
        # A rewrite that sets other knobs lands far from its own best, so its first timings say little.
        known = filter(best.__getitem__, regions)
        return sorted(known, key=lambda region: (not self.knobs[region.position].requires, -best[region]))[
            :RESTARTS
        ]

    def _by_promise(self, region: Region | None = None) -> Iterator[Config]:
        """In a region, by what was seen there alone."""

        def inside(configs: Iterable[Config]) -> list[Config]:
            return [each for each in configs if not region or each in region]

        if not (ranked := inside(self._ranked())):
            return iter(())
        found = [self._leap(self._random.choice(ranked[:LEAP_STARTS])) for _ in range(LEAPS)]
        for parent in ranked[:PARENTS]:
            if parent not in self._around:
                self._around[parent] = surroundings(parent, self.knobs)
            found += self._around[parent]
        candidates = inside(each for each in dict.fromkeys(found) if each not in self._asked)
        scores = {each: self._scores[each] for each in inside(self._scores)}
        return self._model.by_promise(candidates, scores, inside(sorted(self._asked - self._scores.keys())))

    def _leap(self, config: Config) -> Config:
        """Never to a far heavier config, whose compile would hold up all that was asked after it."""
        room = 1
        for _ in range(self._random.randint(*LEAP_MOVES)):
            options = list(moves(config, self.knobs))
            after = moved(config, self._random.choice(options), self.knobs) if options else config
            if (load := added_load(steps_between(config, after), self.knobs)) <= room:
                config, room = after, room - load
        return config

    def _one_notch_from(self, parent: Config) -> list[Config]:
        """Near the roofline a notch gains too little to move the centre, though several may add up."""
        notches = (move for move in moves(parent, self.knobs) if not self.knobs[move[0]].first)
        return [moved(parent, move, self.knobs) for move in notches]

    def _is_open(self, config: Config) -> bool:
        return config not in self._asked and self._may_fit(config)

    def _may_fit(self, config: Config) -> bool:
        def is_heavier(other: Config) -> bool:
            steps = steps_between(other, config)
            return all(self.knobs[position].load * (new - old) > 0 for position, old, new in steps)

        return not any(map(is_heavier, self._too_heavy))
