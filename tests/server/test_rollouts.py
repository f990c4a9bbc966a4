import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from openapi_spec_validator import validate
from openfeature import api
from openfeature.contrib.provider.ofrep import OFREPProvider
from openfeature.evaluation_context import EvaluationContext
from standardwebhooks import Webhook

from spangate.contract.load import load
from spangate.store.store import Store
from tests.support import stepped
from tests.support.canaries import CONTRACT, declare, reaches, send, status, tell, write_contract
from tests.support.pipeline import cli, cli_json, gate, query


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rollouts")
    (rules := folder / "rules").mkdir()
    write_contract(rules / "refund.yaml")
    write_contract(rules / "gated.yaml", contract="gated", canary=CONTRACT["canary"] | {"require_gate": True})
    write_contract(rules / "brief.yaml", contract="brief", monitor={"window": "6s"})
    store = Store(folder / "store")
    with stepped.running(store.path, rules) as server:
        yield server, store, rules


@pytest.fixture
def server(running):
    return running[0]


@pytest.fixture
def flags(server):
    api.set_provider(OFREPProvider(server.http))
    yield api.get_client()
    api.shutdown()


def releases(flags, key):
    return [flags.get_string_value(key, "default", EvaluationContext(f"user-{n}")) for n in range(100)]


def test_a_promoted_canary_stays_watched_and_a_reversal_aborts_it(running):
    server, store, _ = running
    declare(server, "reversed", "r1")
    traces = send(server, "r1", 120)
    assert reaches(server, "reversed", "promote")["counted_runs"] == 120
    tell(server, traces[:40], False)
    assert reaches(server, "reversed", "abort")["reasons"][0]["metric"] == "verified_completion"
    trail = "SELECT list(event ORDER BY sequence) FROM canary_events WHERE canary = 'reversed'"
    assert query(store, trail) == [(["declared", "promote", "abort"],)]


def test_the_flag_sticks_users_by_weight_and_sends_all_back_on_abort(server, flags):
    declare(server, "split", "s2", baseline="s1", weight=0.2)
    before = releases(flags, "split")
    assert 8 < before.count("s2") < 35
    assert set(before) == {"s1", "s2"}
    server.client.put("/api/canaries/split/weight", json={"weight": 0.6}).raise_for_status()
    after = releases(flags, "refund")
    assert after.count("s2") > 40
    assert ("s2", "s1") not in zip(before, after, strict=True)
    assert flags.get_string_details("split", "default").error_code == "TARGETING_KEY_MISSING"
    assert flags.get_string_details("absent", "default").error_code == "FLAG_NOT_FOUND"
    bulk = server.client.post("/ofrep/v1/evaluate/flags", json={"context": {"targetingKey": "u"}})
    cached = {"If-None-Match": bulk.headers["etag"]}
    assert server.client.post(bulk.url, content=bulk.request.content, headers=cached).status_code == 304

    send(server, "s2", 40, passed=False)
    reaches(server, "split", "abort")
    assert set(releases(flags, "split")) == {"s1"}
    assert server.client.post(bulk.url, content=bulk.request.content, headers=cached).status_code == 200
    declare(server, "on-bad-ground", "s3", baseline="s2", weight=0)
    assert set(releases(flags, "on-bad-ground")) == {"s1"}


def test_a_canary_in_staging_chooses_no_release_for_production(running, flags):
    server, _, rules = running
    write_contract(rules / "placed.yaml", contract="placed")
    server.until(lambda: "placed" in server.client.get("/api/contracts").json())

    def release(**attributes):
        return flags.get_string_value("placed", "default", EvaluationContext("user", attributes))

    declare(server, "live", "p2", contract="placed", environment="production", weight=1)
    assert release() == "p2"
    declare(server, "trial", "p9", contract="placed", baseline="p8", environment="staging", weight=1)
    assert [release(), release(environment="production"), release(environment="staging")] == ["default", "p2", "p9"]
    server.client.post("/api/canaries/live/abort").raise_for_status()
    assert release(environment="production") == "default"


