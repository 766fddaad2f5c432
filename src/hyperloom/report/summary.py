"""What every view of a run says, as plain text."""

from collections.abc import Iterator, Sequence
from statistics import geometric_mean

from hyperloom.records.judging import Interval, OutputChange, SteadyState, Validation
from hyperloom.records.run import Dispatched, Run, Skipped
from hyperloom.report.serving import engine_lines, served_lines
from hyperloom.report.triage import source_or_reason
from hyperloom.text import counted

COLUMNS = ("Kernel", "GPU time", "Source or reason", "Decision", "Speed-up (95% interval)", "Patch")


def speedup_text(interval: Interval | None) -> str:
    return str(interval) if interval else "-"


def decision_text(kernel: Dispatched) -> str:
    if kernel.decision != "unmeasured":
        return kernel.decision
    return f"unmeasured ({'checked' if kernel.checked else 'not checked'})"


def row(kernel: Dispatched | Skipped) -> tuple[str, ...]:
    start = kernel.name, "-" if kernel.share is None else f"{kernel.share:.1%}"
    if isinstance(kernel, Skipped):
        why = f"{source_or_reason(kernel)}: {kernel.skipped}" if kernel.source else kernel.skipped
        return *start, why, "-", "-", kernel.starter or "-"
    return (
        *start,
        source_or_reason(kernel),
        decision_text(kernel),
        speedup_text(kernel.interval),
        kernel.patch or "-",
    )


def headline(run: Run) -> list[str]:
    conditions, dispatched = run.conditions, run.dispatched
    if conditions is None:
        starters = sum(isinstance(kernel, Skipped) and kernel.starter is not None for kernel in run.kernels)
        advice = " Check one's guesses, and run `hyperloom run -- python starter.py`." if starters else ""
        written = counted(starters, "starter script")
        return [
            f"No workload was given, so nothing was tuned. Wrote {written}.{advice}",
            "To record the real workload: `hyperloom run -- COMMAND`, or for an engine "
            "`hyperloom run --framework ENGINE --model MODEL`.",
        ]
    patches = sum(kernel.patch is not None for kernel in dispatched)
    tried = f"{counted(len(dispatched), 'kernel')} dispatched"
    if run.decision:
        result = f"Decision: {run.decision}" + (
            f", {run.speedup:.3f}x on the kernels that it changes." if run.speedup else "."
        )
        result += "" if dispatched else " The patch changes nothing that was seen to run on the device."
    elif run.has_failed:
        result = f"Failed: of {tried}, none gave a usable variant."
    elif not conditions.measured:
        result = (
            f"{counted(patches, 'unmeasured patch')} from {tried}. There is no {conditions.target.name} "
            "here, so nothing was timed, and no speed-up is claimed."
        )
    elif patches:
        result = f"Kept {counted(patches, 'patch')} from {tried}, measured on {conditions.target.name}."
    else:
        result = f"No gain was proved on {conditions.target.name}: {tried}, and no patch kept."
    return [
        result,
        *(_validation(run.validation) if run.validation else ()),
        *served_lines(dispatched, run.validation.launches if run.validation else ()),
        *(
            [f"The agent used {tokens:,} tokens."]
            if (tokens := sum(each.tokens for each in dispatched))
            else ()
        ),
        *filter(None, [conditions.scope]),
    ]


def _validation(validation: Validation) -> Iterator[str]:
    if validation.steady_state:
        yield _steady_state(validation.steady_state)
    yield from engine_lines(validation)
    if validation.original and not validation.batches:
        measure = "your metric" if validation.metric else "GPU time"
        predicted = (
            f" The kernels' shares predict {validation.predicted:.3f}x in GPU time."
            if validation.predicted
            else ""
        )
        gain = _over_pairs(validation.original, validation.patched, validation.gain)
        yield f"Whole workload, by {measure} {gain}.{predicted}"
    if validation.patched_launches is not None:
        launches = counted(validation.patched_launches, "time")
        yield (
            f"Triton kernels of the patched files ran {launches} in a run, "
            f"and {validation.original_launches:,} without the patches."
        )
    if validation.outputs:
        yield _outputs(validation.outputs)
    if validation.accurate:
        yield "The accuracy command passes with the patches."
    yield from validation.notes


def _over_pairs(original: Sequence[float], patched: Sequence[float], gain: Interval | None) -> str:
    ratio = speedup_text(gain) if gain else f"{original[0] / patched[0]:.3f}x"
    return f"over {counted(len(original), 'pair')} of runs: {ratio}"


def _steady_state(steady: SteadyState) -> str:
    before, after = (geometric_mean(each) / 1000 for each in (steady.original_us, steady.patched_us))
    return (
        f"Steady state, by wall time {_over_pairs(steady.original_us, steady.patched_us, steady.interval)}, "
        f"from {before:,.1f} to {after:,.1f} ms for {counted(steady.calls, 'call')} of the model."
    )


def _outputs(change: OutputChange) -> str:
    def moved(error: float) -> str:
        return f"moved by up to {100 * error:.3g}% in norm" if error else "did not move"

    text = f"In samples from {counted(change.calls, 'call')}, the model's outputs {moved(change.error)}."
    if change.unpatched_error is None or not (change.error or change.unpatched_error):
        return text
    return f"{text} Between two runs without patches, they {moved(change.unpatched_error)}."
