"""Evaluations that come with the traces: a table that gates can read, and no outcome."""

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from spangate.app import loading
from spangate.ingest.files import Record
from spangate.ingest.otlp import batch
from spangate.ingest.otlp.schema import Signal
from tests.support.evidence import run
from tests.support.pipeline import contract, gate, ingest, query
from tests.support.spans import START, key_values

EVENT = "gen_ai.evaluation.result"
RELEVANCE = "FROM evaluations WHERE name = 'relevance'"


def result(score, name="relevance", **more):
    parts = {"name": name, "score.value": score} | more
    return {f"gen_ai.evaluation.{key}": value for key, value in parts.items()}


def send_later(store, trace, attributes, span_id=b""):
    record = {"event_name": EVENT, "trace_id": trace.trace_id, "span_id": span_id, "time_unix_nano": START}
    logs = [{"scope_logs": [{"log_records": [record | {"attributes": key_values(attributes)}]}]}]
    request = batch.Request(Signal.LOGS, ExportLogsServiceRequest(resource_logs=logs).SerializeToString())
    assert not loading.ingest(store, [Record("", 0, request)]).problems


def test_events_and_later_log_records_reach_the_table_and_the_gates(store):
    early, late = run("early"), run("late")
    early.model("Hi", events=[(EVENT, result(0.9, explanation="On topic", **{"score.label": "pass"}))])
    late.model("Hi", events=[(EVENT, result(0.1, name="tone"))])
    ingest(store, early.finished(), late.finished())
    rules = contract(
        rules=[{"id": "relevant", "severity": "blocker", "sql": f"SELECT run_id {RELEVANCE} AND score < 0.5"}],
        metrics={"relevance": {"sql": f"SELECT run_id, score AS value {RELEVANCE}", "better": "higher"}},
        outcome={"require": "relevance"},
        gates=[{"metric": "relevance_mean", "min": 0.7}, {"metric": "verified_completion", "min": 0.5}],
    )

    def decisions():
        return {reason["id"]: reason["decision"] for reason in gate(store, rules)["gates"]}

    assert set(decisions().values()) == {"inconclusive"}
    for _ in range(2):
        send_later(store, late, result(0.25))
    assert decisions() == {"relevant": "fail", "relevance_mean": "fail", "verified_completion": "inconclusive"}
    assert query(store, f"SELECT * {RELEVANCE} ORDER BY run_id") == [
        ("early", "relevance", 0.9, "pass", "On topic"),
        ("late", "relevance", 0.25, None, None),
    ]
    assert query(store, "SELECT DISTINCT evidence FROM runs") == [("complete",)]
