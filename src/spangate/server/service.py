"""Everything that a running server holds, apart from its sockets."""

import logging
from collections.abc import Callable, Sequence

from spangate.app import loading
from spangate.app.canary_service import CanaryService
from spangate.app.server_settings import WebhookSettings
from spangate.canary.canary import Canary
from spangate.canary.flags import FlagUse
from spangate.canary.registry import Registry
from spangate.canary.supervisor import Supervisor
from spangate.canary.watcher import Watcher
from spangate.canary.watermarks import ReceiverWatermarks
from spangate.core import clock
from spangate.errors import SpangateError
from spangate.maintenance.pruning import Pruner
from spangate.reports.canary import CanaryReport
from spangate.scoring.live import LiveScorer
from spangate.server.access import Access
from spangate.server.contracts import Contracts
from spangate.server.decision_metrics import DecisionMetrics
from spangate.server.intake import Intake
from spangate.server.jobs import Job
from spangate.server.metrics import Metrics
from spangate.server.roles import ServerRole
from spangate.server.webhooks import Outbox
from spangate.store import compaction, outcomes
from spangate.store.receivers import Receiver
from spangate.store.store import Store
from spangate.store.writer import Writer

_logger = logging.getLogger(__name__)


class _LiveCanaryService(CanaryService):
    """Answers from what the supervisor last found, so that asking costs nothing."""

    def __init__(self, store: Store, registry: Registry, supervisor: Supervisor) -> None:
        super().__init__(store, registry)
        self._supervisor = supervisor

    def report(self, canary: Canary) -> CanaryReport:
        return self._supervisor.report(canary)

    def listing(self) -> list[CanaryReport]:
        return [self.report(canary) for canary in self.registry.all()]


class Service:
    def __init__(
        self,
        store: Store,
        contracts: Contracts,
        access: Access,
        webhooks: Sequence[WebhookSettings] = (),
        role: ServerRole = ServerRole.ALL,
        pruner: Pruner | None = None,
    ) -> None:
        redactor = store.redactor
        self.role = role
        self._receiver = Receiver(store) if store.log_dir else None
        store.absorb_log()
        self.store, self.contracts, self.access = store, contracts, access
        self.metrics = metrics = Metrics()
        self.registry = Registry(store)
        self.flag_use = FlagUse(self.registry)
        self._writer = Writer(store)
        self._commit()
        self._watermarks = ReceiverWatermarks(store, self._receiver.name if self._receiver else None, role.receives)
        self._watermarks.look()
        self._watcher = Watcher(store, self._writer, self.registry, self._watermarks)
        self._supervisor = Supervisor(store, self.registry, self._watcher.recheck, self._watermarks, self._writer)
        self.canary_service: CanaryService = _LiveCanaryService(store, self.registry, self._supervisor)
        self.tracker_of = self._supervisor.tracker_of
        self._scorers: dict[str, LiveScorer] = {}
        self._scored_until = clock.now_us()
        self.intake = Intake(self._writer, redactor, metrics, self._watcher.notice)
        if not role.receives:
            self.intake.refusal = "this server is a gate; send OTLP to a receiver"
        outboxes = [Outbox(store, self.registry, webhook, metrics) for webhook in webhooks if role.decides]

        if role.decides:
            metrics.registry.register(DecisionMetrics(self.registry, self._supervisor))
            metrics.lag.set_function(lambda: (clock.now_us() - self._scored_until) / 1e6)
        metrics.uncommitted.set_function(lambda: self._writer.uncommitted_bytes)
        metrics.contracts_valid.set_function(lambda: contracts.error is None)
        metrics.owed.set_function(lambda: sum(outbox.owed for outbox in outboxes))
        # In the order in which they stop, so that each finishes what the one before left it.
        schedule: list[tuple[str, Callable[[], object], float]] = [
            ("reload", contracts.reload, 1.0),
            ("commit", self._commit, 1.0),
            ("receivers", self._watermarks.look, 0.5),
            ("score", self._score, 1.0),
            ("watch", self._watcher.watch, 0.1),
            ("save", self.registry.save, 1.0),
            ("flags", self.flag_use.record, 1.0),
            ("decide", self._supervisor.decide, 0.25),
            *((outbox.name, outbox.deliver, 0.2) for outbox in outboxes),
            ("compact", lambda: compaction.compact(store), 10.0),
            ("vacuum", lambda: compaction.vacuum(store), 600.0),
        ]
        self._pruner = pruner
        if pruner:
            schedule.append(("prune", lambda: pruner.prune(list(contracts.current.values())), 60.0))
        self._jobs = [
            Job(name, work, interval_s, metrics)
            for name, work, interval_s in schedule
            if role.decides or name == "commit"
        ]

    @property
    def failing_jobs(self) -> list[str]:
        return [job.name for job in self._jobs if job.failure]

    def report_outcomes(self, reported: Sequence[outcomes.Outcome]) -> loading.Loaded:
        if not reported:
            return loading.Loaded(0)
        rows = outcomes.to_rows(reported, clock.now_us(), self.store.redactor)
        # A receiver acknowledges from its own disk, and must not wait for an object store that may be down.
        asked = self.store if self.store.is_local or not self.role.receives else None
        loaded = loading.tally_outcomes(asked, rows, self._writer.uncommitted() if self.role.receives else ())
        if self.role.receives:
            self._writer.append({"outcomes": rows})
        else:
            self.store["outcomes"].append(rows)
        self.metrics.accepted.labels("outcomes").inc(len(reported))
        return loaded

    def close(self) -> None:
        self.intake.close()
        if self._pruner:
            self._pruner.stop()
        for job in self._jobs:
            job.stop()
        if self._receiver:
            try:
                self._receiver.leave(self._writer)
            except (SpangateError, OSError) as error:
                _logger.error("receiver %s is still listed, and gates will wait for it: %s", self._receiver.name, error)

    def _commit(self) -> None:
        if self._receiver:
            self._receiver.commit(self._writer)
        else:
            self._writer.commit()

    def _score(self) -> None:
        until = self._watermarks.view.limit(self._writer.committed_until)
        try:
            self._supervisor.feed(until)
        finally:
            current = self.contracts.current.values()
            self._scorers = {c.hash: self._scorers.get(c.hash) or LiveScorer(self.store, c) for c in current}
            for scorer in self._scorers.values():
                self.metrics.scored.labels(scorer.contract.name).inc(scorer.catch_up())
        self._scored_until = until
