"""`receivers`: the servers whose commits a gate waits for."""

from typing import Annotated

import typer

from spangate.cli.options import DEFAULT_STORE, Format, FormatOption, StoreOption, open_store
from spangate.cli.render import terminal

app = typer.Typer(help="The receivers that write to a shared store.", no_args_is_help=True)


@app.command("list")
def list_(store: StoreOption = DEFAULT_STORE, format_: FormatOption = Format.TABLE) -> None:
    """Show how far each has committed, the furthest behind first."""
    from spangate.core import clock
    from spangate.store import receivers

    rows = [
        {
            "name": each.name,
            "committed_until": clock.iso(clock.moment(each.committed_until)),
            "behind_s": round((clock.now_us() - each.committed_until) / 1e6, 1),
        }
        for each in receivers.listed(open_store(store))
    ]
    if format_ is Format.JSON:
        terminal.print_json(rows)
        return
    table = terminal.table("Receiver", "Committed until", "Seconds behind", right=(2,))
    for row in rows:
        table.add_row(*map(terminal.text, row.values()))
    terminal.console().print(table if rows else "No receiver is listed.")


@app.command()
def retire(
    name: Annotated[str, typer.Argument(help="As `receivers list` shows it.")], store: StoreOption = DEFAULT_STORE
) -> None:
    """Stop waiting for a receiver whose log is lost. Decisions go on without what that log held."""
    from spangate.store import receivers

    receivers.retire(open_store(store), name)
    terminal.note(f"Retired {name}.")
