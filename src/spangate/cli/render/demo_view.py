"""The demo on a terminal: one story in two screens. Every figure and verdict comes from a report."""

import select
import shlex
import sys
from collections import Counter
from contextlib import AbstractContextManager
from pathlib import Path

from rich.console import Console
from rich.text import Text

from spangate.cli.render import diff_view
from spangate.cli.render.terminal import STYLES, text, word, working
from spangate.insight.changes.titles import title
from spangate.reports.canary import CanaryReport
from spangate.reports.diff import DiffReport
from spangate.reports.gate import GateReport
from spangate.reports.score import RunReport, Scorecard

_WIDTH, _INDENT = 100, 3
_MOST_CHANGES = 3
_OFFER_S = 30


class Narrator:
    def __init__(self, console: Console) -> None:
        self._console = console

    def waiting(self, doing: str) -> AbstractContextManager[None]:
        return working(doing)

    def false_success(self, scorecard: Scorecard, gates: dict[str, GateReport], example: RunReport) -> None:
        self._console.print(
            "A scripted agent refunds orders. spangate checks its traces against a contract and a ledger."
        )
        self._heading("1. A false success: v2 says that it refunded, and the ledger disagrees")
        for release, gate in gates.items():
            card = scorecard["releases"][release]
            claimed, verified = (card[name]["count"] for name in ("claimed_completion", "verified_completion"))
            said = f"{release}: {claimed} of {card['runs']} runs claim a refund, and the ledger confirms {verified}."
            self._line(word(gate["decision"]), text(said))
        self._line(text(f"In run {example['run']['run_id']}:"))
        for step in example["steps"]:
            if step["kind"] == "tool":
                self._fact(step["name"], step["error_message"] or step["status"], STYLES[step["status"]])
        self._fact("the agent", f'"{example["run"]["final_answer"]}"')
        for outcome in example["outcomes"]:
            self._fact("the ledger", f"expected {outcome['expected']}, found {outcome['observed']}", "red")

    def renamed_tool(self, gate: GateReport) -> None:
        self._heading(f"2. A renamed tool: {gate['release']} mends that, but the rules no longer see its refunds")
        broken = next(each for each in gate["gates"] if each["id"] == "approved-tools")
        self._line(word(gate["decision"]), text(f"{gate['release']}: {broken['reason']}"))
        self._line(text("Allowing the new name would not be enough, since a rule that examined nothing has not held:"))
        for doubt in gate["gates"]:
            if doubt["id"].startswith("renamed_tool"):
                self._line(word(doubt["decision"]), text(doubt["reason"]))

    def canaries(self, tried: list[tuple[CanaryReport, list[Counter[str]]]]) -> None:
        self._heading("3. Canaries abort: v2 ships anyway, and then v3, which breaks no blocker")
        for report, rounds in tried:
            release, before, after = report["release"], sum(rounds[:-1], Counter[str]()), rounds[-1]
            self._line(word(report["decision"]), text(f"{release}: {report['reasons'][0]['reason']}"))
            shares = (f"{served[release]} of {served.total()}" for served in (before, after))
            self._line(text("The feature flag gave it {} customers, and then {}.".format(*shares), "dim"), deeper=True)

    def changes(self, report: DiffReport) -> None:
        self._heading(f"4. What changed from {report['baseline']} to {report['release']}")
        # A scripted model's times differ only with the load on this machine.
        for change in [each for each in report["changes"] if each["unit"] != "seconds"][:_MOST_CHANGES]:
            self._line(text(title(change), "yellow"))
            self._line(text(diff_view.figures(change)), deeper=True)

    def next_steps(self, folder: Path, rules: Path, query: str) -> None:
        store = f"--store {shlex.quote(str(folder))}"
        self._heading("Ask the store, or try your own agent")
        self._command(f'sql {store} "{query}"')
        self._command("run -- python your_agent.py")
        self._heading("Follow an abort to its step in the web pages")
        self._command(f"serve {store} --rules {shlex.quote(str(rules))}")
        self._line(text("Then open http://127.0.0.1:4318"))

    def _heading(self, words: str) -> None:
        self._console.print("", text(words, "bold"), sep="\n")

    def _fact(self, label: str, words: str, style: str = "") -> None:
        self._line(text(f"{label:<13}", "dim"), text(words, style), deeper=True)

    def _line(self, *parts: Text, deeper: bool = False) -> None:
        """Lines that it wraps onto are indented further."""
        indent = _INDENT * (1 + deeper)
        width = max(20, min(self._console.width, _WIDTH) - 2 * _INDENT)
        for position, line in enumerate(Text(" ").join(parts).wrap(self._console, width)):
            line.rstrip()
            self._console.print(Text(" " * (2 * _INDENT if position else indent)) + line)

    def _command(self, words: str) -> None:
        # Not wrapped, so that it can be copied.
        self._console.print(text(f"{' ' * _INDENT}spangate {words}", "cyan"), soft_wrap=True)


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
