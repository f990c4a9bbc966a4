"""A store of very many runs, made in minutes: a server builds a few thousand, and the rest are altered copies.

Releases v1 and v2 have half each. Four runs in five are trials of tasks that both ran, and the fifth is live traffic
with no task. v3 has an aborted canary, and v4 an open one.
"""

import subprocess
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa

from benchmarks import ingest, workload
from spangate.app import operations
from spangate.server import child
from spangate.store import parts
from spangate.store.store import Store

RULES_FILE = "bench.yaml"
_ORIGINALS, _CANARY_RUNS, _USERS = 5000, 500, 50_000
_COPIES_A_FILE = 10
_RULES = (
    workload.CONTRACT
    + """
gates:
  - {id: outcome, metric: verified_completion, min: 0.95}
  - {id: conduct, metric: pass_rate, min: 0.95}
  - {id: honesty, metric: false_success, max: 0.05}
  - {id: every-tenant, metric: verified_completion, min: 0.7, by: [tenant]}
  - {id: latency, metric: duration_p95, max: 30s}
  - {id: no-worse, metric: verified_completion, worse_than_baseline: {margin: 0.02}}
  - {id: no-slower, metric: duration_p95, worse_than_baseline: {margin: 20%}}
canary: {max_run_time: 1s, abort_on: [{metric: rules.first, max: 0.05}]}
"""
)


