import pytest

from tests.support import stepped
from tests.support.canaries import declare, send, write_contract
from tests.support.pipeline import cli, cli_json


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("monitors")
    with stepped.running(folder / "store", write_contract(folder / "refund.yaml")) as running:
        yield running


def flag(server, key):
    return server.client.post(f"/ofrep/v1/evaluate/flags/{key}", json={"context": {"targetingKey": "user"}})


def alerts(server, name):
    return {(each["id"], each["slice"]) for each in server.client.get(f"/api/monitors/{name}").json()["alerts"]}


def test_a_monitor_alerts_on_any_release_until_it_is_stopped(server):
    started = cli_json("monitor", "start", "all", "--contract", "refund", "--server", server.http)
    assert (started["release"], started["alerts"]) == (None, [])
    server.client.put("/api/monitors/one", json={"contract": "refund", "release": "v1"}).raise_for_status()
    send(server, "v1", 3, tool="search")
    send(server, None, 15, tool="pay", error="TimeoutError")
    send(server, "v2", 15, tool="pay", error="TimeoutError")
    server.until(lambda: ("tool_failures", "tool=pay") in alerts(server, "all"))
    assert (alerts(server, "one"), flag(server, "tool.pay").json()["value"]) == (set(), False)
    assert "30 of 30" in cli("monitor", "status", "all", "--server", server.http).stdout

    assert cli_json("monitor", "stop", "all", "--server", server.http)["alerts"] == []
    assert flag(server, "tool.pay").json()["value"] is True
    server.client.put("/api/monitors/all", json={"contract": "refund", "release": "v3"}).raise_for_status()
    send(server, "v3", 1, tool="delete")
    assert server.until(lambda: alerts(server, "all")) == {("no-deletes", None)}


def test_a_monitor_is_not_a_canary(server):
    declare(server, "rollout", "n2", baseline="n1", weight=1)
    for _ in range(2):
        server.client.put("/api/monitors/later", json={"contract": "refund"}).raise_for_status()
    assert (flag(server, "refund").json()["value"], flag(server, "later").status_code) == ("n2", 404)
    assert [each["name"] for each in server.client.get("/api/canaries").json()] == ["rollout"]
    refused = [
        server.client.post("/api/canaries/later/abort", json={}),
        server.client.put("/api/canaries/later", json={"contract": "refund", "release": "*"}),
        server.client.put("/api/monitors/rollout", json={"contract": "refund"}),
        server.client.put("/api/monitors/later", json={"contract": "refund", "agent": "other"}),
        server.client.post("/api/monitors/rollout/stop"),
    ]
    assert [each.status_code for each in refused] == [409, 409, 409, 409, 404]


def test_a_monitor_can_be_started_on_a_store(tmp_path):
    rules, store = write_contract(tmp_path / "refund.yaml"), ("--store", tmp_path / "store")
    cli("monitor", "start", "live", "--contract", rules, "--agent", "billing", *store)
    assert cli("monitor", "list", *store).stdout.splitlines()[-1].split()[:4] == ["live", "billing", "all", "refund"]
