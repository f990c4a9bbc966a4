"""How long each web page takes on a store of a million runs: just after a start, later, and while runs arrive.

`python -m benchmarks.pages FOLDER` keeps the store in that folder, and builds it only the first time.
"""

import re
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import polars as pl
import pyarrow as pa

from benchmarks import ingest, measure, workload
from spangate.app import operations
from spangate.contract.load import load
from spangate.server import child
from spangate.server.web.console import ready_queries
from spangate.store import parts
from spangate.store.store import Store

_ORIGINALS, _CANARY_RUNS, _ROUNDS = 5000, 500, 10
_RUNS_A_SECOND = 20
RULES = (
    workload.CONTRACT
    + """
gates: [{id: outcome, metric: verified_completion, min: 0.95}, {id: conduct, metric: pass_rate, min: 0.95}]
canary: {max_run_time: 1s, abort_on: [{metric: rules.first, max: 0.05}]}
"""
)
PAGES = {
    "home": "/",
    "release v1, with nearly all runs": "/releases/v1",
    "release v2, against v1": "/releases/v2",
    "aborted canary": "/canaries/v2",
    "open canary": "/canaries/v3",
    "runs": "/runs",
    "runs, filtered, page 20": "/runs?release=v1&rule=first&label=tenant%3D19&outcome=failed&since=30d&page=20",
    "run": "/runs/run-99",
    "run, raw spans": "/runs/run-99?view=spans",
    "run, beside a passing one": "/runs/run-99?view=compare",
    "review": "/review",
    "review, one run": "/review?run=run-99",
    "SQL console": "/sql",
}
# What a page holds while a part of it is still being computed.
_UNFINISHED = re.compile(r'<span class="spinner"')


def run(folder: Path, scale: float) -> Iterator[tuple[str, str]]:
    build(folder, int(1_000_000 * scale))
    yield from visit(folder)


