import pytest

from hyperloom.agents.kernel.sources import triage
from hyperloom.records.triage import Frame, HotKernel, Profile, Source
from hyperloom.settings import Settings


def frame(path, function="launch"):
    return Frame(path=path, line=1, function=function)


@pytest.fixture
def twins(define, write):
    write("src/lib/__init__.py", "")
    return define("lib/fast/impl.py", "_twin"), define("lib/slow/impl.py", "_twin")


def test_a_tie_is_unresolved_and_lists_its_candidates(judge, twins):
    kernel = judge("_twin", launcher=frame("lib/absent.py"))
    assert (kernel.status, kernel.kind, kernel.source) == ("unresolved", "triton", None)
    assert {each.path for each in kernel.candidates} == set(twins)


@pytest.mark.parametrize("written", ["lib/slow/impl.py", "/opt/venv/site-packages/lib/slow/impl.py"])
def test_a_given_path_is_mapped_to_the_roots(judge, twins, written):
    for fields in ({"given_path": written}, {"launcher": Frame(path=written)}):
        kernel = judge("_twin", **fields)
        assert (kernel.source.path, kernel.method) == (twins[1], "input_path")


def test_a_given_path_must_define_the_symbol_and_lie_under_a_root(define, write, judge):
    define("wrong.py", "_other")
    outside = write("src-copy/only.py", "import triton\n@triton.jit\ndef _toy(): pass")
    for path in ("wrong.py", str(outside), "../src-copy/only.py"):
        assert judge("_toy", given_path=path).source is None


@pytest.mark.parametrize(
    "launcher",
    [
        "from lib.slow.impl import _twin\ndef launch(): _twin[1]()",
        "from .slow.impl import _twin as k\ndef launch(): k[1]()",
        "from .slow import impl\ndef launch(): impl._twin[1]()",
        "import lib.slow.impl\ndef launch(): lib.slow.impl._twin[1]()",
        "from lib.slow import _twin\ndef launch(): _twin[1]()",
        "from lib.slow.impl import *\ndef launch(): _twin[1]()",
        "def other():\n from .fast.impl import _twin\n _twin[1]()\n"
        "def launch():\n from .slow.impl import _twin\n _twin[1]()",
        "from .slow.impl import _twin\nclass A:\n"
        " def __init__(self): self.k = _twin\n def launch(self): self.k[1]()",
    ],
)
def test_the_launcher_is_followed_through_imports(write, judge, twins, launcher):
    write("src/lib/slow/__init__.py", "from .impl import _twin")
    write("src/lib/ops.py", launcher)
    kernel = judge("_twin", launcher=frame("/container/lib/ops.py"))
    assert (kernel.source.path, kernel.method) == (twins[1], "launcher")


def test_a_launcher_that_can_start_either_twin_decides_nothing(write, judge, twins):
    write(
        "src/lib/ops.py",
        "from .fast import impl as a\nfrom .slow import impl as b\ndef launch(): a._twin, b._twin",
    )
    assert judge("_twin", launcher=frame("lib/ops.py"), launch="triton").source is None


def test_the_launcher_is_followed_through_a_template_and_its_includes(write, judge):
    for name in ("dense", "ragged"):
        write(f"src/csrc/{name}.cuh", "template <int N> __global__ void attend(int x) {}")
    write("src/csrc/ragged.cpp.jinja", '#include "ragged.cuh"')
    write("src/csrc/op.py", 'with open(f"{ROOT}/csrc/ragged.cpp.jinja") as f: pass\ndef launch(): pass')
    assert judge("void attend<1>(int)", launcher=frame("csrc/op.py")).source.path.name == "ragged.cuh"


def test_a_namesake_in_another_namespace_is_not_the_source(write, judge):
    write("src/a.cu", "namespace lib { __global__ void toy(int) {} }")
    for name in ("void other::toy(int)", "void toy(int)", "toy", "void (anonymous namespace)::toy(int)"):
        kernel = judge(name)
        assert (kernel.status, len(kernel.candidates)) == ("unresolved", 1)


def test_the_signature_breaks_a_tie(write, judge):
    write("src/a.cu", "template <class T> __global__ void toy(T*, int) {}")
    write("src/b.cu", "template <class T> __global__ void toy(Pair<T, T>) {}")
    assert judge("void toy<int>(Pair<int, int>)").source.path.name == "b.cu"


