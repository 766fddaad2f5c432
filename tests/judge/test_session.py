from pathlib import Path

import pytest

from hyperloom.patches.diff import overlay_with
from hyperloom.runtime.requests import Compile, Compiled, Trial

STORE = "tl.store(out_ptr + offsets, x * factor, offsets < size)"


@pytest.fixture(scope="module")
def recorded(new_project):
    project = new_project()
    project.write(
        "odd.py",
        """
        import threading, torch, triton, triton.language as tl
        from triton.language.extra import libdevice

        @triton.jit
        def tanh_kernel(x_ptr, BLOCK: tl.constexpr):
            places = x_ptr + tl.arange(0, BLOCK)
            tl.store(places, libdevice.j0(tl.load(places)))

        def tanh(x):
            tanh_kernel[(1,)](x, BLOCK=64)

        @triton.jit
        def broken_kernel(x_ptr):
            for i in range(2):
                if i == 1:
                    break
                tl.store(x_ptr + i, 1.0)

        def broken(x):
            broken_kernel[(1,)](x)

        @triton.jit
        def square_kernel(x_ptr, out_ptr, rounds, SIDE: tl.constexpr):
            places = tl.arange(0, SIDE)[:, None] * SIDE + tl.arange(0, SIDE)[None, :]
            total = tl.zeros((SIDE, SIDE), tl.float32)
            other = x_ptr + 256
            for _ in range(rounds):
                total += tl.dot(tl.load(x_ptr + places), tl.load(other + places))
                x_ptr, other = x_ptr + 256, other + 256
            tl.store(out_ptr + places, total)

        @triton.jit
        def gather_kernel(x_ptr, rows_ptr, out_ptr):
            row = tl.load(rows_ptr)
            tl.store(out_ptr, tl.load(x_ptr + row, row >= 0, 0.0) * (row + 1))

        @triton.jit
        def double_kernel(x_ptr, unused_stride):
            tl.assume(unused_stride > 0)
            tl.store(x_ptr, tl.load(x_ptr) * 2)

        @triton.jit
        def logged_kernel(x_ptr):
            tl.store(x_ptr, tl.load(x_ptr) + 1)

        def logged(x):
            if "logger" not in [each.name for each in threading.enumerate()]:
                threading.Thread(target=threading.Event().wait, name="logger", daemon=True).start()
            logged_kernel[(1,)](x)

        def double(x):
            double_kernel[(1,)](x, 0)

        def gather(x, rows):
            gather_kernel[(1,)](x, rows, out := x.new_empty(1))
            return out

        def square(x):
            square_kernel[(1,)](x, out := torch.ones_like(x), 2, SIDE=16, num_warps=4)
            return out
        """,
    )
    program = """
        from odd import *
        scale(torch.randn(200))
        for rows in ([8, 1, 2], [4, 0, 7]):
            accumulate(torch.randn(9, 80)[:, :70], torch.randn(3, 80)[:, :70], torch.tensor(rows))
        gather(torch.randn(4), torch.tensor([-1])), double(torch.randn(1)), logged(torch.randn(1))
        tanh(torch.randn(64)), broken(torch.zeros(2)), square(torch.randn(48, 16).half())
    """
    kernels = ["scale", "accumulate", "gather", "double", "logged", "tanh", "broken", "square"]
    with project.record(program, *(f"{each}_kernel" for each in kernels)) as recorded:
        yield recorded


def confirm(recorded, kernel, *replacements, file="kernels.py"):
    return recorded.judge(kernel).confirm(recorded.project.variant(*replacements, file=file))


def test_a_correct_variant_is_checked_and_has_no_speedup(recorded):
    verdict = confirm(recorded, "scale_kernel", "BLOCK = 64", "BLOCK = 128")
    assert (verdict.decision, verdict.checked, verdict.speedup) == ("unmeasured", True, None)
    assert not any("MB more" in each for each in verdict.remarks)


def test_the_memory_that_a_variant_adds_is_named(recorded):
    scratch = "BLOCK = 128\n    torch.empty(750_000, dtype=torch.float32)"
    verdict = confirm(recorded, "scale_kernel", "BLOCK = 64", scratch)
    assert verdict.decision == "unmeasured" and "create up to 3 MB more" in "".join(verdict.remarks)


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        (
            "x * factor, offsets < size",
            "x * factor, offsets < size - 1",
            "differs in 1 of 200 elements; at [199]",
        ),
        ("x * factor,", "x * factor * 1.001,", "the result differs"),
        ("BLOCK=BLOCK)\n    return out", "BLOCK=BLOCK)\n    return out.double()", "torch.float64"),
        ("BLOCK=BLOCK)\n    return out", "BLOCK=BLOCK)\n    return out[None]", "[1, 200]"),
        ("BLOCK=BLOCK)\n    return out", "BLOCK=BLOCK)\n    return (out,)", "a tuple of 1"),
        (STORE, STORE + "\n    tl.store(x_ptr, 0.0)", "which the original leaves as it was"),
    ],
)
def test_a_wrong_variant_is_refused_with_the_place(recorded, old, new, reason):
    verdict = confirm(recorded, "scale_kernel", old, new)
    assert verdict.decision == "wrong" and reason in verdict.detail