def test_a_shadow_canary_only_reports(server, flags):
    declare(server, "shadow", "h2", baseline="h1", shadow=True, weight=1)
    send(server, "h2", 1, tool="delete")
    assert reaches(server, "shadow", "abort")["action"] == "promote"
    assert set(releases(flags, "shadow")) == {"h2"}


def test_a_required_offline_gate(running, flags):
    server, store, rules = running
    declare(server, "gated", "g2", contract="gated", baseline="g1", weight=1)
    send(server, "g2", 120)
    server.until(lambda: status(server, "gated")["counted_runs"] == 120)
    assert (status(server, "gated")["reasons"][0]["id"], set(releases(flags, "gated"))) == ("offline_gate", {"g1"})
    assert gate(store, load(rules / "gated.yaml"), "g2")["decision"] == "pass"
    reaches(server, "gated", "promote")


def test_each_flagger_hook_has_the_right_sense(server):
    def answers(checksum, *hooks):
        body = {"name": "agent", "namespace": "prod", "checksum": checksum}
        body["metadata"] = {"contract": "refund", "release": checksum}
        return [server.client.post(f"/api/flagger/{hook}", json=body).status_code for hook in hooks]

    hooks = ("rollout", "confirm-traffic-increase", "confirm-promotion", "rollback")
    for checksum, passed, decision, expected in (
        ("good", True, "promote", [200, 200, 200, 409]),
        ("bad", False, "abort", [409, 409, 409, 200]),
    ):
        assert answers(checksum, "pre-rollout") == [200]
        server.until(lambda checksum=checksum: answers(checksum, *hooks) == [200, 200, 409, 409])
        send(server, checksum, 120, passed)
        reaches(server, f"prod.agent.{checksum}", decision)
        assert answers(checksum, *hooks) == expected
    assert answers("bad", "post-rollout", "pre-rollout", "rollout", "rollback") == [200, 200, 200, 409]
    assert server.client.get("/api/rollouts/prod.agent.bad").json()["name"] == "prod.agent.bad.attempt-2"
    assert status(server, "prod.agent.bad")["decision"] == "abort"


def test_a_monitor_flags_a_failing_tool_until_it_leaves_the_window(server, flags):
    declare(server, "done", "m1", contract="brief")
    server.client.post("/api/canaries/done/close").raise_for_status()
    send(server, "m1", 30, tool="search")
    send(server, "m1", 30, passed=False, tool="pay", error="TimeoutError")
    server.until(lambda: flags.get_boolean_value("tool.pay", True) is False)
    assert flags.get_boolean_value("tool.search", False) is True
    assert 'spangate_tool_failing{tool="pay"} 1.0' in server.client.get("/metrics").text
    server.until(
        lambda: (
            ("verified_completion", "tool=pay")
            in {(a["id"], a["slice"]) for a in server.client.get("/api/alerts").json()}
        )
    )
    server.until(lambda: flags.get_boolean_value("tool.pay", False))
    assert status(server, "done")["decision"] == "hold"


def test_contracts_reload_and_a_bad_one_leaves_the_old(running):
    server, _, rules = running

    def version():
        return server.client.get("/api/contracts").json().get("new", {}).get("version")

    write_contract(rules / "new.yaml", contract="new", version=1)
    server.until(lambda: version() == "1")
    declare(server, "frozen", "f1", contract="new")
    (rules / "new.yaml").write_text("contract: new\nrulez: []")
    server.until(lambda: "spangate_contracts_valid 0.0" in server.client.get("/metrics").text)
    assert version() == "1"
    write_contract(rules / "new.yaml", contract="new", version=2)
    server.until(lambda: version() == "2")
    assert status(server, "frozen")["contract_version"] == "1"


