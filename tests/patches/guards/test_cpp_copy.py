"""Guarded copies of C++ edits, built and called on the CPU."""

import json
import shutil
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path
from types import SimpleNamespace

import pytest
from places import CHECKOUT, WORKLOADS

from hyperloom.patches.diff import Patched, PatchError, compose, read_text
from hyperloom.patches.guards.copy_diff import copy_diff
from hyperloom.patches.guards.cpp import guarded_copy, home, table
from hyperloom.records.domain import Domain, Guard, GuardRow, Pattern, Size, SizeRange
from hyperloom.runtime.native.device_code import CLANGS, compile_device_code
from hyperloom.runtime.wire import Definition, Entry, Library
from hyperloom.targets import target_named

pytestmark = pytest.mark.skipif(not all(map(shutil.which, ["c++", "make"])), reason="needs c++ and make")
ROWS = Size(variables=("rows",))


def tensor(*shape, dtype="float32", on_gpu=False, strides=None):
    def sizes(values):
        return tuple(each if isinstance(each, Size) else Size(factor=each) for each in values)

    return Pattern(
        kind="tensor", value=dtype, shape=sizes(shape), strides=strides and sizes(strides), on_gpu=on_gpu
    )


def plain(value):
    return Pattern(kind="plain", value=value)


def domain(*args, rows=None, **kwargs):
    arguments = {f"argument {number}": each for number, each in enumerate(args, 1)} | kwargs
    return Domain(arguments=arguments, sizes={"rows": rows} if rows else {})


class Tree:
    def __init__(self, root):
        self.root, self.library = root, Library("command", "scaling.so", [], tree=str(root))
        self.function, self.kernel = (
            "scale_into",
            Definition("scale_kernel", str(root / "csrc/kernel.cpp"), 1),
        )

    @property
    def case(self):
        return SimpleNamespace(
            launch=SimpleNamespace(entry=Entry(self.library, self.function), kernel=self.kernel)
        )

    def edit(self, name, *pairs):
        text = read_text(self.root / name)
        for old, new in zip(pairs[::2], pairs[1::2], strict=True):
            assert old in text
            text = text.replace(old, new)
        return Patched(self.root / name, text, frozenset())

    def guard(self, *domains, target="H100"):
        rows = tuple(GuardRow(domain=each, cases=()) for each in domains)
        return Guard(name="scale", path=home([], self.case), target=target_named(target), rows=rows)

    def copy(self, files, *domains, target="H100"):
        return guarded_copy(files, self.case, self.guard(*domains, target=target))

    def write(self, texts):
        for path, text in texts.items():
            (self.root / path).write_bytes(text.encode())

    def run(self, program):
        text = f"import json, torch\n{textwrap.dedent(program)}\nprint(json.dumps(result))"
        return json.loads(subprocess.check_output([sys.executable, "-c", text], cwd=self.root))

    def make(self):
        subprocess.run(
            ["make", f"FLAGS=-std=c++17 -I{sysconfig.get_path('include')}"], cwd=self.root, check=True
        )


@pytest.fixture
def tree(tmp_path):
    shutil.copytree(WORKLOADS / "cpp", tmp_path, dirs_exist_ok=True)
    return Tree(tmp_path)


def vectors(low, high, step=1):
    return domain(tensor(ROWS), tensor(ROWS), rows=SizeRange(low=low, high=high, step=step))


def test_a_changed_header_serves_only_the_domain_in_all_its_users_and_the_table_narrows(tree, monkeypatch):
    files, wide, narrow = (
        [tree.edit("csrc/include/factor.h", "x * 2", "x * 3")],
        vectors(2, 64),
        vectors(4, 12, 4),
    )
    texts, path = tree.copy(files, wide), tree.root / "csrc/module.cpp"
    assert home(files, tree.case) == path
    texts[path] = texts[path].replace(table(tree.guard(wide)), table(tree.guard(narrow)))
    assert texts == tree.copy(files, narrow)
    tree.write(texts)
    tree.make()
    program = """
        from scaling import scale_into
        def factors(x, size=None):
            scale_into(out := torch.empty(size or len(x)), x)
            return sorted(set(out[: x.numel()].tolist()))
        ones = torch.ones(32)
        result = {
            "inside": [factors(ones[:size]) for size in (4, 8, 12)],
            "sizes": [factors(ones[:size]) for size in (3, 6, 16)] + [factors(ones[:4], 8)],
            "layouts": [factors(ones[1:5]), factors(ones[:8:2]), factors(ones[:4, None])],
            "dtype": [factors(ones[:4].view(torch.int32))],
        }
        """
    assert tree.run(program) == {
        "inside": [[3]] * 3,
        "sizes": [[2]] * 4,
        "layouts": [[2]] * 3,
        "dtype": [[2]],
    }
    for value, factor in [("False", 3), ("1", 2)]:
        monkeypatch.setenv("SGLANG_ENABLE_DETERMINISTIC_INFERENCE", value)
        assert tree.run(program)["inside"] == [[factor]] * 3


