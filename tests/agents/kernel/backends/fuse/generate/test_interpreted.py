import subprocess
import sys

import fused_checks
import pytest
import torch
from fusing.forms import FORMS
from fusing.fused import NOISE
from fusing.random_chains import Chain
from places import CHECKOUT

WITH_FUNCTIONS = {"swiglu", "geglu", "clamped_glu", "gelu_then_cat", "swiglu_fp8_by_group"}
"""A CPU has several `exp`s and `erf`s, which differ in fp32's last bit."""


def chain(*lines, **draws):
    body = "".join(f"    {line}\n" for line in lines)
    draws = {name: (each, "bfloat16") for name, each in draws.items()}
    return Chain(f"def chain({', '.join(draws)}):\n{body}", draws)


@pytest.mark.parametrize("name", FORMS)
def test_each_form_agrees_with_eager_at_sizes_that_were_not_traced(interpreted, name):
    for unequal, error in interpreted(fused_checks.run_form, name):
        if FORMS[name].sums:
            assert error <= NOISE
        assert unequal <= (0.002 if FORMS[name].sums or name in WITH_FUNCTIONS else 0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
def test_each_operator_agrees_with_eager_on_infinities_and_nans_too(interpreted, dtype):
    assert interpreted(fused_checks.run_operators, dtype) == []


@pytest.mark.parametrize("first", range(0, 100, 25))
def test_random_chains_equal_eager(interpreted, first):
    assert interpreted(fused_checks.run_random, range(first, first + 25)) >= 15


@pytest.mark.parametrize(
    "expression",
    [
        "x.float() * scalar, scalar * 2",
        "(x * 50).long() * 3_000_000_000",
        "(x.abs() * 50).to(torch.uint8) + 200",
        "(1.0 - (x[:, None, None, :, 0] > 0).to(x.dtype)) * torch.finfo(x.dtype).min",
        "torch.cat([x, x.new_zeros(*x.shape[:-1], 16), x.float()], -1)",
        "torch.zeros_like(x).sum(-1), x.new_ones(3)",
        "x / 0, x - -2, 2 - -x, x.clamp(2, 1)",
        "x.repeat(2, 1, 1, 2), x[0, 0].repeat(x.shape[0], 1)",
    ],
)
def test_scalars_integers_and_constants_equal_eager(interpreted, expression):
    source = chain(f"return {expression}", x="draw(b, t, 48)", scalar="draw(1)[0]")
    assert "tl.store" in interpreted(fused_checks.run_chain, source)


@pytest.mark.parametrize("shape", ["b, t", "1, t", "b, 1", "1, 1"])
def test_an_axis_that_may_be_broadcast_takes_either_length(interpreted, shape):
    line, x = "return x * cos[:, :, None]", "draw(b, t, 3, 16)"
    traced, called = chain(line, x=x, cos="draw(b, t, 16)"), chain(line, x=x, cos=f"draw({shape}, 16)")
    text = interpreted(fused_checks.run_chain, traced, broadcast={"cos": (0, 1)}, called=called)
    assert "cos_stride_0, cos_stride_1" in text


def test_a_part_of_a_larger_tensor_passes_its_strides(interpreted):
    traced = chain("return -q", q="draw(b, t, 96)[..., 32:64]")
    called = chain("return -q", q="draw(b, t + 2, 128)[:, 1:-1, :32]")
    assert "q_stride_0, q_stride_1" in interpreted(fused_checks.run_chain, traced, called=called)


def test_a_size_is_found_in_an_axis_that_is_a_multiple_of_it(interpreted):
    text = interpreted(fused_checks.run_chain, chain("return x.view(-1, 4, 8).amax(-1)", x="draw(4 * t, 8)"))
    assert "tokens = x.shape[0] // 4" in text


def test_results_that_need_nothing_of_each_other_share_a_launch(interpreted):
    draws = {"q": "draw(b, t, 5, 64)", "k": "draw(b, t, 3, 64)", "program": "draw(b, 7, 64)"}
    made = chain("return q * 2, k + 1, program - 3", **draws)
    text = interpreted(fused_checks.run_chain, made)
    assert text.count("num_warps=") == 1 and "elif program <" in text


def test_a_row_that_is_divided_by_its_own_maximum_has_no_idle_lanes(interpreted):
    made = chain("return x / x.abs().amax(-1, keepdim=True)", x="draw(b, t, 3584)")
    text = interpreted(fused_checks.run_chain, made)
    assert "col_mask" not in text and all(f"tl.arange(0, {each})" in text for each in (2048, 1024, 512))


def test_a_row_with_a_nan_has_no_other_extreme(interpreted):
    lines = "x = x.masked_fill(x > 2, torch.inf) * 0 + x", "return x.amax(-1), x.amin(-1), x.abs().amax(-1)"
    assert "tl.max" in interpreted(fused_checks.run_chain, chain(*lines, x="draw(b, t, 40)"))


def test_names_that_the_kernel_needs_itself_do_not_collide(interpreted):
    lines = (
        "cols = tl * tokens",
        "größe = cols + fused_kernel",
        "_ = größe * libdevice",
        "rows = tl_ptr = _ - cols",
        "return rows.float().abs().floor(), größe",
    )
    draws = dict.fromkeys(("tl", "tokens", "fused_kernel", "libdevice"), "draw(b, t, 20)")
    assert interpreted(fused_checks.run_chain, chain(*lines, **draws)).isascii()


def test_the_benchmark_runs_without_a_gpu():
    command = [sys.executable, CHECKOUT / "benchmarks/fusion.py", "--small", "rms_norm", "rope_pairs"]
    table = subprocess.check_output(command, text=True).splitlines()
    assert [line.split()[:3] for line in table[-2:]] == [["rms_norm", "0", "0"], ["rope_pairs", "0", "0"]]


@pytest.mark.gpu
@pytest.mark.parametrize("options", [[], ["--operators"]])
def test_on_a_gpu_results_have_the_bits_of_eagers(options):
    assert subprocess.run([sys.executable, CHECKOUT / "benchmarks/fusion.py", *options]).returncode == 0
