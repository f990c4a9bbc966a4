"""Each shipped configuration, in a real Collector between an agent with the OpenTelemetry SDK and spangate."""

import gzip
import json
import os
import re
import socket
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from subprocess import Popen

import pytest
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HttpExporter
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.trace import set_span_in_context

from spangate.app.server_settings import RETRY_WAIT_S
from spangate.contract.canary import CanaryPolicy
from spangate.contract.values import seconds
from spangate.server import child
from tests.conftest import ROOT
from tests.support import programs, sinks
from tests.support.canaries import CONTRACT, declare, status, write_contract
from tests.support.deployment import TOKEN_VARIABLES, TOKENS, documents, endpoint
from tests.support.pipeline import PROTOBUF, cli, contract, eventually, query, score
from tests.support.programs import LOOPBACK
from tests.support.spans import Trace

FOLDER = ROOT / "collector"
FIRST = {"id": "first", "severity": "blocker", "require_before": {"tool": "refund", "earlier": "lookup"}}
STORED = "SELECT (SELECT count(*) FROM spans), (SELECT count(*) FROM logs)"
METRIC = {"name": "runs", "gauge": {"data_points": [{"as_int": 1}]}}
METRICS = ExportMetricsServiceRequest(resource_metrics=[{"scope_metrics": [{"metrics": [METRIC]}]}])


@dataclass
class Collector:
    process: Popen
    grpc: str
    http: str
    log: Path


@contextmanager
def collector(name, overrides=None, ports=None, **variables):
    """The shipped file, with `overrides` and free ports merged in by the Collector itself."""
    ports = ports or programs.free_ports(2)
    grpc, http = (f"{LOOPBACK}:{port}" for port in ports)
    own = {
        "receivers": {"otlp": {"protocols": {"grpc": {"endpoint": grpc}, "http": {"endpoint": http}}}},
        "service": {"telemetry": {"metrics": {"level": "none"}}},
    }
    command, log = [programs.find("otelcol"), "--config", FOLDER / f"{name}.yaml"], Path(f"{name}.log")
    for number, layer in enumerate([own, overrides or {}]):
        (path := Path(f"{name}-{number}.yaml")).write_text(json.dumps(layer))
        command += ["--config", path]

    def is_listening():
        assert process.poll() is None, log.read_text()
        with suppress(ConnectionError), socket.create_connection((LOOPBACK, ports[1])):
            return True

    environment = {"COLLECTOR_DATA": str(Path.cwd()), **TOKEN_VARIABLES, **variables}
    with programs.started(command, log, env=environment) as process:
        eventually(is_listening)
        yield Collector(process, grpc, f"http://{http}", log)


class Agent:
    """It exports each span as it ends, so each is a batch of its own in the Collector."""

    def __init__(self, release, through, protocol="http"):
        resource = Resource({"service.name": "support-agent", "service.version": release})
        provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        if protocol == "grpc":
            exporter = GrpcExporter(through.grpc, insecure=True, channel_options=(("grpc.enable_http_proxy", 0),))
        else:
            exporter = HttpExporter(f"{through.http}/v1/traces")
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        self._tracer = provider.get_tracer("agent")
        self._run = self._tracer.start_span(
            "invoke_agent", attributes={"gen_ai.operation.name": "invoke_agent", "eval.run.id": release}
        )

    def call(self, tool):
        attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": tool}
        self._tracer.start_span(f"execute_tool {tool}", set_span_in_context(self._run), attributes=attributes).end()

    def finish(self, *tools):
        for tool in tools:
            self.call(tool)
        self._run.end()


def export(client, through, signal, request):
    client.post(f"{through.http}/v1/{signal}", content=request.SerializeToString(), headers=PROTOBUF).raise_for_status()


def send_other_signals(client, through):
    record = {"event_name": "gen_ai.evaluation.result", "trace_id": os.urandom(16), "span_id": os.urandom(8)}
    export(
        client, through, "logs", ExportLogsServiceRequest(resource_logs=[{"scope_logs": [{"log_records": [record]}]}])
    )
    export(client, through, "metrics", METRICS)


