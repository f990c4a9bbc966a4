"""Spans per CPU-second of a real server, from the first request until every run is queryable."""

import asyncio
import os
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

from benchmarks import conversations, copies, measure, workload
from benchmarks.peers import running as peers
from spangate.server import child
from spangate.store.store import Store
from tests.support.spans import merged

EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
RECORDED = Path(os.environ.get("SPANGATE_TEST_DATA") or Path(__file__).parents[2] / "shared" / "data")
_LONGEST_WAIT_S = 900

Send = Callable[[child.Child, Iterable[bytes], int], None]


def over_grpc(server: child.Child, requests: Iterable[bytes], clients: int) -> None:
    unsent = iter(requests)

    async def client() -> None:
        async with grpc.aio.insecure_channel(server.grpc, [("grpc.use_local_subchannel_pool", 1)]) as channel:
            for request in unsent:
                while await (call := channel.unary_unary(EXPORT)(request)).code() == grpc.StatusCode.UNAVAILABLE:
                    assert server.process.poll() is None
                    await asyncio.sleep(0.2)
                await call

    async def all_clients() -> None:
        await asyncio.gather(*(client() for _ in range(clients)))

    asyncio.run(all_clients())


def over_http(server: child.Child, requests: Iterable[bytes], clients: int) -> None:
    def send(request: bytes) -> None:
        headers = {"content-type": "application/x-protobuf"}
        while (reply := server.client.post("/v1/traces", content=request, headers=headers)).status_code == 503:
            time.sleep(0.2)
        reply.raise_for_status()

    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(send, requests))


def at_pace(server: child.Child, requests: Iterable[bytes], clients: int, spans_per_second: int = 1000) -> None:
    due = time.monotonic()
    for request in requests:
        time.sleep(max(0, due - time.monotonic()))
        over_http(server, [request], clients)
        due += workload.spans_in(request) / spans_per_second


def rows(store: Store, table: str) -> int:
    return sum(file.rows for file in store[table].snapshot().files.values())


def disk_bytes(store: Store) -> int:
    return sum(file.size for table in store.tables.values() for file in table.snapshot().files.values())


def wait_until_queryable(store: Store, scored: bool) -> None:
    def done() -> bool:
        if any(store.log_folder.glob("*.log")) or store["runs"].mark("spans") < store["spans"].snapshot().version:
            return False
        return not scored or rows(store, "scores") >= rows(store, "runs")

    deadline = time.monotonic() + _LONGEST_WAIT_S
    while not done():
        if time.monotonic() > deadline:
            raise TimeoutError("the server did not catch up")
        time.sleep(0.1)


def run_conversations(folder: Path, scale: float) -> Iterator[tuple[str, str]]:
    if RECORDED.is_dir():
        requests = list(conversations.requests(RECORDED, int(1600 * scale)))
        theirs = list(conversations.requests(RECORDED, int(400 * scale)))
        yield from paced_beside_mlflow(folder, requests, theirs, conversations.CONTRACT)


def paced_beside_mlflow(
    folder: Path, requests: list[bytes], theirs: list[bytes], contract: str
) -> Iterator[tuple[str, str]]:
    (rules := folder / "rules.yaml").write_text(contract)
    yield "workload", _described(requests)
    others = {name: peers.ingest(name, folder / name, theirs) for name in ["mlflow"] * peers.available()}
    cases = [
        ("1,000 spans a second, scored live", at_pace, requests, 1, ["--rules", rules]),
        ("at full speed, scored live", over_http, requests, 1, ["--rules", rules]),
    ]
    yield from _beside(others, folder, cases)


def run(folder: Path, scale: float) -> Iterator[tuple[str, str]]:
    runs = int(10_000 * scale)
    (rules := folder / "bench.yaml").write_text(workload.CONTRACT)
    batched, small = list(workload.requests(runs, 512)), list(workload.requests(runs, 10))
    yield "workload", _described(batched)
    others = {
        name: peers.ingest(name, folder / name, list(workload.requests(their_runs, 512)))
        for name, their_runs in (("mlflow", 1536), ("phoenix", 256)) * peers.available()
    }
    cases = [
        ("HTTP", over_http, batched, 1, []),
        ("gRPC", over_grpc, batched, 1, []),
        ("gRPC, five rules live", over_grpc, batched, 1, ["--rules", rules]),
        ("gRPC, 10 a request, 100 clients", over_grpc, small, 100, []),
    ]
    yield from _beside(others, folder, cases)


def run_captures(folder: Path, scale: float) -> Iterator[tuple[str, str]]:
    """What real frameworks sent, copied up to some 300 MB. Copies compress too well for a figure of disk use."""
    if not RECORDED.is_dir():
        return
    paths = sorted(path for path in (RECORDED / "captures").glob("*.pb") if ".logs." not in path.name)
    requests = [workload.ExportTraceServiceRequest.FromString(path.read_bytes()) for path in paths]
    templates = [copies.template(merged(requests[start : start + 25])) for start in range(0, len(requests), 25)]
    size = sum(map(len, templates))
    count = max(1, int(300e6 * scale / size))
    copied = (request for number in range(count) for request in copies.copy(templates, number))
    own = _measure(Store(folder / "store"), over_grpc, copied, 4, [])
    speed = f"{own.rate:,.0f} spans/CPU-s, {size * count / own.used.cpu_s / 1e6:.0f} MB/CPU-s"
    yield "framework captures", f"{speed}, {own.used.peak_mb} MB; spans of {size * count // own.spans:,} bytes"


def _described(requests: list[bytes]) -> str:
    spans = sum(map(workload.spans_in, requests))
    return f"{spans:,} spans of {sum(map(len, requests)) // spans:,} bytes"


def _beside(others: dict[str, measure.Ingest], folder: Path, cases: list[tuple]) -> Iterator[tuple[str, str]]:
    yield from ((name, str(other)) for name, other in others.items())
    for number, (case, *how) in enumerate(cases):
        own = _measure(Store(folder / str(number)), *how)
        yield case, "; ".join([str(own), *(f"{own.rate / other.rate:.1f}x {name}" for name, other in others.items())])


def _measure(store: Store, send: Send, requests: Iterable[bytes], clients: int, options: list[str]) -> measure.Ingest:
    with (
        child.running(store.path, *options, log=subprocess.DEVNULL) as server,
        measure.usage(server.process.pid) as used,
    ):
        send(server, requests, clients)
        wait_until_queryable(store, scored=bool(options))
    return measure.Ingest(rows(store, "spans"), used, disk_bytes(store))
