"""A gate's or a canary's decision on a terminal."""

import shlex
from collections.abc import Iterable, Iterator

from rich.console import Console

from spangate.cli.render import diff_view
from spangate.cli.render.terminal import contract_line, rate_cells, table, text, word
from spangate.core.messages import count
from spangate.evidence.reason import shown
from spangate.reports.common import Caveats, ReasonReport, RuleCoverage
from spangate.reports.gate import Comparison, GateReport

COVERAGE = ("Runs examined", "Calls examined", "Broken by", "Unknown")
_SIDES = ("release", "baseline")
_MOST_TASKS = 10


def draw(console: Console, report: GateReport) -> None:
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
    diff_view.draw_top(console, report)


def warning_lines(report: Caveats) -> Iterator[tuple[str, str, str]]:
    """The kind, id and text of each warning and accepted concern. A server of an earlier release sends none."""
    yield from (("warning", each["id"], each["message"]) for each in report.get("warnings", []))
    for each in report.get("accepted", []):
        yield "accepted", each["id"], f"{each['message']} The contract accepts this: {each['because']}"


def draw_warnings(console: Console, report: Caveats) -> None:
    for kind, id_, message in warning_lines(report):
        console.print(
            text(kind.upper(), "bold yellow" if kind == "warning" else "dim"), text(f"{id_}: {message}"), "\n"
        )


def draw_coverage(console: Console, coverage: dict[str, RuleCoverage]) -> None:
    drawn = table("Rule", *COVERAGE, right=(1, 2, 3, 4))
    for rule, counts in coverage.items():
        drawn.add_row(text(rule), *coverage_cells(counts))
    if coverage:
        console.print(drawn)


def coverage_cells(counts: RuleCoverage) -> list[str]:
    return [f"{counts[name]:,}" for name in ("runs", "calls", "violated", "unknown")]


def left_out_line(report: GateReport) -> str | None:
    parts = [f"{count(each['runs'], 'run')} ({each['why']})" for each in report.get("left_out", [])]
    return f"Left out: {', '.join(parts)}." if parts else None


def name_of(reason: ReasonReport) -> str:
    return f"{reason['id']} [{reason['slice']}]" if reason["slice"] else reason["id"]


def comparison_lines(comparison: Comparison) -> Iterator[str]:
    now, before = (comparison["verified_completion"][side] for side in _SIDES)
    shared = count(comparison["shared_tasks"], "shared task")
    if now["of"] and all(rate["unknown"] == rate["of"] for rate in (now, before)):
        yield f"On {shared}: no run has an outcome to compare."
    else:
        yield f"On {shared}: {rate_cells(now)[0]} runs verified, against {rate_cells(before)[0]}."
    groups = {
        "Regressed": comparison["regressed"],
        **{f"Newly break {rule}": tasks for rule, tasks in comparison.get("newly_broken", {}).items()},
        "Gained": comparison["gained"],
        "Only in release": comparison["only_in_release"],
        "Only in baseline": comparison["only_in_baseline"],
    }
    for title, tasks in groups.items():
        if total := tasks["count"]:
            listed = tasks["tasks"][:_MOST_TASKS] + ["…"] * (total > _MOST_TASKS)
            yield f"{title} ({total:,}): {', '.join(listed)}"
    for name in comparison["budgets"]["release"]:
        own, other = (comparison["budgets"][side][name]["p95"] for side in _SIDES)
        if own is not None and other is not None:
            both = (shown(value, "seconds" if name == "duration" else "number") for value in (own, other))
            yield f"{name} p95: {' against '.join(both)}"
    for name, values in comparison["differences"].items():
        yield f"{name} differs: " + " against ".join(", ".join(values[side]) or "none recorded" for side in _SIDES)


def draw_reasons(console: Console, reasons: Iterable[ReasonReport]) -> None:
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
