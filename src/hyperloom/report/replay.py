"""A replay as plain text."""

from collections.abc import Iterator

from hyperloom.records.replay import Replay, ReplayedRun, Resolution
from hyperloom.text import counted, printable, shorten


def render_replay(replay: Replay) -> str:
    total = replay.total
    lines = [line for run in replay.runs for line in _run(run)]
    lines += [f"warning: {warning}" for warning in replay.warnings]
    loose = total.reusable_now_in_reports
    lines.append(
        f"Total: {counted(total.runs, 'run')}, {counted(total.kernels, 'kernel')}; "
        f"reusable then {total.reusable_then}, now {total.reusable_now}"
        + (f" ({loose} in reports, which have no earlier verdict)" if loose else "")
        + f"; {counted(total.changes, 'verdict')} changed."
    )
    return "\n".join(map(printable, lines))


def _run(run: ReplayedRun) -> Iterator[str]:
    then = "" if run.reusable_then is None else f"then {run.reusable_then}, "
    yield str(run.path)
    yield f"  {counted(len(run.kernels), 'kernel')}; reusable {then}now {run.reusable_now}"
    for change in run.changes:
        yield f"  {shorten(change.name, 100)}"
        yield f"    then: {_verdict(change.then)}"
        yield f"    now:  {_verdict(change.now)}"
    yield from (f"  warning: {warning}" for warning in run.warnings)
    yield ""


def _verdict(verdict: Resolution) -> str:
    if verdict.reusable:
        return f"reusable, {verdict.source or 'with no source'}"
    return f"not reusable. {verdict.reason}".rstrip()
