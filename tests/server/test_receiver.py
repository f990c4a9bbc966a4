import gzip
import json
import socket
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import grpc
import pytest
import zstandard
from google.rpc import status_pb2
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcExporter
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HttpExporter
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from tests.support.pipeline import EXPORT, PROTOBUF, channel, cli, eventually, post, query
from tests.support.spans import Trace, to_json

JSON = {"content-type": "application/json"}
COMPRESSORS = {
    "identity": bytes,
    "gzip": partial(gzip.compress, mtime=0),
    "deflate": zlib.compress,
    "zstd": zstandard.compress,
}


@pytest.fixture
def server(shared_server):
    return shared_server[0]


@pytest.fixture
def stored(shared_server):
    return lambda trace_id: query(shared_server[1], "SELECT count(*) FROM spans WHERE trace_id = ?", trace_id)[0][0]


@pytest.mark.parametrize(
    "exporter",
    [
        lambda server: GrpcExporter(server.grpc, insecure=True),
        lambda server: GrpcExporter(server.grpc, insecure=True, compression=grpc.Compression.Gzip),
        lambda server: GrpcExporter(server.grpc, insecure=True, compression=grpc.Compression.Deflate),
        lambda server: HttpExporter(f"{server.http}/v1/traces", compression=Compression.Gzip),
        lambda server: HttpExporter(f"{server.http}/v1/traces", compression=Compression.Deflate),
    ],
)
def test_the_python_exporters(server, stored, exporter):
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(exporter(server)))
    tracer = provider.get_tracer("test")
    with tracer.start_as_current_span("small") as root:
        tracer.start_span("large", attributes={"text": "x" * (5 << 20)}).end()
    provider.shutdown()
    assert stored(f"{root.get_span_context().trace_id:032x}") == 2


def test_every_encoding_of_both_forms_in_chunks(server, stored):
    trace = Trace()
    for encoding, compress in COMPRESSORS.items():
        for media_type, reply in (
            ("application/x-protobuf", b""),
            ("Application/JSON; charset=utf-8", b"{}"),
        ):
            request = trace.request([trace.span("s")])
            body = compress(json.dumps(to_json(request)).encode() if reply else request.SerializeToString())
            headers = {"content-type": media_type, "content-encoding": encoding}
            response = server.client.post("/v1/traces", content=iter([body[:9], body[9:]]), headers=headers)
            assert (response.status_code, response.content) == (200, reply)
            assert response.headers["content-type"] == media_type.split(";")[0].lower()
    assert stored(trace.trace_id.hex()) == 8


def test_a_trailing_slash_is_not_redirected(server, stored):
    trace = Trace()
    response = server.client.post("/v1/traces/", content=trace.finished().SerializeToString(), headers=PROTOBUF)
    assert (response.status_code, stored(trace.trace_id.hex())) == (200, 1)


@pytest.mark.parametrize(
    ("method", "headers", "body", "code"),
    [
        ("GET", PROTOBUF, b"", 405),
        ("POST", {}, b"{}", 415),
        ("POST", {"content-type": "text/plain"}, b"{}", 415),
        ("POST", PROTOBUF, b"\n\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01", 400),
        ("POST", JSON, b'{"resourceSpans": [', 400),
        ("POST", JSON | {"content-encoding": "br"}, b"{}", 400),
        *(
            ("POST", PROTOBUF | {"content-encoding": e}, COMPRESSORS[e](b"\n\x00" * 99)[:-3], 400)
            for e in list(COMPRESSORS)[1:]
        ),
    ],
)
def test_refusals_carry_a_status_in_the_requests_form(server, method, headers, body, code):
    response = server.client.request(method, "/v1/traces", content=body, headers=headers)
    assert response.status_code == code
    binary = headers.get("content-type") == PROTOBUF["content-type"]
    assert status_pb2.Status.FromString(response.content).message if binary else response.json()["message"]


