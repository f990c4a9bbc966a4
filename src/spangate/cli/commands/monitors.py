"""`spangate monitor`."""

from pathlib import Path
from typing import Annotated

import typer

from spangate.cli.commands.canaries import ContractFile, ContractName, backend_with_contract, show
from spangate.cli.options import (
    DEFAULT_STORE,
    AgentOption,
    EnvironmentOption,
    Format,
    FormatOption,
    ServerOption,
    StoreOption,
    open_backend,
    stated,
)

app = typer.Typer(help="Watch live runs against a contract, and raise alerts.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(help="The monitor's name.", show_default=False)]


@app.command()
def start(
    name: Name,
    contract: ContractName = None,
    rules: ContractFile = None,
    release: Annotated[str | None, typer.Option(help="Only this release. By default, all of them.")] = None,
    environment: EnvironmentOption = None,
    agent: AgentOption = None,
    store: StoreOption = DEFAULT_STORE,
    server: ServerOption = None,
    format_: FormatOption = Format.TABLE,
) -> None:
    """Start a standing monitor. Its contract is frozen now."""
    from spangate.app import routes

    # The contract can be given by its file here too.
    if contract and rules is None and Path(contract).is_file():
        rules, contract = Path(contract), None
    backend, contract = backend_with_contract(contract, rules, store, server)
    declaration = stated(contract=contract, release=release, environment=environment, agent=agent)
    show(backend.ask(routes.START_MONITOR, declaration, name), format_, "draw_monitor")


@app.command()
def status(
    name: Name, store: StoreOption = DEFAULT_STORE, server: ServerOption = None, format_: FormatOption = Format.TABLE
) -> None:
    """Show what a monitor is alerting on."""
    from spangate.app import endpoints

    show(open_backend(store, server).call(endpoints.MONITOR_STATUS, None, name), format_, "draw_monitor")


@app.command("list")
def list_(
    store: StoreOption = DEFAULT_STORE, server: ServerOption = None, format_: FormatOption = Format.TABLE
) -> None:
    """List the monitors that were started with `monitor start`."""
    from spangate.app import endpoints

    show(open_backend(store, server).call(endpoints.MONITORS, None), format_, "draw_monitors")


@app.command()
def stop(
    name: Name, store: StoreOption = DEFAULT_STORE, server: ServerOption = None, format_: FormatOption = Format.TABLE
) -> None:
    """Stop a monitor, and resolve its alerts."""
    from spangate.app import endpoints

    show(open_backend(store, server).call(endpoints.STOP_MONITOR, None, name), format_, "draw_monitor")