def test_arguments_written_in_place_are_compared(recorded):
    skipped = confirm(recorded, "accumulate_kernel", "columns < width) + x,", "columns < width),")
    assert skipped.decision == "wrong" and "tensor argument 1 differs" in skipped.detail
    spilled = confirm(recorded, "accumulate_kernel", "+ x, columns < width)", "+ x, columns < width + 2)")
    assert spilled.decision == "wrong" and "beside its tensor arguments" in spilled.detail


def test_only_a_false_assumption_that_the_variant_adds_counts_against_it(recorded):
    assert confirm(recorded, "double_kernel", "x_ptr) * 2", "x_ptr) * 2.0", file="odd.py").checked
    added = "unused_stride > 0)\n    tl.assume(unused_stride == 7)"
    verdict = confirm(recorded, "double_kernel", "unused_stride > 0)", added, file="odd.py")
    assert verdict.decision == "wrong" and "`tl.assume(unused_stride == 7)`" in verdict.detail


def test_only_a_thread_that_the_variant_adds_counts_against_it(recorded):
    judge, old = recorded.judge("logged_kernel"), "logged_kernel[(1,)](x)"

    def adding(statement):
        return judge.confirm(recorded.project.variant(old, f"{old}; {statement}", file="odd.py"))

    verdict = adding("threading.Thread(target=threading.Event().wait, name='late', daemon=True).start()")
    assert verdict.decision == "wrong" and "leaves a thread running (late)" in verdict.detail
    # This ends the process that compiled the original, so the next variant is the first that a new one meets.
    assert "which the judge relies on" in adding("torch.cuda.synchronize = print").detail
    assert adding("x.add_(0)").checked


def test_a_process_that_only_compiles_triton_leaves_torch_compile_out(recorded):
    old, [case] = "logged_kernel[(1,)](x)", recorded.capture.recordings["logged_kernel"].cases
    new = f"torch.compile(lambda x: x + 1, backend=lambda *_: 1 / 0)(x); {old}"
    overlay = overlay_with(recorded.project.variant(old, new, file="odd.py"))
    with recorded.workers.compiler() as worker:
        assert len(worker.ask(Compile(case, overlay, Trial()), Compiled, 120).launches) == 1


def test_a_guard_that_is_false_on_the_cases_proves_nothing_unless_forced(recorded):
    guarded = """BLOCK = 64
    if size > 10**12:
        BLOCK = 32
    elif size > 10**11:
        BLOCK, size = 128, 9"""
    variant, judge = recorded.project.variant("BLOCK = 64", guarded), recorded.judge("scale_kernel")
    verdict = judge.confirm(variant)
    assert (verdict.decision, verdict.checked, verdict.untouched) == ("inconclusive", False, True)
    preset = judge.recording.model_copy(update={"small_cases": recorded.cases("scale_kernel")})
    assert recorded.judge_of(preset, judge.baseline).confirm(variant).decision == "wrong"


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("import time; time.sleep(1000)", "takes over"),
        ("import ctypes; ctypes.string_at(0)", "SIGSEGV"),
        ("raise SystemExit(0)", "exited without an answer"),
        ("BLOCK = 48", "power of 2"),
        ("BLOCK = (", "SyntaxError"),
    ],
)
def test_the_judge_survives_a_variant_that_hangs_or_crashes(recorded, code, reason):
    judge = recorded.judge("scale_kernel")
    recorded.settings = recorded.settings.model_copy(update={"patience_s": 3})
    [attempt] = recorded.judge("scale_kernel").rank(
        [recorded.project.variant("BLOCK = 64", code)], judge.baseline.cases
    )
    recorded.settings = recorded.settings.model_copy(update={"patience_s": 60})
    assert attempt.rank is None and reason in attempt.detail
    assert judge.confirm(recorded.project.variant("BLOCK = 64", "BLOCK = 128")).checked


