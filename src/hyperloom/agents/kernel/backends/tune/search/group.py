"""One range of shapes, which has a search of its own."""

from dataclasses import dataclass

from hyperloom.agents.kernel.backends.tune.search.local import NEAR_COPY
from hyperloom.agents.kernel.backends.tune.space.knobs import Config, Knob
from hyperloom.records.judging import BaseCase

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
