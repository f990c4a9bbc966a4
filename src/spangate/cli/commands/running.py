"""`run`."""

from typing import Annotated

import typer

from spangate.cli.commands.deciding import Verdict
from spangate.cli.options import DEFAULT_STORE, Format, FormatOption, StoreOption, open_store
from spangate.cli.render import terminal

# Whatever follows the command's name is the command's, even without a `--` before it.
SETTINGS = {"allow_interspersed_args": False}
_STDERR = 2


def run(
    command: Annotated[
        list[str], typer.Argument(metavar="COMMAND", help="What starts your agent, after --.", show_default=False)
    ],
    release: Annotated[str | None, typer.Option(metavar="NAME", help="The release that these runs are of.")] = None,
    grpc: Annotated[bool, typer.Option("--grpc", help="The agent's exporter speaks gRPC, and not HTTP.")] = False,
    otlp_port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="PORT", help="Receive on this port; 0 picks a free one.")
    ] = 0,
    no_capture: Annotated[
        bool, typer.Option("--no-capture", help="Do not ask the agent to record messages and tool arguments.")
    ] = False,
    store: StoreOption = DEFAULT_STORE,
    format_: FormatOption = Format.TABLE,
) -> None:
    """Run your agent with tracing pointed here, and say what it did. Exits as the agent does."""
    import shutil

    from spangate.cli.render import session_view
    from spangate.errors import SpangateError
    from spangate.evals.one_off.session import Options, Session

    if not shutil.which(command[0]):
        hint = "; give its words apart, with no quotes around them all" if " " in command[0] else ""
        raise SpangateError(f"cannot run {command[0]}: there is no such program, or it is not executable{hint}")
    as_json = format_ is Format.JSON
    options = Options(release, grpc, otlp_port, not no_capture, _STDERR if as_json else None)
    session = Session(open_store(store, writes=True), command, options)
    ended = session.run()
    with terminal.working("Reading what arrived"):
        report = session.report(ended)
    if as_json:
        terminal.print_json(report)
    else:
        session_view.draw(terminal.console(stderr=True), report, None if store == DEFAULT_STORE else store)
    raise Verdict(report["exit_code"])
