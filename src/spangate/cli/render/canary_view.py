"""Canaries on a terminal."""

from rich.console import Console

from spangate.cli.render.gate_view import draw_reasons, draw_warnings
from spangate.cli.render.terminal import contract_line, table, text, word
from spangate.core.messages import count
from spangate.evidence.reason import shown
from spangate.reports.canary import BacktestReport, CanaryPlan, CanaryReport, MonitorReport, Point


def draw(console: Console, report: CanaryReport) -> None:
    agent = [f"agent {report['agent']}"] if report.get("agent") else []
    facts = [f"canary {report['name']}", *agent, f"release {report['release']}", *_states(report)]
    if report["runs"] is not None:
        facts.append(f"{count(report['runs'], 'run')}, {report['counted_runs']:,} counted")
    if ineligible := report.get("ineligible_runs"):
        facts.append(f"{ineligible:,} not eligible for an outcome")
    draw_warnings(console, report)
    console.print(word(report["decision"]), text(" · ".join([*facts, contract_line(report)])), "\n")
    draw_reasons(console, [*report["reasons"], *report["alerts"]])


def draw_list(console: Console, reports: list[CanaryReport]) -> None:
    drawn = table("Canary", "Agent", "Release", "Contract", "Since", "Decision", "")
    for report in reports:
        names = (text(report.get(key) or "all") for key in ("name", "agent", "release", "contract"))
        drawn.add_row(*names, f"{report['since'][:19]}Z", word(report["decision"]), ", ".join(_states(report)))
    console.print(drawn if reports else "No canary has been declared.")


def draw_monitor(console: Console, report: MonitorReport) -> None:
    scope = [f"{key} {name}" for key, name in (("agent", report["agent"]), ("in", report["environment"])) if name]
    release = f"release {report['release']}" if report["release"] else "every release"
    facts = [f"monitor {report['name']}", *scope, release, f"since {report['started_at'][:19]}Z", contract_line(report)]
    console.print(word(_monitor_state(report)), text(" · ".join(facts)), "\n")
    if report["alerts"]:
        draw_reasons(console, report["alerts"])
    elif not report["stopped_at"]:
        console.print("No alert. Only a running server raises one.")


def draw_monitors(console: Console, reports: list[MonitorReport]) -> None:
    drawn = table("Monitor", "Agent", "Release", "Contract", "Since", "State")
    for report in reports:
        names = (report["name"], report["agent"] or "all", report["release"] or "all", report["contract"])
        drawn.add_row(*map(text, names), f"{report['started_at'][:19]}Z", word(_monitor_state(report)))
    console.print(drawn if reports else "No monitor has been started.")


def _monitor_state(report: MonitorReport) -> str:
    return "stopped" if report["stopped_at"] else "alert" if report["alerts"] else "watching"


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
