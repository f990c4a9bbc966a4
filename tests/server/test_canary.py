import json

import pytest

from spangate.core import clock
from tests.support import stepped
from tests.support.pipeline import ingest, post, query
from tests.support.spans import Trace

CONTRACT = {
    "contract": "refund",
    "rules": [
        {"id": "no-deletes", "severity": "blocker", "forbid_tools": ["delete_order"]},
        {"id": "looked-up", "severity": "blocker", "require_before": {"tool": "refund", "earlier": "lookup"}},
    ],
    "outcome": {"require": ["goal_state"]},
    "canary": {"settle": "1s"},
}


@pytest.fixture
def rules(tmp_path):
    path = tmp_path / "refund.yaml"
    path.write_text(json.dumps(CONTRACT))
    return path


def run(run_id, release, *tools):
    trace = Trace(run_id, release, start=clock.now_us() * 1000)
    for tool in tools:
        trace.tool(tool)
    return trace.finished()


def declare(server, name="c", **keys):
    return server.client.put(f"/api/canaries/{name}", json={"contract": "refund", "release": "v2"} | keys)


def aborted(server, name="c"):
    return server.until(lambda: (c := server.client.get(f"/api/canaries/{name}").json())["decision"] == "abort" and c)


def test_a_blocker_aborts_for_good(store, rules):
    with stepped.running(store.path, rules, drains=False) as server:
        too_early = run("early", "v2", "delete_order")
        declared = declare(server).json()
        assert declared["decision"] == "hold"
        for request in (
            too_early,
            run("baseline", "v1", "delete_order"),
            run("fine", "v2", "lookup", "refund"),
        ):
            post(server, request)
        server.step()
        assert len(query(store, "FROM scores")) == 3
        assert server.client.get("/api/canaries/c").json()["decision"] == "hold"
        post(server, run("bad", "v2", "lookup", "delete_order"))
        (reason,) = aborted(server)["reasons"]
        assert (reason["id"], reason["example_runs"], reason["step"]) == ("no-deletes", ["bad"], 2)
        assert "Run bad, step 2" in reason["reason"]
        assert query(store, "FROM canary_events WHERE event = 'abort'")

    rules.write_text("contract: refund")
    with stepped.running(store.path, rules) as server:
        again = declare(server).json()
        assert (again["decision"], again["reasons"]) == ("abort", [reason])
        assert again["contract_hash"] == declared["contract_hash"]


def test_a_missing_lookup_aborts_once_settled_and_stored_runs_count(store, rules):
    ingest(store, run("stored", "v3", "delete_order"))
    with stepped.running(store.path, rules) as server:
        declare(server, "new")
        declare(server, "past", release="v3", since="2020-01-01T00:00:00Z")
        post(server, run("unchecked", "v2", "refund"))
        assert aborted(server, "new")["reasons"][0]["id"] == "looked-up"
        assert aborted(server, "past")["reasons"][0]["example_runs"] == ["stored"]


def test_declarations_are_checked(store, rules):
    with stepped.running(store.path, rules) as server:
        assert server.client.get("/api/canaries/c").status_code == 404
        assert "did you mean 'refund'" in declare(server, contract="refnd").json()["error"]
        assert declare(server, relase="v2").status_code == 400
        assert declare(server).json() == declare(server).json()
        assert declare(server, release="v3").status_code == 409


def test_late_spans_and_outcomes_score_a_run_again(store, rules):
    def scores():
        server.step()
        return query(store, "SELECT run_id, verified, passed FROM scores")

    trace = Trace("r")
    lookup, refund, root = trace.tool("lookup"), trace.tool("refund"), trace.root()
    with stepped.running(store.path, rules) as server:
        post(server, trace.request([refund]))
        assert scores() == [(trace.trace_id.hex(), None, None)]
        post(server, trace.request([root]))
        assert scores() == [("r", None, False)]
        post(server, trace.request([lookup]))
        assert scores() == [("r", None, None)]
        server.client.post("/api/outcomes", json=[{"run_id": "r", "check": "goal_state", "passed": True}])
        assert scores() == [("r", True, True)]
    assert query(store, "FROM findings") == []