@pytest.mark.parametrize("encoding", COMPRESSORS)
def test_over_64_mib_is_413(server, encoding):
    body = COMPRESSORS[encoding](bytes((64 << 20) + 1))
    response = server.client.post("/v1/traces", content=body, headers=PROTOBUF | {"content-encoding": encoding})
    assert response.status_code == 413
    assert "retry-after" not in response.headers


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (lambda: b"\n\x05a", grpc.StatusCode.INVALID_ARGUMENT),
        (lambda: bytes(65 << 20), grpc.StatusCode.RESOURCE_EXHAUSTED),
    ],
)
def test_grpc_refusals(server, body, code):
    with channel(server, compression=grpc.Compression.Gzip) as opened, pytest.raises(grpc.RpcError) as raised:
        opened.unary_unary(EXPORT)(body())
    assert raised.value.code() == code
    assert "google.rpc.retryinfo-bin" not in dict(raised.value.trailing_metadata())


def test_one_bad_span_is_rejected_counted_and_reported(server, stored):
    trace = Trace()
    trace.span("bad", span_id=b"short")
    request = trace.finished()
    with channel(server) as opened:
        replies = [opened.unary_unary(EXPORT)(request.SerializeToString()), post(server, request).content]
    for reply in map(ExportTraceServiceResponse.FromString, replies):
        assert reply.partial_success.rejected_spans == 1
        assert "span id" in reply.partial_success.error_message
    assert server.client.post("/v1/traces", json=to_json(request)).json()["partialSuccess"]["rejectedSpans"] == "1"
    assert stored(trace.trace_id.hex()) == 1
    assert 'spangate_records_rejected_total{table="spans"} 3.0' in server.client.get("/metrics").text


def test_metrics_are_acknowledged_and_not_stored(server):
    with channel(server) as opened:
        replies = [opened.unary_unary("/opentelemetry.proto.collector.metrics.v1.MetricsService/Export")(b"")]
    replies.append(server.client.post("/v1/metrics", content=b"", headers=PROTOBUF).raise_for_status().content)
    for reply in map(ExportMetricsServiceResponse.FromString, replies):
        assert reply.partial_success.rejected_data_points == 0
        assert "not store metrics" in reply.partial_success.error_message


def test_each_of_many_concurrent_requests_gets_its_own_answer(server, stored):
    trace = Trace()
    bodies = [b"\n\x05a" if n % 5 == 0 else trace.request([trace.span("s")]).SerializeToString() for n in range(100)]
    with ThreadPoolExecutor(20) as pool:
        codes = pool.map(
            lambda body: server.client.post("/v1/traces", content=body, headers=PROTOBUF).status_code, bodies
        )
    assert list(codes) == [400 if n % 5 == 0 else 200 for n in range(100)]
    assert stored(trace.trace_id.hex()) == 80


def test_overload_is_answered_with_a_retry_hint_and_passes(server):
    head = b"POST /v1/traces HTTP/1.1\r\nHost: localhost\r\n"
    head += b"Content-Type: application/x-protobuf\r\nContent-Length: 67108864\r\n\r\n"
    stalled = [socket.create_connection(("127.0.0.1", server.client.base_url.port)) for _ in range(2)]
    for connection in stalled:
        connection.sendall(head + bytes((64 << 20) - 1))
    eventually(lambda: "spangate_waiting_bytes 1.34217726e+08" in server.client.get("/metrics").text)
    request = Trace().finished()
    refused = post(server, request)
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
    for connection in stalled:
        connection.close()
    assert eventually(lambda: post(server, request).status_code == 200)


def test_a_taken_port_is_an_error(server):
    port = server.grpc.rpartition(":")[2]
    assert "--grpc-port" in cli("serve", "--grpc-port", port, "--http-port", 0, expect=2).stderr


def test_health(server):
    assert [server.client.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 200]


def test_outcomes_are_taken_all_or_none(shared_server):
    server, store = shared_server
    good = {"run_id": "posted", "check": "goal_state", "passed": True}
    refused = server.client.post("/api/outcomes", json=[good, {"run_id": "x", "check": "c", "pased": True}])
    assert refused.status_code == 400
    assert "outcome 2" in refused.json()["error"]
    assert "did you mean 'passed'" in refused.json()["error"]
    assert server.client.post("/api/outcomes", json=good).status_code == 400
    assert query(store, "FROM outcomes") == []
    assert server.client.post("/api/outcomes", json=[good]).json() == {"outcomes": 1}
    assert query(store, "SELECT run_id, passed FROM outcomes") == [("posted", True)]
