"""`spangate eval`."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Annotated

import typer

from spangate.cli.commands import capturing
from spangate.cli.commands.deciding import EXIT_CODES, GateFormat, OutputOption, Verdict, formats_of, write_report
from spangate.cli.options import DEFAULT_STORE, ServerOption, StoreOption, StrictOption, open_backend
from spangate.cli.render import terminal
from spangate.errors import SpangateError

app = typer.Typer(help="Run an agent on a scenario set, and add incidents to one.", no_args_is_help=True)


@app.command()
def run(
    scenarios: Annotated[str, typer.Argument(metavar="SET", help="A scenario set's file, or builtin:refund.")],
    release: Annotated[str, typer.Option(help="The agent's version.", show_default=False)],
    agent: Annotated[str | None, typer.Option(metavar="MODULE:FUNCTION", help="A Python agent.")] = None,
    python: Annotated[
        str | None, typer.Option(metavar="PATH", help="The interpreter or environment that runs --agent.")
    ] = None,
    command: Annotated[str | None, typer.Option(help="An agent that is a program, run once a turn.")] = None,
    url: Annotated[str | None, typer.Option(help="An agent that answers a POST.")] = None,
    task: Annotated[list[str] | None, typer.Option(metavar="ID", help="Only this task. May be repeated.")] = None,
    smoke: Annotated[bool, typer.Option("--smoke", help="Only the smoke subset.")] = False,
    holdout: Annotated[bool, typer.Option("--holdout", help="Also run the holdout, and record that use.")] = False,
    trials: Annotated[int | None, typer.Option(min=1, max=1000, help="Runs a task, if not the set's number.")] = None,
    seed: Annotated[int, typer.Option(help="Decides which calls the faults strike.")] = 0,
    jobs: Annotated[int, typer.Option("--jobs", "-j", min=1, max=256, help="How many trials run at once.")] = 4,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with the last evaluation like this one.")] = False,
    replay: Annotated[
        str | None,
        typer.Option(metavar="RUN_ID", help="Only this run's task, with its simulated user's recorded turns."),
    ] = None,
    baseline: Annotated[str | None, typer.Option(help="A release whose evaluation to compare with.")] = None,
    strict: StrictOption = False,
    otlp_grpc: Annotated[bool, typer.Option("--otlp-grpc", help="The agent exports by gRPC, not HTTP.")] = False,
    otlp_port: Annotated[int, typer.Option(min=0, max=65535, help="For its spans; 0 picks a free port.")] = 0,
    span_wait: Annotated[
        float, typer.Option(min=0, max=3600, metavar="SECONDS", help="With --url, the wait for its last spans.")
    ] = 6,
    store: StoreOption = DEFAULT_STORE,
    server: ServerOption = None,
    format_: Annotated[GateFormat, typer.Option("--format", case_sensitive=False)] = GateFormat.TABLE,
    output: OutputOption = None,
) -> None:
    """Run every task in a fresh sandbox, verify the state, and gate. Exits with 0, 1 or 3, as `gate` does."""
    from spangate.app import settings
    from spangate.app.operations import GateRequest
    from spangate.cli.render import evaluating_view
    from spangate.evals import setfile
    from spangate.evals.runner import evaluation, plan, recordings, targets

    as_page = GateFormat.HTML in formats_of(format_, output or [])
    if replay:
        if task or smoke:
            raise typer.BadParameter("it chooses its own task; leave out --task and --smoke", param_hint="--replay")
        task, trials = [recordings.task_id(replay)], trials or 1
    file, configured = setfile.load(scenarios), settings.load()
    target = targets.one_of(agent, command, url, file.folders[::-1], python)
    tasks = plan.choose(file, task or [], smoke, holdout)
    planned = plan.Plan(file, target, release, tasks, trials or file.scenarios.trials, seed, bool(task or smoke))
    # What a sandbox prints must not end up in the report.
    with _stopping() as stop, evaluating_view.progress() as progress, redirect_stdout(sys.stderr):
        options = evaluation.Options(
            jobs,
            resume,
            baseline,
            otlp_grpc,
            otlp_port,
            span_wait,
            strict=strict,
            overview=as_page,
            simulator=configured.simulator,
            prices=configured.prices,
            progress=progress,
            stop=stop,
        )
        backend = open_backend(store, server, writes=True)
        planned = recordings.replaying(backend, planned, replay) if replay else planned
        report = evaluation.evaluate(backend, planned, options)
    for warning in report["evaluation"]["warnings"]:
        terminal.note(f"warning: {warning}")
    contract = next(each for each in file.contracts.values() if each.name == report["contract"])
    write_report(GateRequest(contract=contract, release=release, baseline=baseline), report, format_, output or [])
    if format_ is GateFormat.TABLE:
        evaluating_view.draw(terminal.console(), report)
    raise Verdict(EXIT_CODES[report["decision"]])


app.command()(capturing.capture)


@contextmanager
def _stopping() -> Iterator[threading.Event]:
    """The first signal lets the running trials end, so that a resume loses none. The second does not wait."""
    stop = threading.Event()

    def on_signal(*_: object) -> None:
        if stop.is_set():
            raise SpangateError("stopped at once; add --resume to go on")
        stop.set()
        terminal.note("Stopping when the running trials have ended. Interrupt again to kill them.")

    before = {number: signal.signal(number, on_signal) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
