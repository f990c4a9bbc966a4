"""`plan`."""

from typing import Annotated

import typer

from spangate.cli.options import Format, FormatOption, RulesOption
from spangate.cli.render import terminal
from spangate.reports.plan import GatePlan

_VERDICTS = ("pass", "inconclusive", "fail")


def plan(
    rules: RulesOption,
    true_rate: Annotated[
        str,
        typer.Option(
            metavar="RATE", help="How often you expect a run to go right, such as 0.98 or 98%.", show_default=False
        ),
    ],
    tasks: Annotated[
        int | None, typer.Option(min=1, max=1_000_000, metavar="N", help="Give the chances at this many tasks.")
    ] = None,
    slices: Annotated[
        int, typer.Option(min=1, max=1000, metavar="N", help="How many equal slices a gate with `by` has.")
    ] = 1,
    margin: Annotated[float, typer.Option(min=0, max=1, help="As for `gate`.")] = 0.05,
    format_: FormatOption = Format.TABLE,
) -> None:
    """Say how many tasks each gate takes, and the chance of each verdict. It reads no runs."""
    from spangate.contract import values
    from spangate.contract.load import load
    from spangate.planning.plan import plan as planned

    try:
        rate = values.fraction(true_rate if true_rate.endswith("%") else float(true_rate))
    except ValueError:
        raise typer.BadParameter(
            f"{true_rate!r} is not a rate; write it like 0.98 or 98%", param_hint="--true-rate"
        ) from None
    if tasks is not None and tasks < slices:
        raise typer.BadParameter(f"{tasks} tasks cannot fill {slices} slices", param_hint="--tasks")
    with terminal.working("Planning"):
        report = planned(load(rules), rate, tasks, slices, margin)
    if format_ is Format.JSON:
        terminal.print_json(report)
    else:
        _draw(report)


def _draw(report: GatePlan) -> None:
    from spangate.cli.render.terminal import contract_line
    from spangate.evidence.reason import shown

    console = terminal.console()
    console.print(terminal.text(f"A release at a true {shown(report['true_rate'])} · {contract_line(report)}", "bold"))
    if not report["gates"]:
        console.print("The contract has no gate and no blocker, so every release is inconclusive.")
        return
    headings = ("Gate", "Limit", "Tasks if flawless", "Tasks to pass 4 in 5", "At tasks", *map(str.title, _VERDICTS))
    drawn = terminal.table(*headings, right=tuple(range(2, len(headings))))
    for gate in report["gates"]:
        sizes = [
            f"{size:,}" if size else "-"
            for size in (gate["flawless_tasks_needed"], gate["tasks_needed"], gate["at_tasks"])
        ]
        chances = [f"{gate['chances'][verdict]:.1%}" if gate["chances"] else "-" for verdict in _VERDICTS]
        drawn.add_row(terminal.text(gate["id"], "bold"), *map(terminal.text, (gate["limit"], *sizes, *chances)))
    console.print("", drawn, "", sep="\n")
    for gate in report["gates"]:
        if gate["notes"]:
            console.print(terminal.text(f"{gate['id']}:", "bold"), terminal.text(" ".join(gate["notes"])))
    console.print("Tasks are distinct tasks, each run once. Choose their number first, and gate each release once.")
