"""`spangate eval capture`."""

from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from spangate.cli import terminal
from spangate.cli.options import DEFAULT_STORE, Format, FormatOption, ServerOption, StoreOption, open_backend
from spangate.cli.terminal import text
from spangate.messages import count


def capture(
    run_id: Annotated[str, typer.Argument(help="The run that went wrong.", show_default=False)],
    scenarios: Annotated[Path, typer.Option("--set", metavar="FILE", help="The set to add it to.", show_default=False)],
    incident: Annotated[str, typer.Option(metavar="LINK", help="Where it is written up.", show_default=False)],
    id_: Annotated[str | None, typer.Option("--id", help="The new task's id.")] = None,
    rule: Annotated[str | None, typer.Option(metavar="ID", help="The violation to keep, if not the first.")] = None,
    state: Annotated[str | None, typer.Option(metavar="YAML", help="The task's initial state.")] = None,
    expect: Annotated[str | None, typer.Option(metavar="YAML", help="How the task should end.")] = None,
    store: StoreOption = DEFAULT_STORE,
    server: ServerOption = None,
    format_: FormatOption = Format.TABLE,
) -> None:
    """Turn a stored run into a regression task, in a new version of the set, and into a rule test."""
    from spangate.evals import capturing

    request = capturing.Request(run_id, scenarios, incident, id_, rule, state, expect)
    report = capturing.capture(open_backend(store, server), request)
    if format_ is Format.JSON:
        terminal.print_json(report)
    else:
        _draw(terminal.console(), report)


def _draw(screen: Console, report: dict[str, object]) -> None:
    shown = report["rule"] or "its failed state check"
    lines = [
        f"{report['set']} is now version {report['version']}, with the task {report['task']}.",
        f"{report['rule_tests']} has a case that shows {shown} in {report['kept_steps']} of "
        f"{count(report['steps'], 'step')}.",
        *([] if report["has_expect"] else ["Write the task's state and expect. Until then it can fail, and not pass."]),
        "Read both before you commit them: redaction finds no names or addresses.",
    ]
    for line in lines:
        screen.print(text(line), soft_wrap=True)
