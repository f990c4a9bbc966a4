"""Spans per CPU-second of a real server, from the first request until every run is queryable."""

import asyncio
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

from benchmarks import measure, workload
from spangate.server import child
from spangate.store.store import Store

EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
_LONGEST_WAIT_S = 600


def over_grpc(server: child.Child, requests: list[bytes], clients: int) -> None:
    async def client(own: list[bytes]) -> None:
        async with grpc.aio.insecure_channel(server.grpc, [("grpc.use_local_subchannel_pool", 1)]) as channel:
            for request in own:
                await channel.unary_unary(EXPORT)(request)

    async def all_clients() -> None:
        await asyncio.gather(*(client(requests[n::clients]) for n in range(clients)))

    asyncio.run(all_clients())


def over_http(server: child.Child, requests: list[bytes], clients: int) -> None:
    def send(request: bytes) -> None:
        server.client.post(
            "/v1/traces", content=request, headers={"content-type": "application/x-protobuf"}
        ).raise_for_status()

    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(send, requests))


def wait_until_queryable(store: Store, scored: bool) -> None:
    def done() -> bool:
        if any(store.log_folder.iterdir()) or store["runs"].mark("spans") < store["spans"].snapshot().version:
            return False
        rows = [sum(file.rows for file in store[name].snapshot().files.values()) for name in ("scores", "runs")]
        return not scored or rows[0] >= rows[1]

    deadline = time.monotonic() + _LONGEST_WAIT_S
    while not done():
        if time.monotonic() > deadline:
            raise TimeoutError("the server did not catch up")
        time.sleep(0.1)


def run(folder: Path, scale: float) -> Iterator[tuple[str, str]]:
    runs = int(40_000 * scale)
    spans = runs * workload.SPANS_PER_RUN
    (rules := folder / "bench.yaml").write_text(workload.CONTRACT)
    batched, small = list(workload.requests(runs, 512)), list(workload.requests(runs, 10))
    yield "workload", f"{spans:,} spans of {sum(map(len, batched)) // spans:,} bytes"
    cases = [
        ("gRPC, 512 a request", over_grpc, batched, 4, []),
        ("HTTP, 512 a request", over_http, batched, 4, []),
        ("gRPC, 512 a request, five rules live", over_grpc, batched, 4, ["--rules", rules]),
        ("gRPC, 10 a request, 100 clients", over_grpc, small, 100, []),
    ]
    for number, (case, send, requests, clients, options) in enumerate(cases):
        store = Store(folder / str(number))
        with child.running(store.path, *options, log=subprocess.DEVNULL) as server:
            cpu, started = measure.cpu_seconds(server.process.pid), time.monotonic()
            send(server, requests, clients)
            wait_until_queryable(store, scored=bool(options))
            cpu, wall = measure.cpu_seconds(server.process.pid) - cpu, time.monotonic() - started
            memory = measure.peak_megabytes(server.process.pid)
        assert sum(file.rows for file in store["runs"].snapshot().files.values()) == runs
        disk = sum(file.size for table in store.tables.values() for file in table.snapshot().files.values())
        yield case, f"{spans / cpu:,.0f} spans/CPU-s, {spans / wall:,.0f} spans/s, {memory} MB, {disk // spans} B/span"
