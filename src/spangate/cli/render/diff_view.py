"""What changed between two releases, on a terminal."""

import shlex
from collections.abc import Sequence

from rich.console import Console

from spangate.cli.render.terminal import table, text
from spangate.core.messages import count
from spangate.evidence.reason import shown
from spangate.insight.changes.titles import title
from spangate.reports.diff import Change, Difference, DiffReport, TopChanges

NOTHING = "No change is larger than chance would explain."
_MOST_FOLDED, _MOST_LINES = 4, 6


def draw(console: Console, report: DiffReport) -> None:
    names = {"release": report["release"], "baseline": report["baseline"]}
    sides = [f"{name} ({count(report['runs'][side]['compared'], 'run')})" for side, name in names.items()]
    paired = f" · paired on {count(report['paired_tasks'], 'task')}" if report["paired_tasks"] else ""
    console.print(text(count(len(report["changes"]), "change"), "bold"), text(f"in {' against '.join(sides)}{paired}"))
    for note in report["notes"]:
        console.print(text(note, "yellow"))
    console.print()
    _draw_changes(console, report["changes"], len(report["agents"]) > 1)
    if report["changes"]:
        console.print("", text("Add --list ID for the runs behind a change.", "dim"), sep="\n")


def draw_listing(console: Console, report: DiffReport) -> None:
    for side, release in (("baseline", report["baseline"]), ("release", report["release"])):
        for run_id in report["listed"][side]:
            console.print(text(release, "dim"), text(run_id), soft_wrap=True)


def draw_top(console: Console, report: TopChanges) -> None:
    if "changes" in report:
        console.print("", text(f"What changed most since {report['changes_against']}", "bold"), sep="\n")
        _draw_changes(console, report["changes"], len({change["agent"] for change in report["changes"]}) > 1)


def figures(change: Difference) -> str:
    """Such as "2% (1 of 50) → 40% (20 of 50) of the runs that call refund"."""

    def side(value: float, name: str) -> str:
        counted = change["counts"][name]
        runs = f" ({counted['runs']:,} of {counted['of']:,})" if change["unit"] == "rate" else ""
        return shown(value, change["unit"]) + runs

    moved = f"{side(change['baseline'], 'baseline')} → {side(change['release'], 'release')}"
    return f"{moved}{'' if change['unit'] == 'rate' else ','} {change['basis']}"


def _draw_changes(console: Console, changes: Sequence[Change], several_agents: bool) -> None:
    drawn = table("", "")
    drawn.columns[0].no_wrap = True
    for change in changes:
        lines = [text(f"{change['agent']} · " * several_agents + title(change), "bold"), text(figures(change))]
        for mark, style in (("-", "red"), ("+", "green")) if change["kind"] in ("prompt", "tool_definitions") else ():
            own = [line for line in change["difference"] if line[0] == mark]
            lines += [text(line, style) for line in own[:_MOST_LINES]]
            lines += [text(f"{mark} … the rest is in the JSON", "dim")] * (len(own) > _MOST_LINES)
        lines += [text(f"with {title(each)}, {figures(each)}", "dim") for each in change["folded"][:_MOST_FOLDED]]
        if more := change["folded"][_MOST_FOLDED:]:
            lines.append(text(f"and {len(more):,} more in the JSON", "dim"))
        lines += [text(f"spangate show {shlex.quote(run_id)}", "dim") for run_id in change["example_runs"][:1]]
        drawn.add_row(text(change["id"], "dim"), text("").join(line.append("\n") for line in lines)[:-1])
    console.print(drawn if changes else NOTHING)
