"""What `run` says once the agent has exited."""

import shlex

from rich.console import Console

from spangate.cli.render import discovery_view, doctor_view
from spangate.cli.render.terminal import text
from spangate.core.messages import count
from spangate.evals.one_off.session import SessionReport


def draw(console: Console, report: SessionReport, store: str | None) -> None:
    """`store` is None if the next commands need not name it."""
    spans, logs, runs = (report["arrived"][name] for name in ("spans", "logs", "runs"))
    ended = f"was killed ({report['signal']})" if report["signal"] else f"exited with {report['exit_code']}"
    sent = " and ".join(count(number, noun) for number, noun in ((spans, "span"), (logs, "log record")) if number)
    arrived = f"{sent} arrived, making {count(runs, 'run')}" if sent else "Nothing arrived"
    console.print("", text(f"spangate: the command {ended}. {arrived}.", "bold"), "", sep="\n")
    doctor_view.draw_sources(console, report["sources"])
    doctor_view.draw_problems(console, report["problems"])
    if report["discover"]:
        console.line(bool(report["problems"]))
        discovery_view.draw_patterns(console, report["discover"])
        if more := report["discover"]["more_patterns"]:
            console.print(f"\nspangate discover lists the other {more:,}.")
    if report["example_run"] is None:
        return
    named = ["--store", store] if store else []
    console.print("", text("Next", "bold"), sep="\n")
    for words, purpose in (
        (["show", report["example_run"]], "read this run, step by step"),
        (["rules", "init", "-o", "contract.yaml"], "draft a contract from the stored runs"),
        (["serve"], "browse them at http://127.0.0.1:4318"),
    ):
        command = text(shlex.join(["spangate", *words, *named]), "cyan")
        console.print(" ", command, text(f" # {purpose}", "dim"), soft_wrap=True)
