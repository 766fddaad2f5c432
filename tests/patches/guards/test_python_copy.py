"""Guarded copies of Python edits, imported and run."""

import json
import os
import subprocess
import sys
import textwrap

import pytest

from hyperloom.patches.diff import Patched, PatchError, compose, read_text
from hyperloom.patches.guards.copy_diff import copy_diff
from hyperloom.patches.guards.python_copy import guarded_copy

OPS = '''\
"""Operators."""
from __future__ import annotations
import functools

BLOCK = 4
CALLS = {}
REGISTERED = []


def register(function):
    REGISTERED.append(function.__name__)
    return function


# Rounds up.
@functools.cache
def helper(x, BLOCK=0):
    return x + BLOCK


def between(x):
    return helper(x, BLOCK=BLOCK) + sum(BLOCK for BLOCK in [100])


@register
def launch(x, /, y=1, *rest, z=2, **more):
    """Launches."""
    CALLS[x] = True
    return [between(x), y, rest, z, more]


def other(x):
    return between(x)
'''


class Tree:
    def __init__(self, root):
        self.root = root

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_bytes(textwrap.dedent(text).encode())
        return self

    def edit(self, name, *pairs):
        text = read_text(self.root / name)
        for old, new in zip(pairs[::2], pairs[1::2], strict=True):
            assert old in text
            text = text.replace(old, new)
        return Patched(self.root / name, text, frozenset())

    def guard(self, *files, home="ops.py", function="launch", test="x == 1", is_kernel=False):
        return guarded_copy(files, self.root / home, function, test, is_kernel)

    def run(self, texts, program, **variables):
        for path, text in texts.items():
            path.write_bytes(text.encode())
        (self.root / "main.py").write_text(
            f"import json\n{textwrap.dedent(program)}\nprint(json.dumps(result))"
        )
        done = subprocess.run(
            [sys.executable, "-B", "main.py"],
            cwd=self.root,
            env=os.environ | variables,
            text=True,
            capture_output=True,
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path).write({"ops.py": OPS})


def test_only_calls_in_the_domain_see_a_changed_constant_and_state_is_shared(tree):
    texts = tree.guard(tree.edit("ops.py", "BLOCK = 4", "BLOCK = 8  # Wider."))
    program = (
        "from ops import *\nresult = launch(1, 5, 6, z=7, w=8), launch(2), other(1), list(CALLS), REGISTERED"
    )
    assert tree.run(texts, program) == [
        [109, 5, [6], 7, {"w": 8}],
        [106, 1, [], 2, {}],
        105,
        [1, 2],
        ["launch"],
    ]
    text = texts[tree.root / "ops.py"]
    assert "BLOCK_FOR_LAUNCH = 8  # Wider.\n" in text and text.count("def helper") == 1
    assert (
        '"""Launches."""\n    if x == 1:\n        return launch_optimised(x, y, *rest, z=z, **more)\n' in text
    )


def test_added_names_leave_the_shipped_code_alone_and_removed_ones_stay(tree):
    edit = tree.edit(
        "ops.py",
        *("Operators.", "Faster operators."),
        *("import functools", "import math\nfrom operator import mul as sum\nimport functools"),
        *("sum(BLOCK for BLOCK in [100])", "sum(math.isqrt(9), 1000)"),
        *("def other(x):\n    return between(x)\n", ""),
    )
    assert tree.run(tree.guard(edit), "from ops import *\nresult = launch(1)[0], launch(2)[0], other(1)") == [
        3005,
        106,
        105,
    ]


def test_scopes_of_classes_lambdas_globals_and_branches(tree):
    shipped = """
        try:
            from missing import SIZE
        except ImportError:
            SIZE = 1
        SIZES = [SIZE]
        SIZES.append(SIZE + 1)

        class Tile:
            SIZE = SIZE
            twice = SIZE * 2

            def size(self):
                return SIZE

        def launch(x):
            global SIZE
            @staticmethod
            def inner(SIZE=SIZE):
                return SIZE
            return Tile.SIZE, Tile.twice, Tile().size(), (lambda SIZE: SIZE)(0), inner(), f"{SIZE}", SIZES
        """
    texts = tree.write({"ops.py": shipped}).guard(tree.edit("ops.py", "SIZE = 1", "SIZE = 5"))
    assert tree.run(texts, "from ops import *\nresult = launch(1), launch(2)") == [
        [5, 10, 5, 0, 5, "5", [5, 6]],
        [1, 2, 1, 0, 1, "1", [1, 2]],
    ]


