"""Seeded loops with every kind of bound: peeled, each gives the same integers."""

import random

PROGRAM = """
import os, runpy, sys, types

os.environ["TRITON_INTERPRET"] = "1"
import torch
from hyperloom.agents.kernel.backends.tune.rewrites import peel
from hyperloom.agents.kernel.backends.tune.rewrites.rewrite import KernelCopy

HEAD = "import triton\\nimport triton.language as tl\\n"
differing = 0
for number, text in enumerate(TEXTS):
    peeled = peel._peeled({"STEP": 4}, KernelCopy(text)).source
    kernels = []
    for name, source in (("shipped", text), ("peeled", peeled)):
        with open(path := f"{name}_{number}.py", "w") as file:
            file.write(HEAD + source)
        kernels.append(runpy.run_path(path)["kernel"])
    for first, last, size in [(0, 40, 40), (0, 37, 21), (5, 30, 3), (-9, 11, 100), (7, 3, 9), (2, 9, -6)]:
        outs = torch.zeros(2, 3, 8, dtype=torch.int32)
        for kernel, out in zip(kernels, outs):
            kernel[(3,)](out, first, last, size, 4)
        differing += not torch.equal(*outs)
print(differing)
"""


def kernel_text(draw):
    step, pace = draw.choice([("STEP", "i"), ("1", "i * STEP"), ("3", "2 * i"), ("1", "i")])
    bounds = ["seen < size", "seen <= rows", "size > seen + 2", "rows + size >= seen", "lanes < size - i"]
    others = ["rows - seen < 9", "seen % 5 < 3", "seen > 4"]
    mask = " & ".join(f"({each})" for each in [*draw.sample(bounds, 2), draw.choice(others)])
    return f"""@triton.jit
def kernel(out_ptr, first, last, size, STEP: tl.constexpr):
    rows, lanes = tl.program_id(0) * 8 + tl.arange(0, 8)[:, None], tl.arange(0, STEP)[None, :]
    total = tl.zeros([8, STEP], tl.int32)
    for i in range({draw.choice(["0", "first"])}, last, {step}):
        seen = {pace} + lanes
        total = total * 3 % 1009 + tl.where({mask}, seen, 7)
    tl.store(out_ptr + rows, tl.sum(total, 1, keep_dims=True))
"""


def test_a_peeled_loop_takes_the_same_turns_under_the_same_masks(project):
    texts = [kernel_text(random.Random(seed)) for seed in range(16)]
    assert project.python(project.write("loops.py", f"TEXTS = {texts!r}\n{PROGRAM}")).split() == ["0"]
