"""Which running Python functions can be called again on their own, and with what."""

import inspect
import os
from types import FrameType
from typing import Any

from hyperloom.runtime.wire import Site, TensorType, dtype_name


def can_be_called_again(frame: FrameType) -> bool:
    """True for a top-level function that gets its tensors as arguments."""
    code = frame.f_code
    if code.co_name not in frame.f_globals:
        return False
    owner = frame.f_globals[code.co_name]
    is_method = getattr(code, "co_qualname", code.co_name) != code.co_name or inspect.isclass(owner)
    return not is_method and needs_only_its_arguments(frame)


def needs_only_its_arguments(frame: FrameType) -> bool:
    import torch

    code = frame.f_code
    resumable = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR | inspect.CO_NESTED
    if code.co_flags & resumable or not code.co_filename.endswith(".py"):
        return False
    used = [frame.f_globals.get(name) for name in code.co_names]
    return not any(isinstance(value, torch.Tensor | torch.nn.Module) for value in used)


def launcher_around(frame: FrameType | None) -> FrameType | None:
    """The innermost such function that was given a tensor."""
    from hyperloom.runtime.values import tensors_in

    while frame and not (can_be_called_again(frame) and list(tensors_in(arguments_of(frame)))):
        frame = frame.f_back
    return frame


def arguments_of(frame: FrameType) -> tuple[tuple[Any, ...], dict[str, Any]]:
    names, rest, keywords, values = inspect.getargvalues(frame)
    count = frame.f_code.co_argcount
    args = tuple(values.get(name) for name in names[:count]) + (values[rest] if rest else ())
    return args, {name: values.get(name) for name in names[count:]} | (values[keywords] if keywords else {})


def site_of(frame: FrameType) -> Site:
    import torch

    code = frame.f_code
    scope = {name: frame.f_globals[name] for name in code.co_names if name in frame.f_globals} | dict(
        frame.f_locals
    )
    integers = {name: value for name, value in scope.items() if type(value) is int}
    tensors = {name: tensor_type(value) for name, value in scope.items() if isinstance(value, torch.Tensor)}
    return Site(os.path.realpath(code.co_filename), code.co_name, frame.f_lineno, integers, tensors)


def tensor_type(tensor: Any) -> TensorType:
    return TensorType(tuple(tensor.shape), dtype_name(tensor.dtype))
