import ast
import textwrap

import pytest
import torch
from fusing.forms import FORMS, Sizes
from fusing.fused import PRIMES, graph_of

from hyperloom.agents.kernel.backends.fuse.generate import Tile, generate, tiles
from hyperloom.runtime.fusion.graph import UnfusableError
from hyperloom.runtime.fusion.tracing import trace
from hyperloom.targets import target_named

TILE = Tile(2048, 4)
BATCH, TOKENS = PRIMES.values()


def graph_of_form(name):
    return graph_of(FORMS[name].chain, FORMS[name].inputs(Sizes(**PRIMES, hidden=2048, inner=512, heads=3)))


def test_a_kernel_reads_like_its_source():
    generated = generate(graph_of_form("rms_norm"), "rms_norm", TILE, {})
    assert generated.parameters == ("x", "weight")
    assert generated.text == textwrap.dedent("""\
        @triton.jit
        def rms_norm_kernel(x_ptr, weight_ptr, out_ptr):
            row = tl.program_id(0)
            cols = tl.arange(0, 2048)
            weight = tl.load(weight_ptr + cols)
            wide = tl.load(x_ptr + row * 2048 + cols).to(tl.float32)
            variance = tl.sum(wide * wide, axis=0) * (1 / 2048)
            normed = wide * libdevice.rsqrt(variance + 1e-06)
            tl.store(out_ptr + row * 2048 + cols, weight * normed.to(tl.bfloat16))


        def rms_norm(x, weight):
            batch, tokens, _ = x.shape
            out = torch.empty_like(x)
            rms_norm_kernel[(batch * tokens,)](x, weight, out, num_warps=4, enable_fp_fusion=False)
            return out
    """)


@pytest.mark.parametrize("name", ["modulated_norm", "swiglu", "qk_norm_rope", "add_transposed"])
def test_each_tile_gives_other_kernels_with_short_lines(name):
    graph = graph_of_form(name)
    texts = [generate(graph, name, tile, {}).text for tile in tiles(graph, target_named("MI355X"))]
    assert len(set(texts)) == len(texts) > 1
    assert max(len(line) for text in texts for line in text.splitlines()) <= 110


def test_the_last_value_keeps_its_name_too():
    def halved(x):
        half = x / 2
        return half

    assert "return half" in generate(graph_of(halved, {"x": torch.ones(TOKENS, 8)}), "f", TILE, {}).text


def test_the_users_text_stays_text():
    x, name, note = torch.ones(TOKENS, 8), "self.blocks[0]\n{0}):", '"""\n{0} \\'
    generated = generate(trace(lambda: (x + 1, note), {name: x}, {"a b": TOKENS}, {}), "fused", TILE, {})
    _, launcher = ast.parse(generated.text).body
    assert generated.parameters == (name,)
    assert [each.arg for each in launcher.args.args] == ["self_blocks_0_0"]
    assert launcher.body[-1].value.elts[1].value == note


@pytest.mark.parametrize("name", ["two words", "class", "tl", "größe"])
def test_a_launcher_needs_a_plain_name(name):
    with pytest.raises(UnfusableError, match="no name for a launcher"):
        generate(graph_of_form("swiglu"), name, TILE, {})


@pytest.mark.parametrize(
    ("chain", "shape", "broadcast", "reason"),
    [
        (lambda x: sum([x] * 1000), (TOKENS, 8), {}, "too many operators in a row"),
        (lambda x: x.t(), (TOKENS, 8), {}, "computes nothing"),
        (lambda x: x + 1, (TOKENS, 8), {"x": (0,)}, "length tokens from a broadcast axis"),
        (lambda x: x + 1, (BATCH * TOKENS, 8), {}, "no input is sure to have an axis of length batch"),
    ],
)
def test_what_cannot_be_written_is_refused_with_its_reason(chain, shape, broadcast, reason):
    with pytest.raises(UnfusableError, match=reason):
        generate(graph_of(chain, {"x": torch.ones(shape)}), "fused", TILE, broadcast)
