"""The task in words, from the templates in `prompts/`."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from hyperloom.agents.kernel.backends.task.bundle import Bundle, own_words
from hyperloom.agents.kernel.backends.task.chain_sources import ChainSources
from hyperloom.agents.kernel.backends.task.sources import Texts
from hyperloom.judge.domains.description import describe_guard
from hyperloom.judge.domains.patterns import exact_domain
from hyperloom.patches.guards.python_table import pattern_text
from hyperloom.records.judging import Attempt
from hyperloom.runtime.wire import Case, Launch
from hyperloom.settings import OWN_BACKENDS
from hyperloom.text import fence_for, shorten

PROMPTS = Path(__file__).parents[1] / "prompts"
NOTES_BY_ARCH = {"gfx942": "cdna3.md", "gfx950": "cdna4.md", "sm_90": "hopper.md"}
LISTED_CASES, LISTED_ATTEMPTS = 8, 10


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


def brief(bundle: Bundle, texts: Texts, told: Sequence[Attempt] = ()) -> str:
    """For work that goes on from `texts`. Another part of the question has the attempts that are `told`."""
    task, sources, first = bundle.task, bundle.sources, bundle.task.baseline.cases[0].case
    known = {own_words(each.summary) for each in told}
    untold = [each.attempt for each in bundle.drafts if own_words(each.attempt.summary) not in known]
    callees = {each.case.callee for each in task.baseline.cases}
    guard = sources.guard if isinstance(sources, ChainSources) else None
    total = sum(each.weight for each in task.baseline.cases) or 1
    own = next((each.attempt.speedup for each in bundle.drafts if each.texts == texts), None)
    return render(
        "brief.md",
        kernels=bundle.kernels,
        entries=sorted(
            sources.entries if guard else {f"{each.owner}.{each.name}".lstrip(".") for each in callees}
        ),
        callee=first.callee,
        served=describe_guard(guard)[0] if guard else None,
        earlier_patch=bundle.start[0].summary if bundle.start and not guard else None,
        has_fixed_grid=any(each.case.callee.kind == "launch" for each in task.baseline.cases),
        is_deterministic=any(each.case.is_deterministic for each in task.baseline.cases),
        target=task.target,
        arch_notes=NOTES_BY_ARCH.get(task.target.arch) if first.callee.is_triton or guard else None,
        entry=first.launch.entry,
        triton=task.triton,
        floor=task.noise_floor,
        is_measured=bundle.workers.measured,
        speedup=own or bundle.start_speedup,
        cases=[(each, each.weight / total) for each in task.baseline.cases[:LISTED_CASES]],
        unlisted=len(task.baseline.cases[LISTED_CASES:]),
        roofline=bundle.original and bundle.original.roofline,
        diagnoses=bundle.diagnosis(texts),
        tried=_telling([*bundle.earlier, *untold]),
    )


def outcome(attempt: Attempt) -> str:
    if attempt.speedup:
        return f"correct, {attempt.speedup:.3f}x the shipped code's speed"
    return f"{attempt.outcome}: {shorten(attempt.detail, 1500)}"


def _telling(attempts: list[Attempt]) -> list[Attempt]:
    """The latest refusal of each sort, and the latest of the rest. A search makes hundreds."""
    refused = {re.sub(r"[\d.]+", "", each.detail): each for each in attempts if each.rank is None}
    written = [each for each in attempts if each.rank is not None and each.backend not in OWN_BACKENDS]
    return [*list(refused.values())[-LISTED_ATTEMPTS:], *written[-LISTED_ATTEMPTS:]]


def _launch(launch: Launch) -> str:
    tensors = {name: f"{each.dtype}{list(each.shape)}" for name, each in launch.tensors.items()}
    values = {**tensors, **launch.scalars, **launch.constexprs, **launch.options}
    listed = ", ".join(f"{name}={shorten(str(value), 80)}" for name, value in values.items())
    called = launch.entry.function if launch.entry else launch.kernel.function
    grid = f"[{launch.grid}]" if launch.grid else ""
    return f"{called}{grid}({listed})"


def _arguments(case: Case) -> str:
    arguments = exact_domain(case, False).arguments
    return ", ".join(f"{name}={shorten(pattern_text(each), 300)}" for name, each in arguments.items())


def _sizes(case: Case) -> str:
    return ", ".join(f"{name}={value}" for name, value in case.site.integers.items())


def _line_in(excerpt: str, text: str) -> int:
    """Profiles and errors name lines by their numbers."""
    return f"\n{text}".partition(f"\n{excerpt}")[0].count("\n") + 1


def _fenced(text: str) -> str:
    fence = fence_for(text)
    return f"{fence}\n{text.rstrip()}\n{fence}".replace("\r\n", "\n")


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(PROMPTS),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "launch": _launch,
        "arguments": _arguments,
        "sizes": _sizes,
        "fenced": _fenced,
        "line_in": _line_in,
        "outcome": outcome,
        "shorten": shorten,
        "percent": "{:.1%}".format,
    }
    return environment
