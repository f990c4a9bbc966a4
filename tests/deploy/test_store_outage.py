"""What controllers and flags hear from a gate whose object store is down."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import httpx
import pytest

from spangate.app import operations
from spangate.server import child
from tests.support import argo, flagger, object_store
from tests.support.canaries import status, write_contract
from tests.support.deployment import TOKEN_VARIABLES, TOKENS
from tests.support.pipeline import eventually, query

pytestmark = pytest.mark.external
USER = {"context": {"targetingKey": "ana"}}


@pytest.fixture
def link(url, s3_port, monkeypatch):
    with closing(object_store.Link(s3_port)) as link:
        monkeypatch.setenv("SPANGATE_S3_ENDPOINT", link.endpoint)
        yield link


@pytest.fixture
def gate(url, link, tmp_path, monkeypatch):
    """It would wait for the store longer than any client here waits for it."""
    for name, value in (TOKEN_VARIABLES | {"SPANGATE_S3_TIMEOUT_SECONDS": "600"}).items():
        monkeypatch.setenv(name, value)
    rules = write_contract(tmp_path / "refund.yaml")
    with child.running(url, "--role", "gate", "--rules", rules, log=subprocess.DEVNULL) as server:
        server.client.headers["Authorization"] = f"Bearer {TOKENS['admin']}"
        yield server
        server.process.kill()


def crowd(gate, path, body):
    """More requests than the server has threads, whose senders do not wait for the answers."""

    def ask(_):
        with suppress(httpx.TimeoutException):
            gate.client.post(path, json=body, timeout=0.5)

    with ThreadPoolExecutor(50) as pool:
        list(pool.map(ask, range(50)))


def test_an_abort_is_told_and_can_be_made_while_the_store_refuses_or_hangs(url, link, gate, client):
    rolled_back, by_hand, given_up = (flagger.Rollout(gate, client, name, "c1", name) for name in "abc")
    for rollout in (rolled_back, by_hand, given_up):
        eventually(lambda rollout=rollout: rollout.tick() and rollout.weight)
    watch = argo.metrics(gate, client, "bad")
    assert watch["declare"].measure() == "Successful"
    for name in ("prod.a.c1", "prod.agent.stable.bad"):
        gate.client.post(f"/api/canaries/{name}/abort", json={}).raise_for_status()

    def tells_of_aborts():
        assert rolled_back.passes("rollback")
        assert argo.metrics(gate, client, "bad")["watch"].measure() == "Failed"
        assert gate.client.get("/api/rollouts/prod.a.c1").json()["action"] == "abort"
        for key in ("prod.a.c1", "refund"):
            assert gate.client.post(f"/ofrep/v1/evaluate/flags/{key}", json=USER).json()["value"] == "stable"
        assert 'canary="prod.a.c1",decision="abort",release="a",shadow="false"} 1' in gate.client.get("/metrics").text

    link.cut()
    eventually(lambda: gate.client.get("/api/rollouts/prod.b.c1").status_code == 503)
    tells_of_aborts()

    link.hang()
    crowd(gate, "/ofrep/v1/evaluate/flags/prod.b.c1", USER)
    crowd(gate, "/api/outcomes", [{"run_id": "r", "check": "goal_state", "passed": True}])
    tells_of_aborts()
    listed = {each["key"]: each for each in gate.client.post("/ofrep/v1/evaluate/flags", json=USER).json()["flags"]}
    assert (listed["prod.a.c1"]["value"], listed["prod.b.c1"]["errorCode"]) == ("stable", "GENERAL")
    assert gate.client.post("/ofrep/v1/evaluate/flags/prod.b.c1", json=USER).status_code == 503

    assert (by_hand.tick(), by_hand.weight, by_hand.failed_checks) == ("Progressing", 10, 1)
    refusal = gate.client.post("/api/canaries/prod.b.c1/abort", json={})
    assert (refusal.status_code, "is not stored yet" in refusal.text) == (503, True)
    assert by_hand.tick() == "Failed"
    assert given_up.tick(given_up.analysis["threshold"] + 1) == "Failed"
    assert status(gate, "prod.c.c1")["reasons"][0]["id"] == "rollback"

    link.restore()
    store, aborts = operations.open_store(url, writes=True), "SELECT canary FROM canary_events WHERE event = 'abort'"
    expected = [("prod.a.c1",), ("prod.agent.stable.bad",), ("prod.b.c1",), ("prod.c.c1",)]
    eventually(lambda: sorted(query(store, aborts)) == expected)
