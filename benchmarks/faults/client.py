"""An agent, its verifier and its rollout controller in one, with its own list of what the server confirmed."""

import random
import time
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path

import httpx

import spangate
from benchmarks import workload

_PROTOBUF = {"content-type": "application/x-protobuf"}


@dataclass
class Client:
    chance: random.Random
    runs: int = 0
    # For each acknowledged span, its run.
    spans: dict[str, str] = field(default_factory=dict)
    outcomes: dict[str, bool] = field(default_factory=dict)
    # Canaries whose forbidden call was acknowledged, and those of them that were seen aborted.
    doomed: set[str] = field(default_factory=set)
    aborted: set[str] = field(default_factory=set)
    _unsent: deque[tuple[str, str, list[workload.Span]]] = field(default_factory=deque)

    def work(self, server: httpx.Client) -> None:
        """One more run, in two requests. What is not acknowledged is sent again, and sometimes what was."""
        self._plan("v1", "notify")
        self.flush(server)

    def misbehave(self, server: httpx.Client) -> None:
        name = f"bad-{self.runs}"
        server.put(f"/api/canaries/{name}", json={"contract": "bench", "release": name}).raise_for_status()
        self._plan(name, "delete_order")
        self.flush(server)

    def flush(self, server: httpx.Client) -> None:
        while self._unsent:
            run_id, release, spans = self._unsent[0]
            server.post("/v1/traces", content=workload.request_of(spans, release), headers=_PROTOBUF).raise_for_status()
            self.spans |= {span.span_id.hex(): run_id for span in spans}
            if run_id not in self.outcomes:
                outcome = {"run_id": run_id, "check": "goal_state", "passed": run_id[-1] != "7"}
                server.post("/api/outcomes", json=[outcome]).raise_for_status()
                self.outcomes[run_id] = outcome["passed"]
            if self.chance.random() > 0.1:
                self._unsent.popleft()
            if release != "v1" and all(run_id != other for other, _, _ in self._unsent):
                self.doomed.add(release)

    def check_aborts(self, server: httpx.Client) -> None:
        canaries = server.get("/api/canaries").raise_for_status().json()
        aborted = {canary["name"] for canary in canaries if canary["decision"] == "abort"}
        assert aborted >= self.aborted, f"aborts were forgotten: {self.aborted - aborted}"
        self.aborted = aborted

    def check_store(self, store: Path) -> None:
        """Call once everything has been acknowledged, and the server has drained."""
        with spangate.open(store) as reader:
            spans = reader.sql("SELECT span_id FROM spans WHERE name <> 'ballast'")["span_id"].to_list()
            runs = reader.sql(
                "SELECT run_id, steps, evidence, (SELECT count(*) FROM steps s WHERE s.run_id = r.run_id) FROM runs r"
            )
            outcomes = reader.sql("SELECT run_id, passed FROM outcome_history").rows()
            scores = reader.sql("SELECT run_id, verified FROM scores").rows()
        steps = workload.SPANS_PER_RUN - 1
        assert sorted(spans) == sorted(self.spans), "spans were lost or doubled"
        assert sorted(runs.rows()) == [(run, steps, "complete", steps) for run in sorted(set(self.spans.values()))]
        assert sorted(outcomes) == sorted(self.outcomes.items()), "outcomes were lost or doubled"
        assert sorted(scores) == sorted(self.outcomes.items()), "the scores are not those of the outcomes"

    def _plan(self, release: str, last_tool: str) -> None:
        spans = list(workload.run_spans(self.runs, time.time_ns(), last_tool))
        self.chance.shuffle(spans)
        cut = self.chance.randrange(1, len(spans))
        self._unsent += [(f"run-{self.runs}", release, some) for some in (spans[:cut], spans[cut:])]
        self.runs += 1
