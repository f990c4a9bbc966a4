"""Canaries on a terminal."""

from rich.console import Console

from spangate.cli.render.gate_view import draw_reasons, draw_warnings
from spangate.cli.render.score_view import contract_line
from spangate.cli.render.terminal import table, text, word
from spangate.core.messages import count
from spangate.evidence.reason import shown
from spangate.reports.canary import BacktestReport, CanaryPlan, CanaryReport, Point


def draw(console: Console, report: CanaryReport) -> None:
    facts = [f"canary {report['name']}", f"release {report['release']}", *_states(report)]
    if report["runs"] is not None:
        facts.append(f"{count(report['runs'], 'run')}, {report['counted_runs']:,} counted")
    if ineligible := report.get("ineligible_runs"):
        facts.append(f"{ineligible:,} not eligible for an outcome")
    draw_warnings(console, report)
    console.print(word(report["decision"]), text(" · ".join([*facts, contract_line(report)])), "\n")
    draw_reasons(console, [*report["reasons"], *report["alerts"]])


def draw_list(console: Console, reports: list[CanaryReport]) -> None:
    drawn = table("Canary", "Release", "Contract", "Since", "Decision", "")
    for report in reports:
        names = (text(report[key]) for key in ("name", "release", "contract"))
        drawn.add_row(*names, f"{report['since'][:19]}Z", word(report["decision"]), ", ".join(_states(report)))
    console.print(drawn if reports else "No canary has been declared.")


def draw_backtest(console: Console, report: BacktestReport) -> None:
    subject = f"release {report['release']} · {count(report['runs'], 'stored run')} · {contract_line(report)}"
    draw_warnings(console, report)
    console.print(word(report["decision"]), text(subject), "\n")
    if report["promoted"]["after_runs"]:
        console.print(f"It would have been promoted {_when(report['promoted'])}.\n")
    told = (
        each | {"reason": f"Fires {_when(each)}. {each['reason']}"} if each["time"] else each
        for each in report["signals"]
    )
    draw_reasons(console, list(told))


def draw_plan(console: Console, report: CanaryPlan) -> None:
    console.print(
        text(f"If {shown(report['failure_rate'])} of the canary's runs are bad, under {contract_line(report)}:"), "\n"
    )
    drawn = table("Signal", "Aborts", "Runs: p50 / p90", "Clears", "Runs: p50 / p90", right=(1, 2, 3, 4))
    for signal in report["signals"]:
        cells = (
            cell
            for end in (signal["abort"], signal["promote"])
            for cell in (shown(end["share"]), f"{end['p50']:,.0f} / {end['p90']:,.0f}" if end["share"] else "-")
        )
        drawn.add_row(text(signal["id"]), *cells)
    console.print(drawn, f"\nFrom {report['trials']} simulated canaries of up to {report['most_runs']:,} runs each.")


def _states(report: CanaryReport) -> list[str]:
    alerts = len(report["alerts"])
    return [
        *["shadow"] * report["shadow"],
        *["closed"] * bool(report["closed_at"]),
        *[count(alerts, "alert")] * bool(alerts),
    ]


def _when(point: Point) -> str:
    return f"after {count(point['after_runs'] or 0, 'run')}, at {point['time']}"
