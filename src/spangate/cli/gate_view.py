"""A gate's or a canary's decision on a terminal."""

import shlex
from typing import Any

from rich.console import Console

from spangate.cli.score_view import contract_line
from spangate.cli.terminal import table, text, word
from spangate.messages import count


def draw(console: Console, report: dict[str, Any]) -> None:
    subject = f"release {report['release']} · {count(report['runs'], 'run')} · {contract_line(report)}"
    console.print(word(report["decision"]), text(subject), "\n")
    draw_reasons(console, report["gates"])


def draw_reasons(console: Console, reasons: list[dict[str, Any]]) -> None:
    drawn = table("", "", "")
    drawn.columns[0].no_wrap = True
    for reason in reasons:
        sentence = text(reason["reason"])
        if reason["example_runs"] and reason["metric"] != "lost_runs":
            sentence.append("\n").append(text(f"spangate show {shlex.quote(reason['example_runs'][0])}", "dim"))
        elif reason["example_runs"]:
            sentence.append("\n").append(text(f"For example: {', '.join(reason['example_runs'])}", "dim"))
        name = f"{reason['id']} [{reason['slice']}]" if reason["slice"] else reason["id"]
        drawn.add_row(word(reason["decision"]), text(name, "bold"), sentence)
    console.print(drawn)
