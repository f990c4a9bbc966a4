"""`verify`."""

import json
import sys
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

import typer

from spangate.cli.options import (
    DEFAULT_STORE,
    ERROR_EXIT,
    Format,
    FormatOption,
    RulesOption,
    ServerOption,
    StoreOption,
    open_backend,
)
from spangate.cli.render import terminal
from spangate.core import clock
from spangate.errors import SpangateError


def verify(
    rules: RulesOption,
    release: Annotated[list[str] | None, typer.Option(help="Check this release only. May be repeated.")] = None,
    environment: Annotated[str | None, typer.Option(help="Check this environment only.")] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="An ISO 8601 time, or an age such as 2h.")] = None,
    watch: Annotated[bool, typer.Option("--watch", help="Go on checking new and recent runs.")] = False,
    every: Annotated[str, typer.Option(metavar="DURATION", help="The pause between rounds of --watch.")] = "30s",
    store: StoreOption = DEFAULT_STORE,
    server: ServerOption = None,
    format_: FormatOption = Format.TABLE,
) -> None:
    """Run a contract's state checks against the system of record, and store the outcomes."""
    from spangate.contract.load import load
    from spangate.verify import verifier, watching
    from spangate.verify.candidates import Scope

    contract, every_s = load(rules), _pause(every)
    if not contract.outcome.checks:
        raise SpangateError(f"{rules} has no state checks; define them under outcome.checks")
    scope = Scope(release or [], environment, None if since is None else _moment(since), only_due=watch)
    backend, out, last = open_backend(store, server), sys.stdout, None

    def one_round(stopped: Callable[[], bool]) -> None:
        nonlocal last
        with terminal.working("Checking the state"):
            report = verifier.verify(backend, contract, rules.parent, scope, stopped)
        if report["checks"] and report != last:
            last = report
            if format_ is Format.JSON:
                print(json.dumps(report, indent=None if watch else 2), file=out, flush=True)
            else:
                print("\n".join(map(terminal.safe, _lines(report))), file=out, flush=True)
        if report["errors"] and not watch:
            terminal.complain(f"the state could not be read for {report['errors']} of the checks to be made")
            raise typer.Exit(ERROR_EXIT)

    # What a check's Python function prints must not mix with the report.
    with redirect_stdout(sys.stderr):
        if watch:
            watching.watch(one_round, every_s, terminal.complain)
        else:
            one_round(lambda: False)


def _pause(every: str) -> float:
    from spangate.contract.values import seconds

    with suppress(ValueError):
        if (pause := seconds(every)) > 0:
            return pause
    raise SpangateError(f"--every {every!r} is not a duration above zero; write it like 30s or 5m")


def _moment(since: str) -> datetime:
    from spangate.contract.values import seconds

    with suppress(ValueError, OverflowError):
        return clock.now() - timedelta(seconds=seconds(since))
    with suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(since)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    raise SpangateError(f"--since {since!r} is not a time; write it like 2025-06-01T12:00Z or 2h")


def _lines(report: dict[str, Any]) -> list[str]:
    lines = []
    for name, check in report["checks"].items():
        found = ", ".join(f"{count} {effect}" for effect, count in check["effects"].items() if count)
        lines.append(f"{name} ({check['source']}): {found or 'no run checked'}; {check['stored']} stored")
        lines += [
            f"  {each['count']} without an outcome, {each['reason']}: {each['explanation']}"
            f" (such as {each['example_runs'][0]:.80})"
            for each in check["no_outcome"]
        ]
    return lines