def to_spangate(**keys):
    return {"exporters": {"otlp_http/spangate": keys}}


def test_the_files_the_manifest_and_the_manual_name_one_version():
    files = [*FOLDER.glob("*.yaml"), *(FOLDER / "distribution").iterdir(), ROOT / "docs/deploying.md"]
    pin = re.compile(r"(?:collector-contrib:|(?:receiver|exporter|builder)[ @]v)([\d.]*\d)")
    pins = [set(pin.findall(path.read_text())) for path in files]
    assert len(pins[0]) == 1
    assert all(found == pins[0] for found in pins)
    assert {path.stem for path in FOLDER.glob("*.yaml")} == {"beside", "capture", "gateway"}, "test the new file below"


@pytest.mark.parametrize("name", ["gateway", "beside"])
def test_the_shipped_backoff_is_well_within_the_default_waits(name):
    retry = documents((FOLDER / f"{name}.yaml").read_text())[0]["exporters"]["otlp_http/spangate"]["retry_on_failure"]
    # The Collector adds up to half at random.
    assert 1.5 * seconds(retry["max_interval"]) < min(CanaryPolicy().settle, RETRY_WAIT_S) / 2
    assert retry["max_elapsed_time"] == "0s"


@pytest.mark.external
def test_after_an_outage_good_releases_are_promoted_and_bad_ones_aborted(store, client, tmp_path, monkeypatch):
    # As with the defaults, a retry comes later than `settle` and sooner than `retry_wait`.
    backoff = to_spangate(retry_on_failure={"initial_interval": "5s", "randomization_factor": 0, "multiplier": 1})
    policy = {"max_run_time": "1s", "settle": "0.2s", "exposure": {"min_runs": 1}}
    for name, value in (TOKEN_VARIABLES | {"SPANGATE_RETRY_WAIT": "9s"}).items():
        monkeypatch.setenv(name, value)
    rules = write_contract(tmp_path / "c.yaml", rules=[FIRST, *CONTRACT["rules"]], canary=policy, outcome={})
    port, *gateway_ports = programs.free_ports(3)
    address = {"SPANGATE_SERVER": f"http://{LOOPBACK}:{port}"}
    expected = {"good": "promote", "harmful": "abort", "careless": "abort"}

    with ExitStack() as stack:

        def serve():
            server = stack.enter_context(child.running(store.path, "--rules", rules, "--http-port", port))
            server.client.headers["Authorization"] = f"Bearer {TOKENS['admin']}"
            return server

        def start_gateway():
            return stack.enter_context(collector("gateway", backoff, gateway_ports, **address))

        backend, at_backend = stack.enter_context(endpoint())
        beside = collector("beside", backoff, BACKEND_ENDPOINT=backend, BACKEND_TOKEN="other", **address)
        collectors, server, agents = {"gateway": start_gateway(), "beside": stack.enter_context(beside)}, serve(), {}
        for name, protocol in (("gateway", "grpc"), ("beside", "http")):
            for kind in expected:
                declare(server, f"{name}-{kind}", f"{name}-{kind}")
                agents[name, kind] = Agent(f"{name}-{kind}", collectors[name], protocol)

        server.process.kill()
        server.process.wait()
        for name, each in collectors.items():
            agents[name, "good"].call("lookup")
            send_other_signals(client, each)
        # The gateway's queue is on disk.
        collectors["gateway"].process.kill()
        collectors["gateway"].process.wait()
        start_gateway()

        server = serve()
        for name in collectors:
            # These overtake the lookup, which waits for its next try.
            agents[name, "good"].finish("refund")
            agents[name, "careless"].finish("refund")
            agents[name, "harmful"].finish("delete")
        for name, kind in agents:
            assert eventually(partial(decided, server, f"{name}-{kind}")) == expected[kind]

    assert query(store, STORED) == [(14, 2)]
    # Seven spans, a log record and a metric.
    assert len(at_backend) == 9


def decided(server, name):
    decision = status(server, name)["decision"]
    return decision != "hold" and decision


