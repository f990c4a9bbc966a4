"""The entry point: the list of commands, and what an error exits with."""

import atexit
import gc
import os
import sys
from typing import Annotated

import typer

from spangate import edition
from spangate.cli.commands import (
    authoring,
    canaries,
    deciding,
    diffing,
    discovering,
    evaluating,
    judging,
    loading,
    maintenance,
    monitors,
    planning,
    querying,
    receivers,
    running,
    serving,
    verifying,
)
from spangate.cli.options import ERROR_EXIT, let_ctrl_c_end_waits
from spangate.cli.render.terminal import complain
from spangate.errors import SpangateError

# Python's last garbage collections would walk all the imported libraries, which takes a third of a second.
atexit.register(gc.freeze)

_CLIENT_NOTE = (
    f"This is spangate-client, which runs these against a server: {', '.join(edition.CLIENT_COMMANDS)}. "
    "The others need the whole of spangate."
)

app = typer.Typer(
    help="Check AI agents' OpenTelemetry traces against a contract, and gate releases and canaries on the result.",
    epilog=None if edition.WHOLE else _CLIENT_NOTE,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command(context_settings=running.SETTINGS)(running.run)
for command in (
    serving.demo,
    serving.serve,
    loading.ingest,
    loading.outcomes,
    verifying.verify,
    querying.sql,
    deciding.score,
    deciding.gate,
    planning.plan,
    diffing.diff,
    discovering.discover,
    querying.show,
    querying.doctor,
):
    app.command()(command)
app.add_typer(authoring.app, name="rules")
app.add_typer(evaluating.app, name="eval")
app.add_typer(canaries.app, name="canary")
app.add_typer(monitors.app, name="monitor")
app.add_typer(judging.app, name="judge")
app.add_typer(receivers.app, name="receivers")
app.add_typer(maintenance.app, name="store")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(edition.DISTRIBUTION, version(edition.DISTRIBUTION))
        raise typer.Exit


@app.callback()
def _before(
    context: typer.Context,
    store: Annotated[str | None, typer.Option(hidden=True)] = None,
    config: Annotated[str | None, typer.Option(metavar="FILE", help="Settings; by default ./spangate.toml.")] = None,
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_print_version)] = False,
) -> None:
    given = {"SPANGATE_STORE": store, "SPANGATE_CONFIG": config}
    os.environ.update({name: value for name, value in given.items() if value})
    # These may need no store, and must then start without Polars. `open_store` sees to Ctrl-C for them.
    if context.invoked_subcommand in edition.CLIENT_COMMANDS:
        return
    if not edition.WHOLE:
        raise edition.NeedsWholeProduct(f"`spangate {context.invoked_subcommand}`")
    if sys.argv[-1] not in context.help_option_names:
        let_ctrl_c_end_waits()


def main() -> None:
    """Every error exits with 2, so that a crash never looks like a verdict."""
    try:
        app(prog_name="spangate")
    except SystemExit as stop:
        # Typer exits with 1 on a closed pipe or an abort, and 1 is the gate's "fail".
        if stop.code == 1 and not isinstance(stop, deciding.Verdict):
            sys.exit(ERROR_EXIT)
        raise
    except SpangateError as error:
        complain(str(error))
        sys.exit(ERROR_EXIT)
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        sys.exit(ERROR_EXIT)
    except BaseException:
        import traceback

        traceback.print_exc()
        complain("internal error; the traceback above shows where")
        sys.exit(ERROR_EXIT)
