"""Runs generated kernels beside eager torch, or compiles them. Each function is for a process of its own."""

import os
import re
import warnings
from collections import Counter

import torch
from fusing import operators
from fusing.forms import FORMS, Sizes
from fusing.fused import PRIMES, Fused, distance, graph_of, in_fp32, layout_of, tensors_of, unequal_share
from fusing.random_chains import random_chain
from torch.overrides import TorchFunctionMode

from hyperloom.agents.kernel.backends.fuse.generate import Tile, tiles
from hyperloom.runtime.fusion.graph import UnfusableError
from hyperloom.targets import target_named

MI355X = target_named("MI355X")
NARROW = {"hidden": 384, "inner": 640, "heads": 3}
ACCESS = re.compile(r"(?:ld|st)\.global[\w.]*|(?:buffer|global)_(?:load|store)\w*")


def start(is_interpreted):
    os.environ["TRITON_INTERPRET"] = str(int(is_interpreted))
    if is_interpreted:
        from hyperloom.runtime.cpu.interpreter import correct

        correct()
        warnings.simplefilter("ignore", RuntimeWarning)  # numpy's, about NaNs and masked lanes.


class DividingAsOnGpu(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.Tensor.div and isinstance(args[1], int | float):
            return args[0] * (1 / args[1])
        return function(*args, **(kwargs or {}))


def run_form(name):
    """By sizes and tile: the share of unequal elements, and the error over eager's if it has a sum."""
    torch.manual_seed(0)
    form, found = FORMS[name], []
    graph = graph_of(form.chain, form.inputs(Sizes(**PRIMES, **NARROW)))
    for sizes, tile in [((2, 35), Tile(8192, 4)), ((1, 1), tiles(graph, MI355X)[0]), ((3, 2), Tile(256, 1))]:
        inputs = form.inputs(Sizes(*sizes, **NARROW))
        ours = _watched(Fused(graph, name, MI355X, tile), inputs)
        with DividingAsOnGpu():
            eager = form.chain(**inputs)
        assert _layouts(ours) == _layouts(eager)
        exact = in_fp32(form.chain, inputs)
        error = distance(ours, exact) / distance(eager, exact) if form.sums else None
        found.append((unequal_share(ours, eager), error))
    return found


def run_chain(chain, tile=None, broadcast=None, called=None):
    """Its generated text, if it equals eager's results. `called` may draw other inputs than were traced."""
    torch.manual_seed(0)
    fused = Fused(graph_of(chain, chain.inputs(**PRIMES)), "fused", MI355X, tile, broadcast)
    for sizes in [(2, 3), (1, 1), (3, 1), (1, 5)]:
        inputs = (called or chain).inputs(*sizes)
        ours, eager = _watched(fused, inputs), chain(**inputs)
        note = f"at {sizes}:\n{chain}\n{fused.generated.text}"
        torch.testing.assert_close(ours, eager, rtol=0, atol=0, equal_nan=True, msg=note)
        # With an axis of length 1, eager may return a view where it otherwise copies.
        assert 1 in sizes or _layouts(ours) == _layouts(eager), note
    return fused.generated.text


def run_random(seeds):
    """How many were fused."""
    choices = (Tile(256, 1), Tile(2048, 2), Tile(8192, 4))
    return _count(lambda seed: run_chain(random_chain(seed), choices[seed % len(choices)]), seeds)


def run_operators(dtype):
    """Those with an element that is far both from eager's and from that of an fp32 run.

    On a CPU, eager rounds some constants that a GPU keeps in fp32.
    """
    torch.manual_seed(0)
    inputs, far = operators.operands(dtype, 4), []
    with torch.backends.mkldnn.flags(enabled=False):  # Its GELU of infinity is NaN.
        eager, exact = operators.each_operator(**inputs), in_fp32(operators.each_operator, inputs)
    results = zip(operators.EXPRESSIONS, _all_operators(dtype)(inputs), eager, exact, strict=True)
    for expression, ours, *references in results:
        assert ours.dtype == references[0].dtype, expression
        limits = {"rtol": 2 * torch.finfo(dtype).eps, "atol": 1e-5, "equal_nan": True}
        near = [torch.isclose(ours.double(), each.double(), **limits) for each in references]
        if not (near[0] | near[1]).all():
            far.append(expression)
    return far


def compile_form(name, target):
    """Each launch's memory instructions, and whether other sizes launch the same builds."""
    form, target = FORMS[name], target_named(target)
    fused = Fused(graph_of(form.chain, form.inputs(Sizes(**PRIMES))), name, target)
    builds = _compiled(target, fused, *(form.inputs(Sizes(*each)) for each in [(2, 3), (1, 1), (1, 16)]))
    first = builds[: len(builds) // 3]
    accesses = [Counter(ACCESS.findall(each.asm.get("ptx") or each.asm["amdgcn"])) for each in first]
    return accesses, builds == first * 3


def compile_random(seeds):
    """How many were fused."""

    def build(seed):
        chain = random_chain(seed)
        fused = Fused(graph_of(chain, chain.inputs(**PRIMES)), "fused", MI355X)
        assert {bool(each.asm["hsaco"]) for each in _compiled(MI355X, fused, chain.inputs(2, 3))} == {True}

    return _count(build, seeds)


def compile_operators(target):
    inputs = operators.operands(torch.bfloat16, 4)
    [build] = _compiled(target_named(target), _all_operators(torch.bfloat16), inputs)
    return Counter(ACCESS.findall(build.asm.get("ptx") or build.asm["amdgcn"]))


def _all_operators(dtype):
    graph = graph_of(operators.each_operator, operators.operands(dtype, PRIMES["tokens"]))
    return Fused(graph, "each_operator", MI355X, Tile(256, 4))


def _compiled(target, fused, *calls):
    """What each launch would run. A kernel that needs no recompile is the same object."""
    import triton

    from hyperloom.runtime.cpu.pretend import pretend_triton

    builds = []

    def only_compiling(run):
        return lambda *args, warmup, **options: builds.append(run(*args, warmup=True, **options))

    pretend_triton(target)
    for kernel in vars(fused.module).values():
        if isinstance(kernel, triton.JITFunction):
            kernel.run = only_compiling(kernel.run)
    for inputs in calls:
        fused(inputs)
    return builds


def _watched(fused, inputs):
    """No load may stray from its tensor's storage, and no two programs may store to one place."""
    from hyperloom.runtime.cpu import hazards

    fences, guarded = [], {}
    for name, tensor in inputs.items():
        size = tensor.untyped_storage().nbytes() // tensor.element_size()
        margin = 4096
        room = tensor.new_zeros(size + 2 * margin)
        room[margin:-margin] = tensor.as_strided((size,), (1,), 0)
        guarded[name] = room.as_strided(tensor.shape, tensor.stride(), margin + tensor.storage_offset())
        edges = (0, margin, margin + size, 2 * margin + size)
        fences += [room.data_ptr() + each * room.element_size() for each in edges]
    watch = hazards.Watch(lambda: sorted(fences), is_reversed=False)
    with hazards.watching(watch):
        result = fused(guarded)
    assert not watch.found, f"{watch.found}\n{fused.generated.text}"
    return result


def _count(check, seeds):
    count = 0
    for seed in seeds:
        try:
            check(seed)
        except UnfusableError:
            continue
        count += 1
    return count


def _layouts(result):
    return [layout_of(each) for each in tensors_of(result)]
