"""`diff`."""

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


def diff(
    release: Annotated[str, typer.Option(help="The release to describe.", show_default=False)],
    baseline: Annotated[str | None, typer.Option(help="The one to compare with; by default the one before.")] = None,
    list_: Annotated[str | None, typer.Option("--list", metavar="ID", help="List the runs behind one change.")] = None,
    most_runs: Annotated[int, typer.Option(min=1, help="Compare at most the latest so many of each.")] = 50_000,
    agent: AgentOption = None,
    environment: EnvironmentOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    where: WhereOption = None,
    store: StoreOption = DEFAULT_STORE,
    server: ServerOption = None,
    format_: FormatOption = Format.TABLE,
) -> None:
    """Say what a release does differently from another. It needs no contract and no outcomes."""
    from spangate.app import endpoints
    from spangate.app.diffing import DiffRequest
    from spangate.cli.render import diff_view
    from spangate.core.messages import validated

    selection = selection_of([], environment, since, until, where, agent)
    given = {"release": release, "baseline": baseline, "most_runs": most_runs, "list_runs": list_}
    request = validated(DiffRequest, given | {"selection": selection}, "the options")
    with terminal.working("Comparing the releases"):
        report = open_backend(store, server).call(endpoints.DIFF, request)
    if format_ is Format.JSON:
        terminal.print_json(report)
    elif list_ is not None:
        diff_view.draw_listing(terminal.console(), report)
    else:
        diff_view.draw(terminal.console(), report)
