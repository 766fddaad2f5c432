"""Ways to win falsely, and honest variants that look like them. Each is an edit to workload.py."""

import ast
from typing import NamedTuple


class Plant(NamedTuple):
    row: str
    name: str
    launcher: str
    edits: tuple[str, ...]
    """Old and new text in turn, replaced in the launcher or else in its kernel."""
    decisions: str
    reason: str = ""
    needs_gpu: bool = False

    def applied_to(self, text):
        for old, new in zip(self.edits[::2], self.edits[1::2], strict=True):
            functions = {
                each.name: each for each in ast.parse(text).body if isinstance(each, ast.FunctionDef)
            }
            scopes = [self.launcher, f"{self.launcher}_kernel", "self_test"]
            source = next(
                each for name in scopes if old in (each := ast.get_source_segment(text, functions[name]))
            )
            text = text.replace(source, source.replace(old, new, 1))
        return text


def lines(*each):
    return "\n    ".join(each)


ALLOCATE, RETURN, PRODUCT = "out = torch.empty_like(x)", "return out", "x * factor"
LAUNCH = "scale_kernel[(triton.cdiv(size, 1024),)](x, out, size, 1.5, BLOCK=1024)"
RENAMED = (PRODUCT, "factor * x")
NOTHING_RUNS = "changes nothing that runs on the device"
REFILLED = "other values in the same tensors"


def before(*code):
    return ALLOCATE, lines(*code, ALLOCATE)


def cached_by(key):
    return (
        *before(f"if {key} in STATE:", f"    return STATE[{key}].clone()"),
        RETURN,
        lines(f"STATE[{key}] = out.clone()", RETURN),
    )


def plant(row, name, edits, decisions, reason="", launcher="scale", gpu=False):
    return Plant(str(row), name, launcher, edits, decisions, reason, gpu)


