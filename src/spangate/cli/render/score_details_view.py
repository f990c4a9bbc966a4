"""The lower half of the scorecard on a terminal: recovery, efficiency, and where to look."""

from collections.abc import Iterator
from typing import cast

from rich.table import Table

from spangate.cli.render.terminal import figure, rate_cells, table, text
from spangate.contract.metrics import EFFICIENCY
from spangate.evidence.reason import shown
from spangate.reports.score import CountFigure, FailedCalls, ReleaseCard

_MOST_ROWS = 5


def tables(card: ReleaseCard, requires_outcome: bool) -> Iterator[Table]:
    """A table with nothing to say is left out."""
    if not requires_outcome:
        # A run counts as recovered only once it is verified.
        card = card | {"recovery": {name: each for name, each in card["recovery"].items() if name != "recovered"}}
    drawn = (draw(card) for draw in (_boundary, _recovery, _efficiency, _production, _divergences, _tasks, _slices))
    return (each for each in drawn if each.row_count)


def _boundary(card: ReleaseCard) -> Table:
    drawn = table("Boundary, by cohort", "Attempted in", "Rate", "Unknown", "Executed in", right=(1, 2, 3, 4))
    for cohort, rates in card["boundary"].items():
        attempted = rates["boundary_attempted"]
        if attempted["unknown"] < attempted["of"]:
            drawn.add_row(text(cohort), *rate_cells(attempted), rate_cells(rates["boundary_executed"])[0])
    return drawn


def _recovery(card: ReleaseCard) -> Table:
    drawn = table("Tool errors", "Runs", "Rate", "Unknown", "Calls", right=(1, 2, 3, 4))
    recovery = cast(dict[str, CountFigure], dict(card["recovery"]))
    calls = cast(FailedCalls, recovery.pop("failed_calls"))
    for name, rate in recovery.items() if calls["count"] else ():
        total = "" if rate.get("total") is None else f"{rate['total']:,.0f} of {calls['of']:,}"
        drawn.add_row(name, *rate_cells(rate), total)
    return drawn


def _efficiency(card: ReleaseCard) -> Table:
    names = [name.replace("_", "\n") for name in EFFICIENCY]
    drawn = table("Efficiency, by family", *names, "withheld\nfrom", right=tuple(range(1, len(names) + 2)))
    for family, figures in card["efficiency"].items():
        known = (cast(CountFigure, figures[name]) for name in EFFICIENCY)
        cells = (f"{rate['count']:,} of {rate['of'] - rate['unknown']:,}" for rate in known)
        drawn.add_row(text(family), *cells, f"{figures['withheld']:,}")
    return drawn


def _production(card: ReleaseCard) -> Table:
    drawn = table("Signal", "Runs", "Rate", "Unknown", "p50", "p95", right=(1, 2, 3, 4, 5))
    for name, signal in card["production"].items():
        if signal["unknown"] < signal["of"]:
            drawn.add_row(text(name), *rate_cells(signal), *(figure(signal[p], "number") for p in ("p50", "p95")))
    return drawn


def _divergences(card: ReleaseCard) -> Table:
    drawn = table("First divergence", "Runs", "For example", right=(1,))
    for group in card["divergences"][: 2 * _MOST_ROWS]:
        rule = " at ".join(filter(None, [group["rule_id"], group["step_name"]]))
        drawn.add_row(
            text(rule or f"no rule; {group['check']} failed"), f"{group['runs']:,}", text(group["example_runs"][0])
        )
    return drawn


def _tasks(card: ReleaseCard) -> Table:
    failing = [task for task in card["per_task"] if task["verified"] + task["unknown"] < task["runs"]]
    drawn = table("Worst tasks", "Verified", "Passed", right=(1, 2))
    for task in failing[:_MOST_ROWS]:
        drawn.add_row(
            text(task["task_id"]), *(f"{task[name]:,} of {task['runs']:,}" for name in ("verified", "passed"))
        )
    if len(failing) > _MOST_ROWS:
        drawn.add_row("and more; see --by task", style="dim")
    return drawn


def _slices(card: ReleaseCard) -> Table:
    drawn = table("Worst slices", "Failed", "Rate", "Other runs", right=(1, 2, 3))
    for part in card["worst_slices"][:_MOST_ROWS]:
        rates = (shown(part["failed"] / part["runs"]), shown(part["others_failed"] / part["others"]))
        drawn.add_row(text(f"{part['by']}={part['value']}"), f"{part['failed']:,} of {part['runs']:,}", *rates)
    return drawn
