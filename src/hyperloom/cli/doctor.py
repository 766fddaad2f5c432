"""`hyperloom doctor`: what this machine can do."""

from typing import TYPE_CHECKING, Annotated

import typer

from hyperloom.cli import running
from hyperloom.cli.options import Json, LlmModel, SourceRoots
from hyperloom.errors import HyperloomError

if TYPE_CHECKING:
    from hyperloom.settings import Settings


def doctor(
    python: running.Python = None,
    source_roots: SourceRoots = None,
    llm_model: LlmModel = None,
    ask_model: Annotated[bool, typer.Option("--ask-model", help="Send the endpoint one word.")] = False,
    self_test: Annotated[
        bool,
        typer.Option("--self-test", help="Try the timers, the profiler and the judge. Takes a few minutes."),
    ] = False,
    as_json: Json = False,
) -> None:
    """Check the GPU, the compilers, the sources and the backends, and give each fix."""
    from hyperloom.commands.doctor import check_up
    from hyperloom.configuration import load_settings
    from hyperloom.report.terminal import print_table

    settings = load_settings(python=python, source_roots=source_roots, llm_model=llm_model)
    if self_test:
        _test(settings, as_json)
        return
    found = check_up(settings, ask_model)
    if as_json:
        print(found.as_json())
    else:
        rows = [(each.name, "yes" if each.is_ready else "no", each.detail) for each in found.checks]
        print_table(("Check", "Ready", "Found, or the fix"), rows)


def _test(settings: "Settings", as_json: bool) -> None:
    from hyperloom.commands.self_test import self_test
    from hyperloom.report.markdown import self_test_report

    with running.showing_progress() as progress:
        progress.stage("doctor", "trying the timers, the profiler and the judge")
        found = self_test(settings)
    print(found.as_json() if as_json else self_test_report(found.machine, found.checks))
    if failed := sum(not check.passed for check in found.checks):
        raise HyperloomError(f"{failed} of {len(found.checks)} checks failed")
