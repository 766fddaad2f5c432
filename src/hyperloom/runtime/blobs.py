"""Storage contents: shared between cases, resampled past the size cap, and without their empty pages."""

import hashlib
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hyperloom.runtime.files import write_whole
from hyperloom.runtime.values import Span
from hyperloom.runtime.wire import PAGE_BYTES, Storage

SAMPLE_VALUES = 1 << 16
ALWAYS_KEPT_BYTES = 1 << 18
INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


@dataclass(eq=False)
class Contents:
    size: int
    on_gpu: bool
    payload: bool
    data: Any = None
    sample_width: int = 0
    fill: int | None = None
    whole_size: int = 0

    @property
    def is_constant(self) -> bool:
        """True for zeros, ones and the like, in any dtype."""
        return self.data is None or torch.equal(self.data[8:], self.data[:-8])

    def write(self, folder: Path) -> Storage:
        name = None
        if self.data is not None:
            name = hashlib.sha256(self.data.numpy()).hexdigest()[:32] + ".bin"
            if not (folder / name).exists():
                write_whole(folder / name, self.data.numpy().data, 0o600)
        return Storage(
            self.size, self.on_gpu, self.payload, name, self.sample_width, self.fill, self.whole_size
        )


class Keeper:
    """Copies storages to host memory, within a cap on all the copies that are still in use."""

    def __init__(self, cap_bytes: int, with_payloads: bool) -> None:
        self._cap, self._with_payloads = cap_bytes, with_payloads
        self._live: weakref.WeakSet[Contents] = weakref.WeakSet()
        self._latest: weakref.WeakValueDictionary[tuple[int, int], Contents] = weakref.WeakValueDictionary()

    def keep(self, span: Span) -> Contents:
        size, is_payload = span.data.numel(), span.payload is not None
        contents = Contents(size, span.data.device.type != "cpu", is_payload, whole_size=span.whole_size)
        if is_payload and not self._with_payloads:
            return contents
        data = span.data
        if not is_payload and size > ALWAYS_KEPT_BYTES:
            contents.fill = int(data[-1])
            data = _packed(data, contents.fill)
        earlier = self._latest.get((span.address, size))
        is_comparable = earlier and not earlier.sample_width and earlier.fill == contents.fill
        if earlier and is_comparable and torch.equal(earlier.data, data.cpu()):
            return earlier
        room = self._cap - sum(held.data.numel() for held in self._live)
        # No one storage may take more than an eighth, or the first weights would leave nothing for the rest.
        if is_payload and size > max(ALWAYS_KEPT_BYTES, min(room, self._cap // 8)):
            contents.data, contents.sample_width = _sample(span), span.payload.itemsize
        else:
            contents.data = data.to("cpu", copy=True)
        self._live.add(contents)
        self._latest[span.address, size] = contents
        return contents


def _packed(data: Any, fill: int) -> Any:
    """A flag for each page, the flagged pages, and the rest. An engine's table of tokens is nearly empty."""
    pages, rest = _paged(data)
    is_used = (pages.amin(1) != fill) | (pages.amax(1) != fill)
    return torch.cat([is_used.to(torch.uint8), pages[is_used].flatten(), rest])


def _unpack(stored: Any, fill: int, data: Any) -> Any:
    pages, rest = _paged(data.fill_(fill))
    flags, used, end = stored.split([len(pages), len(stored) - len(pages) - len(rest), len(rest)])
    pages[flags.bool()] = used.view(-1, PAGE_BYTES)
    rest.copy_(end)
    return data


def _paged(data: Any) -> tuple[Any, Any]:
    end = len(data) // PAGE_BYTES * PAGE_BYTES
    return data[:end].view(-1, PAGE_BYTES), data[end:]


def _sample(span: Span) -> Any:
    """On the span's own device. On the host it takes 50 ms, and an engine's recording has hundreds."""
    width, device = span.payload.itemsize, span.data.device
    values = span.data[: span.data.numel() // width * width].view(INTEGERS[width])
    generator = torch.Generator(device).manual_seed(0)
    drawn = values[torch.randint(len(values), (SAMPLE_VALUES * 16,), generator=generator, device=device)]
    # A pool is mostly unused, and drawing its zeros or garbage would leave nothing to compare.
    used = drawn != 0
    if span.payload.is_floating_point and "x2" not in str(span.payload):
        used &= ~drawn.view(span.payload).double().isnan()
    return (drawn[used] if used.any() else drawn)[:SAMPLE_VALUES].to("cpu", copy=True).view(torch.uint8)


def read(storage: Storage, folder: Path, gpu: str, with_payloads: bool) -> Any:
    device = gpu if storage.on_gpu else "cpu"
    data = torch.empty(storage.size, dtype=torch.uint8, device=device)
    if storage.blob is None or not storage.size or (storage.payload and not with_payloads):
        return data
    stored = torch.from_numpy(np.fromfile(folder / storage.blob, np.uint8))
    if storage.fill is not None:
        return _unpack(stored.to(device), storage.fill, data)
    if not storage.sample_width:
        return data.copy_(stored)
    width = storage.sample_width
    sample = stored.view(INTEGERS[width]).to(device)
    generator = torch.Generator(device).manual_seed(int(storage.blob[:8], 16))
    for part in data.zero_()[: storage.size // width * width].view(sample.dtype).split(1 << 24):
        part.copy_(sample[torch.randint(len(sample), part.shape, generator=generator, device=device)])
    return data
