"""Runs the searches of one kernel in batches, and tells them the results in the order that they asked."""

from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from hyperloom.agents.kernel.backends.budget import LARGEST_BATCH, Budget, Claim
from hyperloom.agents.kernel.backends.tune.search.local import Search
from hyperloom.agents.kernel.backends.tune.search.starts import fitted
from hyperloom.agents.kernel.backends.tune.space.knobs import Config
from hyperloom.judge.timing import HOPELESS
from hyperloom.records.judging import Attempt

Rank = Callable[[Search, Sequence[Config], float], Sequence[Attempt]]
"""It is also given the speed-up to beat."""


def explore(
    searches: Mapping[Search, float], rank: Rank, budget: Budget, is_serial: bool = False
) -> set[Search]:
    """Each search comes with the time that it might save. Returns those that the budget cut short.

    What is tried depends on the timings alone, and not on which compile ends first.
    """
    size, depth = (1, 1) if is_serial else (budget.batch, budget.places)
    claim, asked, cut_short = Claim(sum(searches.values())), Counter[Search](), set[Search]()
    pending = deque[tuple[Search, list[Config], Future[Sequence[Attempt]]]]()
    sources, unlike = dict[tuple[Search, Config], Search](), set[tuple[Search | None, Search]]()

    def hint(other: Search, search: Search) -> Config:
        config = fitted(dict(other.centre), search.knobs, search.shipped)
        sources[search, config] = other
        return config

    def next_batch() -> tuple[Search, list[Config]] | None:
        for search in sorted(searches, key=lambda search: asked[search] / searches[search]):
            # What leads on another range is compiled already, and often good here too.
            hints = [
                hint(other, search)
                for other in searches
                if other.has_gained and (other, search) not in unlike
            ]
            if search not in cut_short and (configs := search.ask(size, hints)):
                return search, configs
        return None

    with ThreadPoolExecutor(depth) as pool:
        while True:
            while len(pending) < depth and (batch := next_batch()):
                search, configs = batch
                if not budget.take_turn(claim):
                    cut_short.add(search)
                    continue
                asked[search] += len(configs)
                future = pool.submit(rank, search, configs, search.best_speedup)
                future.add_done_callback(lambda _: budget.end_turn())
                pending.append((search, configs, future))
            if not pending:
                break
            search, configs, future = pending.popleft()
            for config, attempt in zip(configs, future.result(), strict=True):
                search.tell(config, attempt.rank, attempt.outcome == "dropped")
                # As a decode's leaders are in a prefill. They change often, and each would cost an attempt.
                if attempt.rank and attempt.rank < HOPELESS * search.best_speedup:
                    unlike.add((sources.get((search, config)), search))
        leaders = [dict(search.centre) for search in searches if search.has_gained]
        for caught_up in [pool.submit(_catch_up, search, leaders, rank) for search in cut_short]:
            caught_up.result()
    return cut_short


def _catch_up(search: Search, leaders: Sequence[dict[str, int]], rank: Rank) -> None:
    """A range with few turns has had its last one long before the others find their best."""
    offers = search.untried(fitted(each, search.knobs, search.shipped) for each in leaders)
    if configs := offers[:LARGEST_BATCH]:
        for config, attempt in zip(configs, rank(search, configs, search.best_speedup), strict=True):
            search.tell(config, attempt.rank)
