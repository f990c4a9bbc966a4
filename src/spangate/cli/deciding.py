"""`score` and `gate`."""

from typing import Annotated

import typer

from spangate.cli import terminal
from spangate.cli.options import (
    DEFAULT_STORE,
    Format,
    FormatOption,
    RulesOption,
    ServerOption,
    StoreOption,
    open_backend,
)

EXIT_CODES = {"pass": 0, "fail": 1, "inconclusive": 3}


class Verdict(SystemExit):
    """An exit code that is a decision."""


def score(
    rules: RulesOption,
    release: Annotated[list[str] | None, typer.Option(help="Score this release only. May be repeated.")] = None,
    by: Annotated[list[str] | None, typer.Option(metavar="LABEL", help="Also score each value of a label.")] = None,
    store: StoreOption = DEFAULT_STORE,
    server: ServerOption = None,
    format_: FormatOption = Format.TABLE,
) -> None:
    """Evaluate a contract, store its findings and print the scorecard."""
    from spangate import operations
    from spangate.cli import score_view
    from spangate.contract.load import load
    from spangate.scoring.selection import Selection

    contract = load(rules)
    report = open_backend(store, server).score(
        operations.ScoreRequest(contract=contract, selection=Selection(releases=release or []), by=by or [])
    )
    if format_ is Format.JSON:
        terminal.print_json(report)
    else:
        score_view.draw(terminal.console(), report)


def gate(
    rules: RulesOption,
    release: Annotated[str, typer.Option(help="The release to decide on.", show_default=False)],
    store: StoreOption = DEFAULT_STORE,
    server: ServerOption = None,
    format_: FormatOption = Format.TABLE,
) -> None:
    """Score a release, then decide. Exits with 0 for pass, 1 for fail and 3 for inconclusive."""
    from spangate import operations
    from spangate.cli import gate_view
    from spangate.contract.load import load

    contract = load(rules)
    report = open_backend(store, server).gate(operations.GateRequest(contract=contract, release=release))
    if format_ is Format.JSON:
        terminal.print_json(report)
    else:
        gate_view.draw(terminal.console(), report)
    raise Verdict(EXIT_CODES[report["decision"]])
