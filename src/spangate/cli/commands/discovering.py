"""`discover`."""

from typing import Annotated

import typer

from spangate.cli.options import (
    DEFAULT_STORE,
    AgentOption,
    EnvironmentOption,
    Format,
    FormatOption,
    ServerOption,
    SinceOption,
    StoreOption,
    UntilOption,
    WhereOption,
    open_backend,
    selection_of,
)
from spangate.cli.render import terminal


def discover(
    agent: AgentOption = None,
    release: Annotated[list[str] | None, typer.Option(help="Only this release's runs. Repeatable.")] = None,
    environment: EnvironmentOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    where: WhereOption = None,
    latest: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only N runs: each agent's latest.")] = None,
    top: Annotated[int, typer.Option(min=1, max=1000, metavar="N", help="How many patterns to list.")] = 20,
    pattern: Annotated[str | None, typer.Option(metavar="ID", help="Only this pattern, with all its runs.")] = None,
    store: StoreOption = DEFAULT_STORE,
    server: ServerOption = None,
    format_: FormatOption = Format.TABLE,
) -> None:
    """Group what goes wrong in the runs, and suggest a rule for each pattern. It needs no contract."""
    from spangate.app import endpoints
    from spangate.app.discovering import DiscoverRequest
    from spangate.cli.render import discovery_view
    from spangate.core.messages import validated

    selection = selection_of(release or [], environment, since, until, where, agent)
    given = {"selection": selection, "top": top, "latest": latest, "pattern": pattern}
    with terminal.working("Looking for patterns"):
        report = open_backend(store, server).call(endpoints.DISCOVER, validated(DiscoverRequest, given, "the options"))
    if format_ is Format.JSON:
        terminal.print_json(report)
    else:
        discovery_view.draw(terminal.console(), report, every_run=pattern is not None)
