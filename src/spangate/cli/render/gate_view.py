"""A gate's or a canary's decision on a terminal."""

import shlex
from collections.abc import Iterator
from typing import Any

from rich.console import Console

from spangate.cli.render.score_view import contract_line
from spangate.cli.render.terminal import rate_cells, table, text, word
from spangate.contract.metrics import BUDGETS
from spangate.core.messages import count
from spangate.evidence.reason import shown

COVERAGE = {"runs": "Runs examined", "calls": "Calls examined", "violated": "Broken by", "unknown": "Unknown"}
_SIDES = ("release", "baseline")
_MOST_TASKS = 10


def draw(console: Console, report: dict[str, Any]) -> None:
    subject = f"release {report['release']} · {count(report['runs'], 'run')} · {contract_line(report)}"
    draw_warnings(console, report)
    console.print(word(report["decision"]), text(subject), "\n")
    draw_reasons(console, report["gates"])
    if report.get("coverage"):
        console.print()
        draw_coverage(console, report["coverage"])
    if line := left_out_line(report):
        console.print("", text(line), sep="\n")
    if report["comparison"]:
        console.print("", text(f"Against {report['baseline']}", "bold"), sep="\n")
        for line in comparison_lines(report["comparison"]):
            console.print(text(f"  {line}"))


def warning_lines(report: dict[str, Any]) -> Iterator[tuple[str, str, str]]:
    """The kind, id and text of each warning and accepted concern. A server of an earlier release sends none."""
    yield from (("warning", each["id"], each["message"]) for each in report.get("warnings", []))
    for each in report.get("accepted", []):
        yield "accepted", each["id"], f"{each['message']} The contract accepts this: {each['because']}"


def draw_warnings(console: Console, report: dict[str, Any]) -> None:
    for kind, id_, message in warning_lines(report):
        console.print(
            text(kind.upper(), "bold yellow" if kind == "warning" else "dim"), text(f"{id_}: {message}"), "\n"
        )


def draw_coverage(console: Console, coverage: dict[str, dict[str, int]]) -> None:
    drawn = table("Rule", *COVERAGE.values(), right=(1, 2, 3, 4))
    for rule, counts in coverage.items():
        drawn.add_row(text(rule), *(f"{counts[name]:,}" for name in COVERAGE))
    if coverage:
        console.print(drawn)


def left_out_line(report: dict[str, Any]) -> str | None:
    parts = [f"{count(each['runs'], 'run')} ({each['why']})" for each in report.get("left_out", [])]
    return f"Left out: {', '.join(parts)}." if parts else None


def name_of(reason: dict[str, Any]) -> str:
    return f"{reason['id']} [{reason['slice']}]" if reason["slice"] else str(reason["id"])


def comparison_lines(comparison: dict[str, Any]) -> Iterator[str]:
    now, before = (comparison["verified_completion"][side] for side in _SIDES)
    shared = count(comparison["shared_tasks"], "shared task")
    yield f"On {shared}: {rate_cells(now)[0]} runs verified, against {rate_cells(before)[0]}."
    for name in ("regressed", "gained", "only_in_release", "only_in_baseline"):
        if total := comparison[name]["count"]:
            listed = comparison[name]["tasks"][:_MOST_TASKS] + ["…"] * (total > _MOST_TASKS)
            yield f"{name.replace('_', ' ').capitalize()} ({total:,}): {', '.join(listed)}"
    for name, metric in BUDGETS.items():
        now, before = (comparison["budgets"][side][name]["p95"] for side in _SIDES)
        if None not in (now, before):
            yield f"{name} p95: {shown(now, metric.unit)} against {shown(before, metric.unit)}"
    for name, values in comparison["differences"].items():
        now, before = (", ".join(values[side]) or "none recorded" for side in _SIDES)
        yield f"{name} differs: {now} against {before}"


def draw_reasons(console: Console, reasons: list[dict[str, Any]]) -> None:
    drawn = table("", "", "")
    drawn.columns[0].no_wrap = True
    for reason in reasons:
        sentence = text(reason["reason"])
        if reason["example_runs"] and reason["metric"] != "lost_runs":
            sentence.append("\n").append(text(f"spangate show {shlex.quote(reason['example_runs'][0])}", "dim"))
        elif reason["example_runs"]:
            sentence.append("\n").append(text(f"For example: {', '.join(reason['example_runs'])}", "dim"))
        drawn.add_row(word(reason["decision"]), text(name_of(reason), "bold"), sentence)
    console.print(drawn)
