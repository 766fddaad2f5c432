"""The least time that a GPU's data sheet allows for some work."""

import re
from dataclasses import dataclass

from hyperloom.records.triage import Device
from hyperloom.runtime.wire import Target
from hyperloom.targets import PEAKS, known_target

NEAR_FLOOR = 0.7
"""The fraction of a data sheet's rate from which little is left to gain."""


@dataclass(frozen=True)
class Work:
    """Of one call."""

    flops: float
    bytes: float
    dtype: str | None

    def floor_us(self, target: Target | None, may_use_tf32: bool = False) -> float | None:
        if not target or not (bits := bits_of(self.dtype)):
            return None
        peaks = PEAKS[target.name]
        kind = f"fp{bits}" if bits >= 32 else f"{bits}-bit"
        if kind == "fp32" and may_use_tf32 and "tf32" in peaks.teraflops:
            kind = "tf32"
        teraflops = peaks.teraflops.get(kind, max(peaks.teraflops.values()))
        return max(self.flops / teraflops, self.bytes / peaks.terabytes_per_s) / 1e6


def bits_of(dtype: str | None) -> int | None:
    found = re.search(r"\d+", dtype or "")
    return 8 if dtype == "bool" else int(found[0]) if found else None


def target_for(device: Device | None) -> Target | None:
    if not device:
        return None
    return known_target(device.name, device.arch, device.compute_units, device.memory_bytes)
