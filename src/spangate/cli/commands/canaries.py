"""`spangate canary`."""

from __future__ import annotations

import shlex
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from spangate.cli.commands.deciding import Verdict
from spangate.cli.options import (
    DEFAULT_STORE,
    AgentOption,
    EnvironmentOption,
    Format,
    FormatOption,
    RulesOption,
    ServerOption,
    SinceOption,
    StoreOption,
    contract_reader,
    filters,
    open_client,
    stated,
)
from spangate.cli.render import terminal
from spangate.errors import ConflictError, SpangateError, UnavailableError

if TYPE_CHECKING:
    from spangate.app.backend import Local
    from spangate.app.server_client import ServerClient
    from spangate.reports.diff import TopChanges

app = typer.Typer(help="Declare canaries, follow their decisions, and plan them.", no_args_is_help=True)

EXIT_CODES = {"promote": 0, "abort": 1, "hold": 3}
Name = Annotated[str, typer.Argument(help="The canary's name.", show_default=False)]
Release = Annotated[str, typer.Option(help="The release on trial.", show_default=False)]
Baseline = Annotated[str | None, typer.Option(help="The release that runs beside it.")]
ContractName = Annotated[str | None, typer.Option(help="The name of one of the server's contracts.")]
ContractFile = Annotated[Path | None, typer.Option(metavar="FILE", help="The contract's file.")]
_POLL_S = 1.0


@app.command()
def start(
    name: Name,
    release: Release,
    contract: ContractName = None,
    rules: ContractFile = None,
    baseline: Baseline = None,
    environment: EnvironmentOption = None,
    agent: AgentOption = None,
    since: SinceOption = None,
    weight: Annotated[
        float | None, typer.Option(min=0, max=1, help="The release's share of users. The flag's default is 0.1.")
    ] = None,
    shadow: Annotated[bool, typer.Option("--shadow", help="Report decisions, and enforce none.")] = False,
    store: StoreOption = DEFAULT_STORE,
    server: ServerOption = None,
    format_: FormatOption = Format.TABLE,
) -> None:
    """Declare a canary before it takes traffic. Its contract is frozen now."""
    from spangate.app import routes
    from spangate.contract.values import moment

    backend, contract = backend_with_contract(contract, rules, store, server)
    declaration = stated(contract=contract, release=release, baseline=baseline, weight=weight, shadow=shadow)
    declaration |= stated(environment=environment, agent=agent, since=moment(since))
    show(backend.ask(routes.START_CANARY, declaration, name), format_)


def backend_with_contract(
    name: str | None, rules: Path | None, store: str, server: str | None
) -> tuple[ServerClient | Local, str]:
    """Where to declare a canary or a monitor, and the name of its contract there."""
    from spangate.app import routes
    from spangate.contract import files

    if rules is None and not (server and name):
        raise SpangateError("name the contract: --rules FILE, or with --server, --contract NAME")
    contracts = files.by_name(rules, contract_reader(server)) if rules else {}
    if name is None and len(contracts) > 1:
        raise SpangateError(f"{rules} holds several contracts; choose one with --contract")
    name, backend = name or next(iter(contracts)), open_client(store, server, contracts, writes=True)
    # A server freezes its own copy of the contract.
    if own := contracts.get(name):
        served = backend.ask(routes.CONTRACTS).get(own.name)
        if served and served["hash"] != own.hash:
            raise ConflictError(
                f"the server's contract {own.name!r} differs from this file; update it, or use --contract"
            )
    return backend, name


@app.command()
def status(
    name: Name, store: StoreOption = DEFAULT_STORE, server: ServerOption = None, format_: FormatOption = Format.TABLE
) -> None:
    """Show a canary's decision and the evidence for each signal. After an abort, also what changed most."""
    from spangate.app import routes
    from spangate.cli.render import diff_view

    backend = open_client(store, server)
    report = backend.ask(routes.CANARY_STATUS, name=name)
    if format_ is Format.TABLE:
        show(report, format_)
    changes: TopChanges = {}
    try:
        changes = backend.ask(routes.CANARY_CHANGES, name=name) if report["decision"] == "abort" else {}
    except SpangateError as error:
        terminal.note(f"cannot say what changed: {error}")
    if format_ is Format.TABLE:
        diff_view.draw_top(terminal.console(), changes)
    else:
        terminal.print_json({**report, **changes})


@app.command("list")
def list_(
    store: StoreOption = DEFAULT_STORE, server: ServerOption = None, format_: FormatOption = Format.TABLE
) -> None:
    """List every canary."""
    from spangate.app import routes

    show(open_client(store, server).ask(routes.CANARIES), format_, "draw_list")


