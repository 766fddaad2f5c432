"""Notes each torch operator of a workload's main thread, with the Python stack that ran it."""

import bisect
import dataclasses
import itertools
import os
import sys
import time
from array import array
from collections.abc import Callable
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from hyperloom.runtime.findings import ATEN_KERNEL, OperatorArgument, Operators, OperatorUse, Place
from hyperloom.runtime.frames import RUNTIME_FOLDER, TORCH_FOLDER, real_path, upwards
from hyperloom.runtime.fusion.operators import is_view, obstacle, rule_of
from hyperloom.runtime.fusion.watching import Watch
from hyperloom.runtime.values import is_plain_tensor

MOST_USES = 50_000
MOST_SHAPES = 64
"""Of one use. Attention has another at each step of a decode."""
CLOCK_SLACK_NS = 10_000
"""The profiler's clock is converted to ours, and may be off by a little."""
SET_UP_METHODS = {"__init__", "_apply", "load_state_dict", "reset_parameters"}
"""Of an `nn.Module`."""
TRITON_LAUNCH = "a Triton kernel"


@dataclass
class _Use:
    number: int
    operator: str
    stack: tuple[int, ...]
    is_in_place: bool
    builds_a_module: bool
    is_in_a_module: bool
    calls: int = 0
    obstacle: str | None = None
    is_view: bool = True
    read_bytes: int = 0
    written_bytes: int = 0
    parts: dict[tuple[OperatorArgument, ...], "_Part"] = field(default_factory=dict)


@dataclass
class _Part:
    """The calls of a use that have one set of shapes."""

    number: int
    calls: int = 0


