from hyperloom.agents.kernel.backends.backend import Proposal
from hyperloom.orchestrator.contest import _without_finalist
from hyperloom.records.judging import Attempt


def test_a_search_without_a_finalist_says_why_a_variant_that_compiled_was_dropped():
    attempts = [
        Attempt(backend="tune", summary="BLOCK=32", patch="", outcome=outcome, detail=detail, rank=rank)
        for outcome, detail, rank in (
            ("compiled", "72 registers", 1),
            ("dropped", "it changes nothing", None),
        )
    ]
    verdict = _without_finalist("tune", attempts, Proposal(finalist=None))
    assert verdict.decision == "no_variant" and verdict.detail.endswith("With BLOCK=32: it changes nothing")