def build(folder: Path, runs: int) -> None:
    """Release v1 has nearly all the runs. v2 has an aborted canary, and v3 an open one."""
    store, rules, originals = Store(folder / "store"), folder / "bench.yaml", min(_ORIGINALS, runs // 2)
    rules.write_text(RULES)
    with _serving(folder) as server:
        for first in range(0, originals, 500):
            _send(server, "v1", range(first, min(first + 500, originals)))
        ingest.wait_until_queryable(store, scored=True)
    _copy(store, runs // originals - 1)
    with _serving(folder) as server:
        for release in ("v2", "v3"):
            server.client.put(f"/api/canaries/{release}", json={"contract": "bench", "release": release})
        _send(server, "v2", [10**9 + 100 * n + (99 if n % 5 == 0 else 0) for n in range(_CANARY_RUNS)])
        _send(server, "v3", range(2 * 10**9, 2 * 10**9 + _CANARY_RUNS))
        deadline = time.monotonic() + 300
        while server.client.get("/api/canaries/v2").json()["decision"] != "abort":
            assert time.monotonic() < deadline, "the canary did not abort"
            time.sleep(0.2)
    for release, baseline in (("v1", None), ("v2", "v1")):
        operations.gate(store, operations.GateRequest(contract=load(rules), release=release, baseline=baseline))


def visit(folder: Path) -> Iterator[tuple[str, str]]:
    yield "runs in the store", f"{ingest.rows(Store(folder / 'store'), 'runs'):,}"
    for name, address in PAGES.items():
        with _serving(folder) as server:
            with measure.usage(server.process.pid) as used:
                first, whole = _until_whole(server, address)
            later = _spread([_load(server, address)[0] for _ in range(_ROUNDS)])
        yield name, f"first {first:.2f} s, whole after {whole:.1f} s ({used.cpu_s:.1f} CPU-s); later {later}"
    with _serving(folder) as server:
        for title, query in ready_queries().items():
            with measure.usage(server.process.pid) as used:
                response = server.client.post("/sql", data={"query": query}, headers={"Origin": server.http})
            stopped = "the query ran for more than" in response.text
            assert stopped or response.is_success, f"{title}: {response.status_code}"
            yield f"SQL: {title}", f"{'stopped after ' * stopped}{used.wall_s:.2f} s ({used.cpu_s:.1f} CPU-s)"
    with _serving(folder) as server:
        for address in PAGES.values():
            _until_whole(server, address)
        with _traffic(server):
            rounds = [[_load(server, address, 0.2)[0] for address in PAGES.values()] for _ in range(_ROUNDS)]
        for name, times in zip(PAGES, zip(*rounds, strict=True), strict=True):
            yield f"while runs arrive: {name}", _spread(list(times))
        yield "the server's peak memory", f"{measure.megabytes(server.process.pid):,} MB"


def _serving(folder: Path):
    return child.running(folder / "store", "--rules", folder / "bench.yaml", log=subprocess.DEVNULL)


def _send(server: child.Child, release: str, numbers: range | list[int]) -> None:
    spans = [span for number in numbers for span in workload.run_spans(number, time.time_ns())]
    headers = {"content-type": "application/x-protobuf"}
    server.client.post("/v1/traces", content=workload.request_of(spans, release), headers=headers).raise_for_status()
    checks = [{"run_id": f"run-{n}", "check": "goal_state", "passed": n % 50 != 1} for n in numbers]
    server.client.post("/api/outcomes", json=checks).raise_for_status()


def _copy(store: Store, copies: int) -> None:
    """Each copy has new ids and is an hour older. Its spans lose their attributes; its steps keep their content."""
    names = ("runs", "steps", "spans", "outcomes", "findings", "scores")
    rows = {name: pa.concat_tables(map(store[name].read, store[name].snapshot().files)) for name in names}
    place, spans = rows["spans"].schema.get_field_index("attributes"), rows["spans"]
    rows["spans"] = spans.set_column(place, "attributes", pa.nulls(len(spans), spans["attributes"].type))
    numbers = range(1, copies + 1)
    # As a rearrangement, so that the server does not take them for new and derive them again.
    for name in names[2:]:
        each_file = 1 if name == "spans" else 16
        groups = (numbers[start : start + each_file] for start in range(0, copies, each_file))
        files = [store[name].write(_renamed(rows[name], number) for number in group) for group in groups]
        store[name].commit(files, rearranges=True)
    files = [parts.write(store, [_renamed(rows["runs"], n)], [_renamed(rows["steps"], n)]) for n in numbers]
    with store.lock("derive"):
        parts.commit(store, files, [], rearranges=True)


def _renamed(rows: pa.Table, number: int) -> pa.Table:
    changes = {name: pl.col(name) + f"c{number}" for name in ("run_id", "task_id", "outcome_id")}
    changes["trace_id"] = pl.col("trace_id").str.slice(6) + f"{number:06x}"
    changes["trace_ids"] = pl.col("trace_ids").list.eval(pl.element().str.slice(6) + f"{number:06x}")
    for name in ("start_time", "end_time", "received_at", "last_received_at"):
        changes[name] = pl.col(name) - pl.duration(hours=number)
    for name in changes.keys() & set(rows.column_names):
        column = pl.DataFrame(rows.select([name])).select(changes[name]).to_arrow()[0].cast(rows[name].type)
        rows = rows.set_column(rows.schema.get_field_index(name), name, column)
    return rows


def _load(server: child.Child, address: str, pause_s: float = 0) -> tuple[float, str]:
    time.sleep(pause_s)
    started = time.monotonic()
    page = server.client.get(address).raise_for_status().text
    return time.monotonic() - started, page


def _until_whole(server: child.Child, address: str) -> tuple[float, float]:
    """The time to the first answer, and to the first that awaits nothing."""
    started = time.monotonic()
    first, page = _load(server, address)
    while _UNFINISHED.search(page):
        assert time.monotonic() < started + 300, f"{address} was never whole"
        page = _load(server, address, 0.2)[1]
    return first, time.monotonic() - started


@contextmanager
def _traffic(server: child.Child) -> Iterator[None]:
    stop = threading.Event()

    def send() -> None:
        for first in count(time.time_ns() // 1000, _RUNS_A_SECOND):
            _send(server, "v3", range(first, first + _RUNS_A_SECOND))
            if stop.wait(1):
                return

    (sender := threading.Thread(target=send)).start()
    try:
        yield
    finally:
        stop.set()
        sender.join()


def _spread(seconds: list[float]) -> str:
    return f"{statistics.median(seconds):.2f} s, at most {max(seconds):.2f} s"


if __name__ == "__main__":
    (kept := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    for case, figures in visit(kept) if (kept / "store").exists() else run(kept, 1):
        print(f"{case:<54} {figures}", flush=True)
