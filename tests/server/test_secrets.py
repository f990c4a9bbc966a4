import json

import pyarrow.parquet as pq
import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from spangate import SpangateError
from spangate.app import operations
from spangate.server import child
from tests.support.pipeline import channel, contract, ingest, post, query, report, score
from tests.support.spans import Trace, any_value, to_json

EMAIL, PASSWORD, CARD = "mia" + "@example.com", "correct" + "-horse", "4111" + "1111" * 3
RULES = [
    {"id": "grounded", "grounded": {"tool": "send", "args": "to"}},
    {"id": "once", "at_most_once": {"tool": "send", "key": "to"}},
]


def everything_on_disk(store):
    files = [path for path in store.path.rglob("*") if path.is_file()]
    # A kill can leave a file without its footer. Its rows are then still in the log.
    whole = (path for path in files if path.suffix == ".parquet" and path.read_bytes()[4:].endswith(b"PAR1"))
    tables = (repr(pq.read_table(path).to_pylist()) for path in whole)
    return b"".join([*(path.read_bytes() for path in files), *map(str.encode, tables)])


def test_no_secret_reaches_the_log_or_the_tables(store):
    trace = Trace("r", attributes={"eval.key.customer": EMAIL}, resource={"db.password": PASSWORD})
    arguments = {"nested": json.dumps({"api_key": PASSWORD}), "card": int(CARD)}
    trace.tool("pay", arguments, events=[("note", {"to": EMAIL})], status={"code": 2, "message": f"{CARD} declined"})
    record = {"trace_id": trace.trace_id, "body": any_value({"content": f"I am {EMAIL}"})}
    logs = ExportLogsServiceRequest(resource_logs=[{"scope_logs": [{"log_records": [record]}]}])
    outcome = {"key": {"customer": EMAIL}, "check": "c", "passed": True, "observed": {"password": PASSWORD}}
    with child.running(store.path) as server, channel(server) as opened:
        opened.unary_unary("/opentelemetry.proto.collector.logs.v1.LogsService/Export")(logs.SerializeToString())
        server.client.post("/v1/logs", json=to_json(logs)).raise_for_status()
        server.client.post("/api/outcomes", json=[outcome]).raise_for_status()
        post(server, trace.finished()).raise_for_status()
        server.process.kill()
    killed = everything_on_disk(store)
    assert query(store, "SELECT run_id FROM outcomes") == [("r",)]
    assert query(store, "SELECT body->>'content' = 'I am ' || pseudonym(?) FROM logs", EMAIL) == [(True,)]
    assert query(store, "SELECT (arguments->>'nested'->>'api_key') = pseudonym(?) FROM steps", PASSWORD) == [(True,)]
    for stored in (killed, everything_on_disk(store)):
        assert b"declined" in stored
        assert not [secret for secret in (EMAIL, PASSWORD, CARD) if secret.encode() in stored]


def test_rules_still_work_on_pseudonyms(store):
    for run_id, recipients in (("fine", [EMAIL]), ("invented", ["bo" + EMAIL]), ("twice", [EMAIL, EMAIL])):
        trace = Trace(run_id)
        trace.tool("lookup", {}, f"Write to {EMAIL}.")
        for recipient in recipients:
            trace.tool("send", {"to": recipient}, "sent")
        ingest(store, trace.finished())
    score(store, contract(rules=RULES))
    found = query(store, "SELECT run_id, rule_id, verdict FROM findings ORDER BY ALL")
    assert found == [("invented", "grounded", "violated"), ("twice", "once", "violated")]


def test_a_supplied_key_is_not_stored_and_no_other_is_taken(tmp_path, monkeypatch):
    def load():
        store = operations.open_store(tmp_path / "store", writes=True)
        report(store, {"run_id": "r", "passed": True})
        return store

    monkeypatch.setenv("SPANGATE_REDACTION_KEY", "a" * 32)
    assert b"a" * 32 not in everything_on_disk(load())
    monkeypatch.setenv("SPANGATE_REDACTION_KEY", "b" * 32)
    with pytest.raises(SpangateError, match="another key"):
        load()
    monkeypatch.delenv("SPANGATE_REDACTION_KEY")
    with pytest.raises(SpangateError, match="SPANGATE_REDACTION_KEY"):
        load()
