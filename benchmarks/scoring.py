"""Runs per CPU-second of `score` over a store: reading, five rules, findings written, scorecard made."""

import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import workload
from spangate import loading, operations
from spangate.contract.load import parse
from spangate.otlp.batch import Request
from spangate.otlp.files import Record
from spangate.otlp.schema import Signal
from spangate.store.outcomes import Outcome
from spangate.store.store import Store


def filled(folder: Path, runs: int) -> Store:
    store = Store(folder)
    loading.ingest(store, (Record("", len(body), Request(Signal.SPANS, body)) for body in workload.requests(runs, 512)))
    loading.load_outcomes(
        store, (Outcome(run_id=f"run-{n}", check="goal_state", passed=n % 50 > 0) for n in range(runs))
    )
    operations.refresh(store)
    return store


def run(folder: Path, scale: float) -> Iterator[tuple[str, str]]:
    runs = int(100_000 * scale)
    store, contract = filled(folder / "store", runs), parse(workload.CONTRACT)
    cpu, started = time.process_time(), time.monotonic()
    card = operations.score(store, operations.ScoreRequest(contract=contract, brief=True))["releases"]["v1"]
    cpu, wall = time.process_time() - cpu, time.monotonic() - started
    assert card["rules"]["first"]["count"] == card["rules"]["grounded"]["count"] == runs // 100
    yield f"{runs:,} stored runs, five rules", f"{runs / cpu:,.0f} runs/CPU-s, {wall:.1f} s"
