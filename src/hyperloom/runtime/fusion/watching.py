"""Sees the torch operators that code runs, in the same form with and without inference mode."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from hyperloom.runtime.fusion.operators import is_view, obstacle, rule_of
from hyperloom.runtime.values import leaves_of, tensors_in

PARTIAL_VIEWS = {"select", "slice", "split", "split_with_sizes", "unbind"}


class Watch(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Without this, torch.compile would fall back to eager code under the watch."""
        return True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """torch's way to do that imports all of Dynamo, which takes seconds. Ours is below the class."""
        return False

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if args and type(args[0]) in (bool, int, float) and _needs_a_tensor(operator):
            dtype = torch.float64 if type(args[0]) is float else None
            args = (torch.tensor(args[0], dtype=dtype, device="cpu"), *args[1:])
        if not types and _is_composite(operator) and all(map(_is_dense, tensors_in((args, kwargs)))):
            # `decompose` would prefer the compilers' Python, which rounds and copies otherwise.
            with self:
                return operator._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        return self.run(operator, args, kwargs)

    def run(self, operator: Any, args: Any, kwargs: Any) -> Any:
        raise NotImplementedError


def _hide_from_dynamo(function: Callable[..., Any]) -> None:
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


_hide_from_dynamo(Watch.__torch_dispatch__)
_composites: dict[Any, bool] = {}


def _needs_a_tensor(operator: Any) -> bool:
    """torch hands over a tensor that it made of a number, such as a traced constant, as that number."""
    schema = getattr(operator, "_schema", None)
    if not schema or not isinstance(schema.arguments[0].type, torch.TensorType):
        return False
    return not torch._C._should_allow_numbers_as_tensors(schema.name.partition("::")[2])


def _is_dense(tensor: Any) -> bool:
    """Other tensors may have a kernel of their own."""
    return tensor.layout == torch.strided and not tensor.is_nested and not tensor.is_quantized


def _is_composite(operator: Any) -> bool:
    """Whether torch itself would run it as other operators. Only inference mode hands those over whole."""
    if operator not in _composites:
        keys = torch._C.DispatchKey
        has = getattr(operator, "has_kernel_for_dispatch_key", lambda key: False)
        own = (keys.CPU, keys.CUDA, keys.CompositeExplicitAutograd)
        _composites[operator] = (
            str(operator).startswith("aten.")
            and torch._C._dispatch_has_kernel(operator.name())
            and has(keys.CompositeImplicitAutograd)
            and not any(map(has, own))
        )
    return _composites[operator]


class Listing(Watch):
    """Lists what one call runs."""

    def __init__(self) -> None:
        super().__init__()
        self.names: list[str] = []
        """Of the operators that launch kernels."""
        self.steps: list[str] = []
        """Two calls with the same steps on the same arguments compute the same."""
        self.elements: set[int] = set()
        """Of each tensor that it made."""
        self.obstacle: str | None = None

    def run(self, operator: Any, args: Any, kwargs: Any) -> Any:
        result, name = operator(*args, **kwargs), rule_of(operator).name
        self.obstacle = self.obstacle or obstacle(operator, args, kwargs, result)
        launches = not is_view(operator, args, result)
        if launches:
            self.names.append(name)
            self.elements.update(each.numel() for each in tensors_in(result))
        if launches or name in PARTIAL_VIEWS:
            self.steps.append(f"{name}({', '.join(filter(None, map(_shown, leaves_of((args, kwargs)))))})")
        return result


def _shown(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        axes = zip(value.shape, value.stride(), strict=True) if value.layout == torch.strided else ()
        return f"{value.dtype}{[(size, stride if size > 1 else 0) for size, stride in axes]}"
    return repr(value) if type(value) in (int, float, str, torch.dtype) else ""
