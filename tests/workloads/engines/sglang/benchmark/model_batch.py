"""A stand-in with the names of SGLang's benchmark. Like it, it never reads its ranks' exit codes."""

import argparse
import multiprocessing
from array import array

import model


class Runner:
    def __init__(self):
        self.seconds, self.rounds = 0, 0

    def extend(self, reqs):
        self.seconds = model.forward(sum(map(len, reqs)))
        return array("q", [model.next_token(prompt[-1]) for prompt in reqs]), None, reqs

    def decode(self, tokens, batch):
        self.seconds += model.forward(len(tokens))
        return array("q", map(model.next_token, tokens)), None


def prepare_synthetic_inputs_for_latency_test(batch_size, input_len, custom_inputs=None):
    return custom_inputs or [[0] * input_len] * batch_size


def latency_test_run_once(arguments, model_runner, rank_print, reqs, batch_size, input_len, output_len):
    if batch_size > arguments.max_running_requests:
        return None
    tokens, _, batch = model_runner.extend(reqs)
    for _ in range(output_len - 1):
        tokens, _ = model_runner.decode(tokens, batch)
    is_cold = batch_size == arguments.batch_size and model.WARM_UP
    return {"total_latency": model_runner.seconds * (model.WARM_UP.pop(0) if is_cold else 1)}


def latency_test(arguments, tp_rank):
    model.RANK, sizes = tp_rank, (arguments.batch_size, arguments.input_len)
    reqs = prepare_synthetic_inputs_for_latency_test(*sizes)
    latency_test_run_once(arguments, Runner(), print, reqs, *sizes, arguments.output_len)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    for flag in ("--tp-size", "--batch-size", "--input-len", "--output-len", "--max-running-requests"):
        parser.add_argument(flag, type=int)
    arguments, context = parser.parse_known_args()[0], multiprocessing.get_context("spawn")
    ranks = [
        context.Process(target=latency_test, args=(arguments, rank)) for rank in range(arguments.tp_size)
    ]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
