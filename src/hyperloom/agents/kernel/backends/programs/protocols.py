"""What forge and GEAK expect a driver to print. Their flags differ, so one driver speaks to both."""

import statistics
from collections.abc import Collection

from hyperloom.agents.kernel.backends.task.brief import outcome
from hyperloom.agents.kernel.backends.task.bundle import Draft
from hyperloom.text import printable

FORGE_TIMING, GEAK_TIMING = {"--bench-mode"}, {"--benchmark", "--full-benchmark"}
TIMING, PROFILING = FORGE_TIMING | GEAK_TIMING, {"--profile-run", "--profile"}


def spoken(flags: Collection[str], draft: Draft) -> tuple[str, int]:
    """The output, and the exit status."""
    if not draft.has_passed:
        # To forge, any status but 0 from its plain check is a crash, and no wrong result.
        return f"allclose: False\n{printable(outcome(draft.attempt))}\n", int(bool(flags))
    lines, times_ms = ["allclose: True"], [each / 1000 for each in draft.attempt.times_us]
    if TIMING & set(flags) and not times_ms:
        lines.append("Not timed: there is no GPU here.")
    elif TIMING & set(flags):
        names = [f"case{number + 1}" for number in range(len(times_ms))]
        lines += [f"case_ms: {name} {each:.6f}" for name, each in zip(names, times_ms, strict=True)]
        mean_ms = statistics.geometric_mean(times_ms)
        if FORGE_TIMING & set(flags):
            lines.append(f"mean_ms: {mean_ms:.6f}")
        else:
            lines += [
                f"GEAK_SHAPES_USED={list(range(len(names)))}",
                f"GEAK_RESULT_SPEEDUP={draft.attempt.speedup:.4f}",
                f"GEAK_RESULT_LATENCY_MS={mean_ms:.6f}",
            ]
    return "".join(f"{line}\n" for line in lines), 0