def test_two_patches_that_copy_one_helper_compose_and_keep_line_endings(tree):
    body = "{ scale(out.data_ptr<float>(), x.data_ptr<float>(), x.numel()); }"
    twin = f"void again(const at::Tensor& out, const at::Tensor& x) {body}\n\nPYBIND11"
    module = tree.edit(
        "csrc/module.cpp", "PYBIND11", twin, "into); }", 'into); module.def("again", again); }'
    )
    tree.write({module.path: "\ufeff" + module.text.replace("\n", "\r\n")})
    diffs = []
    for function, extra in (("scale_into", 10), ("again", 20)):
        tree.function = function
        added = f"static float extra() {{ return {extra}; }}\n\nconstexpr"
        edit = tree.edit("csrc/kernel.cpp", "constexpr", added, "scaled(x[at])", "scaled(x[at]) + extra()")
        for path, text in tree.copy([edit], vectors(4, 8)).items():
            diffs.append((copy_diff(tree.root, path, read_text(path), text), tree.root))
    tree.write({each.path: each.text for each in compose(diffs)})
    text = read_text(module.path)
    assert text.count("\n") == text.count("\r\n") and text.rfind("\ufeff") == 0
    tree.make()
    program = """
        from scaling import again, scale_into
        result = []
        for function, size in [(scale_into, 4), (again, 4), (scale_into, 9), (again, 9)]:
            function(out := torch.empty(size), torch.ones(size))
            result.append(out[0].item())
        """
    assert tree.run(program) == [12, 22, 2, 2]


OPERATOR = r"""
#include <ATen/core/Tensor.h>
#include <torch/library.h>

#ifndef TILE
#define TILE 4  // Values a thread.
#endif

namespace ops {
enum Mode { kPlain = TILE };
struct Params {
  int tile = 1;
};
constexpr int kShift = 1 << 2, kWide = TILE * 10;
static_assert(kWide <= 80, "too wide");

template <typename T> int width(T) { return kWide; }
template <> int width(char) { return 0; }
int width(const char*) { return 1; }
}  // namespace ops

namespace impl = ::ops;
#define LAUNCH(value) \
  (impl::width(value) + ops::width("TILE") + ops::width('c') + ops::Mode::kPlain - TILE)

int64_t probe(const at::Tensor& x, const std::optional<at::Tensor>& bias, double eps, int64_t count,
              std::vector<at::Tensor> parts, at::ScalarType kind, std::string mode, bool flag) {
#define EXTRA 100
  return LAUNCH(1.0) * ops::Params().tile + EXTRA;
}

int64_t later() { return EXTRA; }

TORCH_LIBRARY(probing, library) {
  library.def(
      "probe(Tensor x, Tensor? bias, float eps, int count, Tensor[] parts, *, "
      "ScalarType kind, str mode, bool flag=False) -> int");
  library.impl("probe", c10::kCPU, TORCH_FN(probe));
  library.def("later", &later);
}
"""


