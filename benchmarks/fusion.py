"""Each form of chain, fused, beside eager torch and beside a copy of as many bytes.

Exits with 1 if a result has other strides than eager's, if a chain with a sum is further from an fp32 run
than eager is, or if on a GPU any other chain differs from eager in one bit.
"""

import argparse
import os
import statistics
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import torch
from fusing.forms import FORMS, Sizes
from fusing.fused import (
    NOISE,
    PRIMES,
    Fused,
    distance,
    graph_of,
    in_fp32,
    layout_of,
    tensors_of,
    unequal_share,
)
from fusing.operators import EXPRESSIONS, each_operator, operands

from hyperloom.agents.kernel.backends.fuse.generate import Tile, tiles
from hyperloom.runtime.loading.garbage import uncollected
from hyperloom.targets import target_named

COLUMNS = "{:<21}{:>5}{:>9}{:>7}{:>9}{:>9}{:>10}{:>12}{:>12}  {}"
HEADINGS = ("", "MB", "unequal", "error", "us", "of copy", "speed-up", "host eager", "host fused", "")
LEGEND = """unequal: the share of elements whose bits are not eager's.
error: the distance from an fp32 run, over eager's.
host: microseconds a call, on one token."""


class Bench:
    def __init__(self, is_small):
        self.device = "cpu" if is_small else "cuda"
        # The smallest large tensor has 96 MB, so that little of it stays in an H100's cache.
        self.batch, self.tokens = (2, 3) if is_small else (4, 4096)
        self.widths = {"hidden": 384, "inner": 512, "heads": 3} if is_small else {}
        self.target = target_named("MI355X" if torch.version.hip else "H100")

    def inputs(self, name, batch, tokens):
        return FORMS[name].inputs(Sizes(batch, tokens, device=self.device, **self.widths))

    def fused(self, name, all_tiles):
        graph = graph_of(FORMS[name].chain, self.inputs(name, **PRIMES))
        chosen = tiles(graph, self.target)[: None if all_tiles else 1]
        return {tile: Fused(graph, name, self.target, tile) for tile in chosen}

    def warm(self, calls):
        """Compiles side by side. The first goes alone, since it sets Triton's driver up."""
        calls[0][0](calls[0][1])
        if self.device == "cuda":
            with uncollected(), ThreadPoolExecutor(8) as pool:
                list(pool.map(lambda call: call[0](call[1]), calls[1:]))

    def device_us(self, call):
        if self.device == "cpu":
            return self.host_us(call)
        times = []
        for _ in range(5):
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            call()  # The GPU is then busy while the first timed call is launched.
            start.record()
            for _ in range(10):
                call()
            end.record()
            end.synchronize()
            times.append(start.elapsed_time(end) * 100)
        return statistics.median(times)

    def host_us(self, call):
        times = []
        for _ in range(1 if self.device == "cpu" else 200):
            start = time.perf_counter()
            call()
            times.append((time.perf_counter() - start) * 1e6)
        return statistics.median(times)

    def copy_us(self, moved):
        source = torch.ones(moved // 8, device=self.device)
        copy = torch.empty_like(source)
        return self.device_us(lambda: copy.copy_(source))

    def report(self, name, by_tile):
        """Returns whether the results are right."""
        form, [fused, *_] = FORMS[name], by_tile.values()
        inputs, token = self.inputs(name, self.batch, self.tokens), self.inputs(name, 1, 1)
        ours, eager = fused(inputs), form.chain(**inputs)
        unequal, error = unequal_share(ours, eager), None
        is_right = [*map(layout_of, tensors_of(ours))] == [*map(layout_of, tensors_of(eager))]
        if form.sums:
            exact = in_fp32(form.chain, inputs)
            error = distance(ours, exact) / distance(eager, exact)
        # On a CPU, torch divides by a constant, and computes some functions, in another way.
        is_right &= error <= NOISE if form.sums else unequal <= (0.01 if self.device == "cpu" else 0)
        moved = sum(each.nbytes for each in (*inputs.values(), *tensors_of(ours)))
        times = {tile: self.device_us(lambda each=each: each(inputs)) for tile, each in by_tile.items()}
        copy_us, [us, *_], arguments = self.copy_us(moved), times.values(), fused.arguments(token)
        cells = (
            *(name, f"{moved / 2**20:.0f}", f"{unequal:.1g}", f"{error:.3f}" if form.sums else ""),
            *(
                f"{us:.1f}",
                f"{copy_us / us:.0%}",
                f"{self.device_us(lambda: form.chain(**inputs)) / us:.2f}x",
            ),
            f"{self.host_us(lambda: form.chain(**token)):.1f}",
            f"{self.host_us(lambda: fused.launcher(*arguments)):.1f}",
        )
        print(COLUMNS.format(*cells, "" if is_right else "WRONG").rstrip(), flush=True)
        if len(times) > 1:
            shares = (f"{tile.elements}/{tile.warps}: {copy_us / each:.0%}" for tile, each in times.items())
            print("    by elements/warps:", ", ".join(shares))
        return is_right

    def report_operators(self):
        """Returns whether all are equal, as they are meant to be on a GPU."""
        is_equal = True
        for dtype in (torch.bfloat16, torch.float16, torch.float32):
            graph = graph_of(each_operator, operands(dtype, PRIMES["tokens"], self.device))
            inputs = operands(dtype, self.tokens, self.device)
            ours = Fused(graph, "each_operator", self.target, Tile(256, 4))(inputs)
            shares = zip(EXPRESSIONS, map(unequal_share, ours, each_operator(**inputs)), strict=True)
            unequal = [f"{expression} ({share:.1g})" for expression, share in shares if share]
            print(f"{dtype}: {len(unequal)} of {len(EXPRESSIONS)} differ from eager.", "; ".join(unequal))
            is_equal &= not unequal
        return is_equal or self.device == "cpu"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("forms", nargs="*", help=f"of {', '.join(FORMS)}; all by default")
    parser.add_argument("--small", action="store_true", help="in Triton's interpreter; times mean nothing")
    parser.add_argument("--tiles", action="store_true", help="time every tile, and not only the first guess")
    parser.add_argument("--operators", action="store_true", help="instead, compare each operator's bits")
    options = parser.parse_args()
    if unknown := set(options.forms) - set(FORMS):
        parser.error(f"no form is called {min(unknown)}")
    if options.small:
        os.environ["TRITON_INTERPRET"] = "1"
        from hyperloom.runtime.cpu.interpreter import correct

        correct()
        warnings.simplefilter("ignore", RuntimeWarning)  # numpy's, about NaNs and masked lanes.
    elif not torch.cuda.is_available():
        parser.error("there is no GPU; try --small")
    torch.manual_seed(0)
    bench = Bench(options.small)
    print("Triton's interpreter" if options.small else torch.cuda.get_device_name())
    if options.operators:
        return int(not bench.report_operators())
    fused = {name: bench.fused(name, options.tiles) for name in options.forms or FORMS}
    bench.warm([(each, bench.inputs(name, 1, 1)) for name in fused for each in fused[name].values()])
    print(LEGEND, COLUMNS.format(*HEADINGS).rstrip(), sep="\n\n")
    wrong = [name for name, by_tile in fused.items() if not bench.report(name, by_tile)]
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main())