class OperatorLog(Watch):
    def __init__(self, has_gpu: bool, hold: Callable[[], None]) -> None:
        super().__init__()
        self._has_gpu, self._hold = has_gpu, hold
        self._codes: dict[int, CodeType] = {}
        self._places: dict[Place, int] = {}
        self._is_paused = False
        # It compares a trace's constants, which no dispatch mode can pass on as they are.
        torch.jit._trace._check_trace = _disable_current_modes()(torch.jit._trace._check_trace)
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._uses: dict[tuple[Any, ...], _Use] = {}
        self._numbering = itertools.count()
        self._starts, self._ends, self._numbers = array("q"), array("q"), array("i")

    def run(self, operator: Any, args: Any, kwargs: Any) -> Any:
        start = time.time_ns()
        result = operator(*args, **kwargs)
        end = time.time_ns()
        if self._is_paused or not (use := self._use(operator, sys._getframe(1))):
            return result
        with torch._C.DisableTorchFunction():
            launches = self._note(use, operator, args, kwargs, result)
            if launches and self._has_gpu:
                self._starts.append(start)
                self._ends.append(end)
                self._numbers.append(self._number_for(use, operator, args, kwargs))
        return result

    def launch(self, caller: FrameType, run: Callable[[], Any]) -> Any:
        """A Triton launch ends a chain. The interpreter's own use of torch is not the workload's."""
        if use := self._use(TRITON_LAUNCH, caller):
            use.calls, use.obstacle, use.is_view, use.is_in_place = use.calls + 1, TRITON_LAUNCH, False, True
        self._is_paused = True
        try:
            return run()
        finally:
            self._is_paused = False

    def use_at(self, launch_ns: int, kernel: str) -> int | None:
        """The use whose operator was running when the host launched a kernel."""
        after = bisect.bisect(self._starts, launch_ns)
        near = [
            (max(self._starts[each] - launch_ns, launch_ns - self._ends[each]), self._numbers[each])
            for each in (after - 1, after)
            if 0 <= each < len(self._numbers)
        ]
        # Another library's kernel that is launched just beside an operator is not that operator's.
        slack_ns = CLOCK_SLACK_NS if ATEN_KERNEL in kernel else 0
        return min(near)[1] if near and min(near)[0] <= slack_ns else None

    def operators(self) -> Operators:
        by_number: dict[int, OperatorUse] = {}
        for use in list(self._uses.values()):
            by_number[use.number] = whole = OperatorUse(
                use.operator,
                use.stack,
                use.calls,
                use.obstacle,
                use.is_view,
                use.is_in_place,
                # A model's last layer may run just once too, and is no set-up.
                use.builds_a_module or (use.calls == 1 and not use.is_in_a_module),
                use.read_bytes,
                use.written_bytes,
            )
            for arguments, part in list(use.parts.items()):
                by_number[part.number] = dataclasses.replace(
                    whole, calls=part.calls, read_bytes=0, written_bytes=0, arguments=arguments
                )
        return Operators(tuple(self._places), tuple(use for _, use in sorted(by_number.items())))

    def _number_for(self, use: _Use, operator: Any, args: Any, kwargs: Any) -> int:
        """What no chain can hold, a product above all, is timed by its shapes."""
        rule = rule_of(operator)
        arguments = () if rule.kind else tuple(map(_argument, rule.bind(args, kwargs).values()))
        if arguments and arguments not in use.parts and len(use.parts) < MOST_SHAPES:
            use.parts[arguments] = _Part(next(self._numbering))
        if part := use.parts.get(arguments):
            part.calls += 1
        return (part or use).number

    def _note(self, use: _Use, operator: Any, args: Any, kwargs: Any, result: Any) -> bool:
        use.calls += 1
        read, written = _tensors((*args, *kwargs.values())), _tensors((result,))
        if any(type(each) not in (torch.Tensor, torch.nn.Parameter) for each in (*read, *written)):
            use.obstacle = f"{use.operator} on a subclass of Tensor"
        elif any(each.is_meta or (self._has_gpu and not each.is_cuda) for each in (*read, *written)):
            use.obstacle = f"{use.operator} on the CPU"
        elif torch.is_grad_enabled() and any(each.requires_grad for each in read):
            use.obstacle = "autograd, which is on"
        use.obstacle = use.obstacle or obstacle(operator, args, kwargs, result)
        if rule_of(operator).kind and is_view(operator, args, result):
            return False
        use.is_view = False
        use.read_bytes += sum(map(_bytes, read))
        use.written_bytes += sum(map(_bytes, written))
        return True

    def _use(self, operator: Any, innermost: FrameType) -> _Use | None:
        parts = [operator]
        frame: FrameType | None = innermost
        while frame:
            parts += id(frame.f_code), frame.f_lasti
            frame = frame.f_back
        if (use := self._uses.get(key := tuple(parts))) or len(self._uses) >= MOST_USES:
            return use
        frames = list(upwards(innermost))
        self._codes.update({id(each.f_code): each.f_code for each in frames})  # So that no id is used again.
        own = [
            each
            for each in reversed(frames)
            if not each.f_code.co_filename.startswith((TORCH_FOLDER, RUNTIME_FOLDER))
        ]
        schema = getattr(operator, "_schema", None)
        use = self._uses[key] = _Use(
            next(self._numbering),
            schema.name if schema else str(operator),
            tuple(self._places.setdefault(_place(each), len(self._places)) for each in own),
            bool(schema and schema.is_mutable),
            any(map(_is_set_up, frames)),
            any(each.f_code is torch.nn.Module._call_impl.__code__ for each in frames),
        )
        if not use.builds_a_module:
            self._hold()
        return use


def _is_set_up(frame: FrameType) -> bool:
    code = frame.f_code
    if code.co_name in SET_UP_METHODS:
        return isinstance(frame.f_locals.get("self"), torch.nn.Module)
    return code.co_filename == str(torch.nn.init.__file__)


def _place(frame: FrameType) -> Place:
    code, span = frame.f_code, (None, None, None, None)
    if positions := getattr(code, "co_positions", None):
        span = next(itertools.islice(positions(), frame.f_lasti // 2, None), span)
    line, end_line, column, end_column = span
    return Place(
        real_path(code.co_filename),
        frame.f_globals.get("__package__") or "",
        getattr(code, "co_qualname", code.co_name).replace(".<locals>", ""),
        code.co_firstlineno,
        line or frame.f_lineno or 0,
        column,
        end_line,
        end_column,
    )


def _argument(value: Any) -> OperatorArgument:
    if is_plain_tensor(value):
        return OperatorArgument(tuple(value.shape), value.stride(), str(value.dtype))
    return OperatorArgument(value=str(value) if isinstance(value, bool | torch.dtype) else "")


def _tensors(values: Any) -> list[Any]:
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif type(value) in (list, tuple):
            found += _tensors(value)
    return found


def _bytes(tensor: Any) -> int:
    """A broadcast tensor is read once."""
    if not is_plain_tensor(tensor):
        return 0
    return int(min(tensor.numel() * tensor.element_size(), tensor.untyped_storage().nbytes()))