def test_each_kind_of_argument_of_an_operator_is_pinned(tree):
    torch = Path(pytest.importorskip("torch").__file__).parent
    tree.write({"csrc/probe.cpp": OPERATOR})
    tree.function, mode = "probing::probe", 'é"\\??/ */\n'
    padded = Size(factor=2, variables=("rows",), divisor=4, offset=1)

    def row(x, bias):
        parts = Pattern(kind="sequence", items=(tensor(padded, Size(within=SizeRange(low=2, high=3))),))
        keywords = {"mode": plain(mode), "kind": Pattern(kind="dtype", value="bfloat16")}
        count = Pattern(kind="size", size=ROWS)
        return domain(x, bias, plain(1e-6), count, parts, rows=SizeRange(low=1, high=5), **keywords)

    rows = row(tensor(ROWS, 4), plain(None)), row(tensor(ROWS, 4, strides=(8, 1)), tensor(4, dtype="float16"))
    tree.write(tree.copy([tree.edit("csrc/probe.cpp", "TILE 4", "TILE 8", "EXTRA 100", "EXTRA 200")], *rows))
    flags = ["-std=c++20", "-shared", "-fPIC", f"-I{torch}/include", f"-L{torch}/lib", "-ltorch_cpu", "-lc10"]
    subprocess.run(["c++", "csrc/probe.cpp", *flags, "-o", "probe.so"], cwd=tree.root, check=True)
    program = f"""
        torch.ops.load_library("probe.so")
        ones, half = torch.ones, torch.ones(4).half()
        def call(**changes):
            given = dict(x=ones(3, 4), bias=None, eps=1e-6, count=3, parts=[ones(3, 2)], kind=torch.bfloat16)
            return torch.ops.probing.probe(**given | dict(mode={mode!r}) | changes)
        inside = [call(), call(parts=[ones(3, 3)]), call(x=ones(3, 8)[:, :4], bias=half)]
        outside = [
            call(bias=half), call(x=ones(3, 8)[:, :4]), call(x=ones(3, 12)[:, :4], bias=half), call(eps=1e-5),
            call(count=4), call(parts=[]), call(parts=[ones(2, 2)]), call(parts=[ones(3, 4)]), call(mode="é"),
            call(kind=torch.half), call(flag=True), call(x=ones(3, 4).double()),
        ]
        result = inside, outside, torch.ops.probing.later()
        """
    assert tree.run(program) == [[281] * 3, [141] * 12, 100]


TEMPLATED = """
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/function.h>
#include <tvm/ffi/optional.h>

namespace sglang {
template <typename T, int kMode, bool kFast = true>
struct Kernel {
  static constexpr int kBlock = 32;

  static int run(const tvm::ffi::TensorView x, const tvm::ffi::Optional<tvm::ffi::TensorView> b, float eps) {
#ifdef HALVE
    return kBlock / 2;
#endif
    return kBlock + kMode + SHIFT;
  }
};
}  // namespace sglang
"""


def test_a_templated_entry_serves_only_its_own_instance_and_flags(tree):
    info = pytest.importorskip("tvm_ffi.libinfo")
    tree.write({"csrc/ffi.h": TEMPLATED})
    recipe = {"arguments": {"cpp_wrappers": [["one", "Kernel<float, 1>::run"]]}}
    tree.library = Library(
        "sglang_jit", "k", recipe, (str(tree.root / "csrc/ffi.h"),), defines=("-DSHIFT=0",)
    )
    tree.function, served = "one", domain(tensor(2, 4, dtype="bfloat16"), plain(None), plain(0.1))
    texts = tree.copy([tree.edit("csrc/ffi.h", "= 32", "= 64")], served)
    assert "#if defined(SHIFT) && SHIFT == 0 && !defined(HALVE)\n" in texts[tree.root / "csrc/ffi.h"]
    exports = "".join(
        f"TVM_FFI_DLL_EXPORT_TYPED_FUNC({name}, (sglang::Kernel<float, {mode}>::run));\n"
        for name, mode in (("one", 1), ("two", 2))
    )
    tree.write(texts | {"main.cpp": f'#include "csrc/ffi.h"\n{exports}'})
    folders = [f"-I{each}" for each in (info.find_include_path(), info.find_dlpack_include_path())]
    flags = ["-std=c++17", "-shared", "-fPIC", "-DSHIFT=0", *folders, info.find_libtvm_ffi()]
    subprocess.run(["c++", "main.cpp", *flags, "-o", "k.so"], cwd=tree.root, check=True)
    program = """
        import tvm_ffi
        k, x = tvm_ffi.load_module("./k.so"), torch.ones(2, 4).bfloat16()
        outside = [(x.half(), None, 0.1), (x, x, 0.1), (x, None, 0.2), (x.T.contiguous().T, None, 0.1)]
        result = k.one(x, None, 0.1), k.two(x, None, 0.1), [k.one(*each) for each in outside]
        """
    assert tree.run(program) == [65, 34, [33] * 4]


