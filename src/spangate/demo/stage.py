"""Customers, the agent's releases, the verifier and a running server, put together."""

import time
from collections import Counter
from itertools import count, islice
from pathlib import Path

from spangate.demo import agent, verifier
from spangate.demo.shop import Shop, ticket
from spangate.reports.canary import CanaryReport
from spangate.server.child import Child

RELEASES = {"v1": agent.careful, "v2": agent.careless, "v2.1": agent.renamed, "v3": agent.hasty}
BASELINE = "v1"
_LONGEST_CANARY_S = 120
# How long to wait for a decision before serving more customers.
_PATIENCE_S = 15
_POLL_S = 0.25
_CUSTOMERS_AFTERWARDS = 20


class Stage:
    def __init__(self, server: Child, shop: Shop, ledger: Path) -> None:
        self._server, self._shop, self._ledger = server, shop, ledger
        self._order_ids = (f"A-{number}" for number in count(1001))
        self._unverified: list[str] = []

    def test_offline(self, release: str, tasks: int, trials: int) -> None:
        support = self._agent(release, "ci")
        for trial in range(trials):
            for task in range(tasks):
                self._serve(support, task, f"{release}/ci/refund-{task}/{trial}", trial)
        support.shutdown()
        self._verify()

    def try_canary(
        self, contract: str, release: str, customers_a_round: int
    ) -> tuple[CanaryReport, list[Counter[str]]]:
        """Serve customers from whichever release the feature flag names, until a round after the decision."""
        client, name = self._server.client, f"support-{release}"
        declaration = {"contract": contract, "release": release, "baseline": BASELINE, "environment": "production"}
        client.put(f"/api/canaries/{name}", json=declaration | {"weight": 0.5}).raise_for_status()
        agents = {each: self._agent(each, "production") for each in (BASELINE, release)}
        deadline, customers = time.monotonic() + _LONGEST_CANARY_S, count()

        def serve_round(size: int) -> Counter[str]:
            served = Counter[str]()
            for customer in islice(customers, size):
                context = {"context": {"targetingKey": f"customer-{customer}"}}
                chosen = client.post(f"/ofrep/v1/evaluate/flags/{contract}", json=context).json()["value"]
                self._serve(agents[chosen], customer, f"{chosen}/{name}/{customer}")
                served[chosen] += 1
            self._verify()
            return served

        rounds = [serve_round(customers_a_round)]
        while (canary := self._await_decision(name))["decision"] == "hold" and time.monotonic() < deadline:
            rounds.append(serve_round(customers_a_round))
        rounds.append(serve_round(_CUSTOMERS_AFTERWARDS))
        for each in agents.values():
            each.shutdown()
        return canary, rounds

    def _await_decision(self, name: str) -> CanaryReport:
        deadline = time.monotonic() + _PATIENCE_S
        while True:
            canary: CanaryReport = self._server.client.get(f"/api/canaries/{name}").json()
            if canary["decision"] != "hold" or time.monotonic() > deadline:
                return canary
            time.sleep(_POLL_S)

    def _agent(self, release: str, environment: str) -> agent.Agent:
        return agent.Agent(RELEASES[release], release, environment, self._shop, self._server.grpc)

    def _serve(self, support: agent.Agent, task: int, run_id: str, trial: int = 0) -> None:
        request = ticket(task, next(self._order_ids))
        self._shop.sell(request)
        support.handle(request, run_id, trial)
        self._unverified.append(request.order_id)

    def _verify(self) -> None:
        self._server.client.post(
            "/api/outcomes", json=verifier.outcomes(self._ledger, self._unverified)
        ).raise_for_status()
        self._unverified = []
