"""How long the review queue takes on a large store: `python -m benchmarks.review_queue [RUNS]`.

Only the newest runs are ingested. The older are copies of them under other ids, whose steps have no content.
"""

import sys
import tempfile
import time
from pathlib import Path

import polars as pl
import pyarrow as pa

from benchmarks import workload
from spangate import loading, operations
from spangate.contract.load import parse
from spangate.judge.review import Review
from spangate.otlp.batch import Request
from spangate.otlp.files import Record
from spangate.otlp.schema import Signal
from spangate.store import outcomes, parts
from spangate.store.store import Store

_INGESTED = 5000


def fill(store: Store, total: int) -> None:
    loading.ingest(store, (Record("", 0, Request(Signal.SPANS, each)) for each in workload.requests(_INGESTED, 1000)))
    checks = (outcomes.Outcome(run_id=f"run-{n}", check="goal_state", passed=n % 50 > 0) for n in range(_INGESTED))
    loading.load_outcomes(store, checks)
    operations.refresh(store)
    runs, steps, checked = (
        pa.concat_tables(map(store[name].read, store[name].snapshot().files)) for name in ("runs", "steps", "outcomes")
    )
    for name in ("arguments", "result", "user_input"):
        steps = replaced(steps, pl.lit(None, pl.String).alias(name), name)
    copied, reported = [], []
    for number in range(1, total // _INGESTED):
        renamed = pl.col("run_id") + f"-{number}"
        older = replaced(runs, pl.col("last_received_at") - pl.duration(hours=number), "last_received_at")
        copied.append(parts.write(store, [replaced(older, renamed, "run_id")], [replaced(steps, renamed, "run_id")]))
        reported.append(store["outcomes"].write([replaced(checked, renamed, "run_id")]))
    store["outcomes"].commit(reported)
    with store.lock("derive"):
        parts.commit(store, copied, [])


def replaced(rows: pa.Table, values: pl.Expr, name: str) -> pa.Table:
    column = pl.DataFrame(rows.select([name])).with_columns(values)[name].to_arrow().cast(rows[name].type)
    return rows.set_column(rows.schema.get_field_index(name), name, column)


def measure(folder: Path) -> None:
    review, contract = Review(Store(folder)), parse(workload.CONTRACT)
    for case in ("first", "second", "third"):
        wall, cpu = time.monotonic(), time.process_time()
        waiting = review.queue(contract)["waiting"]
        print(f"{case}: {time.monotonic() - wall:.2f} s, {time.process_time() - cpu:.2f} CPU-s, {waiting} waiting")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        fill(Store(scratch), int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
        measure(Path(scratch))