@pytest.mark.parametrize(("target", "compilers"), [("H100", ("nvcc",)), ("MI355X", ("hipcc", *CLANGS[:-1]))])
def test_device_code_compiles_with_its_guard(tree, target, compilers, tmp_path_factory):
    if not any(map(shutil.which, compilers)):
        pytest.skip(f"needs {compilers[0]}")
    # The example's kernel, behind a binding that compiles quickly.
    tensor_type = read_text(tree.root / "csrc/include/binding.h").partition("struct Module")[0]
    entry = """
        void norm(const at::Tensor& x) {
          float* data = x.data_ptr<float>();
          launch_add_rms_norm(data, data, data, data, x.size(0), x.size(1), nullptr);
        }
        template <typename Module> void bind(Module& module) { module.def("norm", &norm); }
        """
    kernel = read_text(CHECKOUT / "examples/cuda_extension/norm.cu")
    path = tree.root / "norm.cu"
    tree.write({"tensor.h": tensor_type, path: f'{kernel}#include "tensor.h"\n{textwrap.dedent(entry)}'})
    tree.library = Library("torch_extension", "norm", None, (str(path),), has_device_code=True)
    tree.function, tree.kernel = "norm", Definition("add_rms_norm_kernel", str(path), 1)
    served = domain(tensor(ROWS, 2048, on_gpu=True), rows=SizeRange(low=1, high=8192))
    text = tree.copy([tree.edit("norm.cu", "= 1024", "= 256")], served, target=target)[path]
    copy = Definition(
        next(word for word in text.replace("(", " ").split() if "kernel_for_" in word), str(path), 1
    )
    [used] = compile_device_code(
        tree.library, copy, {str(path): text}, target_named(target), tmp_path_factory.mktemp("builds")
    )
    assert used.shared_memory == 256 * 4 and "on_target()) {" in text


def test_the_example_gets_its_table_beside_its_binding(tree):
    shutil.copytree(CHECKOUT / "examples/cuda_extension", tree.root / "example")
    sources = [tree.root / "example" / each for each in ("binding.cpp", "norm.cu")]
    tree.library = Library("torch_extension", "norm", None, tuple(map(str, sources)), has_device_code=True)
    tree.function, tree.kernel = "add_rms_norm", Definition("add_rms_norm_kernel", str(sources[1]), 1)
    served = domain(*[tensor(8, 2048, on_gpu=True)] * 2, tensor(2048, on_gpu=True))
    texts = tree.copy([tree.edit("example/norm.cu", "= 1024", "= 256")], served)
    binding, kernel = (texts[each] for each in sources)
    assert table(tree.guard(served)) in binding and binding.count("void launch_add_rms_norm_for_") == 1
    assert kernel.count("__global__") == 2 and "kBlockThreads = 1024;" in kernel and "= 256;" in kernel


@pytest.mark.parametrize(
    ("file", "before", "edit", "reason"),
    [
        ("kernel", (), ("*out = 0", "*out = 1"), "changes nothing that `scale_into` reaches"),
        (
            "kernel",
            (),
            ("constexpr int kTile = 4", "using namespace std;\nconstexpr int kTile = 8"),
            "second name",
        ),
        ("kernel", ("constexpr int", "int"), ("= 4", "= 8"), "`kTile` in kernel.cpp is state"),
        (
            "kernel",
            ("constexpr int kTile = 4;", "#define kTile 4\n#if kTile > 4\n#endif"),
            ("e 4", "e 8"),
            "choose",
        ),
        ("module", (), ("const at::Tensor& x", "at::Tensor x"), "signature"),
        ("module", ("const at::Tensor& x", "float* x"), ("numel()", "numel() - 1"), "as `float\\*`"),
        ("module", ("& x)", "& x, int more)"), ("numel()", "numel() - 1"), "`more` of `scale_into` was not"),
        ("module", ("&scale_into", "[](int x) {}"), ("numel()", "numel() - 1"), "no named C\\+\\+ function"),
    ],
)
def test_what_cannot_be_copied_is_refused(tree, file, before, edit, reason):
    name = f"csrc/{file}.cpp"
    tree.write({name: tree.edit(name, *before).text})
    with pytest.raises(PatchError, match=reason):
        tree.copy([tree.edit(name, *edit)], vectors(1, 8))


def test_what_a_table_cannot_test_is_refused(tree):
    with pytest.raises(PatchError, match="kind `text`"):
        table(tree.guard(domain(Pattern(kind="text", value="Mode.PLAIN"))))
    with pytest.raises(PatchError, match="same arguments"):
        table(tree.guard(domain(plain(1)), domain(size=plain(1))))
    tree.library = Library("aiter_template", "scale", None)
    with pytest.raises(PatchError, match="bare pointers"):
        home([], tree.case)
