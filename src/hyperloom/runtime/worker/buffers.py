"""Memory for checks: poisoned where it is new, and fenced at both ends."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

FENCE_BYTES = 1 << 16
WIDEST_FENCE_BYTES = 1 << 26
POISON = 0xFF
"""All bits set is NaN in a float, and -1 in an integer."""
UNINITIALISED = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
FILLED = {
    f"{new}{name}{like}"
    for name in ("zeros", "ones", "full")
    for new, like in (("", ""), ("new_", ""), ("", "_like"))
}


def fence_for(tensor: Any) -> int:
    """Wide enough for two rows, so that an overrun ends inside it."""
    row = max(tensor.stride(), default=0) * tensor.element_size()
    return int(min(WIDEST_FENCE_BYTES, FENCE_BYTES * (1 + 2 * row // FENCE_BYTES)))


def poison_of(dtype: Any) -> int:
    return 0x80 if "fnuz" in str(dtype) else POISON


def bytes_of(tensor: Any) -> Any:
    """A view with one more axis, over the bytes of each element."""
    width = tensor.element_size()
    view = torch.empty(0, dtype=torch.uint8, device=tensor.device)
    strides = (*(stride * width for stride in tensor.stride()), 1)
    return view.set_(
        tensor.untyped_storage(), tensor.storage_offset() * width, (*tensor.shape, width), strides
    )


def is_poison(tensor: Any) -> Any:
    return (bytes_of(tensor) == poison_of(tensor.dtype)).all(-1)


@contextlib.contextmanager
def poisoning_natively() -> Iterator[None]:
    """C++ allocates past the arena. In its deterministic mode, torch itself fills new tensors with NaN."""
    was_on = torch.are_deterministic_algorithms_enabled()
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(was_on, warn_only=True)


class Arena(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Holds the arguments of a call, supplies the tensors that it creates, and lists its torch operations."""

    def __init__(self, fence_value: int = POISON) -> None:
        super().__init__()
        self._fence_value = fence_value
        self._fences: list[tuple[Any, int]] = []
        self.operations: list[str] = []

    def allocate(self, size: int, device: Any, fence: int, is_created: bool = False) -> Any:
        # With one value for all, a kernel that copies one fence onto another would leave no trace.
        value = self._fence_value ^ (0x5A * is_created)
        whole = torch.empty(size + 2 * fence, dtype=torch.uint8, device=device)
        self._fences += [(part.fill_(value), value) for part in (whole[:fence], whole[fence + size :])]
        return whole[fence : fence + size]

    def overrun(self) -> int:
        """How many bytes were written outside the buffers."""
        return sum(int((fence != value).sum()) for fence, value in self._fences)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **(kwargs or {})), getattr(func, "__name__", "")
        if type(result) is not torch.Tensor:
            return result
        self.operations.append(name)
        if name not in UNINITIALISED | FILLED or not result.numel() or "out" in (kwargs or {}):
            return result
        if not result.is_cuda and result.is_pinned():
            return result
        fence = fence_for(result)
        data = self.allocate(result.untyped_storage().nbytes(), result.device, fence, True).fill_(
            poison_of(result.dtype)
        )
        fenced = result.new_empty(0)
        fenced.set_(data.untyped_storage(), fence // result.element_size(), result.shape, result.stride())
        return fenced.copy_(result) if name in FILLED else fenced
