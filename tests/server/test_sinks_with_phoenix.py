"""The Phoenix sink against the real program."""

import os
import time
from contextlib import contextmanager, suppress

import httpx
import pytest

from spangate.app.server_settings import SinkSettings
from tests.conftest import ROOT
from tests.support import programs, stepped
from tests.support.canaries import tell, write_contract
from tests.support.pipeline import PROTOBUF, post
from tests.support.programs import LOOPBACK
from tests.support.sinks import RULES, run
from tests.support.spans import merged

pytestmark = pytest.mark.external

PYTHON = ROOT / ".venv-phoenix/bin/python"
# Phoenix's gRPC receiver listens on every interface whatever PHOENIX_HOST says, and no setting turns off that alone.
SERVE = """
from phoenix.server.grpc_server import GrpcServer
from phoenix.server.main import main

async def stay_off(self):
    pass

GrpcServer.__aenter__ = stay_off
main()
"""
OFFLINE = {
    "PHOENIX_TELEMETRY_ENABLED": "false",
    "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
    "PHOENIX_DISABLE_AGENT_ASSISTANT": "true",
    "PHOENIX_ENABLE_MCP_SERVER": "false",
    "PHOENIX_ALLOWED_SANDBOX_PROVIDERS": "NONE",
    "PHOENIX_HOST": LOOPBACK,
}


def wait_for(check):
    deadline = time.monotonic() + 400
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if check():
                return
        time.sleep(0.2)
    raise AssertionError("Phoenix did not get there in time")


@contextmanager
def phoenix(folder, port):
    folder.mkdir()
    own = {"PHOENIX_PORT": str(port), "PHOENIX_WORKING_DIR": str(folder), "HOME": str(folder), "PATH": os.defpath}
    with (
        programs.started([PYTHON, "-c", SERVE, "serve"], folder / "log", env=OFFLINE | own) as process,
        httpx.Client(base_url=f"http://{LOOPBACK}:{port}", trust_env=False, timeout=60) as client,
    ):

        def is_up():
            assert process.poll() is None, (folder / "log").read_text()
            return client.get("/healthz").is_success

        wait_for(is_up)
        yield client


def export(client, trace):
    client.post("/v1/traces", content=trace.request().SerializeToString(), headers=PROTOBUF).raise_for_status()
    spans = "/v1/projects/default/spans"
    wait_for(lambda: trace.trace_id.hex() in client.get(spans).text)


def annotations(client, trace):
    reply = client.get("/v1/projects/default/trace_annotations", params={"trace_ids": trace.trace_id.hex()})
    return sorted(reply.raise_for_status().json()["data"], key=lambda each: each["name"])


def results(client, trace, name):
    return [each["result"] for each in annotations(client, trace) if each["name"] == f"refund.{name}"]


def test_phoenix_gets_annotations_after_an_outage_for_late_traces_and_in_place(store, tmp_path):
    if not PYTHON.exists():
        pytest.skip("Phoenix is not installed; run make phoenix")
    (port,) = programs.free_ports(1)
    good, late, never = run("good"), run("late", "delete"), run("never")
    rules = write_contract(tmp_path / "c.yaml", rules=RULES)
    sinks = [SinkSettings(format="phoenix", url=f"http://{LOOPBACK}:{port}")]
    with stepped.running(store.path, rules, sinks=sinks) as server:

        def metric(name):
            return server.service.metrics.registry.get_sample_value(f"spangate_sink_{name}", {"sink": "phoenix"})

        post(server, merged(each.request() for each in (good, late, never))).raise_for_status()
        server.until(lambda: metric("lag_seconds") > 2)
        with phoenix(tmp_path / "phoenix", port) as client:
            export(client, good)
            server.step(30)
            assert results(client, good, "rules_held") == [{"label": "true", "score": 1, "explanation": None}]

            export(client, late)
            server.step(30)
            explanation = "no-deletes (blocker): violated at step 2."
            assert results(client, late, "passed") == [{"label": "false", "score": 0, "explanation": explanation}]

            for passed in (True, False):
                tell(server, [good], passed)
                server.until(lambda p=passed: [r["score"] for r in results(client, good, "verified")] == [p])
            assert {(a["annotator_kind"], a["metadata"]["run_id"]) for a in annotations(client, good)} == {
                ("CODE", "good")
            }
            for _ in range(4):
                server.step(3600)
            assert (metric("traces_abandoned_total"), metric("lag_seconds")) == (1, 0)
