"""The search for one range of shapes."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass

from hyperloom.agents.kernel.backends.budget import Budget, Claim
from hyperloom.agents.kernel.backends.tune.search.local import Search
from hyperloom.agents.kernel.backends.tune.space.knobs import Config, Knob
from hyperloom.records.judging import Attempt, BaseCase

NEAR_COPY = (0.95, 1.15)
"""Of a plain copy's speed. Beyond that, the kernel reads only a part of its tensors."""
LEAST_RECOVERABLE, UNKNOWN_RECOVERABLE = 0.05, 0.5


@dataclass(frozen=True)
class Group:
    """Cases that are alike enough to share a config, heaviest first."""

    name: str
    cases: tuple[BaseCase, ...]
    knobs: tuple[Knob, ...]
    shipped: Config

    @property
    def weight(self) -> float:
        return sum(each.weight for each in self.cases)

    @property
    def copy_share(self) -> float:
        """How much of its time a plain copy of its tensors would take."""
        return sum(each.case.calls * each.copy_us for each in self.cases) / (self.weight or 1)

    @property
    def recoverable(self) -> float:
        share = UNKNOWN_RECOVERABLE if self.copy_share > NEAR_COPY[1] else 1 - self.copy_share
        return max(share, LEAST_RECOVERABLE) * (self.weight or 1)

    def search(
        self,
        hints: Callable[[], Iterable[Config]] = tuple,
        on_gain: Callable[[Config], None] = lambda config: None,
    ) -> Search:
        def is_at_roofline(speedup: float) -> bool:
            return NEAR_COPY[0] <= speedup * self.copy_share <= NEAR_COPY[1]

        return Search(self.shipped, self.knobs, hints, is_at_roofline, on_gain)


def explore(
    search: Search,
    attempt: Callable[[Config], Attempt],
    budget: Budget,
    recoverable: float,
    pool: ThreadPoolExecutor,
) -> bool:
    """Keeps the judge busy with the search's configs. False if the budget ended first."""
    claim, lock, running = Claim(recoverable), threading.Lock(), set[Future[None]]()

    def try_one(config: Config) -> None:
        try:
            found = attempt(config)
            with lock:
                search.tell(config, found.rank, found.outcome == "dropped")
        finally:
            budget.end_turn()

    while has_time := budget.take_turn(claim):
        for future in [each for each in running if each.done()]:
            running.remove(future)
            if error := future.exception():
                budget.end_turn()
                raise error
        with lock:
            config = search.ask()
        if config:
            running.add(pool.submit(try_one, config))
            continue
        budget.end_turn()
        if not running:
            break
        wait(running, return_when=FIRST_COMPLETED)
    for future in running:
        future.result()
    return has_time
