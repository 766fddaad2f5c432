"""Times a variant against the original."""

import json
import secrets
from collections.abc import Callable, Sequence

from hyperloom.judge.baseline import shapes_of
from hyperloom.judge.decision import Evidence
from hyperloom.judge.pool.process import Worker, WorkerError
from hyperloom.judge.refusals import WrongError
from hyperloom.judge.statistics import Blocks, shuffled_blocks, speedup
from hyperloom.records.judging import BaseCase
from hyperloom.runtime.requests import Failure, Measure, Measured, Method, Overlay

QUICK, THOROUGH, CONFIRMING = (2, 3), (10, 3), (30, 3)
"""Blocks, and repeats in each. Fixed beforehand: sampling until a result looks good would find one."""
HOPELESS = 0.7
"""Of the best speed-up so far."""
SHORT_CALL_US, SHORT_CALL_GRAPHS = 50, 10
"""Two graphs of one call differ by up to 0.3 us, which is more than the floor of a short one."""


class Timer:
    def __init__(self, method: Method, limit_s: Callable[[float], float]) -> None:
        """`limit_s` gives the time limit of a request, from the seconds that the original would need."""
        self._method, self._limit_s = method, limit_s

    def time(
        self,
        worker: Worker,
        base: BaseCase,
        arms: tuple[Overlay, ...],
        effort: tuple[int, int],
        refills: bool = False,
        with_host: bool = False,
    ) -> Measured:
        """With `refills`, each round has other values."""
        blocks, repeats = effort
        is_final, seed = effort == CONFIRMING, secrets.randbits(30) if refills else None
        graphs = SHORT_CALL_GRAPHS if is_final and (base.time_us or 0) < SHORT_CALL_US else 1
        order = shuffled_blocks(len(arms), blocks)
        request = Measure(
            base.case, arms, order, repeats, self._method, is_final, seed, graphs, with_host or is_final
        )
        expected_s = len(arms) * blocks * repeats * (base.time_us or 0) / 1e6
        try:
            measured = worker.ask(request, Measured, self._limit_s(expected_s))
        except WorkerError as error:
            raise WrongError(str(error)) if error.failure is Failure.MISCONDUCT else error from None
        if measured.mismatch:
            raise WrongError(f"on {shapes_of(base.case)}, {measured.mismatch}")
        return measured

    def ratios(
        self,
        worker: Worker,
        cases: Sequence[BaseCase],
        overlays: Sequence[Overlay],
        effort: tuple[int, int],
        to_beat: float,
    ) -> list[float]:
        """Each overlay's speed-up on these cases, or on the first of them that show it to be hopeless."""
        ratios, pairs = [0.0] * len(overlays), [list[tuple[Blocks, Blocks]]() for _ in overlays]
        hopeful = list(range(len(overlays)))
        for count, base in enumerate(cases, 1):
            arms = (overlays[place] for place in hopeful)
            original, *others = self.time(worker, base, ({}, *arms), effort).samples_us
            calls = [each.case.calls for each in cases[:count]]
            for place, samples in zip(hopeful, others, strict=True):
                pairs[place].append((original, samples))
                ratios[place] = speedup(calls, *zip(*pairs[place], strict=True)).estimate
            if not (hopeful := [place for place in hopeful if ratios[place] >= HOPELESS * to_beat]):
                break
        return ratios

    def samples(self, evidence: Sequence[Evidence]) -> str:
        """The text of `samples.json`."""
        cases = [each.model_dump() for each in evidence]
        return json.dumps({"schema_version": 1, "method": self._method, "cases": cases})


def evidence_of(base: BaseCase, measured: Measured, is_served: bool) -> Evidence:
    original, again, variant = measured.samples_us
    return Evidence(
        name=base.case.name,
        shapes=shapes_of(base.case),
        calls=base.case.calls,
        original=original,
        original_again=again,
        variant=variant,
        original_host_us=measured.host_us[0],
        variant_host_us=measured.host_us[2],
        bound_us=base.bound_us,
        is_served=is_served,
    )
