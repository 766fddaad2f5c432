"""SGLang's benchmark of one batch. In each rank, its warm-up is preceded by the sweep."""

import argparse
import importlib
import inspect
import itertools
import os
import sys
from collections.abc import Sequence
from typing import Any

from hyperloom.runtime.engines import sweep
from hyperloom.runtime.findings import Batch, Tokens
from hyperloom.runtime.probe import marks

BENCHMARK, RUN_ONCE = "_HYPERLOOM_BENCHMARK", "latency_test_run_once"
FEWEST_REQUESTS = 64
"""By default its table of tokens has thousands of rows, which take many GiB at a long context."""


class Noting:
    """The benchmark's model runner, which drops the tokens that it samples."""

    def __init__(self, runner: Any) -> None:
        self._runner, self.steps = runner, list[Any]()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._runner, name)

    def extend(self, *args: Any) -> Any:
        return self._noted(self._runner.extend(*args))

    def decode(self, *args: Any) -> Any:
        return self._noted(self._runner.decode(*args))

    def _noted(self, result: Any) -> Any:
        self.steps.append(result[0])
        return result


def asked_batches() -> list[Batch]:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for flag in ("--batch-size", "--input-len", "--output-len"):
        parser.add_argument(flag, type=int, nargs="+", required=True)
    return [Batch(*sizes) for sizes in itertools.product(*vars(parser.parse_known_args()[0]).values())]


def hook(benchmark: Any) -> None:
    original, has_swept = getattr(benchmark, RUN_ONCE), False
    prepare = benchmark.prepare_synthetic_inputs_for_latency_test

    def run_once(*args: Any, **kwargs: Any) -> Any:
        nonlocal has_swept
        given = inspect.signature(original).bind(*args, **kwargs).arguments

        def greedily(prompts: Sequence[Sequence[int]], outputs: int) -> tuple[float, Tokens]:
            batch, runner = Batch(len(prompts), len(prompts[0]), outputs), Noting(given["model_runner"])
            more = {"output_len": outputs} if "output_len" in inspect.signature(prepare).parameters else {}
            own = {
                "reqs": prepare(batch.prompts, batch.input_len, list(map(list, prompts)), **more),
                "batch_size": batch.prompts,
                "input_len": batch.input_len,
                "output_len": outputs,
                "model_runner": runner,
                "rank_print": lambda *_: None,
            }
            if not (result := original(**(given | own))):
                sys.exit(f"The KV pool is too small for {batch}; lower --batch-size or --input-len.")
            return result["total_latency"], tuple(zip(*(step.tolist() for step in runner.steps), strict=True))

        if not has_swept:
            has_swept = True
            rank = sys._getframe(1).f_locals["tp_rank"]  # From 1.0 on, only the caller is told.
            sweep.run(asked_batches(), greedily, rank == 0, _first_ranks)
        return None if sweep.skips_own_batches() else original(*args, **kwargs)

    setattr(benchmark, RUN_ONCE, run_once)


def _first_ranks(answer: bool) -> bool:
    answers, ranks = [answer], sys.modules.get("torch.distributed")
    if ranks and ranks.is_initialized() and ranks.get_world_size() > 1:
        ranks.broadcast_object_list(answers, src=0)
    return answers[0]


if __name__ == "__main__":
    os.environ[BENCHMARK] = sys.argv.pop(1)
# A spawned rank imports this file under the second name, with its parent's arguments.
if __name__ in ("__main__", "__mp_main__"):
    module = importlib.import_module(os.environ[BENCHMARK])
    if can_sweep := hasattr(module, RUN_ONCE) and "--correctness-test" not in sys.argv:
        hook(module)
if __name__ == "__main__":
    if can_sweep:
        marks.note("expected")
        most = max(FEWEST_REQUESTS, *(batch.prompts for batch in asked_batches()))
        sys.argv[1:1] = ["--max-running-requests", str(most)]  # First, so that the user's own prevails.
    sweep.run_main_block(module)
