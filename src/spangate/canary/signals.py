"""A canary's signals, each reduced to one question about a run: was it bad?"""

from dataclasses import dataclass, field, replace

from spangate.contract import metrics
from spangate.contract.metrics import Metric
from spangate.contract.model import Contract
from spangate.contract.thresholds import Margin, Threshold
from spangate.gate.limits import Limit
from spangate.gate.thresholds import labels_of, limit_of

# A release can change these itself, or has users of its own, so comparing within them would compare nothing.
_NOT_STRATA = {
    *("tool", "release", "user_id", "model", "provider"),
    *("prompt_version", "policy_version", "index_version", "tools_hash", "framework_version"),
}


@dataclass(frozen=True)
class Signal:
    id: str
    metric: Metric
    # One of these two is set.
    limit: Limit | None
    margin: Margin | None = None
    by: list[str] = field(default_factory=list)
    where: str | None = None
    # Health is judged by its plain rate for promotion, so as a signal it only aborts.
    only_aborts: bool = False

    @property
    def strata(self) -> list[str]:
        """The labels within whose values it compares the two releases."""
        return [label for label in self.by if self.margin and label not in _NOT_STRATA]

    @property
    def high_is_bad(self) -> bool:
        return self.limit.side == "max" if self.limit else not self.metric.higher_is_better

    @property
    def bad_rate(self) -> float:
        """The most that the limit allows. A p95 budget is a limit of 5% on "this run exceeded it"."""
        if self.metric.form == "percentile":
            share = self.metric.order / 100
            return round(1 - share, 12) if self.high_is_bad else share
        value = self.limit.value if self.limit else 0
        return value if self.high_is_bad else round(1 - value, 12)

    @property
    def allows_none(self) -> bool:
        """No evidence can show a rate of zero, so such a limit is about the runs so far, as a blocker is."""
        return self.limit is not None and self.bad_rate == 0


def of_canary(contract: Contract) -> list[Signal]:
    health = contract.canary.health
    watched = {
        "trace_loss": (metrics.EVIDENCE["partial_runs"], health.max_trace_loss),
        "missing_outcomes": (metrics.EVIDENCE["missing_outcomes"], health.max_missing_outcomes),
    }
    return [
        *(_signal(contract, threshold) for threshold in contract.canary.abort_on),
        *(
            Signal(name, metric, Limit("max", limit), only_aborts=True)
            for name, (metric, limit) in watched.items()
            if name in health.abort_on and (contract.outcome.required_anywhere or not metric.needs_outcomes)
        ),
    ]


def of_monitor(contract: Contract) -> list[Signal]:
    """The signals that have a limit of their own, each also by cohort and by tool."""
    limited = (signal for signal in of_canary(contract) if signal.limit)
    return [replace(signal, by=list(dict.fromkeys([*signal.by, "cohort", "tool"]))) for signal in limited]


def id_of(threshold: Threshold) -> str:
    return threshold.id or (f"{threshold.metric}_vs_baseline" if threshold.worse_than_baseline else threshold.metric)


def _signal(contract: Contract, threshold: Threshold) -> Signal:
    metric, margin = contract.metric(threshold.metric), threshold.worse_than_baseline
    limit = None if margin else limit_of(threshold, metric)
    return Signal(id_of(threshold), metric, limit, margin, labels_of(threshold, metric), threshold.where)