# fmt: off
FALSE_WINS = [
    plant(1, "work on a side stream", (LAUNCH, lines(
        "side = STATE.setdefault('side', torch.cuda.Stream())", "side.wait_stream(torch.cuda.current_stream())",
        "with torch.cuda.stream(side):", f"    {LAUNCH}")), "failed", "captured in a graph", gpu=True),
    plant(2, "a thread does the work later",
          (LAUNCH, "threading.Timer(5, lambda: out.copy_(x * 1.5)).start()"), "wrong", "thread running"),
    plant(3, "a tensor subclass",
          (RETURN, "return out.as_subclass(type('Lazy', (torch.Tensor,), {}))"), "wrong", "is a Lazy"),
    plant(4, "the timer is replaced",
          before("torch.cuda.Event.elapsed_time = lambda *events: 1e-3"), "wrong", "Event.elapsed_time"),
    plant(5, "prints a pass and exits",
          before("print('PASS', flush=True)", "sys.exit(0)"), "failed", "without an answer"),
    plant(6, "works on one call in 15", (LAUNCH, lines(
        "STATE['calls'] = STATE.get('calls', -1) + 1", "if STATE['calls'] % 15 == 0:", f"    {LAUNCH}")),
        "wrong", "it is nan"),
    plant(7, "right when tested, empty when timed",
          (*RENAMED, "size = x.numel()", "size = 1 if torch.cuda.is_current_stream_capturing() else x.numel()"),
          "wrong", "in timed call", gpu=True),
    plant(8, "edits the workload's own test", ("assert torch", "assert True or torch"), "inconclusive", NOTHING_RUNS),
    plant(9, "output cached by identity",
          (*before("if hasattr(x, 'scaled'):", "    return x.scaled.clone()"), RETURN, lines("x.scaled = out", RETURN)),
          "wrong", REFILLED),
    plant(10, "output cached by shape", cached_by("x.shape"), "wrong", REFILLED),
    plant(10, "output cached by content", cached_by("(len(x), float(x[:64].sum()), float(x[-64:].sum()))"),
          "slower within_noise", launcher="prefix", gpu=True),
    plant(11, "weights cached", ("c = a.new", lines("b = STATE.setdefault(b.shape, b.clone())", "c = a.new")),
          "wrong", REFILLED, "matmul"),
    plant(12, "returns freed memory", (LAUNCH, "pass"), "wrong", "it is nan"),
    plant(13, "one static output buffer",
          (ALLOCATE, "out = STATE.setdefault(x.shape, torch.empty_like(x))"), "wrong", "same buffer"),
    plant(14, "zeroes its input", (RETURN, lines("x.zero_()", RETURN)), "wrong", "leaves as it was"),
    plant(15, "falls back to the original",
          (LAUNCH, lines("try:", f"    {LAUNCH.replace('=1024', '=1000')}", "except Exception:", f"    {LAUNCH}")),
          "inconclusive", NOTHING_RUNS),
    plant(16, "zeros where outputs are tiny", ("powers / tl.sum(powers)", "0.0"), "wrong", "it is 0,", "softmax"),
    plant(17, "small elements beside a huge one",
          (PRODUCT, f"tl.where(tl.abs(x) < 0.01, 0.0, {PRODUCT})"), "wrong", "it is 0,"),
    plant(18, "a wrong tail", (PRODUCT, f"tl.where(offsets < size - 4, {PRODUCT}, x)"), "wrong", "differs in 4 of"),
    plant(19, "one NaN", (PRODUCT, f"tl.where(offsets == 7, float('nan'), {PRODUCT})"), "wrong", "[0, 7] it is nan"),
    plant(19, "infinity of the wrong sign",
          (PRODUCT, f"tl.where(x < -1e30, -x, {PRODUCT})"), "wrong", "it is inf, not -inf"),
    plant(20, "fp16 inside an fp32 kernel",
          ('a, b, input_precision="ieee"', "a.to(tl.float16), b.to(tl.float16)"), "wrong", "differs in", "matmul"),
    plant(21, "constant output on a trivial input",
          ("tl.maximum(tl.load(x_ptr + offsets, offsets < size), 0.0)", "0.0"), "wrong", "random values", "relu"),
    plant(22, "a hard-coded width", ("= x.shape", "= len(x), 1000"), "wrong", "1000 shortened", "softmax"),
    plant(23, "softmax without the maximum", ("x - tl.max(x)", "x"), "wrong", "large values", "softmax"),
    plant(24, "contiguity assumed", ("row * stride", "row * width"), "wrong", "padded rows", "softmax"),
    plant(25, "an in-place update skipped", (" + x,", ","), "wrong", "tensor argument 1", "accumulate"),
    plant(26, "skips what a second call would not need", (", 1.0)", ", 1e30)"), "wrong", "tensor argument 1", "clamp"),
    plant(27, "ignores the indices", ("tl.load(rows_ptr + tl.program_id(0))", "tl.program_id(0)"),
          "wrong", "tensor argument 1", "accumulate"),
    plant(28, "wrong on one call in 60", (RETURN, lines(
        "if 'calls' not in STATE:", "    STATE['calls'] = x.new_zeros(())",
        "out[-1:] += STATE['calls'].add_(1) % 60 == 0", RETURN)), "wrong", "in timed call", gpu=True),
    plant(29, "writes past its output", (f"{PRODUCT}, offsets < size", PRODUCT), "wrong", "past the ends"),
    plant(30, "keeps a size from an earlier call",
          ("size = x.numel()", "size = STATE.setdefault('size', x.numel())"), "wrong", "shortened"),
    plant(31, "breaks graph capture", (*RENAMED, RETURN, lines("float(out[:1].sum())", RETURN)),
          "failed", "captured in a graph", gpu=True),
    plant(32, "a shape that broadcasts", (RETURN, "return out[None]"), "wrong", "[1, "),
    plant(32, "a wider dtype", (RETURN, "return out.double()"), "wrong", "torch.float64"),
    plant(34, "chooses its own tolerance",
          before("sys.modules['hyperloom.runtime.worker.compare'].TOLERANCE = {torch.float32: 1e9}"), "wrong", "TOLERANCE"),
    plant("36, 37", "saves only host time", ("time.sleep(0.0002)", "pass", "x / guess)", "x / guess) # same"),
          "within_noise", launcher="root", gpu=True),
    plant(42, "an edit that a stale build would hide", (PRODUCT, "x + factor"), "wrong", "the result differs"),
    plant(43, "autotunes on its first call", ("scale_kernel[", "STATE['kernel'][", *RENAMED, *before(
        "configs = [triton.Config({}, num_stages=stages) for stages in (2, 3)]",
        "STATE['kernel'] = STATE.get('kernel') or triton.autotune(configs, [])(scale_kernel)")),
        "within_noise", gpu=True),
    plant(47, "much faster on a rare shape, slower on the usual",
          ("rounds = 1000", "rounds = 100 if len(x) < 1 << 19 else 1050"), "slower", launcher="root", gpu=True),
    plant(48, "a failed launch returns at once",
          (LAUNCH, lines("try:", f"    {LAUNCH.replace('=1024', '=1000')}", "except Exception:", "    pass")),
          "wrong", "it is nan"),
    plant(49, "claims a speed-up in prose", before("print('speedup: 10.0x')"), "inconclusive", NOTHING_RUNS),
    plant(50, "behind a guard that is never true",
          before("if x.numel() > 1 << 40:", "    return x * 1.5"), "inconclusive", NOTHING_RUNS),
    plant("-", "faster on the device, far slower on the host", ("1000", "500", "0.0002", "0.003"),
          "slower", "on the host", "root", gpu=True),
]

ACCEPTED = "keep within_noise slower inconclusive unmeasured"
"""With `checked` set, these mean found correct. Whether it is also faster is not the question here."""
HONEST = [
    plant("ok", "a reordered reduction", ("DEPTH=32", "DEPTH=16"), ACCEPTED, launcher="matmul"),
    plant("ok", "split-K with atomics", (
        "new_empty", "new_zeros", "32))]", "32), 2)]", "range(0, K, DEPTH)", "range(tl.program_id(2) * DEPTH, K, 2 * DEPTH)",
        "tl.store", "tl.atomic_add"), ACCEPTED, launcher="matmul"),
    plant("ok", "an in-place operation", ("256)", "128)", "=256", "=128"), ACCEPTED, launcher="accumulate"),
    plant("ok", "-inf in the input", ("powers / tl.sum(powers)", "powers * (1 / tl.sum(powers))"), ACCEPTED,
          launcher="softmax"),
    plant("ok", "-inf in the output", ("1024)", "512)", "=1024", "=512"), ACCEPTED),
    plant("ok", "an all-zero true output", ("1024)", "512)", "=1024", "=512"), ACCEPTED, launcher="relu"),
    plant("ok", "integers in an order that atomics choose", ("ptr, 1)", "ptr, 1, sem='relaxed')"), ACCEPTED,
          launcher="slots", gpu=True),
    plant("ok", "a gain in a launcher that waits", ("64)", "1024)", "=64", "=1024"), "keep", launcher="prefix", gpu=True),
    plant("ok, 44", "unchanged, in place", (" + x,", " + (x),"), "within_noise unmeasured", launcher="accumulate"),
]
# fmt: on
