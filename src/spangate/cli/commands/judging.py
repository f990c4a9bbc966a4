"""`spangate judge`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from spangate.cli.commands.deciding import EXIT_CODES, Verdict
from spangate.cli.options import (
    DEFAULT_STORE,
    EnvironmentOption,
    Format,
    FormatOption,
    RulesOption,
    SinceOption,
    StoreOption,
    UntilOption,
    WhereOption,
    open_store,
    selection_of,
)
from spangate.cli.render import terminal
from spangate.errors import SpangateError

if TYPE_CHECKING:
    from spangate.contract.model import Contract
    from spangate.store.store import Store

app = typer.Typer(help="Ask a model about runs, and measure how far it can be believed.", no_args_is_help=True)

JudgeOption = Annotated[str | None, typer.Option(metavar="NAME", help="One of the contract's judges.")]


@app.command()
def run(
    rules: RulesOption,
    judge: JudgeOption = None,
    release: Annotated[list[str] | None, typer.Option(help="Judge this release only. May be repeated.")] = None,
    environment: EnvironmentOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    where: WhereOption = None,
    url: Annotated[str | None, typer.Option(help="An OpenAI-compatible endpoint, in place of judge.url.")] = None,
    max_tokens: Annotated[int | None, typer.Option(help="Spend at most this many tokens in all.")] = None,
    max_cost_usd: Annotated[float | None, typer.Option(help="Spend at most this much, by the price table.")] = None,
    store: StoreOption = DEFAULT_STORE,
    format_: FormatOption = Format.TABLE,
) -> None:
    """Get verdicts on the runs that have none. Exits with 3 if the spend cap left some without."""
    from rich.progress import Progress

    from spangate.app import settings
    from spangate.cli.render import judging_view
    from spangate.core.messages import validated
    from spangate.judge import runner
    from spangate.judge.settings import JudgeSettings
    from spangate.judge.stored_calibration import one_of

    contract, chosen = _with_judges(rules), settings.load()
    names = list(contract.judges) if judge is None else [one_of(list(contract.judges), judge)]
    flags = {"url": url, "max_tokens": max_tokens, "max_cost_usd": max_cost_usd}
    given = dict(chosen.judge) | {key: value for key, value in flags.items() if value is not None}
    limits = validated(JudgeSettings, given, "the options")
    selection = selection_of(release or [], environment, since, until, where)
    with Progress(console=terminal.console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task("Choosing runs", total=None)

        def advance(name: str, done: int, total: int) -> None:
            bar.update(task, description=name, completed=done, total=total)

        report = runner.run(_current(store), contract, names, selection, limits, chosen.prices, advance)
    if format_ is Format.JSON:
        terminal.print_json(report)
    else:
        judging_view.draw_run(terminal.console(), report)
    if report["stopped"]:
        raise SpangateError(report["stopped"])
    for name, each in report["judges"].items():
        if each["unknown"] and not (each["judged"] or each["cached"] or each["left"]):
            raise SpangateError(
                f"{name} gave no verdict; for details: spangate sql 'SELECT run_id, reason FROM verdicts'"
            )
    if any(each["left"] for each in report["judges"].values()):
        terminal.note("The spend cap was reached. Run this again to go on, or raise --max-tokens or --max-cost-usd.")
        raise Verdict(EXIT_CODES["inconclusive"])


@app.command()
def calibrate(
    labels: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Rows of run_id and passed. Stored, unless with --verdicts.")
    ] = None,
    verdicts: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Rows like the labels, in place of the stored verdicts.")
    ] = None,
    rules: Annotated[Path | None, typer.Option(metavar="FILE", help="The contract that sets the bar.")] = None,
    judge: JudgeOption = None,
    store: StoreOption = DEFAULT_STORE,
    format_: FormatOption = Format.TABLE,
) -> None:
    """Compare a judge's verdicts with labels. With --rules, exits with 1 if it misses the contract's bar."""
    from spangate.cli.render import judging_view
    from spangate.judge import calibration, label_files, stored_calibration

    contract = _with_judges(rules) if rules else None
    if verdicts is None:
        given = label_files.read(labels, "label") if labels else []
        report = stored_calibration.calibrate(_current(store), contract, judge, given)
    elif labels is None:
        raise SpangateError("--verdicts needs --labels to be compared with")
    else:
        compared = calibration.of_files(label_files.read(labels, "label"), label_files.read(verdicts, "verdict"))
        name = stored_calibration.one_of(list(contract.judges), judge) if contract else judge
        report = calibration.report(compared, contract, name)
    if format_ is Format.JSON:
        terminal.print_json(report)
    else:
        judging_view.draw_calibration(terminal.console(), report)
    raise Verdict(EXIT_CODES["fail" if report["meets_bar"] is False else "pass"])


def _with_judges(rules: Path) -> Contract:
    from spangate.contract.load import load

    contract = load(rules)
    if not contract.judges:
        raise SpangateError(f"{rules} has no judges; define them under judges")
    return contract


def _current(location: str) -> Store:
    from spangate.app import operations

    store = open_store(location)
    operations.refresh(store)
    return store
