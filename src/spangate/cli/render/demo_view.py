"""The demo on a terminal, drawn with the same views as the commands."""

import select
import shlex
import sys
from collections import Counter
from pathlib import Path

from rich.console import Console

from spangate.cli.render import canary_view, gate_view, run_view, score_view
from spangate.cli.render.terminal import table, text
from spangate.reports.canary import CanaryReport
from spangate.reports.gate import GateReport
from spangate.reports.score import RunReport, Scorecard

_BAR = 30
_OFFER_S = 30


class Narrator:
    def __init__(self, console: Console) -> None:
        self._console = console

    def stage(self, title: str) -> None:
        self._console.rule(text(title, "bold"), align="left")
        self._console.print()

    def scorecard(self, report: Scorecard) -> None:
        score_view.draw(self._console, report)

    def gate(self, report: GateReport) -> None:
        gate_view.draw(self._console, report)
        self._console.print()

    def canary(self, report: CanaryReport, rounds: list[Counter[str]]) -> None:
        drawn = table("", "", "")
        for number, served in enumerate(rounds, 1):
            tried, total = served[report["release"]], served.total()
            bar = text("█" * (_BAR * tried // total), "red").append("░" * (_BAR - _BAR * tried // total), "green")
            drawn.add_row(
                f"Round {number}",
                bar,
                f"{tried} of {total} customers on {report['release']}, the rest on {report['baseline']}",
            )
        self._console.print(drawn, "")
        canary_view.draw(self._console, report)
        self._console.print()

    def run(self, report: RunReport) -> None:
        run_view.draw(self._console, report)
        self._console.print()

    def next_steps(self, folder: Path, rules: Path, query: str) -> None:
        self.stage("Try next: what does the ledger show for the runs that claimed a refund?")
        store = f"--store {shlex.quote(str(folder))}"
        for command in (
            f'sql {store} "{query}"',
            f"score {store} --rules {shlex.quote(str(rules))} --by tenant",
        ):
            self._console.print(text(f"spangate {command}"), soft_wrap=True)
        self._console.print()
        self.stage("Or follow an abort to its step in the web pages, at http://127.0.0.1:4318")
        self._console.print(text(f"spangate serve {store} --rules {shlex.quote(str(rules))}"), soft_wrap=True)


def wants_pages() -> bool:
    """Asks only at a terminal, and not for long, since a script may have one too."""
    if not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()):
        return False
    print(
        f"\nServe the pages now? Press Enter within {_OFFER_S} seconds, or n and Enter to leave. ", end="", flush=True
    )
    try:
        answer = sys.stdin.readline() if select.select([sys.stdin], [], [], _OFFER_S)[0] else ""
    except KeyboardInterrupt:
        answer = ""
    if not answer:
        print()
    return bool(answer) and answer.strip().lower() in ("", "y", "yes")
