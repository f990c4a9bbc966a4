"""Runs per CPU-second from OTLP requests to the verdicts of five rules, beside pydantic-evals with the same rules.

Also what a scorecard and a gate cost once their runs have stored results.
"""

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
from spangate.store import outcomes, result_upkeep
from spangate.store.store import Store


def filled(folder: Path, requests: Iterable[bytes]) -> Store:
    store = Store(folder)
    loading.ingest(store, (Record("", len(body), Request(Signal.SPANS, body)) for body in requests))
    operations.refresh(store)
    return store


def run(folder: Path, scale: float) -> Iterator[tuple[str, str]]:
    runs = int(20_000 * scale)
    requests, contract = list(workload.requests(runs, 512)), parse(workload.CONTRACT)
    started = time.process_time()
    store = filled(folder / "store", requests)
    built = time.process_time()
    card = operations.score(store, operations.ScoreRequest(contract=contract, brief=True))["releases"]["v1"]
    scored = time.process_time()
    broken = {rule: rate["count"] for rule, rate in card["rules"].items() if rate["count"]}
    assert broken == dict.fromkeys(["first", "grounded"], runs // 100)
    yield "spangate, from requests to stored findings", f"{runs / (scored - started):,.0f} runs/CPU-s"
    yield "spangate, another contract on the stored runs", f"{runs / (scored - built):,.0f} runs/CPU-s"
    if peers.available():
        cpu_s, theirs = peers.score_with_pydantic_evals(requests)
        assert theirs == broken
        yield "pydantic-evals, from requests to verdicts", f"{runs / cpu_s:,.0f} runs/CPU-s"
    yield from _again(store, runs)


def _again(store: Store, runs: int) -> Iterator[tuple[str, str]]:
    """Each command opens the store anew, and the first of each pair finds no stored result."""
    checks = ({"run_id": f"run-{n}", "check": "goal_state", "passed": n % 50 > 0} for n in range(runs))
    loading.load_outcomes(store, (outcomes.parse(each, "benchmark") for each in checks))

    def score(opened: Store, _limit: float) -> None:
        operations.score(opened, operations.ScoreRequest(contract=parse(workload.CONTRACT)))

    def gate(opened: Store, limit: float) -> None:
        contract = parse(f"{workload.CONTRACT}gates: [{{metric: verified_completion, min: {limit}}}]")
        assert operations.gate(opened, operations.GateRequest(contract=contract, release="v1"))["runs"] == runs

    for name, command in (("a full scorecard, and a second", score), ("a gate, and one with another limit", gate)):
        result_upkeep.clear(store)
        costs = []
        for limit in (0.9, 0.95):
            started = time.process_time()
            command(Store(store.path), limit)
            costs.append(time.process_time() - started)
        yield name, f"{costs[0]:.2f} and {costs[1]:.2f} CPU-s ({costs[1] / costs[0]:.0%})"
