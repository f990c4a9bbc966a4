"""`spangate eval capture`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from spangate.cli.options import DEFAULT_STORE, Format, FormatOption, ServerOption, StoreOption, open_backend
from spangate.cli.render import terminal


def capture(
    run_id: Annotated[str, typer.Argument(help="The run that went wrong.", show_default=False)],
    scenarios: Annotated[Path, typer.Option("--set", metavar="FILE", help="The set to add it to.", show_default=False)],
    incident: Annotated[str, typer.Option(metavar="LINK", help="Where it is written up.", show_default=False)],
    expect: Annotated[str | None, typer.Option(metavar="YAML", help="How the task should end.")] = None,
    state: Annotated[str | None, typer.Option(metavar="YAML", help="The task's initial state.")] = None,
    id_: Annotated[str | None, typer.Option("--id", help="The new task's id.")] = None,
    rule: Annotated[str | None, typer.Option(metavar="ID", help="The violation to keep, if not the first.")] = None,
    request: Annotated[str | None, typer.Option(metavar="TEXT", help="In place of the user's own words.")] = None,
    no_results: Annotated[
        bool, typer.Option("--no-results", help="Let the sandbox answer reads, and not the recorded results.")
    ] = False,
    store: StoreOption = DEFAULT_STORE,
    server: ServerOption = None,
    format_: FormatOption = Format.TABLE,
) -> None:
    """Turn a stored run into a regression task, in a new version of the set, and into a rule test."""
    from spangate.app import settings
    from spangate.evals.capture import capturing

    wanted = capturing.Request(run_id, scenarios, incident, id_, rule, request, state, expect, not no_results)
    report = capturing.capture(open_backend(store, server), wanted, settings.load())
    if format_ is Format.JSON:
        terminal.print_json(report)
        return
    screen = terminal.console()
    for line in _lines(report):
        screen.print(terminal.text(line), soft_wrap=True)


def _lines(report: dict[str, Any]) -> Iterator[str]:
    from spangate.core.messages import count

    if not report["changed"]:
        yield f"{report['set']} already has this run as the task {report['task']}. Nothing changed."
        return
    shown = report["rule"] or f"the failed {report['failed_checks'][0]}"
    yield f"{report['set']} is version {report['version']}, with the task {report['task']}."
    yield (
        f"{report['rule_tests']} has a case that shows {shown} in {report['kept_steps']:,} of "
        f"{count(report['steps'], 'step')}{'' if report['minimal'] else '; fewer may do'}."
    )
    yield from report["caveats"]
    yield "Read both before you commit them: redaction finds no names or postal addresses."
    yield f"Then see the faulty agent fail: spangate eval run {report['set']} --task {report['task']} ..."
