"""The scorecard on a terminal."""

from typing import Any

from rich.console import Console
from rich.table import Table

from spangate.cli.terminal import table, text
from spangate.contract.metrics import BUDGETS
from spangate.gate.reason import shown
from spangate.messages import count

Json = dict[str, Any]


def contract_line(report: Json) -> str:
    version = f" version {report['contract_version']}" if report["contract_version"] else ""
    return f"contract {report['contract']}{version} ({report['contract_hash']})"


def draw(console: Console, report: Json) -> None:
    if not report["releases"]:
        console.print(text(f"No stored run matches {contract_line(report)} and the filters."))
    for release, card in report["releases"].items():
        size = f"{count(card['runs'], 'run')} of {count(card['tasks'], 'task')}"
        console.print(text(f"Release {release}", "bold"), text(f"· {size} · {contract_line(report)}"), "\n")
        console.print(_outcomes(card), "")
        if card["rules"]:
            console.print(_rules(card, report["severities"]), "")
        console.print(_budgets(card), "")
        for label, slices in card["slices"].items():
            console.print(_slices(label, slices), "")
        console.print(text(_evidence(card)), "\n")


def _cells(rate: Json) -> list[str]:
    if not rate["of"]:
        return ["0 of 0", "", ""]
    return [
        f"{rate['count']:,} of {rate['of']:,}",
        shown(rate["rate"]),
        f"{rate['unknown']:,}" if rate["unknown"] else "",
    ]


def _outcomes(card: Json) -> Table:
    verified, claimed, false = card["verified_completion"], card["claimed_completion"], card["false_success"]
    drawn = table("Outcome", "Runs", "Rate", "Unknown", "", right=(1, 2, 3))
    drawn.add_row("Verified completion", *_cells(verified), f"at least {shown(verified['lower'])}, with 95% confidence")
    gap = f"gap to verified: {card['false_success_gap'] * 100:+.1f} points"
    drawn.add_row("Claimed completion", *_cells(claimed), gap)
    of_claims = f"{false['count']:,} of {count(claimed['count'], 'claim')} failed a state check"
    drawn.add_row("False successes", *_cells(false), of_claims, style="red" if false["count"] else "")
    drawn.add_row("Passed", *_cells(card["pass_rate"]), "verified, and broke no blocker or error rule")
    trials = card["pass_hat_k"]
    if len(trials) > 1:
        drawn.add_row(f"pass^1..{len(trials)}", "", "", "", " / ".join(f"{value:.3f}" for value in trials.values()))
    return drawn


def _rules(card: Json, severities: dict[str, str]) -> Table:
    drawn = table("Rule", "Severity", "Broken in", "Rate", "Unknown", right=(2, 3, 4))
    for rule_id, rate in card["rules"].items():
        style = "" if not rate["count"] else "yellow" if severities[rule_id] == "warning" else "red"
        drawn.add_row(text(rule_id), severities[rule_id], *_cells(rate), style=style)
    return drawn


def _budgets(card: Json) -> Table:
    drawn = table("Budget", "p50", "p95", "Recorded in", right=(1, 2, 3))
    for name, budget in card["budgets"].items():
        values = ("-" if budget[p] is None else shown(budget[p], BUDGETS[name][1]) for p in ("p50", "p95"))
        drawn.add_row(name, *values, f"{budget['of'] - budget['unknown']:,} of {budget['of']:,}")
    return drawn


def _slices(label: str, slices: Json) -> Table:
    drawn = table(label, "Verified", "Rate", "Unknown", "False successes", "Passed", right=(1, 2, 3, 4, 5))
    for value, card in sorted(slices.items(), key=lambda item: item[1]["verified_completion"]["rate"]):
        counts = (f"{card[name]['count']:,}" for name in ("false_success", "pass_rate"))
        drawn.add_row(text(value), *_cells(card["verified_completion"]), *counts)
    return drawn


def _evidence(card: Json) -> str:
    return (
        f"Evidence: {count(card['partial_runs']['count'], 'partial run')}, "
        f"{card['verified_completion']['unknown']:,} without a required outcome, "
        f"{card['lost_runs']['count']:,} lost."
    )
