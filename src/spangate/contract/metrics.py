"""The figures that a gate can name. Each is an SQL expression for one scored run, NULL where unknown."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

from spangate import duck
from spangate.contract import values
from spangate.messages import suggest

Unit = Literal["rate", "seconds", "number"]


@dataclass(frozen=True)
class Metric:
    name: str
    value: str
    # The runs in the denominator.
    among: str = "true"
    unit: Unit = "rate"
    # With a percent, the metric is that percentile of `value`; otherwise it is the rate at which it is true.
    percent: int | None = None
    needs_outcomes: bool = False

    @property
    def parse_limit(self) -> Callable[[Any], float]:
        return {"rate": values.fraction, "seconds": values.seconds, "number": values.number}[self.unit]


RATES = {
    metric.name: metric
    for metric in (
        Metric("verified_completion", "verified", needs_outcomes=True),
        Metric("claimed_completion", "claimed"),
        Metric("false_success", "false_success", needs_outcomes=True),
        Metric("pass_rate", "passed", needs_outcomes=True),
        Metric("partial_runs", "evidence = 'partial'"),
    )
}

# What a partial run spent is only a floor, so it counts as missing.
_WHOLE = "CASE WHEN evidence = 'complete' THEN {} END"
BUDGETS: dict[str, tuple[str, Unit]] = {
    "steps": (_WHOLE.format("steps"), "number"),
    "tool_calls": (_WHOLE.format("tool_calls"), "number"),
    "model_calls": (_WHOLE.format("model_calls"), "number"),
    "duration": ("CASE WHEN has_top_span THEN duration_s END", "seconds"),
    "tokens": (_WHOLE.format("input_tokens + output_tokens"), "number"),
    "cost_usd": (_WHOLE.format("round(cost_usd, 9)"), "number"),
}
# Runs that are known to have happened and cannot be scored. It is a count, with no run behind it.
LOST_RUNS = Metric("lost_runs", "NULL", unit="number")

_PERCENTILE = re.compile(r"(\w+?)_p([1-9][0-9]?|100)")
_ALIASES = {"cost": "cost_usd", "duration_s": "duration"}


def of_rule(rule_id: str) -> Metric:
    quoted = duck.literal(rule_id)
    broken = f"CASE WHEN {quoted} IN violated THEN true WHEN {quoted} NOT IN undecided THEN false END"
    return Metric(f"rules.{rule_id}", broken)


def of_budget(name: str, percent: int) -> Metric:
    value, unit = BUDGETS[name]
    return Metric(f"{name}_p{percent}", value, unit=unit, percent=percent)


def resolve(name: str, rule_ids: Iterable[str]) -> Metric:
    known = RATES | {LOST_RUNS.name: LOST_RUNS} | {f"rules.{id_}": of_rule(id_) for id_ in rule_ids}
    if name in known:
        return known[name]
    if (match := _PERCENTILE.fullmatch(name)) and (budget := _ALIASES.get(match[1], match[1])) in BUDGETS:
        return of_budget(budget, int(match[2]))
    raise ValueError(f"unknown metric {name!r}; {suggest(name, [*known, *(f'{b}_p95' for b in BUDGETS)])}")
