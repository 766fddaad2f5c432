"""Cycles per region, from a run with Proton's records in the kernel."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal

from hyperloom.agents.kernel.diagnosis.instrument import Instrumented
from hyperloom.agents.kernel.diagnosis.regions import Region
from hyperloom.judge.occupancy import known_occupancy
from hyperloom.judge.pool.process import TooSlowError, WorkerError
from hyperloom.records.diagnosis import RegionCycles
from hyperloom.runtime.requests import Buffer, Build, Traced
from hyperloom.runtime.wire import Target

SHARED_BYTES = 2048
"""Small, so that as many programs fit on a unit as before."""
GLOBAL_BYTES, ALL_GLOBAL_BYTES = 1 << 20, 16 << 20
MOST_EVENTS, MOST_EVENTS_IN_A_RUN = 1_000_000, 50_000
"""Proton holds each in memory, and writes it out as JSON, at about 20,000 a second."""


class NoCyclesError(Exception):
    """The message says why."""


def require_few_events(build: Build, instrumented: Instrumented, most: int) -> None:
    programs = build.resources.programs
    if (events := programs * len(instrumented.pairs)) > most:
        way_on = ", which `hyperloom profile` takes and a run does not" if events <= MOST_EVENTS else ""
        raise NoCyclesError(f"{programs:,} programs would leave over {most:,} events{way_on}")


def measure(
    build: Build,
    instrumented: Instrumented,
    trace: Callable[[Buffer], Traced],
    target: Target,
    notes: list[str],
) -> RegionCycles:
    faults = []
    for buffer in _buffers(build, target):
        try:
            traced = trace(buffer)
            if traced.mismatch:
                raise WorkerError(f"the records changed the outputs: {traced.mismatch}")
            kernel = tally(instrumented, traced)
        except (WorkerError, NoCyclesError) as error:
            faults.append(str(error))
            if isinstance(error, TooSlowError):
                break
        else:
            notes += _disturbances(build, traced, buffer.place, target)
            return kernel
    raise NoCyclesError("; then ".join(dict.fromkeys(faults)))


def tally(instrumented: Instrumented, traced: Traced) -> RegionCycles:
    scopes = {each.name: each for each in traced.scopes}
    if strangers := scopes.keys() - {each.scope for each in instrumented.pairs}:
        raise NoCyclesError(f"Proton reported a scope that is not ours, {min(strangers)!r}")
    # A full buffer loses its oldest record first, and that is the start of the kernel.
    outermost = scopes.get(instrumented.pairs[0].scope)
    if (whole := outermost.entries if outermost else 0) != traced.programs:
        raise NoCyclesError(
            f"Proton kept {whole:,} of {traced.programs:,} programs whole, as when its buffer overflows"
        )

    def summed(region: Region) -> RegionCycles:
        own = [
            scopes[each.scope]
            for each in instrumented.pairs
            if each.region is region and each.scope in scopes
        ]
        cycles, parts = sum(each.cycles for each in own) / whole, tuple(map(summed, region.parts))
        remainder = cycles - sum(each.cycles for each in parts)
        if remainder < -0.5:
            raise NoCyclesError(f"the parts of {region.name} add up to more than the whole")
        return RegionCycles(
            name=region.name,
            lines=region.lines,
            cycles=cycles,
            entries=max((each.entries for each in own), default=0) / whole,
            remainder=max(0, remainder),
            parts=parts,
        )

    return summed(instrumented.kernel)


def _buffers(build: Build, target: Target) -> Iterator[Buffer]:
    """Shared memory disturbs least. Global memory has room for records inside loops."""
    if build.resources.shared_memory + 2 * SHARED_BYTES <= target.shared_memory:
        yield Buffer("shared", SHARED_BYTES)
    room = min(GLOBAL_BYTES, max(SHARED_BYTES, ALL_GLOBAL_BYTES // max(1, build.resources.programs)))
    yield Buffer("global", 1 << room.bit_length() - 1)


def _disturbances(
    build: Build, traced: Traced, place: Literal["shared", "global"], target: Target
) -> Sequence[str]:
    notes = []
    if place == "global":
        notes.append("The records went to global memory, which makes short regions look longer.")
    before, after = known_occupancy(build.resources, target), known_occupancy(traced.resources, target)
    if before and after and after.programs != before.programs:
        notes.append(
            f"With the records in it, a unit holds {after.programs} programs and not {before.programs}."
        )
    if (more := traced.resources.spills - build.resources.spills) > 0:
        notes.append(f"With the records in it, the kernel spills {more} more registers.")
    return notes
