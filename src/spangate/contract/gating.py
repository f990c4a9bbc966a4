"""Which rules a contract's limits enforce."""

from spangate.contract.model import Contract
from spangate.contract.rule import Rule
from spangate.contract.thresholds import Threshold


def covers(contract: Contract, limit: Threshold, rule: Rule) -> bool:
    """Whether enough violations of the rule, with nothing else wrong, would miss the limit."""
    if is_vacuous(contract, limit):
        return False
    if limit.metric == "pass_rate":
        return limit.max is None and rule.severity != "warning"
    counts_it = limit.metric == "boundary_attempted" and rule.category == "authorization"
    return (counts_it or limit.metric == f"rules.{rule.id}") and limit.min is None


def is_vacuous(contract: Contract, limit: Threshold) -> bool:
    return room(contract, limit) == 1


def room(contract: Contract, limit: Threshold) -> float | None:
    """How far from flawless a limit on a rate lets a release be."""
    metric = contract.metric(limit.metric)
    if metric.unit != "rate":
        return None
    if limit.worse_than_baseline is not None:
        return limit.worse_than_baseline.allowed(metric)
    return metric.parse_limit(limit.max) if limit.min is None else 1 - metric.parse_limit(limit.min)
