"""Runs the sizes that a server meets, in rounds, until the engine's time is steady."""

import ast
import random
import statistics
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType

from hyperloom.runtime import json_records
from hyperloom.runtime.findings import SWEEP, Batch, Plan, Sweep, Tokens
from hyperloom.runtime.loading.syntax import parse_text
from hyperloom.runtime.probe import marks

REPEATS, MOST_ROUNDS = 6, 30
"""Six is the fewest from which a median has a 95% interval."""
STEADY, STALL = 0.02, 1.25
SHORTEST_PROMPT, FEWEST_OUTPUTS = 64, 4
VOCABULARY = 10_000
"""As in the engines' own benchmarks."""
Generate = Callable[[Sequence[Sequence[int]], int], tuple[float, Tokens]]
"""From prompts and the outputs for each, to the seconds that they took and the greedy tokens."""


def batches_around(asked: Sequence[Batch]) -> list[Batch]:
    """Those that were asked for; smaller ones by powers of two, for decoding; and shorter prompts."""
    first, batches = asked[0], list(asked)
    for power in reversed(range((first.prompts - 1).bit_length())):
        # Together they have as many steps as the first, so prefill and decode keep their shares.
        outputs = max(FEWEST_OUTPUTS, (first.output_len << power) // first.prompts)
        batches.append(Batch(1 << power, first.input_len, min(outputs, first.output_len)))
    lengths = (1 << power for power in reversed(range((first.input_len - 1).bit_length())))
    batches += [Batch(1, length, 1) for length in lengths if length >= SHORTEST_PROMPT]
    return list(dict.fromkeys(batches))


def is_steady(rounds: Sequence[Sequence[float]]) -> bool:
    """Whether the last few show no trend, in the first batch or in all together."""
    last, half = rounds[-REPEATS:], REPEATS // 2
    firsts, totals = [seconds[0] for seconds in last], [sum(seconds) for seconds in last]
    # A scheduler may form a step in a late round for which Triton has yet to compile.
    if len(rounds) <= REPEATS or max(firsts) > STALL * statistics.median(firsts):
        return False
    return all(
        abs(statistics.median(times[:half]) / statistics.median(times[half:]) - 1) <= STEADY
        for times in (firsts, totals)
    )


def plan() -> Plan | None:
    folder = marks.folder()
    return json_records.loads(Plan, (folder / "plan.json").read_text()) if folder else None


def skips_own_batches() -> bool:
    """The benchmark's own give the figures that it prints. They are no traffic, and slow without a GPU."""
    return bool((known := plan()) and (known.task == "record" or known.execution != "gpu"))


def run(
    asked: Sequence[Batch],
    generate: Generate,
    is_first_rank: bool = True,
    agree: Callable[[bool], bool] = bool,
) -> None:
    """Where each rank runs this, `agree` gives all of them the first one's answer."""
    known, batches, draw = plan(), batches_around(asked), random.Random(0)
    prompts = [
        [draw.choices(range(VOCABULARY), k=batch.input_len) for _ in range(batch.prompts)]
        for batch in batches
    ]
    rounds: list[list[float]] = []
    answers: list[Tokens] = []

    def note(mark: marks.Mark) -> None:
        if is_first_rank:
            marks.note(mark)

    def run_round() -> None:
        results = [generate(own, batch.output_len) for batch, own in zip(batches, prompts, strict=True)]
        for batch, (_, tokens) in zip(batches, results, strict=True):
            if list(map(len, tokens)) != [batch.output_len] * batch.prompts:
                sys.exit(
                    f"The engine did not give {batch.output_len} tokens for each of {batch.prompts} prompts."
                )
        rounds.append([seconds for seconds, _ in results])
        answers.append(results[0][1])

    on_gpu = not known or known.execution == "gpu"
    if on_gpu and known and known.task == "profile":
        run_round()  # While one rank compiles, the others wait in a collective, which counts as GPU time.
    note("begun")
    run_round()
    note("ended")
    note("counted")
    is_timed, steady = on_gpu and (not known or known.task == "run"), False
    while is_timed and not steady and len(rounds) < MOST_ROUNDS:
        run_round()
        steady = agree(is_steady(rounds))
    if is_first_rank:
        seconds = tuple(zip(*rounds[-REPEATS:], strict=True)) if steady else ()
        _report(Sweep(tuple(batches), len(rounds), seconds, answers[-1], answers[-2] if answers[1:] else ()))


def run_main_block(module: ModuleType) -> None:
    """As `python -m` would, but with the functions that the imported module now has."""
    file = str(module.__file__)
    body = parse_text(Path(file).read_text("utf-8")).body
    block: list[ast.stmt] = [
        node for node in body if isinstance(node, ast.If) and "__main__" in ast.unparse(node.test)
    ]
    exec(compile(ast.Module(block, []), file, "exec"), {**vars(module), "__name__": "__main__"})


def _report(sweep: Sweep) -> None:
    for batch, seconds in zip(sweep.batches, sweep.seconds, strict=False):
        median = statistics.median(seconds)
        print(f"Hyperloom: {batch}: {median * 1000:.1f} ms, {batch.tokens / median:.0f} tokens/s")
    if folder := marks.folder():
        (folder / SWEEP).write_text(json_records.dumps(sweep))
