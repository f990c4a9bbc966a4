"""The doctor's report on a terminal."""

from typing import Any

from rich.console import Console

from spangate.cli.render.gate_view import draw_coverage
from spangate.cli.render.terminal import table, text
from spangate.core.messages import count
from spangate.reports.common import Row
from spangate.reports.doctor import DoctorReport, Problem


def draw(console: Console, report: DoctorReport) -> None:
    nouns = {"spans": "span", "logs": "log record", "runs": "run", "outcomes": "outcome"}
    console.print(", ".join(count(report["arrived"][name], noun) for name, noun in nouns.items()), "\n", style="bold")
    draw_sources(console, report["sources"])
    for release, found in report.get("releases", {}).items():
        console.print(text(f"Release {release}: {count(found['runs'], 'run')} under the contract", "bold"))
        draw_coverage(console, found["coverage"])
        console.print()
    draw_problems(console, report["problems"])
    if not report["problems"]:
        console.print("Nothing is missing for scoring.", style="green")


def draw_sources(console: Console, sources: list[Row]) -> None:
    drawn = table("Agent", "Release", "Dialect", "Framework", "Runs", "Model calls", "Tool calls", right=(4, 5, 6))
    for source in sources:
        framework = " ".join(filter(None, [source["framework"], source["framework_version"]]))
        names = (text(name or "-") for name in (source["agent"], source["release"], source["dialect"], framework))
        drawn.add_row(*names, *(f"{source[name]:,}" for name in ("runs", "model_calls", "tool_calls")))
    if sources:
        console.print(drawn, "")


def draw_problems(console: Console, problems: list[Problem]) -> None:
    for position, problem in enumerate(problems):
        console.line(bool(position))
        console.print(text(problem["problem"] + (f" ({problem['count']:,})." if problem["count"] else "."), "yellow"))
        if problem["examples"]:
            console.print(text(f"  For example: {', '.join(problem['examples'])}", "dim", longest=300))
        if "shapes" in problem:
            _draw_shapes(console, problem["shapes"])
        console.print(text(f"  Fix: {problem['fix']}"))
        for line in [""] * ("settings" in problem) + problem.get("settings", "").splitlines():
            # A wrapped line could not be pasted.
            console.print(text(line), soft_wrap=True)


def _draw_shapes(console: Console, shapes: list[dict[str, Any]]) -> None:
    drawn = table("Looks like", "Spans", "Named", right=(1,))
    for shape in shapes:
        names = text(", ".join(shape["names"]), longest=200)
        drawn.add_row(f"{shape['mapping']['kind']} call", f"{shape['spans']:,}", names)
    console.print(drawn)
