"""From a function of tensors to its generated launcher, and how their results are compared."""

import importlib.util
import itertools
import tempfile
from pathlib import Path

import torch

from hyperloom.agents.kernel.backends.fuse.generate import generate, tiles
from hyperloom.runtime.fusion.graph import UnfusableError, UnknownSumError, with_sums
from hyperloom.runtime.fusion.guesses import have_own_factors
from hyperloom.runtime.fusion.tracing import trace

PRIMES = {"batch": 17, "tokens": 19}
"""No width may be a multiple of one."""
NOISE = 1.01
"""Another order of summation moves the error by less than this factor, either way."""
_FOLDER = tempfile.TemporaryDirectory(prefix="fused-")
_NUMBERS = itertools.count()


def graph_of(chain, inputs):
    """The inputs have the sizes in `PRIMES`."""
    sums = {}
    while have_own_factors(list(with_sums(PRIMES, sums).values()), 210):
        try:
            return trace(lambda: chain(**inputs), inputs, PRIMES, sums)
        except UnknownSumError as error:
            sums[f"total_{len(sums)}"] = error.terms
    raise UnfusableError("these primes do not tell its sums apart")


class Fused:
    def __init__(self, graph, name, target, tile=None, broadcast=None):
        self.generated = generate(graph, name, tile or tiles(graph, target)[0], broadcast or {})
        # Triton reads a kernel's source from its file.
        path = Path(_FOLDER.name) / f"fused_{next(_NUMBERS)}.py"
        path.write_text("\n".join([*self.generated.imports, "\n", self.generated.text]), encoding="utf-8")
        spec = importlib.util.spec_from_file_location(path.stem, path)
        self.module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(self.module)
        self.launcher = getattr(self.module, name)

    def arguments(self, inputs):
        return [inputs[name] for name in self.generated.parameters]

    def __call__(self, inputs):
        return self.launcher(*self.arguments(inputs))


def tensors_of(result):
    if isinstance(result, tuple | list):
        return [tensor for each in result for tensor in tensors_of(each)]
    return [result] if isinstance(result, torch.Tensor) else []


def layout_of(tensor):
    """The stride of an axis of length 1 means nothing."""
    strides = [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]
    return tensor.dtype, tuple(tensor.shape), strides


def unequal_share(ours, eager):
    """Of all elements, bit for bit, but with any NaN equal to any other."""
    count = 0
    for left, right in zip(tensors_of(ours), tensors_of(eager), strict=True):
        left, right = (each.float() if each.is_floating_point() else each for each in (left, right))
        is_equal = (left == right) & (left.signbit() == right.signbit())
        count += (~(is_equal | (left.isnan() & right.isnan()))).sum().item()
    return count / sum(each.numel() for each in tensors_of(eager))


def in_fp32(chain, inputs):
    return chain(
        **{name: each.float() if each.is_floating_point() else each for name, each in inputs.items()}
    )


def distance(result, exact):
    """The largest error among the tensors, each relative to its norm."""
    pairs = zip(tensors_of(result), tensors_of(exact), strict=True)
    return max(((each.float() - right.float()).norm() / right.float().norm()).item() for each, right in pairs)