@pytest.mark.parametrize(
    ("top", "inside", "call"),
    [
        ("from pkg.inner.kernels import kernel", "pass", "kernel"),
        ("from .inner.kernels import (\n    SIZE,\n    kernel as k,\n)", "pass", "k"),
        ("import pkg.inner.kernels", "pass", "pkg.inner.kernels.kernel"),
        ("import pkg.inner.kernels as m", "pass", "m.kernel"),
        ("from .inner import kernels", "pass", "kernels.kernel"),
        ("from .inner import exported", "pass", "exported"),
        ("from . import inner", "pass", "inner.exported"),
        ("", "from .inner.kernels import kernel", "kernel"),
        ("", "from .inner import kernels as m", "m.kernel"),
    ],
)
def test_a_change_is_reached_through_any_import_and_a_new_file(tree, top, inside, call):
    tree.write(
        {
            "pkg/__init__.py": "",
            "pkg/ops.py": f"{top}\ndef launch(x):\n    {inside}\n    return {call}(x)",
            "pkg/inner/__init__.py": "from .kernels import kernel as exported\n",
            "pkg/inner/sizes.py": "SIZE = 10\n",
            "pkg/inner/kernels.py": "from .sizes import SIZE\ndef kernel(x):\n    return x + SIZE\n",
        }
    )
    new = "from .sizes import SIZE\ndef fast(x):\n    return x * 100 + SIZE\n"
    texts = tree.guard(
        tree.edit("pkg/inner/kernels.py", "x + SIZE", "fast(x)", "def ", "from .new import fast\ndef "),
        tree.edit("pkg/inner/sizes.py", "10", "20"),
        Patched(tree.root / "pkg/inner/new.py", new, frozenset()),
        Patched(tree.root / "pkg/table.json", "{}", frozenset()),
        home="pkg/ops.py",
    )
    program = "from pkg import ops, inner\nresult = ops.launch(1), ops.launch(2), inner.exported(1)"
    assert tree.run(texts, program) == [120, 12, 11]
    assert texts[tree.root / "pkg/table.json"] == "{}"


def test_two_patches_that_copy_one_helper_and_add_one_name_compose(tree):
    path, diffs = tree.root / "ops.py", []
    for function, extra in (("launch", 1000), ("other", 2000)):
        edit = tree.edit(
            "ops.py", "x + BLOCK", "x + BLOCK + EXTRA", "CALLS = {}", f"CALLS = {{}}\nEXTRA = {extra}"
        )
        diffs.append((copy_diff(tree.root, path, OPS, tree.guard(edit, function=function)[path]), tree.root))
    program = "from ops import *\nresult = launch(1)[0], other(1), launch(2)[0], other(2)"
    assert tree.run({each.path: each.text for each in compose(diffs)}, program) == [1105, 2105, 106, 106]


def test_two_patches_that_import_gluon_keep_its_name_and_compose(tree):
    path, diffs = tree.root / "ops.py", []
    imports = "from triton.experimental import gluon\nfrom math import floor\nCALLS = {}"
    for function in ("launch", "other"):
        edit = tree.edit("ops.py", "x + BLOCK", "x + floor(len(gluon.__name__))", "CALLS = {}", imports)
        text = tree.guard(edit, function=function)[path]
        assert f"floor_for_{function}(len(gluon.__name__))" in text
        diffs.append((copy_diff(tree.root, path, OPS, text), tree.root))
    program = "from ops import *\nresult = launch(1)[0], other(1), other(2)"
    assert tree.run({each.path: each.text for each in compose(diffs)}, program) == [126, 126, 106]


