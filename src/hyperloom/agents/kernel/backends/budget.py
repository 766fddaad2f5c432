"""The search's time and cores, which all the kernels of a run share."""

import threading
import time
from dataclasses import dataclass, field

RAN_OUT = "the budget ran out before the search ended; a larger --budget may find more"
LARGEST_BATCH = 8


@dataclass(eq=False)
class Claim:
    recoverable: float
    """The GPU time that its search might save. Turns are dealt out in proportion."""
    turns: int = 0


@dataclass
class Budget:
    deadline: float
    """On the monotonic clock. 0 once the run is stopping."""
    width: int
    """How many variants the judge can work on at once."""
    _taken: int = 0
    _waiting: list[Claim] = field(default_factory=list)
    _changed: threading.Condition = field(default_factory=threading.Condition)

    @property
    def batch(self) -> int:
        """How many variants are timed together."""
        return max(1, min(LARGEST_BATCH, self.width // 3))

    @property
    def places(self) -> int:
        """For batches. They hold about twice the width, so that no core idles behind a slow compile."""
        return max(1, 2 * self.width // self.batch - 1)

    def take_turn(self, claim: Claim) -> bool:
        """Waits for a place. Once the time is up, only a search that has had no turn gets one."""
        with self._changed:
            self._waiting.append(claim)
            self._changed.wait_for(lambda: self._taken < self.places and self._next() is claim)
            self._waiting.remove(claim)
            is_granted = time.monotonic() <= self.deadline or (not claim.turns and self.deadline > 0)
            self._taken += is_granted
            claim.turns += is_granted
            self._changed.notify_all()
            return is_granted

    def end_turn(self) -> None:
        with self._changed:
            self._taken -= 1
            self._changed.notify_all()

    def _next(self) -> Claim:
        return min(self._waiting, key=lambda claim: claim.turns / claim.recoverable)