@pytest.mark.parametrize(
    ("launch", "reason"),
    [("SIDE=128, num_warps=1", "spills"), ("SIDE=128, num_warps=8, num_stages=5", "LDS")],
)
def test_a_variant_that_does_not_fit_the_target_is_dropped(recorded, launch, reason):
    judge = recorded.judge("square_kernel")
    variant = recorded.project.variant("SIDE=16, num_warps=4", launch, file="odd.py")
    [attempt] = judge.rank([variant], judge.baseline.cases)
    assert attempt.outcome == "dropped" and reason in attempt.detail


def test_an_original_that_does_not_compile_is_reported_as_that(recorded):
    verdict = recorded.baseline("broken_kernel")
    assert verdict.decision == "failed" and "The original does not compile for gfx950" in verdict.detail


def test_what_the_interpreter_cannot_run_is_not_checked(recorded):
    verdict = confirm(recorded, "tanh_kernel", "BLOCK=64", "BLOCK=32", file="odd.py")
    assert not verdict.checked and "not checked: the interpreter cannot run the original" in verdict.detail
    assert any("cannot run tanh_kernel" in warning for warning in recorded.capture.warnings)


def test_a_case_on_which_zeros_would_pass_is_inconclusive(recorded):
    verdict = confirm(recorded, "gather_kernel", "+ 1)", "+ 2)", file="odd.py")
    assert verdict.decision == "inconclusive" and "zeros would pass" in verdict.detail


def test_a_held_back_call_is_judged(recorded):
    verdict = confirm(
        recorded, "accumulate_kernel", "rows_ptr + tl.program_id(0)) *", "rows_ptr + tl.program_id(0)) % 8 *"
    )
    assert verdict.decision == "wrong" and "a held-back call" in verdict.detail
    assert "its results are not the original's" in verdict.detail and "it is" not in verdict.detail


def test_generated_code_sees_no_api_key(recorded, monkeypatch):
    for name in ("OPENAI_API_KEY", "HF_TOKEN", "TOKENIZERS_PARALLELISM"):
        monkeypatch.setenv(name, "planted-value")
    leak = "import os; raise KeyError([name for name in os.environ if os.environ[name] == 'planted-value'])"
    with recorded.again() as fresh:
        assert "['TOKENIZERS_PARALLELISM']" in confirm(fresh, "scale_kernel", "BLOCK = 64", leak).detail


def test_a_variant_is_held_to_a_memory_limit_and_its_daemons_die(recorded, tmp_path):
    greedy = f"""import subprocess, time
    daemon = subprocess.run("setsid sleep 600 >/dev/null & echo $!", shell=True, stdout=subprocess.PIPE)
    open({str(tmp_path / "pid")!r}, "wb").write(daemon.stdout.strip())
    hoard = b"x" * (1200 << 20), time.sleep(60)"""
    with recorded.again(worker_memory_mb=1024) as fresh:
        verdict = confirm(fresh, "scale_kernel", "BLOCK = 64", greedy)
    assert verdict.decision == "failed" and "more than 1.0 GiB" in verdict.detail
    assert not Path("/proc", (tmp_path / "pid").read_text()).exists()


ATTENTION = """
    import torch, triton, triton.language as tl

    @triton.jit
    def attend_kernel(q_ptr, k_ptr, out_ptr, KEYS: tl.constexpr):
        side = tl.arange(0, 16)
        q = tl.load(q_ptr + side[:, None] * 16 + side[None, :])
        top, total = tl.full([16], -1e9, tl.float32), tl.zeros([16, 16], tl.float32)
        for start in range(0, 64, KEYS):
            k = tl.load(k_ptr + (start + tl.arange(0, KEYS))[:, None] * 16 + side[None, :])
            scores = tl.dot(q, k.T) / 4
            last, top = top, tl.maximum(top, tl.max(scores, 1))
            weights = tl.exp(scores - top[:, None]).to(k.dtype)
            total = total * tl.exp(last - top)[:, None] + tl.dot(weights, k)
        tl.store(out_ptr + side[:, None] * 16 + side[None, :], total)

    def attend(q, k, out):
        attend_kernel[(1,)](q, k, out, KEYS=32)
"""


def test_retiled_attention_passes_in_fp32_and_into_an_output_that_held_the_answer(project):
    project.write("attention.py", ATTENTION)
    program = """
        from attention import attend
        q, k, out = torch.randn(16, 16).bfloat16(), torch.randn(64, 16).bfloat16(), torch.empty(16, 16)
        attend(q, k, out), attend(q, k, out)
    """
    with project.record(program, "attend_kernel") as fresh:
        honest = confirm(fresh, "attend_kernel", "KEYS=32", "KEYS=16", file="attention.py")
        biased = confirm(fresh, "attend_kernel", ", total)", ", total * 1.01)", file="attention.py")
    assert (honest.decision, honest.checked, biased.decision) == ("unmeasured", True, "wrong")