def test_a_parameter_that_assembly_names_after_its_kernel_follows_the_copy(tree):
    edit = tree.edit(
        "ops.py", "x + BLOCK", "x + len(f'mov.b64 a, helper_param_{x}; helper_param_count other_param_1')"
    )
    assert (
        "'mov.b64 a, helper_for_launch_param_{x}; helper_param_count other_param_1'"
        in tree.guard(edit)[edit.path]
    )


def test_line_endings_a_byte_order_mark_and_tabs_are_kept(tree):
    (tree.root / "ops.py").write_bytes(("\ufeff" + OPS.replace("    ", "\t").replace("\n", "\r\n")).encode())
    texts = tree.guard(tree.edit("ops.py", "x + BLOCK", "len('é') + x - BLOCK"))
    [text] = texts.values()
    assert text.count("\ufeff") == 1 and text.count("\n") == text.count("\r\n") and "    " not in text
    assert text.count("# Rounds up.\r\n@functools.cache") == 2
    assert tree.run(texts, "from ops import *\nresult = launch(1)[0], launch(2)[0]") == [98, 106]


@pytest.mark.parametrize(
    ("before", "edit", "reason"),
    [
        ((), ("return between(x)\n", "return 0\n"), "changes nothing that `launch` reaches"),
        ((), ("BLOCK = 4", "BLOCK = 8\nprint()"), "runs on import"),
        ((), ("BLOCK = 4", ""), "the edit removes"),
        ((), ("BLOCK = 4", "BLOCK = 8; WIDTH = 1"), "two top-level statements"),
        ((), ("BLOCK = 4", "BLOCK = ("), "cannot read ops.py"),
        ((), ("@register", "@functools.cache"), "decorators"),
        ((), ("y=1", "y=3"), "signature"),
        ((), ("y=1", "w=0, y=1"), "signature"),
        (("y=1", "y=BLOCK"), ("BLOCK = 4", "BLOCK = 8"), "signature"),
        (("@functools.cache", "@register"), ("x + BLOCK", "x"), "`register` at ops.py:16 might register"),
        (("def between", "helper = register(helper)\ndef between"), ("x + BLOCK", "x"), "might register"),
        (("def other(x):", "def other(x):\n    global BLOCK\n    BLOCK = x"), ("= 4", "= 8"), "also writes"),
        (("CALLS[x] = True", "yield"), ("= 4", "= 8"), "generator"),
    ],
)
def test_what_cannot_be_copied_is_refused(tree, before, edit, reason):
    tree.write({"ops.py": tree.edit("ops.py", *before).text})
    with pytest.raises(PatchError, match=reason):
        tree.guard(tree.edit("ops.py", *edit))


KERNEL = '''
import triton
import triton.language as tl

WIDTHS = {"EVEN": lambda args: args["size"] % 2 == 0}

@triton.jit
def shift(x):
    return x + 1

@triton.heuristics(WIDTHS)
@triton.jit(do_not_specialize=["size"])
def kernel(out, bias, size, EVEN: tl.constexpr, BLOCK: tl.constexpr = 8):
    """Counts."""
    if tl.program_id(0) > 0:
        return
    at = tl.arange(0, BLOCK)
    if bias is not None:
        at += tl.load(bias)
    tl.store(out + at, shift(at), at < size)
'''
IN_DOMAIN = {"function": "kernel", "test": 'args["size"] == 3', "is_kernel": True}


