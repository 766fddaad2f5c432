"""One product's candidates: the solution that TunableOp's tuner prefers, and our own kernel's tiles."""

import time
from collections.abc import Iterator

from hyperloom.agents.kernel.backends.backend import Proposal
from hyperloom.agents.kernel.backends.budget import RAN_OUT
from hyperloom.agents.kernel.backends.gemm import skinny
from hyperloom.agents.kernel.backends.gemm.shapes import product_in
from hyperloom.agents.kernel.backends.task.bundle import Bundle
from hyperloom.judge.pool.process import WorkerError
from hyperloom.patches.gemm_tables import Table, row_diff
from hyperloom.records.judging import Variant
from hyperloom.runtime.requests import FindSolution, Solutions
from hyperloom.runtime.wire import LINEAR

SEARCH_LIMIT_S = 900
"""On ROCm, torch runs each of some thousand solutions, and cannot be told to stop."""


def search(bundle: Bundle) -> Proposal:
    key, cases, notes = bundle.kernels[0].gemm_key, bundle.task.baseline.cases, list[str]()
    assert key
    found = [*_of_the_library(bundle, key, notes), *_our_own(bundle, key, notes)]
    root = bundle.run.path.absolute()
    variants = [
        Variant(backend="gemm", summary=summary, diff=diff, root=root, is_mechanical=True)
        for summary, diff in found
    ]
    ranks = {
        variant: attempt.rank or 0
        for variant, attempt in zip(variants, bundle.judge.rank(variants, cases, True), strict=True)
    }
    hopeful = sorted(
        (each for each in variants if ranks[each] * (1 + bundle.task.noise_floor) >= 1),
        key=lambda each: -ranks[each],
    )
    if variants and not hopeful and (best := max(ranks.values())):
        notes.append(f"The best candidate ran at {best:.2f}x of the library's default, unconfirmed.")
    finalist, fallback, *_ = (*hopeful, None, None)
    return Proposal(finalist=finalist, fallback=fallback, notes=tuple(notes))


def _of_the_library(bundle: Bundle, key: str, notes: list[str]) -> Iterator[tuple[str, str]]:
    def ask() -> Solutions | None:
        with bundle.workers.runner() as worker:
            if time.monotonic() > bundle.task.budget.deadline:  # Other shapes may have held the GPU.
                return None
            return worker.ask(FindSolution(bundle.task.baseline.cases[0].case), Solutions, SEARCH_LIMIT_S)

    try:
        found = bundle.workers.surviving(ask)
    except WorkerError as error:
        notes.append(f"TunableOp's tuner failed: {error}.")
        return
    if not found:
        notes.append(f"TunableOp's solutions were not tried: {RAN_OUT}.")
    elif key not in found.rows:
        notes.append(f"TunableOp's tuner gave no row for {key}.")
    elif found.rows[key] == "Default":
        notes.append("TunableOp has no solution that beats its default.")
    else:
        yield found.rows[key], Table(found.validators, found.rows).diff_of_row(key)


def _our_own(bundle: Bundle, key: str, notes: list[str]) -> Iterator[tuple[str, str]]:
    cases = bundle.task.baseline.cases
    product = product_in(cases[0].case)
    objection = skinny.objection(product, cases[0].time_us or 0)
    if any(each.case.site.function != LINEAR or product_in(each.case) != product for each in cases):
        objection = objection or "its calls do not all come from nn.Linear, in one form"
    if not objection:
        for tile in skinny.TILES:
            text = skinny.text_of(product, tile, bundle.task.target, cases[0].case.is_deterministic)
            yield str(tile), row_diff(key, ".py", text)
    elif product.shape.m <= skinny.MOST_ROWS:
        notes.append(f"No Triton kernel was tried, as {objection}.")
