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
        lines += _region(cycles.kernel, cycles.kernel.cycles, 1)
    lines += [f"Note: {note}" for note in diagnosis.notes]
    return "\n".join(map(printable, lines))


def line_label(lines: Lines | None) -> str:
    if lines is None:
        return ""
    return f"{lines.file}:{lines.first}" + f"-{lines.last}" * (lines.last != lines.first)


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
    repeats = f", {footprint.launches} times" * (footprint.launches > 1)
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


def _region(region: RegionCycles, whole: float, depth: int) -> Iterator[str]:
    def row(name: str, depth: int, cycles: float, remark: str = "") -> str:
        return f"{'  ' * depth + name:<32} {cycles:>12,.0f} {cycles / (whole or 1):>6.1%}  {remark}".rstrip()

    entries = f" (entered {region.entries:.4g} times)" * (region.entries != 1)
    yield row(region.name, depth, region.cycles, line_label(region.lines) + entries)
    if region.entries and region.parts:
        for part in region.parts:
            yield from _region(part, whole, depth + 1)
        yield row("(the rest)", depth + 1, region.remainder)


def _scaled(number: float, unit: str) -> str:
    for prefix in ("", "k", "M", "G", "T"):
        if number < 999.5 or prefix == "T":
            break
        number /= 1000
    return f"{number:.3g} {prefix}{unit}"