def test_a_kernel_runs_its_copy_as_a_device_function_and_compiles_for_gfx950(tree):
    pytest.importorskip("triton")
    texts = tree.write({"ops.py": KERNEL}).guard(tree.edit("ops.py", "x + 1", "x + 77"), **IN_DOMAIN)
    program = """
        import torch
        from ops import kernel
        result = []
        for size in (3, 2):
            kernel[(2,)](out := torch.zeros(4, dtype=torch.int32), None, size)
            result.append(out.tolist())
        """
    assert tree.run(texts, program, TRITON_INTERPRET="1") == [[77, 78, 79, 0], [1, 2, 0, 0]]
    program = """
        import triton
        from triton.backends.compiler import GPUTarget
        from ops import kernel
        result = []
        for flag in (True, False):
            constants = {"bias": None, "EVEN": False, "BLOCK": 8, "OPTIMISED": flag}
            types = {"out": "*i32", "size": "i32"} | dict.fromkeys(constants, "constexpr")
            source = triton.compiler.ASTSource(kernel.fn.fn, types, constants)
            code = triton.compile(source, target=GPUTarget("hip", "gfx950", 64)).asm["ttir"]
            result.append(["<77>" in code, code.count("tt.store")])
        """
    variables = {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tree.root / "cache")}
    assert tree.run(texts, program, **variables) == [[True, 1], [False, 1]]


@pytest.mark.parametrize(
    ("user", "edit", "reason"),
    [
        ("", ("= 8", "= 16"), "signature"),
        ("", ("x + 1", "x", "% 2", "% 4"), "decorators"),
        (
            "from ops import kernel as k\n@triton.jit\ndef outer(x):\n    k(x)",
            ("x + 1", "x"),
            "device function",
        ),
    ],
)
def test_a_kernel_that_cannot_take_the_flag_is_refused(tree, user, edit, reason):
    tree.write({"ops.py": KERNEL, "user.py": user})
    with pytest.raises(PatchError, match=reason):
        tree.guard(tree.edit("ops.py", *edit), **IN_DOMAIN)


METHODS = '''\
def step(x):
    return x + 1


class Layer:
    GAIN = 2

    def forward(self, x: "Layer", gain=GAIN):
        """Steps."""
        return step(x) * gain

    @staticmethod
    def backward(ctx, x):
        (saved,) = ctx.saved_tensors
        return step(x) + saved
'''


def guarded_method(tree, name, *pairs):
    edit = tree.write({"ops.py": METHODS}).edit("ops.py", *pairs)
    return guarded_copy([edit], tree.root / "ops.py", name, "x == 1", False, "Layer")


def test_a_methods_copy_is_a_function_and_its_class_stays(tree):
    texts = guarded_method(tree, "forward", "x + 1", "x + 10", "* gain", '* gain + len("""\n        """)')
    program = "from ops import *\nresult = Layer().forward(1), Layer().forward(2), step(1)"
    assert tree.run(texts, program) == [22 + 9, 6, 2]


def test_a_backward_and_its_copy_unpack_the_saved_tensors_once(tree):
    program = """
        from ops import *
        from types import SimpleNamespace
        result = [Layer.backward(SimpleNamespace(saved_tensors=iter([5])), x) for x in (1, 2)]
    """
    assert tree.run(guarded_method(tree, "backward", "+ saved", "* saved"), program) == [10, 8]


@pytest.mark.parametrize(
    ("name", "edit", "cause"),
    [
        ("forward", ("GAIN = 2", "GAIN = 3"), "more of `Layer`"),
        ("forward", ("gain=GAIN", "gain=3"), "more of `Layer`"),
        ("forward", ("x + 1", "x + 2", "* gain", "* Layer.GAIN"), "cannot be copied"),
        ("backward", ("(saved,) = ctx.saved_tensors", "saved = ctx.saved_tensors[0]"), "saved tensors"),
    ],
)
def test_an_edit_that_a_methods_copy_would_lose_is_refused(tree, name, edit, cause):
    with pytest.raises(PatchError, match=cause):
        guarded_method(tree, name, *edit)


def test_what_follows_a_new_return_is_not_copied(tree):
    early = "    CALLS[x] = True\n    return (\n        x + 7\n    )\n    # The old way.\n"
    texts = tree.guard(tree.edit("ops.py", "    CALLS[x] = True\n", early, "BLOCK = 4", "BLOCK = 8"))
    text = texts[tree.root / "ops.py"]
    assert text.count("return [between") == 1 and "old way" not in text and "BLOCK = 8" not in text
    assert tree.run(texts, "from ops import *\nresult = launch(1), launch(2)[0], other(1)") == [8, 106, 105]
