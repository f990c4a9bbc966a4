"""Everything that a running server holds, apart from its sockets."""

from collections.abc import Callable, Sequence

from spangate import clock
from spangate.contract.model import Contract
from spangate.gate.canaries import Canaries
from spangate.gate.watcher import Watcher
from spangate.scoring.live import LiveScorer
from spangate.server.intake import Intake
from spangate.server.jobs import Job
from spangate.server.metrics import Metrics
from spangate.store import compaction, outcomes
from spangate.store.store import Store
from spangate.store.writer import Writer
from spangate.trajectory import builder


class Service:
    def __init__(self, store: Store, contracts: dict[str, Contract]) -> None:
        redactor = store.redactor
        store.absorb_log()
        self.store = store
        self.contracts = contracts
        self.metrics = Metrics()
        self.canaries = Canaries(store)
        self._writer = Writer(store)
        self._watcher = Watcher(store, self._writer, self.canaries)
        self._scorers = [LiveScorer(store, contract) for contract in contracts.values()]
        self.intake = Intake(self._writer, redactor, self.metrics, self._watcher.notice)
        self.metrics.uncommitted.set_function(lambda: self._writer.uncommitted_bytes)
        # In the order in which they stop, so that each finishes what the one before left it.
        schedule: list[tuple[str, Callable[[], object], float]] = [
            ("commit", self._writer.commit, 1.0),
            ("score", self._score, 1.0),
            ("watch", self._watcher.watch, 0.1),
            ("compact", lambda: compaction.compact(store), 10.0),
            ("vacuum", lambda: compaction.vacuum(store), 600.0),
        ]
        self._jobs = [Job(name, work, interval_s, self.metrics) for name, work, interval_s in schedule]

    @property
    def failures(self) -> dict[str, str]:
        return {job.name: job.failure for job in self._jobs if job.failure}

    def report_outcomes(self, reported: Sequence[outcomes.Outcome]) -> None:
        if reported:
            self._writer.append({"outcomes": outcomes.to_rows(reported, clock.now_us(), self.store.redactor)})
            self.metrics.accepted.labels("outcomes").inc(len(reported))

    def close(self) -> None:
        self.intake.close()
        for job in self._jobs:
            job.stop()

    def _score(self) -> None:
        builder.catch_up(self.store)
        self._watcher.sweep()
        for scorer in self._scorers:
            self.metrics.scored.labels(scorer.contract.name).inc(scorer.catch_up())
