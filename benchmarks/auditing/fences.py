"""Guard bytes around a call's arguments, and around the buffers that its launcher allocates."""

import torch

FENCE_BYTES = 1 << 16
"""A multiple of every alignment that a kernel is compiled for."""
UNWRITTEN = 0xFF
"""A NaN in the float types, so that a skipped store cannot find the last call's answer in place."""
EMPTY = {torch.empty, torch.empty_like, torch.empty_strided, torch.Tensor.new_empty}
FILLED = {
    *(torch.zeros, torch.ones, torch.full),
    *(torch.zeros_like, torch.ones_like, torch.full_like),
    *(torch.Tensor.new_zeros, torch.Tensor.new_ones, torch.Tensor.new_full),
}


class Fenced:
    """A tensor of the same layout in the middle of a larger buffer."""

    def __init__(self, like, number):
        self._like = like.shape, like.stride(), like.element_size()
        span = 1 + sum((length - 1) * stride for length, stride in zip(*self._like[:2], strict=True))
        self._has_gaps = span != like.numel()
        # An index that is read past the end must stay harmless. Other fences differ from each other,
        # or a kernel could copy one into another unseen.
        is_index = like.dtype in (torch.int32, torch.int64)
        self._byte = 0 if is_index else 0x41 + number % 16
        size = span * like.element_size() + 2 * FENCE_BYTES
        self._buffer = torch.full((size,), self._byte, dtype=torch.uint8, device=like.device)
        body = self._buffer[FENCE_BYTES:-FENCE_BYTES]
        self.tensor = body.view(like.dtype).as_strided(like.shape, like.stride())

    def mark_unwritten(self):
        self._own_bytes(self._buffer).fill_(UNWRITTEN)

    def is_intact(self):
        if self._has_gaps:
            outside = self._buffer.clone()
            self._own_bytes(outside).fill_(self._byte)
        else:
            outside = torch.cat([self._buffer[:FENCE_BYTES], self._buffer[-FENCE_BYTES:]])
        return bool((outside == self._byte).all())

    def _own_bytes(self, buffer):
        shape, strides, width = self._like
        return buffer.as_strided((*shape, width), (*(stride * width for stride in strides), 1), FENCE_BYTES)


class Fences(torch.overrides.TorchFunctionMode):
    """While it is entered, new tensors are fenced too."""

    def __init__(self):
        super().__init__()
        self._fenced = []

    def copy(self, name, value):
        if isinstance(value, torch.Tensor):
            if not value.numel():
                return value.clone()
            own = self._fence(name, value).tensor
            unexpanded = tuple(slice(None if stride else 1) for stride in value.stride())
            own[unexpanded] = value[unexpanded]
            return own
        if isinstance(value, dict):
            return {key: self.copy(name, item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(self.copy(name, item) for item in value)
        return value

    def breach(self):
        return next(
            (f"wrote outside {name}" for name, fenced in self._fenced if not fenced.is_intact()), None
        )

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if (function not in EMPTY and function not in FILLED) or not result.numel():
            return result
        name = f"a new buffer of {tuple(result.shape)}"
        if function in FILLED:
            return self.copy(name, result)
        fenced = self._fence(name, result)
        if result.is_floating_point():
            fenced.mark_unwritten()
        elif result.element_size() == 1:
            fenced.tensor.zero_()  # Its fence's byte depends on how many buffers this side has made.
        return fenced.tensor

    def _fence(self, name, like):
        fenced = Fenced(like, len(self._fenced))
        self._fenced.append((name, fenced))
        return fenced
