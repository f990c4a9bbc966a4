"""A gate's decision as JUnit XML and as Markdown, for CI."""

import re
from collections.abc import Iterator
from xml.etree import ElementTree

from spangate.cli.render.diff_view import figures
from spangate.cli.render.gate_view import (
    COVERAGE,
    comparison_lines,
    coverage_cells,
    left_out_line,
    name_of,
    warning_lines,
)
from spangate.cli.render.terminal import contract_line, safe
from spangate.insight.changes.titles import title
from spangate.reports.gate import GateReport

_MARKS = {"pass": "✅", "fail": "❌", "inconclusive": "❔"}
# Besides Markdown's own marks: what would make a mention, a reference, a formula or a link.
_SPECIAL = re.compile(r"[\\`*_\[\]<>|#~&$@!]|:(?=\S)|(?<=www)\.")


def junit(report: GateReport) -> str:
    """An inconclusive gate is an error and not a skip, since CI shows a skip as green. A warning is a skip."""
    decisions = [gate["decision"] for gate in report["gates"]]
    warnings = list(warning_lines(report))
    counts = {"failures": decisions.count("fail"), "errors": decisions.count("inconclusive"), "skipped": len(warnings)}
    counts = {"tests": len(decisions) + len(warnings)} | counts
    totals = {name: str(number) for name, number in counts.items()}
    suites = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(suites, "testsuite", totals, name=safe(f"{report['contract']} {report['release']}"))
    for kind, id_, message in warnings:
        case = ElementTree.SubElement(suite, "testcase", classname=safe(report["contract"]), name=safe(f"{kind} {id_}"))
        ElementTree.SubElement(case, "skipped", message=safe(message))
    for gate in report["gates"]:
        case = ElementTree.SubElement(suite, "testcase", classname=safe(report["contract"]), name=safe(name_of(gate)))
        details = "\n".join(map(safe, [gate["reason"], *gate["example_runs"]]))
        if gate["decision"] == "pass":
            ElementTree.SubElement(case, "system-out").text = details
        else:
            tag = "failure" if gate["decision"] == "fail" else "error"
            ElementTree.SubElement(case, tag, type=gate["decision"], message=safe(gate["reason"])).text = details
    examined = [
        f"{rule}: " + ", ".join(map(" ".join, zip(COVERAGE, coverage_cells(counts), strict=True))).lower()
        for rule, counts in report.get("coverage", {}).items()
    ]
    if account := [*examined, *filter(None, [left_out_line(report)])]:
        ElementTree.SubElement(suite, "system-out").text = "\n".join(map(safe, account))
    ElementTree.indent(suites)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(suites, encoding="unicode")}\n'


def markdown(report: GateReport) -> str:
    return "\n".join(_markdown_lines(report)) + "\n"


def _markdown_lines(report: GateReport) -> Iterator[str]:
    for kind, id_, message in warning_lines(report):
        yield f"> **{kind.capitalize()}** {_plain(id_)}: {_plain(message)}\n"
    yield f"## {_MARKS[report['decision']]} {report['decision'].capitalize()}: release {_plain(report['release'])}\n"
    yield f"{report['runs']:,} runs, {_plain(contract_line(report))}\n"
    yield "| Gate | Decision | Why | Example runs |\n| --- | --- | --- | --- |"
    for gate in report["gates"]:
        decision = f"{_MARKS[gate['decision']]} {gate['decision']}"
        cells = (
            _plain(name_of(gate)),
            decision,
            _plain(gate["reason"]),
            ", ".join(map(_plain, gate["example_runs"][:3])),
        )
        yield f"| {' | '.join(cells)} |"
    if report.get("coverage"):
        yield f"\n| Rule | {' | '.join(COVERAGE)} |\n| --- |{' ---: |' * len(COVERAGE)}"
        for rule, counts in report["coverage"].items():
            yield f"| {_plain(rule)} | {' | '.join(coverage_cells(counts))} |"
    if line := left_out_line(report):
        yield f"\n{_plain(line)}"
    if report["comparison"]:
        yield f"\n### Against {_plain(report['baseline'] or '')}\n"
        yield from (f"- {_plain(line)}" for line in comparison_lines(report["comparison"]))
    if report.get("changes"):
        yield f"\n### What changed most since {_plain(report['changes_against'])}\n"
        yield from (f"1. **{_plain(title(each))}**: {_plain(figures(each))}" for each in report["changes"])


def _plain(text: str) -> str:
    return _SPECIAL.sub(lambda match: f"&#{ord(match[0])};" if match[0] in "@<>&:." else f"\\{match[0]}", safe(text))
