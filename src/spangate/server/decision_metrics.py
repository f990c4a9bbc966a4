"""Canary decisions and monitor alerts as Prometheus gauges. Text from traces is never a label, but for tools."""

from collections.abc import Iterator
from typing import get_args

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from spangate.canary import flags
from spangate.canary.registry import Registry
from spangate.canary.supervisor import Supervisor
from spangate.contract.canary import Trouble
from spangate.reports.canary import Decision

MOST_CANARIES = MOST_TOOLS = 100
_NAMES = ["canary", "release"]


class DecisionMetrics(Collector):
    def __init__(self, registry: Registry, supervisor: Supervisor) -> None:
        self._registry, self._supervisor = registry, supervisor

    def collect(self) -> Iterator[GaugeMetricFamily]:
        def gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"spangate_{name}", meaning, labels=labels)

        decisions = gauge("canary_decision", "1 for the decision in force", *_NAMES, "shadow", "decision")
        decided = gauge("canary_decided_timestamp_seconds", "When it was promoted or aborted", *_NAMES)
        runs = gauge("canary_runs", "Runs of the release since the canary began", *_NAMES)
        evidence = gauge("canary_evidence", "Evidence against a signal, where 1 aborts", *_NAMES, "signal")
        troubles = gauge("canary_trouble", "1 while this blocks promotion", *_NAMES, "trouble")
        alerts = gauge("monitor_alerts", "Signals and slices that a standing monitor is alerting on", *_NAMES)
        tools = gauge("tool_failing", "1 while a tool's flag is off", "tool")
        canaries = self._registry.last_known()
        for canary in canaries[-MOST_CANARIES:]:
            names = [canary.name, canary.declaration.release]
            for decision in () if canary.is_monitor else get_args(Decision):
                decisions.add_metric([*names, str(canary.shadow).lower(), decision], canary.decision == decision)
            if canary.decided_at:
                decided.add_metric(names, canary.decided_at.timestamp())
            if canary.closed_at:
                alerts.add_metric(names, len(canary.alerts))
            elif canary.is_watched:
                ruling = self._supervisor.ruling(canary)
                runs.add_metric(names, ruling.runs)
                for signal, value in {r.id: r.evidence for r in ruling.reasons if r.evidence is not None}.items():
                    evidence.add_metric([*names, signal], value)
                for trouble in get_args(Trouble):
                    troubles.add_metric([*names, trouble], any(reason.id == trouble for reason in ruling.reasons))
        for tool in sorted({tool[:100] for tool in flags.failing_tools(canaries)})[:MOST_TOOLS]:
            tools.add_metric([tool], 1)
        yield from (decisions, decided, runs, evidence, troubles, alerts, tools)
