import fused_checks
import pytest
from fusing.forms import FORMS
from fusing.operators import EXPRESSIONS

WIDE = {
    "H100": {"ld.global.v4.b32", "st.global.v4.b32"},
    "MI355X": {"buffer_load_dwordx4", "buffer_store_dwordx4"},
}
WITH_SCALES = {"fp8_by_token", "swiglu_fp8_by_group", "int8_by_token"}
ON_AMD = ("modulated_norm", "swiglu", "qk_norm_rope", "norm_rope_pairs", "fp8_by_token")


@pytest.mark.parametrize(
    ("name", "target"), [*((name, "H100") for name in FORMS), *((name, "MI355X") for name in ON_AMD)]
)
def test_each_form_moves_16_bytes_at_a_time_and_compiles_once(compiling, name, target):
    kernels, is_reused = compiling(fused_checks.compile_form, name, target)
    assert is_reused
    assert len(kernels) == 1
    for accesses in kernels:
        narrow = {kind: count for kind, count in accesses.items() if kind not in WIDE[target]}
        assert WIDE[target] <= accesses.keys()
        if name == "add_transposed":
            # Its rows are a free number of elements apart, so that nothing is known of their alignment.
            assert narrow.keys() == {"ld.global.b16"}
        else:
            assert sum(narrow.values()) == (name in WITH_SCALES)


@pytest.mark.parametrize("target", WIDE)
def test_each_operator_compiles(compiling, target):
    accesses = compiling(fused_checks.compile_operators, target)
    assert sum(count for kind, count in accesses.items() if "st" in kind) >= len(EXPRESSIONS) - 1


def test_random_chains_compile_for_gfx950(compiling):
    assert compiling(fused_checks.compile_random, range(30)) >= 20