def test_a_compiled_operator_says_whose_kernel_it_is(write, judge):
    kernel = "namespace vllm { __global__ void toy(int) {} }"
    copy = write("src/amd/aiter_meta/csrc/toy.cu", kernel)
    assert judge("void vllm::toy(int)", operation="_C::toy", given_path=str(copy)).source is None
    write("src/checkout/vllm/__init__.py", "")
    own = write("src/checkout/csrc/toy.cu", kernel)
    assert judge("void vllm::toy(int)", operation="_C::toy").source.path == own
    assert judge("void vllm::toy(int)", operation="aiter::toy").source.path == copy


@pytest.mark.parametrize(
    ("launcher", "launch", "found"),
    [
        ("aiter/moved.py", "triton", True),
        ("vllm/model.py", None, True),
        ("/app/model.py", None, True),
        ("vllm/model.py", "triton", False),
        ("/app/model.py", "triton", False),
        ("triton_kernels/ops.py", None, False),
    ],
)
def test_a_sole_definition_must_fit_who_launched_it(define, judge, launcher, launch, found):
    define("aiter/ops/toy.py", "_toy")
    assert bool(judge("_toy", launcher=frame(launcher), launch=launch).source) == found


def test_a_kernel_imported_from_outside_the_roots_is_not_its_namesake(define, write, judge):
    define("lib/toy.py", "_toy")
    write("src/lib/ops.py", "from elsewhere.kernels import _toy\ndef launch(): _toy[1]()")
    assert (
        "imports it from elsewhere.kernels"
        in judge("_toy", launcher=frame("lib/ops.py"), launch="triton").reason
    )


def test_a_benchmark_seen_launching_its_own_kernel_is_the_source(define, judge):
    define("lib/toy.py", "_toy")
    script = define("benchmarks/try.py", "_toy")
    assert judge("_toy", launcher=frame(str(script)), launch="triton").source.path == script


def test_a_cut_name_resolves_only_if_one_definition_starts_so(define, judge):
    define("a.py", "_grouped_matmul_forward", "_grouped_matmul_backward")
    assert judge("_grouped_matmul_f...").source.function == "_grouped_matmul_forward"
    assert len(judge("_grouped_matmul_...").candidates) == 2
    assert judge("_grouped_matmul_f").source is None


def test_a_hand_written_kernel_that_inductor_launches_is_patchable(define, judge, tmp_path):
    path = define("a.py", "_toy")
    copy = Source(path=tmp_path / "torchinductor_me/ab/cab.py", line=1, function="_toy")
    assert judge("_toy_0", launch="inductor").source.path == path
    assert judge("_toy", observed=copy).source.path == path
    assert judge("_toy_0").source is None


def test_what_was_observed_wins_and_ties_keep_their_order(twins, root):
    seen = Source(path=twins[1], line=4, function="_twin")
    kernels = [HotKernel(name=name, calls=1, time_us=0, observed=seen) for name in ("z", "_twin", "a")]
    result = triage(Profile(kernels=kernels), Settings(source_roots=[root]))
    assert [(k.name, k.source, k.method) for k in result.kernels] == [
        (k.name, seen, "observed") for k in kernels
    ]


def test_two_kernels_under_one_name_are_pointed_out(twins, root):
    fast, slow = frame("lib/fast/impl.py"), frame("lib/slow/impl.py")
    kernel = HotKernel(name="_twin", calls=2, time_us=1, launcher=fast, other_launchers=[slow])
    result = triage(Profile(kernels=[kernel]), Settings(source_roots=[root]))
    assert result.kernels[0].source.path == twins[0]
    assert str(twins[1]) in result.warnings[0]


def test_an_installed_framework_is_found_without_importing_it_unless_a_root_replaces_it(
    write, define, judge, monkeypatch
):
    package = write("site-packages/xfuser/__init__.py", "raise SystemExit('imported')").parent
    installed = write("site-packages/xfuser/toy.py", "import triton\n@triton.jit\ndef _toy(): pass")
    monkeypatch.syspath_prepend(package.parent)
    assert judge("_toy").source.path == installed
    checkout = define("xfuser/toy.py", "_toy")
    assert judge("_toy").source.path == checkout
