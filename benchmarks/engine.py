"""An engine under an exported folder alone, beside two starts without it, at any batch sizes.

engine.py vllm DIR 24x3000+16 7x900+64 -- --model MODEL --load-format dummy

It needs no Hyperloom. The three engines stay up and take turns, so give flags that leave each a third of the
GPU's memory. The second start without patches shows how far two starts differ by themselves.
"""

import argparse
import contextlib
import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SIDES = ("shipped", "again", "patched")
CACHES = ("VLLM_CACHE_ROOT", "SGLANG_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")
WARM_ROUNDS = 4
VOCABULARY = 10_000


def start_vllm(flags):
    from vllm import LLM, EngineArgs, SamplingParams
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    parser = EngineArgs.add_cli_args(FlexibleArgumentParser())
    parser.set_defaults(enable_prefix_caching=False)
    llm = LLM.from_engine_args(EngineArgs.from_cli_args(parser.parse_args(flags)))

    def generate(prompts, outputs):
        greedy = SamplingParams(temperature=0, ignore_eos=True, max_tokens=outputs, detokenize=False)
        results = llm.generate([{"prompt_token_ids": each} for each in prompts], greedy, use_tqdm=False)
        return [list(result.outputs[0].token_ids) for result in results]

    return generate


def start_sglang(flags):
    """One rank of 0.5.16, as its benchmark of one batch drives it."""
    from sglang.benchmark import one_batch

    parser = argparse.ArgumentParser()
    one_batch.ServerArgs.add_cli_args(parser)
    server = one_batch.ServerArgs.from_cli_args(parser.parse_args(flags))
    one_batch.initialize_moe_config(server)
    runner, _ = one_batch.load_model(server, one_batch.PortArgs.init_new(server), 0, 0)

    def generate(prompts, outputs):
        runner.clear()
        requests = one_batch.prepare_synthetic_inputs_for_latency_test(len(prompts), len(prompts[0]), prompts)
        first, _, batch = runner.extend(requests)
        steps = [first]
        while len(steps) < outputs:
            steps.append(runner.decode(steps[-1], batch)[0])
        return list(zip(*(step.tolist() for step in steps), strict=True))

    return generate


ENGINES = {"vllm": start_vllm, "sglang": start_sglang}


def answer(engine, flags):
    """For each batch on the standard input, a line with its seconds and its tokens."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Engines log to the standard output.
    generate = ENGINES[engine](flags)
    for line in sys.stdin:
        (count, length, outputs), draw = json.loads(line), random.Random(0)
        prompts = [draw.choices(range(VOCABULARY), k=length) for _ in range(count)]
        start = time.perf_counter()
        tokens = generate(prompts, outputs)
        print(json.dumps([time.perf_counter() - start, tokens]), file=answers, flush=True)


def start(side, options, scratch):
    variables = os.environ | {name: str(scratch / side / name) for name in CACHES}
    if side == "patched":
        paths = [str(options.folder.resolve()), os.environ.get("PYTHONPATH")]
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        variables["HYPERLOOM_PATCH_LOG"] = str(scratch / "loaded")
    command = [sys.executable, __file__, "--answer", options.engine, *options.flags]
    return subprocess.Popen(command, env=variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def ask(engine, batch):
    print(json.dumps(batch), file=engine.stdin, flush=True)
    return json.loads(engine.stdout.readline() or sys.exit("An engine has stopped; its log is above."))


def compare(engines, batch, rounds):
    """A row of the table."""
    seconds, tokens, draw = {side: [] for side in SIDES}, {}, random.Random(0)
    for _ in range(WARM_ROUNDS + rounds):
        for side in draw.sample(SIDES, len(SIDES)):
            taken, tokens[side] = ask(engines[side], batch)
            seconds[side].append(taken)
    timed = {side: each[WARM_ROUNDS:] for side, each in seconds.items()}
    cells = ["{} x {} + {}".format(*batch), f"{1000 * statistics.median(timed['shipped']):.1f} ms"]
    for side in ("patched", "again"):
        ratios = [old / new for old, new in zip(timed["shipped"], timed[side], strict=True)]
        same = sum(old == new for old, new in zip(tokens["shipped"], tokens[side], strict=True))
        cells += [f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})", str(same)]
    return f"| {' | '.join(cells)} |"


def batch(text):
    if not (sizes := re.fullmatch(r"(\d+)x(\d+)\+(\d+)", text)):
        raise ValueError(text)
    return list(map(int, sizes.groups()))


def main():
    if sys.argv[1:2] == ["--answer"]:
        return answer(sys.argv[2], sys.argv[3:])
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("engine", choices=ENGINES)
    parser.add_argument("folder", type=Path, metavar="DIR", help="from `hyperloom export`")
    parser.add_argument("batches", nargs="+", type=batch, metavar="PROMPTSxIN+OUT")
    parser.add_argument("--rounds", type=int, default=9)
    end = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    options = parser.parse_args(sys.argv[1:end], argparse.Namespace(flags=sys.argv[end + 1 :]))
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (scratch / "loaded").touch()
        engines = {side: stack.enter_context(start(side, options, scratch)) for side in SIDES}
        print(
            "| Batch | Shipped | Patched | Same outputs | Another start | Same outputs |\n" + "|---" * 6 + "|"
        )
        for each in options.batches:
            print(compare(engines, each, options.rounds), flush=True)
        print(f"Patched files that were loaded:\n{(scratch / 'loaded').read_text()}", end="")


if __name__ == "__main__":
    main()
