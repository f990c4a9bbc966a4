"""Runs per CPU-second of `score` over a store: reading, five rules, findings written, scorecard made."""

import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from benchmarks import workload
from benchmarks.peers import running as peers
from spangate.app import loading, operations
from spangate.contract.load import parse
from spangate.ingest.files import Record
from spangate.ingest.otlp.batch import Request
from spangate.ingest.otlp.schema import Signal
from spangate.store.outcomes import Outcome
from spangate.store.store import Store


def filled(folder: Path, requests: Iterable[bytes]) -> Store:
    store = Store(folder)
    loading.ingest(store, (Record("", len(body), Request(Signal.SPANS, body)) for body in requests))
    operations.refresh(store)
    return store


def run(folder: Path, scale: float) -> Iterator[tuple[str, str]]:
    runs = int(100_000 * scale)
    store, contract = filled(folder / "store", workload.requests(runs, 512)), parse(workload.CONTRACT)
    outcomes = (Outcome(run_id=f"run-{n}", check="goal_state", passed=n % 50 > 0) for n in range(runs))
    loading.load_outcomes(store, outcomes)
    others = {}
    for name, their_runs in (("pydantic-evals", 10_000), ("invariant", 1000)) if peers.available() else ():
        others[name] = peers.runs_per_cpu_second(name, their_runs)
        yield name, f"{others[name]:,.0f} runs/CPU-s"
    cpu = time.process_time()
    card = operations.score(store, operations.ScoreRequest(contract=contract, brief=True))["releases"]["v1"]
    rate = runs / (time.process_time() - cpu)
    assert card["rules"]["first"]["count"] == card["rules"]["grounded"]["count"] == runs // 100
    ratios = (f"{rate / other:.0f}x {name}" for name, other in others.items())
    yield f"{runs:,} stored runs, five rules", "; ".join([f"{rate:,.0f} runs/CPU-s", *ratios])
