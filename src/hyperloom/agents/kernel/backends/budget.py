"""The search's time and cores, which all the kernels of a run share."""

import threading
import time
from dataclasses import dataclass, field

RAN_OUT = "the budget ran out before the search ended; a larger --budget may find more"


@dataclass(eq=False)
class Claim:
    recoverable: float
    """The GPU time that its search might save. Turns are dealt out in proportion."""
    turns: int = 0


@dataclass
class Budget:
    deadline: float
    """On the monotonic clock."""
    width: int
    """How many variants the judge can work on at once."""
    _taken: int = 0
    _waiting: list[Claim] = field(default_factory=list)
    _changed: threading.Condition = field(default_factory=threading.Condition)

    def take_turn(self, claim: Claim) -> bool:
        """Waits for a free place. False, with no place taken, once the time is up."""
        with self._changed:
            self._waiting.append(claim)
            self._changed.wait_for(lambda: self._taken < self.width and self._next() is claim)
            self._waiting.remove(claim)
            is_granted = time.monotonic() <= self.deadline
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