@app.command()
def wait(
    name: Name,
    timeout: Annotated[str | None, typer.Option(metavar="DURATION", help="Give up after, say, 30m.")] = None,
    store: StoreOption = DEFAULT_STORE,
    server: ServerOption = None,
    format_: FormatOption = Format.TABLE,
) -> None:
    """Wait for a decision. Exits with 0 for promote, 1 for abort, and 3 if it is closed or times out on hold."""
    from spangate.app import routes
    from spangate.contract.values import seconds

    try:
        deadline = time.monotonic() + (
            seconds(float(timeout) if timeout.isdigit() else timeout) if timeout else float("inf")
        )
    except ValueError as error:
        raise SpangateError(f"--timeout: {error}") from None
    backend = open_client(store, server)
    report = backend.recorded_decision(name)
    with terminal.working(f"Waiting for a decision on {name}"):
        while report["decision"] == "hold" and not report["closed_at"] and time.monotonic() < deadline:
            time.sleep(_POLL_S)
            try:
                report = backend.recorded_decision(name)
            except UnavailableError as error:
                terminal.note(f"{error}; still waiting")
    report = backend.ask(routes.CANARY_STATUS, name=name)
    show(report, format_)
    # A rollback waits for this command to exit, so the changes are left to another.
    if report["decision"] == "abort" and format_ is Format.TABLE:
        print(terminal.safe(f"For what changed most: spangate canary status {shlex.quote(name)}"))
    raise Verdict(EXIT_CODES[report["action"]])


@app.command()
def weight(
    name: Name,
    share: Annotated[float, typer.Argument(min=0, max=1, help="Between 0 and 1.", show_default=False)],
    store: StoreOption = DEFAULT_STORE,
    server: ServerOption = None,
    format_: FormatOption = Format.TABLE,
) -> None:
    """Set the share of users that the feature flag sends to the release."""
    from spangate.app import routes

    show(open_client(store, server).ask(routes.SET_WEIGHT, {"weight": share}, name), format_)


@app.command()
def abort(
    name: Name,
    reason: Annotated[str, typer.Option(help="For the audit trail.")] = "Aborted by hand.",
    store: StoreOption = DEFAULT_STORE,
    server: ServerOption = None,
    format_: FormatOption = Format.TABLE,
) -> None:
    """Abort a canary. This is final."""
    from spangate.app import routes

    show(open_client(store, server).ask(routes.ABORT_CANARY, {"reason": reason}, name), format_)


@app.command()
def close(
    name: Name, store: StoreOption = DEFAULT_STORE, server: ServerOption = None, format_: FormatOption = Format.TABLE
) -> None:
    """End a canary. A standing monitor then watches its release, unless it was aborted."""
    from spangate.app import routes

    show(open_client(store, server).ask(routes.CLOSE_CANARY, name=name), format_)


@app.command()
def backtest(
    rules: RulesOption,
    release: Release,
    baseline: Baseline = None,
    environment: EnvironmentOption = None,
    agent: AgentOption = None,
    since: SinceOption = None,
    store: StoreOption = DEFAULT_STORE,
    server: ServerOption = None,
    format_: FormatOption = Format.TABLE,
) -> None:
    """Replay stored runs, and say when each signal would have fired."""
    from spangate.app import routes

    selection = filters(environment, since, agent=agent)
    request = stated(contract=contract_reader(server)(rules), selection=selection, release=release, baseline=baseline)
    with terminal.working("Replaying the runs"):
        report = open_client(store, server).ask(routes.BACKTEST, request)
    show(report, format_, "draw_backtest")


@app.command()
def plan(
    rules: RulesOption,
    failure_rate: Annotated[
        float, typer.Option(min=0, max=1, help="The share of the canary's runs that are bad.", show_default=False)
    ],
    baseline_rate: Annotated[float, typer.Option(min=0, max=1, help="The same for the baseline's.")] = 0.05,
    weight: Annotated[float, typer.Option(min=0.01, max=0.99, help="The canary's share of traffic.")] = 0.1,
    format_: FormatOption = Format.TABLE,
) -> None:
    """Say how many runs each signal takes to catch a regression, or to clear a healthy release."""
    from spangate.canary import forecasts
    from spangate.contract.load import load

    with terminal.working("Simulating canaries"):
        report = forecasts.plan(load(rules), failure_rate, baseline_rate, weight)
    show(report, format_, "draw_plan")


def show(report: Any, format_: Format, view: str = "draw") -> None:
    from spangate.cli.render import canary_view

    if format_ is Format.JSON:
        terminal.print_json(report)
    else:
        getattr(canary_view, view)(terminal.console(), report)
