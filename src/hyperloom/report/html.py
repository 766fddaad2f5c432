"""A run or a triage as one page that needs no other file."""

import base64
import functools
import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from hyperloom.agents.kernel.diagnosis.description import describe, flattened, line_label
from hyperloom.records.judging import Attempt
from hyperloom.records.plan import Analysis
from hyperloom.records.run import Dispatched, Run, Skipped
from hyperloom.records.triage import Kernel
from hyperloom.report import charts, plan
from hyperloom.report.funnel import funnel, tally
from hyperloom.report.summary import decision_text, headline, speedup_text
from hyperloom.store.run_folder import RunFolder
from hyperloom.text import counted, printable, shorten

PAGE = Path(__file__).with_name("page")
OUTCOMES = {
    "patched": "With a patch",
    "tried": "Tried, no patch",
    "patchable": "Patchable",
    "unresolved": "Unresolved",
    "non_patchable": "Not patchable",
}


def run_page(run: Run, folder: RunFolder) -> str:
    diffs = {each.patch: folder.read(each.patch) for each in run.dispatched if each.patch}
    return _page(
        f"Hyperloom run {run.id}",
        run.kernels,
        run.warnings,
        run=run,
        planned=run,
        diffs=diffs,
        headline=headline(run),
    )


def triage_page(triage: Analysis, name: str) -> str:
    patchable = tally("", [each for each in triage.kernels if each.takes_a_patch])
    share = f", with {patchable.share:.1%} of the GPU time" if patchable.share else ""
    lines = [f"{patchable.count:,} of {counted(len(triage.kernels), 'kernel')} can be patched{share}."]
    if first := next(iter(triage.opportunities), None):
        lines.insert(0, f"Look first at: {shorten(first.title, 100)}")
    return _page(
        f"Hyperloom analysis of {name}",
        triage.kernels,
        triage.warnings,
        run=None,
        planned=triage,
        headline=lines,
    )


def _page(title: str, kernels: Sequence[Kernel], warnings: Sequence[str], **values: Any) -> str:
    script = (PAGE / "table.js").read_text("utf-8")
    outcomes = {
        outcome: tally(label, [each for each in kernels if _outcome(each) == outcome])
        for outcome, label in OUTCOMES.items()
    }
    return (
        _environment()
        .get_template("page.html")
        .render(
            values,
            title=title,
            kernels=kernels,
            warnings=warnings,
            outcomes={outcome: each for outcome, each in outcomes.items() if each.count},
            stages=funnel(kernels, values["run"] is not None),
            style=Markup((PAGE / "style.css").read_text("utf-8")),
            script=Markup(script),
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
    )


def _outcome(kernel: Kernel) -> str:
    return ("patched" if kernel.patch else "tried") if isinstance(kernel, Dispatched) else kernel.status


def _refusals(attempts: Sequence[Attempt]) -> list[list[Attempt]]:
    """By their kind of reason, the commonest first."""
    groups = defaultdict(list)
    for each in attempts:
        if each.rank is None:
            groups[each.outcome, re.sub(r"\w+\[[\dx]*\],? ?|-?\d[\d.e+-]*", "", each.detail)].append(each)
    return sorted(groups.values(), key=len, reverse=True)


def _diff_lines(diff: str) -> Iterator[tuple[str, str]]:
    for line in diff.rstrip("\n").split("\n"):
        kind = (
            "file"
            if line.startswith(("--- ", "+++ "))
            else {"+": "added", "-": "removed", "@": "hunk"}.get(line[:1], "")
        )
        yield kind, line.rstrip("\r").expandtabs(4)


def _as_text(value: Any) -> Any:
    """Control characters are spelled out, as one could reorder what a reviewer reads."""
    return printable(value) if type(value) is str else value


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(PAGE),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests |= {
        "dispatched": lambda each: isinstance(each, Dispatched),
        "skipped": lambda each: isinstance(each, Skipped),
    }
    environment.globals |= {"charts": charts, "counted": counted, "plan": plan}
    environment.filters |= {
        "outcome": _outcome,
        "refusals": _refusals,
        "diff_lines": _diff_lines,
        "flattened": flattened,
        "line_label": line_label,
        "describe": describe,
        "decision": decision_text,
        "speedup": speedup_text,
        "shorten": shorten,
        "percent": lambda share: "-" if share is None else f"{share:.1%}",
        "number": "{:,}".format,
        "us": lambda time: "-" if time is None else f"{time:,.1f} µs",
    }
    return environment
