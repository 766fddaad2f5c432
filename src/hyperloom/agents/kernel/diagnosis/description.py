"""A diagnosis as plain text, for a person or a model."""

from collections.abc import Iterator

from hyperloom.records.diagnosis import Diagnosis, Footprint, Lines, RegionCycles, Roofline
from hyperloom.runtime.wire import Target
from hyperloom.text import counted, printable

MOST_FOOTPRINTS = 6


def describe(diagnosis: Diagnosis) -> str:
    target, time_us = diagnosis.target, diagnosis.time_us
    lines = [
        f"{diagnosis.function} on {diagnosis.shapes}, for {target.name} ({target.arch})",
        f"Time: {time_us:,.1f} us a call, with a cold cache" if time_us else "Time: not measured",
    ]
    if diagnosis.roofline:
        lines += _roofline(diagnosis.roofline, time_us)
    for footprint in diagnosis.footprints[:MOST_FOOTPRINTS]:
        lines += _footprint(footprint, target)
    if hidden := diagnosis.footprints[MOST_FOOTPRINTS:]:
        lines.append(f"... and {counted(len(hidden), 'more launch')}")
    if cycles := diagnosis.cycles:
        lines.append(f"Cycles in a program of {cycles.function} (the first warp, mean over the programs):")
        lines += (_region(each, depth + 1, cycles.kernel.cycles) for depth, each in flattened(cycles.kernel))
    lines += [f"Note: {note}" for note in diagnosis.notes]
    return "\n".join(map(printable, lines))


def line_label(lines: Lines | None) -> str:
    if lines is None:
        return ""
    start = f"{lines.file}:{lines.first}"
    return start if lines.last == lines.first else f"{start}-{lines.last}"


def flattened(region: RegionCycles, depth: int = 0) -> Iterator[tuple[int, RegionCycles]]:
    """Each region with its depth, and after its parts what they leave."""
    yield depth, region
    if region.entries and region.parts:
        for part in region.parts:
            yield from flattened(part, depth + 1)
        rest = region.remainder
        yield depth + 1, RegionCycles(name="(the rest)", lines=None, cycles=rest, entries=1, remainder=rest)


def _roofline(roofline: Roofline, time_us: float | None) -> Iterator[str]:
    def at_peak(least_us: float | None) -> str:
        share = f", {least_us / time_us:.0%} of the time" if least_us and time_us else ""
        return f" ({least_us:,.2f} us at the data sheet's peak{share})" if least_us else ""

    moved = "unknown" if roofline.bytes is None else _scaled(roofline.bytes, "B")
    asked = roofline.requested_bytes
    yield f"Memory: {moved}{at_peak(roofline.memory_us)}" + (
        f"; loads and stores ask for {_scaled(asked, 'B')}" if asked else ""
    )
    dots = [f"{_scaled(count, 'FLOP')} in {kind}" for kind, count in (roofline.flops or {}).items()]
    listed = "unknown" if roofline.flops is None else ", ".join(dots) or "none"
    yield f"Dots: {listed}{at_peak(roofline.compute_us)}"
    if roofline.bound:
        flops = sum((roofline.flops or {}).values())
        intensity = f", at {flops / roofline.bytes:,.1f} FLOP a byte" if flops and roofline.bytes else ""
        yield f"Roofline: the tighter limit is {roofline.bound}{intensity}"


def _footprint(footprint: Footprint, target: Target) -> Iterator[str]:
    memory = "LDS" if target.backend == "hip" else "shared memory"
    repeats = f", {footprint.launches} times" if footprint.launches > 1 else ""
    yield (
        f"Launch of {footprint.function}{repeats}: {counted(footprint.programs, 'program')} "
        f"of {counted(footprint.warps, 'warp')}, on {target.compute_units} compute units"
    )
    yield (
        f"  {counted(footprint.registers, 'register')}, {footprint.spills:,} spilled; "
        f"{footprint.shared_memory:,} of {target.shared_memory:,} bytes of {memory}"
    )
    if fit := footprint.occupancy:
        limit = memory if fit.limit == "shared memory" else fit.limit
        yield (
            f"  Occupancy: room for {counted(fit.programs, 'program')} on a unit "
            f"({fit.warps} of {fit.most_warps} warps), limited by {limit}"
        )
    instructions = [f"{count} x {name}" for name, count in footprint.matrix_instructions.items()]
    yield f"  Matrix instructions: {', '.join(instructions) or 'none'}"


def _region(region: RegionCycles, depth: int, whole: float) -> str:
    name, share = "  " * depth + region.name, region.cycles / (whole or 1)
    entries = f" (entered {region.entries:.4g} times)" if region.entries != 1 else ""
    return f"{name:<32} {region.cycles:>12,.0f} {share:>6.1%}  {line_label(region.lines)}{entries}".rstrip()


def _scaled(number: float, unit: str) -> str:
    for prefix in ("", "k", "M", "G", "T"):
        if number < 999.5 or prefix == "T":
            break
        number /= 1000
    return f"{number:.3g} {prefix}{unit}"
