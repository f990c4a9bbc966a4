"""Prometheus metrics. Frequent events are counted here and not logged."""

from contextlib import AbstractContextManager

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_STAGE_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 60)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.accepted = self._counter("records_accepted", "Records synced and acknowledged", "table")
        self.rejected = self._counter("records_rejected", "Records dropped from an accepted request", "table")
        self.refused = self._counter("requests_refused", "Whole requests that were not accepted", "cause")
        self.scored = self._counter("runs_scored", "Scorings of a run as it arrived or changed", "contract")
        # Prometheus keeps the label `job` for its targets.
        self.job_failures = self._counter("job_failures", "Rounds of a background job that failed", "background_job")
        self.deliveries = self._counter("webhook_deliveries", "Attempts to deliver an event", "result")
        self.owed = self._gauge("webhook_events_owed", "Events that an endpoint has yet to accept")
        self.sink_verdicts = self._counter("sink_verdicts", "Verdicts delivered or rejected", "sink", "result")
        self.sink_abandoned = self._counter("sink_traces_abandoned", "Traces that never reached the other side", "sink")
        self.sink_lag = self._gauge("sink_lag_seconds", "The age of the oldest verdict that is not sent", "sink")
        self.lag = self._gauge("scorer_lag_seconds", "How far scoring is behind what was acknowledged")
        self.contracts_valid = self._gauge("contracts_valid", "0 while the contract files have errors")
        self.waiting = self._gauge("waiting_bytes", "Request bodies that are not yet answered")
        self.uncommitted = self._gauge("uncommitted_bytes", "Acknowledged data that is only in the log")
        self.pages = self._gauge("pages_info", "1, with the address that alerts link to", "public_url")
        self._stages = Histogram(
            "stage_seconds",
            "Time that one batch spent in a stage",
            ["stage"],
            namespace="spangate",
            registry=self.registry,
            buckets=_STAGE_BUCKETS,
        )

    def stage(self, name: str) -> AbstractContextManager[object]:
        """Times a `with` block as one batch in this stage."""
        return self._stages.labels(name).time()

    def count_failure(self, job: str) -> None:
        self.job_failures.labels(job).inc()

    def count_scored(self, contract: str, runs: int) -> None:
        self.scored.labels(contract).inc(runs)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(name, meaning, labels, namespace="spangate", registry=self.registry)

    def _gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(name, meaning, labels, namespace="spangate", registry=self.registry)
