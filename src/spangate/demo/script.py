"""The demo's course: test two releases offline, gate them, then try the bad one as a canary."""

import shutil
import time
from collections.abc import Callable
from contextlib import closing
from itertools import count
from pathlib import Path
from typing import Any, Protocol

from spangate import operations
from spangate.contract.load import load
from spangate.demo import agent, verifier
from spangate.demo.shop import Shop, ticket
from spangate.errors import SpangateError
from spangate.server import child
from spangate.store.store import Store

Json = dict[str, Any]

DEFAULT_FOLDER = Path("spangate-demo")
RELEASES = {"v1": agent.careful, "v2": agent.careless}
TASKS, TRIALS = 64, 2
QUERY = (
    "SELECT release, effect, count(*) AS runs FROM runs JOIN scores USING (run_id) "
    "JOIN outcomes USING (run_id) WHERE claimed GROUP BY ALL ORDER BY ALL"
)
_MADE_BY_DEMO = ".demo"
_LONGEST_CANARY_S = 30
_BETWEEN_CUSTOMERS_S = 0.1


class Audience(Protocol):
    def stage(self, title: str) -> None: ...
    def scorecard(self, report: Json) -> None: ...
    def gate(self, report: Json) -> None: ...
    def canary(self, report: Json, customers: int) -> None: ...
    def run(self, report: Json) -> None: ...
    def next_steps(self, folder: Path, rules: Path, query: str) -> None: ...


def run(folder: Path | None, audience: Audience) -> Json:
    folder = folder or DEFAULT_FOLDER
    store = _fresh_store(folder)
    rules, ledger = folder / "refund.yaml", folder / "ledger.sqlite"
    shutil.copyfile(Path(__file__).with_name(rules.name), rules)
    contract = load(rules)
    with (
        (folder / "server.log").open("wb") as log,
        child.running(folder, "--rules", rules, log=log) as server,
        closing(Shop(ledger)) as shop,
    ):
        stage = _Stage(server, shop, ledger)
        audience.stage(
            f"Two releases each handle {TASKS} refund tasks {TRIALS} times; a verifier then reads the ledger"
        )
        for release in RELEASES:
            stage.serve_customers(release, "ci", lambda served: served < TASKS * TRIALS)
        scorecard = operations.score(store, operations.ScoreRequest(contract=contract, brief=True))
        audience.scorecard(scorecard)

        audience.stage("The release gate")
        gates = {
            release: operations.gate(store, operations.GateRequest(contract=contract, release=release))
            for release in RELEASES
        }
        for report in gates.values():
            audience.gate(report)

        audience.stage("Suppose that v2 ships anyway, as a canary")
        canary, customers = stage.try_canary(contract.name, "v2")
        audience.canary(canary, customers)
    for run_id in canary["reasons"][0]["example_runs"][:1]:
        audience.run(operations.show(store, run_id))
    audience.next_steps(folder, rules, QUERY)
    return {"store": str(store.path), "score": scorecard, "gates": gates, "canary": canary, "query": QUERY}


def _fresh_store(folder: Path) -> Store:
    """Only a folder that an earlier demo made is ever replaced."""
    if (folder / _MADE_BY_DEMO).exists():
        shutil.rmtree(folder)
    elif folder.exists() and any(folder.iterdir()):
        raise SpangateError(f"{folder} already holds other data; name a new folder with --store")
    store = Store(folder)
    (folder / _MADE_BY_DEMO).touch()
    return store


class _Stage:
    def __init__(self, server: child.Child, shop: Shop, ledger: Path) -> None:
        self._server, self._shop, self._ledger = server, shop, ledger
        self._order_ids = (f"A-{number}" for number in count(1001))

    def serve_customers(self, release: str, environment: str, goes_on: Callable[[int], bool]) -> int:
        support = agent.Agent(RELEASES[release], release, environment, self._shop, self._server.grpc)
        orders: list[str] = []
        while goes_on(len(orders)):
            trial, task = divmod(len(orders), TASKS)
            orders.append(next(self._order_ids))
            request = ticket(task, orders[-1])
            self._shop.sell(request)
            support.handle(request, f"{release}/{environment}/{request.task_id}/{trial}", trial)
        support.shutdown()
        self._server.client.post("/api/outcomes", json=verifier.outcomes(self._ledger, orders)).raise_for_status()
        return len(orders)

    def try_canary(self, contract: str, release: str) -> tuple[Json, int]:
        client, url = self._server.client, f"/api/canaries/support-{release}"
        client.put(url, json={"contract": contract, "release": release, "environment": "production"}).raise_for_status()
        deadline = time.monotonic() + _LONGEST_CANARY_S

        def holds(_: int) -> bool:
            time.sleep(_BETWEEN_CUSTOMERS_S)
            return bool(client.get(url).json()["decision"] == "hold") and time.monotonic() < deadline

        customers = self.serve_customers(release, "production", holds)
        return client.get(url).json(), customers
