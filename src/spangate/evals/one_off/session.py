"""Receive what one command sends, and report on it."""

import os
import shlex
import signal
from collections.abc import Sequence
from dataclasses import dataclass

from typing_extensions import TypedDict

from spangate.app import discovering, operations
from spangate.app.backend import Local
from spangate.core import clock, duck
from spangate.errors import SpangateError
from spangate.evals.one_off import environment, job
from spangate.evals.runner.gateway import Gateway
from spangate.evals.runner.recorder import Recorder
from spangate.ingest.files import Record
from spangate.insight import doctor
from spangate.reports.common import Row
from spangate.reports.discovery import Discovery
from spangate.reports.doctor import Problem
from spangate.scoring.scorecard import SCHEMA_VERSION
from spangate.scoring.selection import Selection
from spangate.store.outcomes import Outcome
from spangate.store.store import Store

_MOST_PATTERNS = 5
# What `doctor` says of outcomes and prices can wait until there is a contract.
_FOR_LATER = ("no_outcomes", "unmatched_outcomes", "outcomes_of_other_executions", "unpriced_models", "no_spans")


@dataclass(frozen=True)
class Options:
    release: str | None = None
    grpc: bool = False
    port: int = 0
    capture: bool = True
    # The file descriptor for the command's output, if not ours.
    stdout: int | None = None


class Ended(TypedDict):
    # As a shell gives it: 128 and the signal's number, if one killed the command.
    exit_code: int
    signal: str | None


class SessionReport(Ended):
    schema_version: int
    arrived: dict[str, int]
    sources: list[Row]
    problems: list[Problem]
    discover: Discovery | None
    # The run to look at first.
    example_run: str | None


class _SyncingRecorder(Recorder):
    """Acknowledges an export only once it is on disk, since the command may run for hours."""

    exports = 0
    failure: Exception | None = None

    def hold(self, records: Sequence[Record] = (), reported: Sequence[Outcome] = ()) -> None:
        self.exports += 1
        try:
            super().hold(records, reported)
            self.sync()
        except (SpangateError, OSError) as error:
            self.failure = error
            raise


class Session:
    def __init__(self, store: Store, command: Sequence[str], options: Options) -> None:
        self._store, self._command, self._options = store, command, options
        self._recorder = _SyncingRecorder(Local(store))
        self._started = clock.now()

    def run(self) -> Ended:
        options, gateway = self._options, Gateway(self._recorder)
        with gateway.serving(options.grpc, options.port):
            variables = environment.for_agent(
                os.environ, gateway.otlp, grpc=options.grpc, capture=options.capture, release=options.release
            )
            status = job.run(self._command, variables, options.stdout)
        if status >= 0:
            return {"exit_code": status, "signal": None}
        return {"exit_code": 128 - status, "signal": signal.strsignal(-status)}

    def report(self, ended: Ended) -> SessionReport:
        """On what the store has received since the command started."""
        report: SessionReport = {
            "schema_version": SCHEMA_VERSION,
            **ended,
            "arrived": {"spans": 0, "logs": 0, "runs": 0},
            "sources": [],
            "problems": [],
            "discover": None,
            "example_run": None,
        }
        if self._recorder.exports:
            self._recorder.commit()
            self._examine(report)
        if failure := self._recorder.failure:
            lost = _problem(
                "not_stored", f"Some of what it sent was not stored: {failure}", "Mend that, and run again."
            )
            report["problems"].insert(0, lost)
        elif not any(report["arrived"].values()):
            report["problems"] = self._why_nothing_arrived(ended)
        return report

    def _examine(self, report: SessionReport) -> None:
        with operations.connect(self._store) as db:
            doctor.narrow_to_arrivals(db, self._started)
            found = doctor.examine(db)
            (report["example_run"],) = duck.fetch(db, "SELECT arg_max(run_id, last_received_at) FROM runs")[
                0
            ].to_pylist()
        report["arrived"] = {name: found["arrived"][name] for name in report["arrived"]}
        report["sources"] = found["sources"]
        report["problems"] = [self._reworded(each) for each in found["problems"] if each["id"] not in _FOR_LATER]
        if report["arrived"]["runs"]:
            selection = Selection(since=self._started, arrived_since=self._started)
            request = discovering.DiscoverRequest(selection=selection, top=_MOST_PATTERNS)
            report["discover"] = discovery = discovering.discover(self._store, request)
            examples = (run_id for pattern in discovery["patterns"] for run_id in pattern["example_runs"])
            report["example_run"] = next(examples, report["example_run"])

    def _reworded(self, problem: Problem) -> Problem:
        """Where the fix is an option of this command."""
        if problem["id"] == "no_release":
            return problem | {"fix": "Add --release NAME before the --."}
        if self._options.capture and f"unset {environment.CAPTURE_VARIABLE}".lower() in problem["fix"].lower():
            return problem | {"fix": f"{problem['fix']} spangate run sets it, unless you add --no-capture."}
        return problem

    def _why_nothing_arrived(self, ended: Ended) -> list[Problem]:
        """The receiver cannot see into the command, so these are the possible causes, the likeliest first."""
        if ended["exit_code"]:
            cause = "The command failed or was stopped before it sent a span"
            return [_problem("command_failed", cause, f"See that this works by itself: {shlex.join(self._command)}")]
        protocol = ("HTTP", "Leave out --grpc.") if self._options.grpc else ("gRPC", "Add --grpc.")
        return [
            _problem(
                "no_exporter",
                "Most likely, the agent has no OTLP exporter, or its framework's tracing is off",
                "Give it a tracer provider with an OTLP exporter, and turn the framework's tracing on, as with "
                "pydantic-ai's Agent.instrument_all(). docs/instrumenting.md has the lines for each framework.",
            ),
            _problem("other_protocol", f"Or its exporter speaks {protocol[0]}", protocol[1]),
            _problem(
                "other_address",
                "Or its code names an address, so that it ignores OTEL_EXPORTER_OTLP_ENDPOINT",
                "Remove that address. If it is on this machine, you can give its port as --otlp-port instead.",
            ),
            _problem("not_flushed", "Or it exits before it sends", "Shut the tracer provider down before it exits."),
        ]


def _problem(id_: str, problem: str, fix: str) -> Problem:
    return {"id": id_, "count": 0, "problem": problem, "fix": fix, "examples": []}
