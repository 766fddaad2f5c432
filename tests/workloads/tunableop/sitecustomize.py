"""Gives torch for CPUs a TunableOp that keeps the rules of the real one, with a few scripted solutions.

With this folder on PYTHONPATH, it serves `mm` and `addmm` on a contiguous x and a transposed weight.
"""

import importlib.util
import os
import sys
import warnings
from pathlib import Path

PREFIX = "PYTORCH_TUNABLEOP_"
VALIDATORS = {"PT_VERSION": "2.13.0", "GCN_ARCH_NAME": "gfx950:sramecc+:xnack-"}
TYPES = {"torch.bfloat16": "BFloat16", "torch.float16": "Half", "torch.float32": "float"}
TUNED = {48: "Gemm_Right_1", 80: "Gemm_Short_2"}
"""What its tuner chooses, by N."""


class TunableOp:
    def __init__(self):
        self.is_on, self.tunes, self.records, self.filename, self.rows = False, True, False, "", {}
        self.has_begun = False

    def read_file(self, name):
        lines = [each.split(",") for each in Path(name).read_text().split("\n")]
        if {each[1]: each[2] for each in lines if each[0] == "Validator"} != VALIDATORS:
            return False
        for each in lines:
            if each[0] != "Validator" and len(each) > 2:
                self.rows.setdefault((each[0], each[1]), each[2])
        return True

    def begin(self):
        self.filename = self.filename or numbered("FILENAME", "tunableop_results.csv")
        if not self.has_begun and Path(self.filename).exists():
            self.read_file(self.filename)
        self.has_begun = True

    def solution(self, key, n):
        if not self.is_on and os.environ.get(PREFIX + "ENABLED") != "1":
            return "Default"
        self.begin()
        if key not in self.rows and self.tunes and os.environ.get(PREFIX + "TUNING") != "0":
            self.rows[key] = TUNED.get(n, "Default")
            append(self.filename, *key, self.rows[key])
        elif key not in self.rows and self.records:
            append(numbered("UNTUNED_FILENAME", "tunableop_untuned.csv"), *key)
        return self.rows.get(key, "Default")

    def product(self, x, w, bias, out):
        (m, k), n = x.shape, w.shape[1]
        # As some releases do, it takes a bias on one row as a plain product's.
        operator = "Gemm" if bias is None or m == 1 else "GemmAndBias"
        key = f"{operator}TunableOp_{TYPES[str(x.dtype)]}_TN", f"tn_{n}_{m}_{k}_ld_{k}_{k}_{n}"
        solution = self.solution(key, n)
        if solution not in ("Default", "Gemm_Idle_3", *TUNED.values()):
            raise RuntimeError("Expected iter != ops_.end() to be true, but got false.")
        if solution != "Default" and (log := os.environ.get("SOLUTIONS_LOG")):
            append(log, solution)
        depth = k - 8 if solution == "Gemm_Short_2" else k
        result = (x.float()[:, :depth, None] * w.float()[:depth]).sum(1) + (0 if bias is None else bias)
        out = x.new_empty(m, n) if out is None else out
        return out if solution == "Gemm_Idle_3" else out.copy_(result)


def numbered(variable, default):
    stem, _, suffix = os.environ.get(PREFIX + variable, default).rpartition(".")
    return f"{stem}0.{suffix}"


def append(name, *fields):
    with Path(name).open("a") as file:
        file.write(",".join(fields) + "\n")


def install(torch):
    own = TunableOp()
    functions = {
        "tunableop_enable": lambda value: setattr(own, "is_on", value),
        "tunableop_tuning_enable": lambda value: setattr(own, "tunes", value),
        "record_untuned_enable": lambda value: setattr(own, "records", value),
        "tunableop_set_filename": lambda name, _: setattr(own, "filename", name),
        "tunableop_set_rotating_buffer_size": lambda size: None,
        "tunableop_read_file": own.read_file,
        "tunableop_get_validators": lambda: tuple(VALIDATORS.items()),
        "tunableop_get_results": lambda: own.begin() or [(*key, to, 0.0) for key, to in own.rows.items()],
    }
    for name, function in functions.items():
        setattr(torch._C, f"_cuda_{name}", function)
    warnings.filterwarnings("ignore", "Warning only once for all operators")
    install.library = library = torch.library.Library("aten", "IMPL")
    for overload in ("", ".out"):
        library.impl(f"mm{overload}", lambda x, w, out=None: own.product(x, w, None, out), "CPU")
        library.impl(f"addmm{overload}", lambda bias, x, w, out=None: own.product(x, w, bias, out), "CPU")


class AfterTorch:
    def find_spec(self, name, path=None, target=None):
        if name != "torch":
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        execute = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (execute(module), install(module))
        return spec


sys.meta_path.insert(0, AfterTorch())
