"""Records calls to ATen's matrix products, in a run of the workload that does nothing else."""

import dataclasses
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

import torch

from hyperloom.runtime.blobs import Keeper
from hyperloom.runtime.findings import Findings, Plan
from hyperloom.runtime.frames import upwards
from hyperloom.runtime.fusion.watching import Watch
from hyperloom.runtime.launchers import tensor_type
from hyperloom.runtime.probe.cases import CaseCollector, Key, Snapshot
from hyperloom.runtime.values import flatten, is_plain_tensor, leaves_of, signature, tensors_in
from hyperloom.runtime.wire import LINEAR, Definition, Launch, Site

CAP_BYTES = 64 << 20
"""Past it, a matrix is drawn from a sample of its own values."""
MOST_FORMS = 256
OPERANDS = {"mm": 0, "bmm": 0, "_scaled_mm": 0, "addmm": 1, "baddbmm": 1}
"""The place of each operator's first matrix."""
TORCHS_OWN = ("aten", "prim", "profiler", "c10d", "_c10d_functional")


class GemmRecorder(Watch):
    def __init__(self, plan: Plan, hold: Callable[[], None], folder: Path) -> None:
        super().__init__()
        self._plan, self._hold, self._folder, self._sizes = plan, hold, folder, set(plan.gemms)
        self._names = {getattr(torch.ops.aten, name).default: name for name in OPERANDS}
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._keeper = Keeper(min(self._plan.cap_bytes, CAP_BYTES), True)
        self._collector, self._forms, self._obstacles = CaseCollector(), set[Key](), set[str]()

    def run(self, operator: Any, args: Any, kwargs: Any) -> Any:
        if keys := self._keys_to_look_inside(operator, (args, kwargs)):
            with self:
                return operator.redispatch(keys, *args, **kwargs)
        result = operator(*args, **kwargs)
        if name := self._names.get(operator):
            x, w = args[OPERANDS[name] :][:2]
            with torch._C.DisableTorchFunction():
                if self._is_wanted(x, w, list(tensors_in(args))):
                    self._record(name, args, kwargs, result)
        return result

    def add_to(self, findings: Findings) -> Findings:
        warnings = (f"A GEMM was not recorded, since {each}." for each in sorted(self._obstacles))
        return dataclasses.replace(
            findings, cases=self._collector.write(self._folder), warnings=(*findings.warnings, *warnings)
        )

    def _keys_to_look_inside(self, operator: Any, arguments: Any) -> Any:
        """Engines wrap their linear layers in operators of their own, which a watch would see as a whole."""
        if type(operator) is not torch._ops.OpOverload or operator.namespace in TORCHS_OWN:
            return None
        with torch._C.DisableTorchFunction():
            tensors = list(tensors_in(arguments))
            if not tensors or not _have_values(tensors):
                return None
            is_on_gpu = any(each.device.type == "cuda" for each in tensors)
        return torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA if is_on_gpu else torch._C.DispatchKey.CPU)

    def _is_wanted(self, x: Any, w: Any, tensors: list[Any]) -> bool:
        if not _have_values(tensors) or (x.shape[-2], w.shape[-1], x.shape[-1]) not in self._sizes:
            return False
        if self._plan.execution != "gpu":
            return True
        if not x.is_cuda or torch.cuda.is_current_stream_capturing():
            return False
        self._hold()
        if obstacle := _of_torchs_settings(x):
            self._obstacles.add(obstacle)
        return not obstacle

    def _record(self, name: str, args: Any, kwargs: Any, result: Any) -> None:
        self._hold()
        caller = LINEAR if _is_in_a_linear_layer(sys._getframe()) else name
        scalars = tuple(leaf for leaf in leaves_of((args, kwargs)) if type(leaf) is float)
        form = name, caller, signature((args, kwargs)), scalars
        key = Key("gemm", form, form, form)
        if key not in self._forms and len(self._forms) == MOST_FORMS:
            self._obstacles.add(f"{MOST_FORMS} others came first")
            return
        self._forms.add(key)
        group = self._collector.group(key)
        assert group
        group.calls[name, None] += 1
        if group.enter(key):
            x, w = args[OPERANDS[name] :][:2]
            tensors = {"x": tensor_type(x), "w": tensor_type(w), "out": tensor_type(result)}
            group.replace(
                (name, None),
                Snapshot.of(*flatten((tuple(args), dict(kwargs))), self._keeper),
                Site("", caller, 0, {}, {}),
                Launch.outside_triton(Definition(name, "", 0), (), tensors, {}),
            )


def _have_values(tensors: list[Any]) -> bool:
    return all(is_plain_tensor(each) and not each.is_meta for each in tensors)


def _of_torchs_settings(x: Any) -> str | None:
    """The judge's original runs with torch's defaults."""
    matmul = torch.backends.cuda.matmul
    if torch.cuda.tunable.is_enabled():
        return "the workload has switched TunableOp on itself"
    if x.dtype is torch.float32:
        # Once a program has used the newer setting, reading the older one raises.
        precision = getattr(matmul, "fp32_precision", None)
        if precision == "tf32" or (precision is None and matmul.allow_tf32):
            return "the workload allows TF32"
    return None


def _is_in_a_linear_layer(frame: FrameType) -> bool:
    return any(each.f_code is torch.nn.Linear.forward.__code__ for each in upwards(frame))
