"""Memory for checks: poisoned where it is new, and fenced at both ends."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from hyperloom.runtime.blobs import INTEGERS
from hyperloom.runtime.values import tensors_in

FENCE_BYTES = 1 << 16
WIDEST_FENCE_BYTES = 1 << 26
POISON = 0xFF
"""All bits set is NaN in a float, and -1 in an integer."""
UNINITIALISED = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
MOST_FENCED = 512
"""Of the tensors that one call creates. Each stays in memory until the call has been checked."""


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


def as_integers(tensor: Any) -> Any:
    """Each element's bits, or a digest of them where no integer is as wide."""
    width = tensor.element_size()
    return tensor.view(INTEGERS[width]) if width in INTEGERS else bytes_of(tensor).sum(-1)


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

    def __init__(self, fence_value: int = POISON, most_fenced: int = MOST_FENCED) -> None:
        super().__init__()
        self._fence_value, self._most_fenced = fence_value, most_fenced
        self._fences: list[tuple[Any, Any]] = []
        self.operations: list[str] = []
        self.created_bytes = 0

    def allocate(self, size: int, device: Any, fence: int, value: int | None = None) -> Any:
        value = self._fence_value if value is None else value
        whole = torch.empty(size + 2 * fence, dtype=torch.uint8, device=device)
        self._fences += [(part.fill_(value), value) for part in (whole[:fence], whole[fence + size :])]
        return whole[fence : fence + size]

    def echo(self, buffer: Any) -> None:
        """Repeats the newest buffer's contents in the fence behind it. Indices that are read there then
        lead somewhere, as poison does not."""
        fence, _ = self._fences.pop()
        pattern = buffer[: len(fence)]
        repeated = (
            pattern.repeat(-(-len(fence) // len(pattern)))[: len(fence)] if len(pattern) else fence.clone()
        )
        self._fences.append((fence.copy_(repeated), repeated))

    def overrun(self) -> int:
        """How many bytes were written outside the buffers."""
        return sum(int((fence != value).sum()) for fence, value in self._fences)

    def edges(self) -> list[int]:
        """Where each fence starts and ends, in order."""
        with torch._C.DisableTorchFunction():
            spans = [(fence.data_ptr(), fence.data_ptr() + len(fence)) for fence, _ in self._fences]
        return [edge for span in sorted(spans) for edge in span]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **(kwargs or {})), getattr(func, "__name__", "")
        if type(result) is not torch.Tensor:
            return result
        self.operations.append(name)
        if not _is_new(result, name, (args, kwargs)):
            return result
        self.created_bytes += result.untyped_storage().nbytes()
        if name not in UNINITIALISED and len(self._fences) > 2 * self._most_fenced:
            return result
        fence, storage = fence_for(result), result.untyped_storage()
        # With one value for all, a kernel that copies one fence onto another would leave no trace.
        data = self.allocate(storage.nbytes(), result.device, fence, self._fence_value ^ 0x5A)
        if name in UNINITIALISED:
            data.fill_(poison_of(result.dtype))
        else:
            data.copy_(data.new_empty(0).set_(storage))
        offset = fence // result.element_size() + result.storage_offset()
        return result.new_empty(0).set_(data.untyped_storage(), offset, result.shape, result.stride())


def _is_new(result: Any, name: str, operands: Any) -> bool:
    """Whether an operation allocated it, and a copy can stand in for it."""
    if result.layout != torch.strided or not result.numel() or result.is_meta or result.is_conj():
        return False
    if name in ("__get__", "from_numpy", "as_tensor", "frombuffer") or (result.is_cpu and result.is_pinned()):
        return False
    given = (tensor for tensor in tensors_in(operands) if tensor.layout == torch.strided)
    return all(tensor.untyped_storage().data_ptr() != result.untyped_storage().data_ptr() for tensor in given)
