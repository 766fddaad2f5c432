"""The least time that a GPU's data sheet allows for some work."""

import re
from dataclasses import dataclass

from hyperloom.records.triage import Device
from hyperloom.runtime.wire import Target
from hyperloom.targets import PEAKS, TARGETS

NEAR_FLOOR = 0.7
"""The fraction of a data sheet's rate from which little is left to gain."""
_LARGEST_MI300X_BYTES = 200 << 30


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
    """The known GPU whose data sheet holds for this one. ROCm often gives no name, or a vague one."""
    if not device:
        return None
    words = set(re.findall(r"\w+", device.name.upper()))
    alike = [target for target in TARGETS if device.compute_units in (None, target.compute_units)]
    if named := next((target for target in alike if target.name in words), None):
        return None if words & {"NVL", "PCIE"} else named
    alike = [target for target in alike if target.backend == "hip" and target.arch == device.arch]
    if not alike or not device.compute_units:
        return None
    # Of two that differ only in memory, the faster is listed first.
    return alike[-1] if 0 < (device.memory_bytes or 0) < _LARGEST_MI300X_BYTES else alike[0]
