"""After a restart or a refusal, nothing is concluded from missing spans until senders have had time to retry."""

import asyncio
from contextlib import ExitStack
from unittest import mock

import grpc
import pytest

from spangate.core import clock
from spangate.server import otlp_grpc
from spangate.server.roles import ServerRole
from tests.support import stepped
from tests.support.canaries import CONTRACT, declare, send, status, tell, write_contract
from tests.support.pipeline import EXPORT, PROTOBUF, post
from tests.support.spans import Trace

FIRST = {"id": "first", "require_before": {"tool": "refund", "earlier": "lookup"}}
POLICY = {"max_run_time": "1s", "settle": "5s", "exposure": {"min_runs": 1}}
# The longest pause of a Collector with the default backoff.
BACKOFF_S = 45


@pytest.fixture(autouse=True)
def _default_wait(monkeypatch):
    monkeypatch.delenv("SPANGATE_RETRY_WAIT")
    with stepped.controlled_clock():
        yield


@pytest.fixture
def rules(tmp_path):
    return write_contract(
        tmp_path / "c.yaml", rules=[*CONTRACT["rules"], FIRST | {"severity": "blocker"}], canary=POLICY
    )


def send_without_lookup(server, release):
    """Returns the request that the sender still holds."""
    trace = Trace(release, release, start=clock.now_us() * 1000)
    lookup, refund = trace.tool("lookup", at=(0, 1e-6)), trace.tool("refund", at=(2e-6, 3e-6))
    post(server, trace.request([refund, trace.root()])).raise_for_status()
    tell(server, [trace], True)
    return trace.request([lookup])


def overloaded(server):
    return mock.patch.object(server.service.intake, "backpressure", lambda _: "scoring is behind")


def refuse(server):
    with overloaded(server):
        assert post(server, Trace().finished()).status_code == 503


def refuse_over_grpc(server):
    async def export():
        listener = otlp_grpc.create(server.service)
        address = f"127.0.0.1:{listener.add_insecure_port('127.0.0.1:0')}"
        await listener.start()
        try:
            async with grpc.aio.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
                return await channel.unary_unary(EXPORT)(Trace().finished().SerializeToString()).code()
        finally:
            await listener.stop(None)

    with overloaded(server):
        assert asyncio.run(export()) is grpc.StatusCode.UNAVAILABLE


def after(seconds, *servers):
    """The last server's decisions. A gate learns what receivers published one round later."""
    for step in (seconds, 1) if len(servers) > 1 else (seconds,):
        for server in servers:
            server.step(step / len(servers))
    return {each["name"]: each["decision"] for each in servers[-1].service.canary_service.listing()}


@pytest.mark.parametrize("cause", ["a restart", "a receiver's 503"])
def test_only_a_forbidden_call_is_decided_before_senders_have_retried(store, rules, tmp_path, cause):
    is_apart = "receiver" in cause
    options = {"role": ServerRole.RECEIVER, "log_dir": tmp_path / "log"} if is_apart else {}
    with ExitStack() as gates, ExitStack() as receivers:
        receiver = receivers.enter_context(stepped.running(store.path, rules, **options))
        gate = is_apart and gates.enter_context(stepped.running(store.path, rules, role=ServerRole.GATE))
        for name in ("careless", "good", "harmful"):
            declare(gate or receiver, name, name)
        if "restart" in cause:
            receivers.close()
            receiver = receivers.enter_context(stepped.running(store.path, rules, **options))
        else:
            refuse(receiver)
        servers = [receiver, gate] if gate else [receiver]
        late = send_without_lookup(receiver, "good")
        send_without_lookup(receiver, "careless")
        send(receiver, "harmful", 1, tool="delete")

        waiting = {"good": "hold", "careless": "hold", "harmful": "abort"}
        assert after(1, *servers) == waiting
        assert after(BACKOFF_S - 5, *servers) == waiting
        post(receiver, late).raise_for_status()
        assert after(6, *servers) == waiting
        assert status(servers[-1], "good")["reasons"][0]["id"] == "retries"
        after(15, *servers)
        assert after(1, *servers)["careless"] == "abort"
        assert any(after(1, *servers)["good"] == "promote" for _ in range(10))


def test_grpc_refusals_and_receivers_that_come_or_go_start_the_wait_too(store, rules, tmp_path):
    with stepped.running(store.path, rules) as server:
        declare(server, "c", "v2")
        (canary,), watermarks = server.service.registry.all(), server.service.pipeline.watermarks

        def seconds_left():
            watermarks.look()
            left = (watermarks.retries_until(canary) - clock.now_us()) / clock.SECOND
            server.clock.advance(100)
            return max(0, round(left))

        assert server.client.post("/v1/traces", content=b"no spans", headers=PROTOBUF).status_code == 400
        assert seconds_left() == 0
        refuse_over_grpc(server)
        assert seconds_left() == 60
        with stepped.running(store.path, role=ServerRole.RECEIVER, log_dir=tmp_path / "log"):
            assert [seconds_left(), seconds_left()] == [60, 0]
        assert [seconds_left(), seconds_left()] == [60, 0]


def test_a_signal_waits_only_if_late_spans_could_clear_it(store, tmp_path):
    signals = [{"metric": "rules.first", "max": 0}, {"metric": "tool_errors", "max": 0}]
    policy = POLICY | {"abort_on": signals, "health": {"abort_on": ["trace_loss"]}}
    with stepped.running(store.path, write_contract(tmp_path / "c.yaml", rules=[FIRST], canary=policy)) as server:
        for name in ("careless", "lost", "failing"):
            declare(server, name, name)
        refuse(server)
        send_without_lookup(server, "careless")
        outcomes = [{"run_id": f"r{n}", "release": "lost", "check": "goal_state", "passed": True} for n in range(25)]
        server.client.post("/api/outcomes", json=outcomes).raise_for_status()
        send(server, "failing", 1, error="ValueError")
        after(1, server)
        assert after(BACKOFF_S, server) == {"careless": "hold", "lost": "hold", "failing": "abort"}
        assert set(after(20, server).values()) == {"abort"}
        assert [status(server, name)["reasons"][0]["id"] for name in ("careless", "lost")] == [
            "rules.first",
            "trace_loss",
        ]


def test_a_monitor_waits_too_and_a_later_canary_does_not(store, rules):
    with stepped.running(store.path, rules) as server:
        declare(server, "closed", "closed")
        server.client.post("/api/canaries/closed/close").raise_for_status()
        refuse(server)
        declare(server, "later", "later")
        for name in ("closed", "later"):
            send_without_lookup(server, name)
        after(1, server)
        assert after(10, server)["later"] == "abort"
        assert status(server, "closed")["alerts"] == []
        after(60, server)
        assert [alert["id"] for alert in status(server, "closed")["alerts"]] == ["first"]
