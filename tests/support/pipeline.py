"""Short ways through the real pipeline."""

import json
import subprocess
import sys
import threading
import time
from functools import cache

import grpc

from spangate.app import loading, operations
from spangate.contract.load import parse
from spangate.core import clock
from spangate.ingest import files
from spangate.ingest.files import Record
from spangate.ingest.otlp import batch
from spangate.ingest.otlp.schema import LOGS, Signal
from spangate.scoring.evaluator import Evaluator
from spangate.store import outcomes
from spangate.trajectory.build import build
from spangate.trajectory.build_config import BuildConfig
from tests.support import in_process

EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
PROTOBUF = {"content-type": "application/x-protobuf"}


def decode(*requests):
    wrapped = [batch.Request(Signal.SPANS, request.SerializeToString()) for request in requests]
    return batch.decode(wrapped, clock.now_us()).rows["spans"]


def trajectories(*requests, **config):
    return build(decode(*requests), LOGS.empty_table(), BuildConfig(**config))


def one_run(*requests, **config):
    built = trajectories(*requests, **config)
    (run,) = built.runs.to_pylist(maps_as_pydicts="strict")
    return run, built.steps.to_pylist()


def contract(**keys):
    return _parsed(json.dumps({"contract": "test", **keys}))


_parsed = cache(parse)


def findings(rule, *requests, **keys):
    """The findings of one rule, by run id."""
    built, evaluator = trajectories(*requests), Evaluator(contract(rules=[{"id": "rule", **rule}], **keys))
    found = evaluator.check(evaluator.select(built.runs), built.steps).findings
    return {finding["run_id"]: finding for finding in found.to_pylist()}


def verdict(rule, trace, **keys):
    """None if the finished trace keeps the rule, else (verdict, step)."""
    return next(((f["verdict"], f["step"]) for f in findings(rule, trace.finished(), **keys).values()), None)


def verdicts(rule, traces, **keys):
    """`verdict` for each of some traces without a run id. Many cost about as much as one."""
    found = findings(rule, *(trace.finished() for trace in traces), **keys)
    return [(f := found.get(trace.trace_id.hex())) and (f["verdict"], f["step"]) for trace in traces]


def ingest(store, *requests):
    report = loading.ingest(
        store, (Record("", 0, batch.Request(Signal.SPANS, r.SerializeToString())) for r in requests)
    )
    assert not report.problems
    operations.refresh(store)


def ingest_file(store, path):
    with path.open("rb") as file:
        assert not loading.ingest(store, files.records(file)).problems


def report(store, *reported):
    loading.load_outcomes(store, (outcomes.parse({"check": "goal_state"} | each, "test") for each in reported))


def score(store, contract, **options):
    return operations.score(store, operations.ScoreRequest(contract=contract, **options))


def gate(store, contract, release="v1", **options):
    return operations.gate(store, operations.GateRequest(contract=contract, release=release, **options))


def query(store, sql, *parameters):
    with operations.connect(operations.open_store(store.location), sql) as db:
        return db.execute(sql, parameters).fetchall()


def cli(*arguments, stdin=None, expect=0, own_process=False):
    """Ask for `own_process` to test signals, pipes, start-up, or what separate processes share."""
    arguments = list(map(str, arguments))
    # A server keeps threads and sockets, and only the main thread may swap the standard streams and signal handlers.
    if own_process or arguments[:1] == ["serve"] or threading.current_thread() is not threading.main_thread():
        command = [sys.executable, "-m", "spangate", *arguments]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=300, check=False)
    else:
        done = in_process.run(arguments, stdin)
    assert done.returncode == expect, done.stdout + done.stderr
    return done


def cli_json(*arguments, **options):
    return json.loads(cli(*arguments, "--format", "json", **options).stdout)


def post(server, request):
    return server.client.post("/v1/traces", content=request.SerializeToString(), headers=PROTOBUF)


def channel(server, **options):
    return grpc.insecure_channel(server.grpc, [("grpc.enable_http_proxy", 0)], **options)


def eventually(check, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not (result := check()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return result
