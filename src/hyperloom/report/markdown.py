"""A run as report.md, short enough to paste into a pull request."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from hyperloom.records.plan import Opportunity
from hyperloom.records.run import Dispatched, Run
from hyperloom.report import plan
from hyperloom.report.summary import COLUMNS, headline, row, speedup_text
from hyperloom.runtime.wire import SelfCheck
from hyperloom.store.run_folder import RunFolder
from hyperloom.text import counted, fence_for, printable, shorten

MOST_OTHERS, MOST_PLANNED, LONGEST_DIFF = 10, 8, 4000


def render_run(run: Run, folder: RunFolder) -> str:
    blocks = [f"# Hyperloom run {run.id}", *map(_text, headline(run))]
    if conditions := run.conditions:
        facts = {
            "Workload": conditions.workload,
            "Target": f"{conditions.target.name} ({conditions.target.arch})",
            "Software": f"torch {conditions.torch}, Triton {conditions.triton}",
            "Noise floor": f"{run.noise_floor:.1%}",
            "Duration": f"{run.duration_s:.0f} s",
        }
        blocks.append(_bullets(f"{name}: {value}" for name, value in facts.items()))
    if run.opportunities:
        rows = [(*plan.cells(entry), _step(entry)) for entry in run.opportunities[:MOST_PLANNED]]
        blocks += [
            "## Where time can be saved",
            _text(plan.note(run)),
            _table((*plan.COLUMNS, "Next"), rows),
            "## Kernels",
        ]
    shown = [each for at, each in enumerate(run.kernels) if at < MOST_OTHERS or isinstance(each, Dispatched)]
    blocks.append(_table(COLUMNS, [(shorten(name, 80), *cells) for name, *cells in map(row, shown)]))
    if left := len(run.kernels) - len(shown):
        blocks.append(f"report.html also lists {counted(left, 'colder kernel')}.")
    if run.warnings:
        blocks += ["## Warnings", _bullets(run.warnings)]
    for kernel in run.dispatched:
        blocks += _section(kernel, folder)
    return "\n\n".join(blocks) + "\n"


def _step(entry: Opportunity) -> str:
    found = plan.findings(entry)
    return " ".join(
        filter(None, [found and f"({found})", entry.advice, entry.command and f"Run: {entry.command}"])
    )


def _section(kernel: Dispatched, folder: RunFolder) -> Iterator[str]:
    yield f"## {_text(shorten(kernel.name, 120))}"
    yield f"**{_text(kernel.decision)}.** {_text(kernel.detail)}"
    outcomes = Counter(attempt.outcome for attempt in kernel.attempts)
    tally = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common()) or "none"
    source = [f"Source: {kernel.source.path}:{kernel.source.line}"] if kernel.source else []
    origin = [f"Variant from: {kernel.backend}."] if kernel.backend else []
    yield _bullets([*source, *origin, f"Attempts: {tally}.", *kernel.remarks])
    if kernel.cases:
        yield _table(
            ("Case", "Calls", "Original", "Variant", "Speed-up (95% interval)"),
            [
                (
                    case.shapes,
                    f"{case.calls:g}",
                    _time(case.original_us),
                    _time(case.variant_us),
                    speedup_text(case.speedup),
                )
                for case in kernel.cases
            ],
        )
    if kernel.patch:
        diff = folder.read(kernel.patch).rstrip("\n")
        fence = fence_for(diff)
        taker = "hyperloom export" if kernel.gemm_key else f"git apply or patch -p1 in {kernel.patch_root}"
        yield _text(f"The patch is {kernel.patch}, for {taker}.")
        if len(diff) <= LONGEST_DIFF:
            yield f"{fence}diff\n{diff}\n{fence}"


def self_test_report(machine: Mapping[str, str], checks: Sequence[SelfCheck]) -> str:
    rows = [(check.name, "passed" if check.passed else "FAILED", check.found) for check in checks]
    facts = _bullets(f"{name}: {value}" for name, value in machine.items())
    return f"{facts}\n\n{_table(('Check', 'Result', 'Found'), rows)}"


def _time(microseconds: float | None) -> str:
    return "-" if microseconds is None else f"{microseconds:.1f} us"


def _text(text: str) -> str:
    """An underscore inside a word is no markup, and stays bare so that names can be searched for."""
    return re.sub(
        r"[\\`*<>|&~$@#]|\](?=[(\[])|_+(?![^\W_])",
        lambda found: "".join(f"\\{each}" for each in found[0]),
        printable(text),
    )


def _bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {_text(line)}" for line in lines)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *([_text(cell) for cell in cells] for cells in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
