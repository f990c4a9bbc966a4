"""Everything that a running server holds, apart from its sockets."""

import logging
from collections.abc import Iterator, Sequence
from functools import partial

from spangate.app import loading
from spangate.app.canary_service import CanaryService
from spangate.app.pipeline.flow import Pipeline
from spangate.app.pipeline.workers import Job, Worker
from spangate.app.server_settings import RETRY_WAIT_S, SinkSettings, WebhookSettings
from spangate.canary.canary import Canary
from spangate.canary.flags import FlagUse
from spangate.canary.registry import Registry
from spangate.canary.supervisor import Supervisor
from spangate.core import clock
from spangate.errors import SpangateError
from spangate.evidence.reason import Reason
from spangate.maintenance import repairing
from spangate.maintenance.pruning import Pruner
from spangate.reports.canary import CanaryReport
from spangate.server.access import Access
from spangate.server.contracts import Contracts
from spangate.server.decision_metrics import DecisionMetrics
from spangate.server.intake import Intake
from spangate.server.metrics import Metrics
from spangate.server.roles import ServerRole
from spangate.server.sign_outs import SignOuts
from spangate.server.sinks.sink import ROUND_EVERY_S, Sink
from spangate.server.statuses import Status
from spangate.server.webhooks import Outbox
from spangate.store import compaction, outcomes
from spangate.store.store import Store

_logger = logging.getLogger(__name__)
COMPACT_EVERY_S = 10.0


class _LiveCanaryService(CanaryService):
    """Answers from what the supervisor last found, so that asking costs nothing."""

    def __init__(self, store: Store, registry: Registry, supervisor: Supervisor) -> None:
        super().__init__(store, registry)
        self._supervisor = supervisor

    def report(self, canary: Canary) -> CanaryReport:
        report = self._supervisor.report(canary)
        if canary.is_watched and canary.decision == "hold":
            # A stage that meets damage stops, which alone would show only as scoring that is behind.
            damage = [Reason("damaged", "hold", "damaged", f"{error}.") for error in self._store.known_damage()]
            report["reasons"] = [*(reason.to_json() for reason in damage), *report["reasons"]]
        return report

    def listing(self) -> list[CanaryReport]:
        return [self.report(canary) for canary in self.registry.all() if not canary.is_monitor]


class Service:
    def __init__(
        self,
        store: Store,
        contracts: Contracts,
        access: Access,
        webhooks: Sequence[WebhookSettings] = (),
        role: ServerRole = ServerRole.ALL,
        pruner: Pruner | None = None,
        public_url: str | None = None,
        retry_wait_s: float = RETRY_WAIT_S,
        sinks: Sequence[SinkSettings] = (),
    ) -> None:
        """Its background work waits for `start`, or is done by calling `step`."""
        redactor = store.redactor
        self.store, self.contracts, self.access, self.role = store, contracts, access, role
        self.metrics = metrics = Metrics()
        self.sign_outs = SignOuts(store)
        self.registry = Registry(store)
        self.flag_use = FlagUse(self.registry)
        self.pipeline = pipeline = Pipeline(
            store,
            self.registry,
            lambda: contracts.current.values(),
            metrics,
            receives=role.receives,
            decides=role.decides,
            retry_wait_s=retry_wait_s,
        )
        self._writer, self._pruner = pipeline.writer, pruner
        self.canary_service: CanaryService = _LiveCanaryService(store, self.registry, pipeline.supervisor)
        self.intake = Intake(self._writer, redactor, metrics)
        self.intake.backpressure = pipeline.backpressure
        if not role.receives:
            self.intake.refusal = "this server is a gate; send OTLP to a receiver"
        outboxes = [Outbox(store, self.registry, webhook, metrics, public_url) for webhook in webhooks if role.decides]
        self._deliveries = [Worker([Job(box.name, box.deliver)], metrics.count_failure, 0.5) for box in outboxes]
        self._sinks = [Sink(store, sink, metrics, public_url) for sink in sinks if role.decides]
        self._timers = [*self._deliveries, *self._upkeep()] if role.decides else []
        self.registry.on_event = self._on_event

        if role.decides:
            metrics.registry.register(DecisionMetrics(self.registry, pipeline.supervisor))
            metrics.lag.set_function(lambda: pipeline.lag_s)
            if public_url:
                metrics.pages.labels(public_url).set(1)
        metrics.uncommitted.set_function(lambda: self._writer.uncommitted_bytes)
        metrics.contracts_valid.set_function(lambda: contracts.error is None)
        metrics.owed.set_function(lambda: sum(outbox.owed for outbox in outboxes))

    @property
    def failing_jobs(self) -> list[str]:
        jobs = (job for worker in (*self.pipeline.workers(), *self._timers) for job in worker.jobs)
        return list(dict.fromkeys(job.name for job in jobs if job.failure))

    def start(self) -> None:
        self.pipeline.start()
        for worker in self._timers:
            worker.start()

    def step(self) -> None:
        """Do one round of all the background work, on this thread."""
        self.pipeline.step()
        for worker in self._timers:
            worker.step()

    def note_refusal(self, status: Status) -> None:
        """Of an OTLP request."""
        self.metrics.refused.labels(status.cause).inc()
        if status.retryable:
            self.pipeline.expect_retry()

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
        for sink in self._sinks:
            sink.stop()
        if self._pruner:
            self._pruner.stop()
        self.pipeline.stop()
        for worker in self._timers:
            worker.stop()
        if receiver := self.pipeline.receiver:
            try:
                receiver.leave(self._writer)
            except (SpangateError, OSError) as error:
                _logger.error("receiver %s is still listed, and gates will wait for it: %s", receiver.name, error)

    def _upkeep(self) -> Iterator[Worker]:
        store, contracts, pruner, on_failure = self.store, self.contracts, self._pruner, self.metrics.count_failure
        brief = [
            Job("reload", contracts.reload, every_s=0.9),
            Job("receivers", self.pipeline.watermarks.look),
            Job("flags", self.flag_use.record),
        ]
        yield Worker(brief, on_failure, interval_s=0.5)
        tidying = [
            Job("repair", partial(repairing.repair, store)),
            Job("compact", self._compact),
            Job("vacuum", partial(compaction.vacuum, store), 600),
        ]
        for sink in self._sinks:
            yield Worker([Job(sink.name, sink.deliver)], on_failure, ROUND_EVERY_S, is_bulk=True)
        yield Worker(tidying, on_failure, interval_s=COMPACT_EVERY_S, is_bulk=True)
        if pruner:
            yield Worker([Job("prune", lambda: pruner.prune(list(contracts.current.values())), 59)], on_failure, 60)

    def _compact(self) -> None:
        with self.metrics.stage("compact"):
            compaction.compact(self.store)

    def _on_event(self) -> None:
        self.pipeline.notice_canaries()
        for worker in self._deliveries:
            worker.wake()