def test_the_commands(running):
    server, store, rules = running
    remote, local, contract = ("--server", server.http), ("--store", store.path), ("--rules", rules / "refund.yaml")
    cli("canary", "start", "by-hand", "--release", "c1", *contract, *local)
    assert "HOLD" in cli("canary", "wait", "by-hand", "--timeout", "1ms", *remote, expect=3).stdout
    send(server, "c1", 120)
    reaches(server, "by-hand", "promote")
    assert cli_json("canary", "wait", "by-hand", *remote)["decision"] == "promote"
    assert cli_json("canary", "status", "by-hand", *local)["counted_runs"] == 120
    cli("canary", "abort", "by-hand", "--reason", "Customers complain.", *remote)
    shown = cli("canary", "wait", "by-hand", *local, expect=1).stdout
    page = server.client.get("/canaries/by-hand").text
    assert shown.index("signal_labels:tenant") < shown.index("ABORT") < shown.index("Customers complain.")
    assert page.index("signal_labels:tenant") < page.index("Customers complain.")
    assert "by-hand" in cli("canary", "list", *remote).stdout

    send(server, "c1", 60, passed=False)
    server.step()
    replayed = cli_json("canary", "backtest", "--release", "c1", *contract, *remote)
    assert replayed["promoted"]["after_runs"] < 120 < replayed["signals"][0]["after_runs"] < 150
    assert "Fires after" in cli("canary", "backtest", "--release", "c1", *contract, *local).stdout
    (planned,) = cli_json("canary", "plan", "--failure-rate", "0.3", *contract)["signals"]
    assert planned["abort"]["share"] > 0.95
    assert 10 < planned["abort"]["p50"] < planned["abort"]["p90"] < 150


def test_the_openapi_document_is_valid(server):
    document = server.client.get("/openapi.json").json()
    validate(document)
    assert {"/v1/traces", "/api/outcomes", "/api/canaries/{name}", "/api/flagger/{hook}"} <= document["paths"].keys()


def test_a_restart_keeps_the_evidence_and_the_outbox(store, tmp_path):
    secret, received, working = "whsec_" + base64.b64encode(bytes(range(24))).decode(), [], threading.Event()

    class Endpoint(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            received.append((self.path, working.is_set(), dict(self.headers), body))
            self.send_response(204 if received[-1][1] else 500)
            self.end_headers()

    rules = write_contract(tmp_path / "refund.yaml")
    with ThreadingHTTPServer(("127.0.0.1", 0), Endpoint) as endpoint, stepped.controlled_clock():
        threading.Thread(target=endpoint.serve_forever, args=(0.02,), daemon=True).start()
        url = f"http://127.0.0.1:{endpoint.server_port}"
        hooks = f'{{url = "{url}/signed", secret = "{secret}"}}, {{url = "{url}/slack", format = "slack"}}'
        Path("spangate.toml").write_text(f"webhooks = [{hooks}]")
        with stepped.running(store.path, rules, drains=False) as server:
            declare(server, "c", "v2")
            send(server, "v2", 10)
            before = server.until(lambda: (found := status(server, "c"))["counted_runs"] == 10 and found)
            server.until(lambda: any(path == "/signed" for path, *_ in received))
        working.set()
        with stepped.running(store.path, rules) as server:
            server.until(lambda: status(server, "c") == before)
            server.client.post("/api/canaries/c/abort", json={"reason": "<!channel>"}).raise_for_status()
            server.until(lambda: sum(accepted for _, accepted, *_ in received) == 4)
        endpoint.shutdown()
    signed = [
        (headers["webhook-id"], Webhook(secret).verify(body, headers)["type"])
        for path, _, headers, body in received
        if path == "/signed"
    ]
    assert [kind for _, kind in dict.fromkeys(signed)] == ["canary.declared", "canary.aborted"]
    slack = [json.loads(body)["text"] for path, *_, body in received if path == "/slack"]
    assert "\nWarning: None of 10 runs has a value for tenant" in slack[-1]
    assert slack[-1].endswith("&lt;!channel&gt;")
