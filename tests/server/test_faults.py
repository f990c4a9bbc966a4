import gzip
import socket
import sys
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import grpc
import pytest
import zstandard

from benchmarks import measure
from benchmarks.faults import harness
from spangate.server import child
from tests.support.pipeline import EXPORT, PROTOBUF, channel, post
from tests.support.spans import Trace

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, and limits another process")


def test_nothing_acknowledged_is_lost_or_doubled_under_faults(tmp_path):
    done = harness.survive(tmp_path, kills=5, seed=3)
    assert len(done.kills) == 5
    assert done.client.aborted
    assert done.peak_mb < 1500


def test_bombs_and_deep_nesting_are_refused_in_bounded_memory(store):
    megabyte = bytes(1 << 20)
    deflater = zlib.compressobj(1)
    bombs = {
        "gzip": gzip.compress(megabyte) * 4096,
        "zstd": zstandard.compress(megabyte) * 4096,
        "deflate": b"".join(deflater.compress(megabyte) for _ in range(200)) + deflater.flush(),
    }
    with child.running(store.path) as server:
        for encoding, bomb in bombs.items():
            reply = server.client.post("/v1/traces", content=bomb, headers=PROTOBUF | {"content-encoding": encoding})
            assert reply.status_code == 413
        with channel(server, compression=grpc.Compression.Gzip) as opened, pytest.raises(grpc.RpcError) as raised:
            opened.unary_unary(EXPORT)(megabyte * 100)
        assert raised.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        for route in ("/v1/traces", "/api/outcomes"):
            reply = server.client.post(route, content=b"[" * 10**7, headers={"content-type": "application/json"})
            assert reply.status_code == 400
        assert post(server, Trace().finished()).status_code == 200
        assert measure.megabytes(server.process.pid) < 800


def test_slow_clients_are_dropped_while_others_are_served(shared_server):
    server, _ = shared_server
    address, over = urlsplit(server.http), threading.Event()
    start = b"POST /v1/traces HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/x-protobuf\r\n"

    def answer_to(sent):
        with socket.create_connection((address.hostname, address.port), timeout=50) as connection:
            connection.sendall(sent)
            return connection.recv(12)

    def never():
        over.wait()
        yield from ()

    with ThreadPoolExecutor(3) as pool, channel(server) as opened:
        silent_call = opened.stream_unary(EXPORT).future(never(), timeout=50)
        answers = pool.map(answer_to, [b"", start, start + b"content-length: 1000\r\n\r\nsome"])
        try:
            assert post(server, Trace().finished()).status_code == 200
            assert list(answers) == [b"", b"", b"HTTP/1.1 503"]
            assert silent_call.code() == grpc.StatusCode.UNAVAILABLE
        finally:
            over.set()
    assert answer_to(start + b"x: " + b"y" * 66_000) == b"HTTP/1.1 400"
