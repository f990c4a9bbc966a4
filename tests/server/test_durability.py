import resource
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from google.rpc import error_details_pb2, status_pb2

from spangate.server import child
from tests.support.pipeline import EXPORT, channel, eventually, post, query
from tests.support.spans import Trace


def refund(size=100):
    trace = Trace()
    trace.tool("issue_refund", {"order_id": "A-1"}, "x" * size)
    trace.root()
    return trace


def test_every_acknowledged_span_is_there_once_after_sigkill(store):
    acknowledged = []

    def load(server):
        with channel(server) as opened:
            for _ in range(100_000):
                trace = refund()
                try:
                    opened.unary_unary(EXPORT)(trace.request().SerializeToString())
                except grpc.RpcError:
                    return trace
                acknowledged.append(trace)
        raise AssertionError("the server was never killed")

    unanswered = []
    for _ in range(2):
        with child.running(store.path) as server, ThreadPoolExecutor(4) as pool:
            # As exporters do, send again what was not answered, and also something that was.
            for trace in [*unanswered, *acknowledged[:3]]:
                post(server, trace.request()).raise_for_status()
            acknowledged += unanswered
            version, loads = store["spans"].snapshot().version, [pool.submit(load, server) for _ in range(4)]
            eventually(lambda version=version: store["spans"].snapshot().version > version + 1)
            enough = len(acknowledged) + 20
            eventually(lambda enough=enough, seen=acknowledged: len(seen) > enough)
            server.process.kill()
            unanswered = [each.result() for each in loads]
        assert list(store.log_folder.glob("*.log"))

    copies = dict(query(store, "SELECT span_id, count(*) FROM spans GROUP BY 1"))
    assert {copies.get(span.span_id.hex()) for trace in acknowledged for span in trace.spans} == {1}
    calls = dict(query(store, "SELECT run_id, tool_calls FROM runs"))
    assert {calls.get(trace.trace_id.hex()) for trace in acknowledged} == {1}
    assert not list(store.log_folder.glob("*.log"))


def test_sigterm_drains_into_the_tables(store):
    with child.running(store.path) as server:
        post(server, refund().request()).raise_for_status()
    assert server.process.returncode == 0
    assert not list(store.log_folder.iterdir())
    assert sum(file.rows for file in store["runs"].snapshot().files.values()) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="limits another process's file size")
def test_a_disk_that_takes_no_more_is_503_until_it_does(store):
    before, refused = refund(), refund(size=50_000)
    with child.running(store.path, log=subprocess.DEVNULL) as server:
        post(server, before.request()).raise_for_status()
        limits = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (1000, limits[1]))
        response = post(server, refused.request())
        assert (response.status_code, response.headers["retry-after"]) == (503, "1")
        with channel(server) as opened, pytest.raises(grpc.RpcError) as raised:
            opened.unary_unary(EXPORT)(refused.request().SerializeToString())
        assert raised.value.code() == grpc.StatusCode.UNAVAILABLE
        trailers = dict(raised.value.trailing_metadata())
        standard = status_pb2.Status.FromString(trailers["grpc-status-details-bin"]).details[0].value
        for hint in (standard, trailers["google.rpc.retryinfo-bin"]):
            assert error_details_pb2.RetryInfo.FromString(hint).retry_delay.seconds == 1
        eventually(lambda: server.client.get("/readyz").status_code == 503)

        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, limits)
        post(server, refused.request()).raise_for_status()
        eventually(lambda: server.client.get("/readyz").status_code == 200)
    assert query(store, "SELECT count(*), sum(tool_calls) FROM runs") == [(2, 2)]
