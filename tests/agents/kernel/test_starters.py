import json
import sys

import pytest

from hyperloom.agents.kernel.intake.inputs import read_profile
from hyperloom.agents.kernel.starters.offers import starters_for
from hyperloom.records.triage import Argument, Frame, Kernel, OperatorCall, Source, Usage
from hyperloom.settings import Settings
from hyperloom.targets import target_named

SOURCE = """
    import os
    import torch
    import triton
    import triton.language as tl


    @triton.jit
    def norm_kernel(x_ptr, w_ptr, eps, WIDTH: tl.constexpr):
        at = tl.arange(0, WIDTH)
        tl.store(x_ptr + at, tl.load(w_ptr + at) + eps)


    def launch(w, width, x, eps):
        norm_kernel[(1,)](x, w, eps, WIDTH=width)


    def rms_norm(x: torch.Tensor, w: torch.Tensor, eps: float, bias: torch.Tensor | None = None):
        assert x.shape[1] == len(w), "the widths differ"
        if len(x) == 13:
            os.abort()
        if len(x):
            launch(w, len(w), x, eps)


    class Norm(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, width, w, eps=0.5, mode="llama"):
            assert x.stride(0) == 128 and mode == "llama"
            launch(w, width, x, eps)


    def tiled(x, tile: int):
        launch(x, tile, x, 0.0)
"""


def tensors(*shapes):
    return [Argument(shape=shape, dtype="bf16") for shape in shapes]


CALLS = {
    "report": ("mine::rms_norm", tensors((4, 64), (64,))),
    "trace": (
        "Norm",
        [
            Argument(shape=(4, 64), dtype="bf16", strides=(128, 1)),
            Argument(value="64"),
            Argument(shape=(64,), dtype="bf16", strides=(1,)),
            Argument(value="1.0000000000000001e-05"),
            Argument(value="print()"),
        ],
    ),
    "outer operator": ("mine::decoder_layer", tensors((4, 64), (64,))),
    "no shapes": ("mine::rms_norm", []),
    "too many": ("mine::rms_norm", tensors((4, 64), (64,), (64,), (64,))),
    "a size": ("mine::tiled", tensors((64,))),
    "refused": ("mine::rms_norm", tensors((4, 64), (32,))),
    "uncompilable": ("mine::rms_norm", tensors((4, 50), (50,))),
    "no launch": ("mine::rms_norm", tensors((0, 64), (64,))),
    "crash": ("mine::rms_norm", tensors((13, 64), (64,))),
}


def offered(project, **settings):
    source = Source(path=project.write("norms.py", SOURCE), line=9, function="norm_kernel")
    facts = {"calls": 3, "time_us": 1, "kind": "triton", "status": "patchable", "method": None, "reason": ""}
    kernels = [
        Kernel(name=name, source=source, launcher=Frame(path="/srv/norms.py"), **facts) for name in CALLS
    ]
    usages = [
        Usage(kernel=name, calls=3, time_us=1, operators=[OperatorCall(name=operator, arguments=arguments)])
        for name, (operator, arguments) in CALLS.items()
    ]
    found = starters_for(kernels, usages, target_named("MI355X"), Settings(**settings), project.root)
    return dict(zip(CALLS, found.values(), strict=True))


@pytest.fixture(scope="module")
def starters(new_project):
    return offered(new_project())


def test_a_reports_tensors_go_to_the_operators_function_and_guesses_are_marked(starters):
    script = starters["report"].script
    assert "'rms_norm')" in script and not starters["report"].remark
    assert "w=tensor((64,), torch.bfloat16),  # a guess: its place" in script
    assert "eps=1e-6,  # a guess" in script and "bias" not in script


def test_a_trace_gives_places_strides_and_numbers(starters):
    script = starters["trace"].script
    assert "'Norm').apply" in script and not starters["trace"].remark
    assert "tensor((4, 64), torch.bfloat16, (128, 1)),  # x\n" in script
    assert "64,  # width\n" in script and "1.0000000000000001e-05,  # eps\n" in script
    assert "'llama',  # mode, a guess" in script and "print" not in script


@pytest.mark.parametrize(
    ("call", "why"),
    [
        ("outer operator", "the shapes of mine::decoder_layer"),
        ("no shapes", "no shapes"),
        ("too many", "it takes 3 tensors, and the input has 4"),
        ("a size", "no value for its `tile`"),
        ("refused", "AssertionError at norms.py:19: the widths differ"),
        ("uncompilable", "power of 2"),
        ("no launch", "does not launch it"),
        ("crash", "SIGABRT"),
    ],
)
def test_no_script_is_written_that_would_not_run(starters, call, why):
    assert starters[call].script is None and why in starters[call].remark


def test_without_torch_a_script_is_said_to_be_untried(project):
    python = project.write("python", f'#!/bin/sh\nexec {sys.executable} -S "$@"\n')
    python.chmod(0o755)
    starter = offered(project, python=str(python))["report"]
    assert starter.script and "could not be tried" in starter.remark


def test_a_trace_keeps_the_values_of_an_autograd_function(project):
    host = {"ph": "X", "pid": 1, "tid": 1}
    inputs = {"Input Dims": [[4], []], "Input type": ["float", "Scalar"], "Concrete Inputs": ["", "7"]}
    events = [
        {**host, "cat": "cpu_op", "name": "TopK", "ts": 0, "dur": 9, "args": inputs},
        {
            **host,
            "cat": "cuda_driver",
            "name": "cuLaunchKernel",
            "ts": 1,
            "dur": 1,
            "args": {"correlation": 1},
        },
        {**host, "cat": "kernel", "name": "topk_kernel", "ts": 3, "dur": 1, "args": {"correlation": 1}},
    ]
    [usage] = read_profile(project.write("trace.json", json.dumps({"traceEvents": events}))).usages
    assert usage.operators[0].arguments[1].value == "7"
