"""The command line. Commands import their heavy parts when called, so that `--help` is quick."""

import atexit
import gc
import io
import sys

import typer

from hyperloom.cli.analyze import analyze
from hyperloom.cli.apply import apply, export, revert
from hyperloom.cli.doctor import doctor
from hyperloom.cli.judge import judge, mcp
from hyperloom.cli.profile import profile
from hyperloom.cli.replay import replay
from hyperloom.cli.report import report
from hyperloom.cli.run import run
from hyperloom.cli.tunings import tunings
from hyperloom.cli.verify import verify
from hyperloom.errors import HyperloomError
from hyperloom.text import printable

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(run)
app.command()(verify)
app.command()(judge)
app.command()(mcp)
app.command()(apply)
app.command()(revert)
app.command()(export)
app.command()(profile)
app.command()(analyze)
app.command()(replay)
app.command()(report)
app.command()(doctor)
app.add_typer(tunings, name="tunings")


@app.callback()
def hyperloom() -> None:
    """Turn a GPU profile into kernel patches whose speed-up is proved."""


def main() -> None:
    gc.set_threshold(100_000)  # By default, collections take a third of the imports' time.
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name need not fit the locale.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="hyperloom")
    except HyperloomError as error:
        print(f"hyperloom: {printable(str(error))}", file=sys.stderr)
        for line in error.quoted:
            print(f"  | {printable(line)}", file=sys.stderr)
        sys.exit(error.exit_status)
