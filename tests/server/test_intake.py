"""The accept path in this process, with no pipeline behind it."""

import asyncio
from types import SimpleNamespace

import grpc
import httpx
import pytest
from google.rpc import error_details_pb2, status_pb2

from spangate.app import loading
from spangate.app.server_settings import AccessSettings
from spangate.server import otlp_grpc
from spangate.server.access import Access
from spangate.server.intake import Intake
from spangate.server.metrics import Metrics
from spangate.server.routes.otlp_http import OtlpRoutes
from spangate.store import outcomes, parquet
from spangate.store.writer import Writer
from tests.support.pipeline import EXPORT, PROTOBUF
from tests.support.spans import Trace


@pytest.fixture
def service(store):
    writer, metrics = Writer(store), Metrics()
    intake = Intake(writer, store.redactor, metrics)
    access, refusals = Access(AccessSettings(), "127.0.0.1"), []
    yield SimpleNamespace(
        intake=intake, writer=writer, metrics=metrics, access=access, refusals=refusals, note_refusal=refusals.append
    )
    intake.close()
    writer.commit()


def body(**attributes):
    trace = Trace()
    trace.span("s", attributes)
    return trace.request().SerializeToString()


def post(service, content):
    async def send():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(OtlpRoutes(None, service))) as client:
            return await client.post("http://localhost/v1/traces", content=content, headers=PROTOBUF)

    return asyncio.run(send())


def test_backpressure_is_503_with_retry_after(service):
    service.intake.backpressure = lambda size: "scoring is behind"
    refused = post(service, body())
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
    assert status_pb2.Status.FromString(refused.content).message == "scoring is behind"
    assert [status.retryable for status in service.refusals] == [True]
    assert not service.writer.uncommitted()
    service.intake.backpressure = lambda size: None
    assert post(service, body()).status_code == 200


def test_backpressure_is_unavailable_with_retry_info(service):
    async def send():
        server = otlp_grpc.create(service)
        port = server.add_insecure_port("127.0.0.1:0")
        await server.start()
        try:
            async with grpc.aio.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
                call = channel.unary_unary(EXPORT)(body())
                return await call.code(), await call.trailing_metadata()
        finally:
            await server.stop(None)

    service.intake.backpressure = lambda size: "scoring is behind"
    code, trailers = asyncio.run(send())
    assert code == grpc.StatusCode.UNAVAILABLE
    standard = status_pb2.Status.FromString(trailers["grpc-status-details-bin"]).details[0].value
    for hint in (standard, trailers["google.rpc.retryinfo-bin"]):
        assert error_details_pb2.RetryInfo.FromString(hint).retry_delay.seconds == 1
    assert not service.writer.uncommitted()


def test_each_stage_is_timed_and_the_pipeline_hears_of_redacted_rows(service):
    heard = []
    service.writer.on_append = heard.append
    post(service, body(password="hunter2")).raise_for_status()
    for stage in ("decode", "redact", "log"):
        assert service.metrics.registry.get_sample_value("spangate_stage_seconds_count", {"stage": stage}) == 1
    ((_, hidden),) = heard[0]["spans"]["attributes"][0].as_py()
    assert hidden.startswith("[redacted:")


def test_counting_repeats_reads_each_file_of_outcomes_once(store, monkeypatch):
    def rows(run_id):
        return outcomes.to_rows([outcomes.Outcome(run_id=run_id, check="c", passed=True)], 1, store.redactor)

    for run_id in "abc":
        store["outcomes"].append(rows(run_id))
    assert loading.tally_outcomes(store, rows("a")).repeats == 1
    monkeypatch.setattr(parquet, "read", None)
    assert loading.tally_outcomes(store, rows("new")).repeats == 0