@pytest.mark.external
def test_the_backend_gets_each_span_once_when_spangates_queue_is_full(client):
    with endpoint() as (backend, at_backend), endpoint(503) as (spangate, _):
        addresses = {"SPANGATE_SERVER": spangate, "BACKEND_ENDPOINT": backend, "BACKEND_TOKEN": "other"}
        with collector("beside", to_spangate(sending_queue={"queue_size": 1000}), **addresses) as beside:
            Agent("v1", beside).finish(*["lookup"] * 19)
            eventually(lambda: "sending queue is full" in beside.log.read_text())
            beside.process.terminate()
            beside.process.wait()
    requests = (ExportTraceServiceRequest.FromString(gzip.decompress(body)) for body in at_backend)
    ids = [span.span_id for request in requests for span in request.resource_spans[0].scope_spans[0].spans]
    assert len(ids) == len(set(ids)) == 20


@pytest.mark.external
def test_a_capture_outlives_a_restart_and_shows_a_violation(store, client, tmp_path):
    for release, protocol, tools in (("good", "grpc", ["lookup", "refund"]), ("careless", "http", ["refund"])):
        with collector("capture") as capture:
            Agent(release, capture, protocol).finish(*tools)
            send_other_signals(client, capture)
            capture.process.terminate()
            capture.process.wait()
    cli("ingest", tmp_path / "capture", "--store", store.path)
    assert query(store, STORED) == [(5, 2)]
    score(store, contract(rules=[FIRST]))
    assert query(store, "SELECT run_id FROM findings WHERE verdict = 'violated'") == [("careless",)]


@pytest.mark.external
def test_zstd_works_over_http_and_is_refused_by_name_over_grpc(shared_server, client):
    server, store = shared_server
    grpc = {"endpoint": server.grpc, "tls": {"insecure": True}}
    exporters = {
        "otlp_grpc/default": grpc,
        "otlp_grpc/zstd": grpc | {"compression": "zstd"},
        "otlp_http/spangate": {"compression": "zstd"},
    }
    pipelines = {"traces": {"exporters": ["otlp_grpc/default", "otlp_grpc/zstd"]}}
    overrides = {"exporters": exporters, "service": {"pipelines": pipelines}}
    with collector("gateway", overrides, SPANGATE_SERVER=server.http) as gateway:
        export(client, gateway, "traces", Trace().finished())
        send_other_signals(client, gateway)
        eventually(lambda: query(store, STORED) == [(1, 1)])
        (error,) = eventually(lambda: re.findall(r".*Dropping data.*", gateway.log.read_text()))
    # docs/receiving.md quotes this.
    assert "Error parsing 'grpc-encoding' metadata" in error
    assert "otlp_grpc/zstd" in error


@pytest.mark.external
def test_verdicts_reach_the_backend_and_make_no_loop_when_they_come_back(store, tmp_path, monkeypatch):
    port, *ports = programs.free_ports(3)
    monkeypatch.setenv("SPANGATE_SINKS", f'[{{ format = "otlp", url = "http://{LOOPBACK}:{ports[1]}" }}]')
    address = {"SPANGATE_SERVER": f"http://{LOOPBACK}:{port}", "BACKEND_TOKEN": "other"}
    # One consumer, so that what the Collector gets first reaches spangate first.
    in_order = to_spangate(sending_queue={"num_consumers": 1})
    in_order["exporters"]["otlp_http/backend"] = {"compression": "none"}
    with (
        sinks.backend() as backend,
        collector("beside", in_order, ports, BACKEND_ENDPOINT=backend.url, **address) as beside,
        child.running(store.path, "--rules", write_contract(tmp_path / "c.yaml"), "--http-port", port) as server,
    ):
        export(server.client, beside, "traces", sinks.run("bad", "delete").request())
        eventually(lambda: len(backend.events) >= 2)
        assert backend.take_events() == [("bad", "refund.passed", "false"), ("bad", "refund.rules_held", "false")]
        send_other_signals(server.client, beside)
        eventually(lambda: 'records_accepted_total{table="logs"}' in server.client.get("/metrics").text)
    assert query(store, "SELECT scope_name FROM logs") == [(None,)]