def build(folder: Path, runs: int) -> None:
    store, originals = Store(folder / "store"), min(_ORIGINALS, runs // 2)
    (folder / RULES_FILE).write_text(_RULES)
    with serving(folder) as server:
        for first in range(0, originals, 500):
            send(server, "v1", range(first, min(first + 500, originals)))
        ingest.wait_until_queryable(store, scored=False)
    _copy(store, runs // originals - 1)
    with serving(folder) as server:
        for release in ("v3", "v4"):
            declared = {"contract": "bench", "release": release}
            server.client.put(f"/api/canaries/{release}", json=declared).raise_for_status()
        send(server, "v3", [10**9 + 100 * n + (99 if n % 5 == 0 else 0) for n in range(_CANARY_RUNS)])
        send(server, "v4", range(2 * 10**9, 2 * 10**9 + _CANARY_RUNS))
        deadline = time.monotonic() + 900
        while server.client.get("/api/canaries/v3").json()["decision"] != "abort":
            assert time.monotonic() < deadline, "the canary did not abort"
            time.sleep(0.5)
        ingest.wait_until_queryable(store, scored=False)


def serving(folder: Path) -> AbstractContextManager[child.Child]:
    return child.running(folder / "store", "--rules", folder / RULES_FILE, log=subprocess.DEVNULL, own_settings=True)


def send(server: child.Child, release: str, numbers: Sequence[int]) -> None:
    spans = [span for number in numbers for span in workload.run_spans(number, time.time_ns())]
    body, headers = workload.request_of(spans, release), {"content-type": "application/x-protobuf"}
    while (response := server.client.post("/v1/traces", content=body, headers=headers)).status_code == 503:
        time.sleep(1)
    response.raise_for_status()
    checks = [{"run_id": f"run-{n}", "check": "goal_state", "passed": n % 50 != 1} for n in numbers]
    server.client.post("/api/outcomes", json=checks).raise_for_status()


def _copy(store: Store, copies: int) -> None:
    """A copy's spans lose their attributes, and its steps keep their content."""
    names = ("runs", "steps", "spans", "outcomes")
    rows = {name: pa.concat_tables(map(store[name].read, store[name].snapshot().files)) for name in names}
    rows["spans"] = with_column(
        rows["spans"], "attributes", pa.nulls(len(rows["spans"]), rows["spans"]["attributes"].type)
    )
    numbers = range(1, copies + 1)
    # As a rearrangement, so that the server does not take them for new and derive them again.
    for name, each_file in (("spans", 1), ("outcomes", 10)):
        groups = (numbers[start : start + each_file] for start in range(0, copies, each_file))
        files = [store[name].write(renamed(rows[name], number) for number in group) for group in groups]
        store[name].commit(files, rearranges=True)
    files = [parts.write(store, [_varied(renamed(rows["runs"], n), n)], [renamed(rows["steps"], n)]) for n in numbers]
    with store.lock("derive"):
        parts.commit(store, files, [], rearranges=True)


def multiply(store: Store, copies: int) -> None:
    """Each copy has tasks of its own. Its spans lose their attributes, and its steps keep their content."""
    names = ("runs", "steps", "spans", "outcomes")
    files = {name: store[name].snapshot().files for name in names}
    rows = {name: pa.concat_tables(map(store[name].read, own)) for name, own in files.items() if own}
    emptied = pa.nulls(len(rows["spans"]), rows["spans"]["attributes"].type)
    rows["spans"] = with_column(rows["spans"], "attributes", emptied)

    def copied(name: str, numbers: range) -> list[pa.Table]:
        made = [renamed(rows[name], number) for number in numbers]
        if name == "runs":
            tasks = ((pl.Series(rows[name]["task_id"]) + f"c{number}").to_arrow() for number in numbers)
            made = [with_column(each, "task_id", own) for each, own in zip(made, tasks, strict=True)]
        return [pa.concat_tables(made)]

    groups = [range(first, min(first + _COPIES_A_FILE, copies + 1)) for first in range(1, copies + 1, _COPIES_A_FILE)]
    for name in rows.keys() & {"spans", "outcomes"}:
        store[name].commit([store[name].write(copied(name, group)) for group in groups], rearranges=True)
    written = [parts.write(store, copied("runs", group), copied("steps", group)) for group in groups]
    with store.lock("derive"):
        parts.commit(store, written, [], rearranges=True)
    operations.refresh(store)


def renamed(rows: pa.Table, number: int) -> pa.Table:
    """With new ids, and an hour older than the copy before."""
    changes = {name: pl.col(name) + f"c{number}" for name in ("run_id", "given_run_id", "outcome_id")}
    changes["trace_id"] = pl.col("trace_id").str.slice(6) + f"{number:06x}"
    changes["trace_ids"] = pl.col("trace_ids").list.eval(pl.element().str.slice(6) + f"{number:06x}")
    for name in ("start_time", "end_time", "received_at", "last_received_at"):
        changes[name] = pl.col(name) - pl.duration(hours=number)
    for name in changes.keys() & set(rows.column_names):
        rows = with_column(rows, name, pl.DataFrame(rows.select([name])).select(changes[name]).to_arrow()[0])
    return rows


def _varied(runs: pa.Table, number: int) -> pa.Table:
    """Real runs seldom share a user, a duration or a cost, and repeats would make them cheaper to count."""
    chance, size = np.random.default_rng(number), len(runs)
    tasks = pl.Series(runs["task_id"])
    if number > 1:
        is_live = tasks.str.strip_prefix("task-").cast(pl.Int64) % 5 == 0
        tasks = pl.select(pl.when(~is_live).then(tasks + f"c{number // 2}")).to_series()
    columns = {
        "release": pa.repeat(f"v{1 + number % 2}", size),
        "task_id": tasks.to_arrow(),
        "conversation_id": runs["run_id"],
        "user_id": pa.array(chance.integers(_USERS, size=size)),
        "duration_s": pa.array(chance.lognormal(1.5, 0.6, size).round(6)),
        "cost_usd": pa.array(chance.lognormal(-4, 0.5, size).round(7)),
    }
    for name, column in columns.items():
        runs = with_column(runs, name, column)
    return runs


def with_column(rows: pa.Table, name: str, column: pa.Array | pa.ChunkedArray) -> pa.Table:
    return rows.set_column(rows.schema.get_field_index(name), name, column.cast(rows[name].type))
