"""The demo's course: test two releases offline, gate them, then try two bad ones as canaries."""

import shutil
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Any, Protocol, cast

from spangate.app import operations
from spangate.contract.load import load
from spangate.contract.model import Contract
from spangate.demo.shop import Shop
from spangate.demo.stage import Stage
from spangate.errors import SpangateError
from spangate.reports.canary import CanaryReport
from spangate.reports.gate import GateReport
from spangate.reports.score import RunReport, Scorecard
from spangate.server import child
from spangate.store.store import Store

Json = dict[str, Any]

DEFAULT_FOLDER = Path("spangate-demo")
_TESTED = ("v1", "v2")
TASKS, TRIALS = 64, 2
QUERY = (
    "SELECT release, effect, count(*) AS runs FROM runs JOIN scores USING (run_id) "
    "JOIN outcomes USING (run_id) WHERE claimed GROUP BY ALL ORDER BY ALL"
)
_MADE_BY_DEMO = ".demo"


class Audience(Protocol):
    def stage(self, title: str) -> None: ...
    def scorecard(self, report: Scorecard) -> None: ...
    def gate(self, report: GateReport) -> None: ...
    def canary(self, report: CanaryReport, rounds: list[Counter[str]]) -> None: ...
    def run(self, report: RunReport) -> None: ...
    def next_steps(self, folder: Path, rules: Path, query: str) -> None: ...


def run(folder: Path | None, audience: Audience) -> Json:
    folder = folder or DEFAULT_FOLDER
    store = _fresh_store(folder)
    rules, ledger = folder / "refund.yaml", folder / "ledger.sqlite"
    contract = _copy_contract(rules)
    with (
        (folder / "server.log").open("wb") as log,
        child.running(folder, "--rules", rules, log=log, own_settings=True) as server,
        closing(Shop(ledger)) as shop,
    ):
        stage = Stage(server, shop, ledger)
        audience.stage(f"Two releases each handle {TASKS} refund tasks {TRIALS} times; a verifier reads the ledger")
        for release in _TESTED:
            stage.test_offline(release, TASKS, TRIALS)
        scorecard = operations.score(store, operations.ScoreRequest(contract=contract, brief=True))
        audience.scorecard(cast(Scorecard, scorecard))

        audience.stage("The release gate")
        gates = {
            name: operations.gate(store, operations.GateRequest(contract=contract, release=name)) for name in _TESTED
        }
        for report in gates.values():
            audience.gate(report)

        audience.stage("Suppose that v2 ships anyway, as a canary behind a feature flag")
        by_blocker, rounds = stage.try_canary(contract.name, "v2", customers_a_round=10)
        audience.canary(by_blocker, rounds)
        operations.score(store, operations.ScoreRequest(contract=contract, brief=True))
        for run_id in by_blocker["reasons"][0]["example_runs"][:1]:
            audience.run(operations.show(store, run_id))

        audience.stage("v3 breaks no blocker, but claims refunds that were turned down")
        by_evidence, rounds = stage.try_canary(contract.name, "v3", customers_a_round=60)
        audience.canary(by_evidence, rounds)
    audience.next_steps(folder, rules, QUERY)
    canaries = {"canary": by_blocker, "statistical_canary": by_evidence | {"traffic": rounds}}
    return {"store": str(store.path), "score": scorecard, "gates": gates, **canaries, "query": QUERY}


def _copy_contract(path: Path) -> Contract:
    """The scripted agent takes milliseconds, so its canaries need not wait minutes for slow runs."""
    shipped = Path(__file__).with_name(path.name).read_text(encoding="utf-8")
    path.write_text(shipped.replace("\ncanary:\n", "\ncanary:\n  max_run_time: 1s\n"), encoding="utf-8")
    return load(path)


def _fresh_store(folder: Path) -> Store:
    """Only a folder that an earlier demo made is ever replaced."""
    if (folder / _MADE_BY_DEMO).exists():
        shutil.rmtree(folder)
    elif folder.exists() and any(folder.iterdir()):
        raise SpangateError(f"{folder} already holds other data; name a new folder with --store")
    store = Store(folder)
    (folder / _MADE_BY_DEMO).touch()
    return store
