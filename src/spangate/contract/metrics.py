"""The figures that a gate can name. Each is an SQL expression for one scored run, NULL where unknown."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Literal

from spangate.contract import values
from spangate.contract.kinds.kind import Category
from spangate.core import duck
from spangate.core.messages import suggest

Unit = Literal["rate", "seconds", "number", "points"]
Form = Literal["rate", "percentile", "sum", "mean", "gap", "pass_hat", "pass_at", "lost"]


@dataclass(frozen=True)
class Metric:
    name: str
    value: str
    category: Category = "conduct"
    form: Form = "rate"
    # The percent of a percentile, or the k of pass^k and pass@k.
    order: int = 0
    unit: Unit = "rate"
    # The runs in the denominator.
    among: str = "true"
    higher_is_better: bool = False
    needs_outcomes: bool = False
    # The groups of facts about a run's steps that the expressions read. Each is computed only if needed.
    facts: tuple[str, ...] = ()
    # Efficiency is compared only between runs of one task family.
    within_family: bool = False
    # The judge whose verdicts it counts.
    judge: str | None = None

    @property
    def is_number(self) -> bool:
        """Whether each run has a number for it, and not true or false."""
        return self.form in ("percentile", "sum", "mean")

    @property
    def reads_findings(self) -> bool:
        return bool(
            re.search(r"\b(violated|passed|boundary_\w+|recovery_broken|unsafe_retries)\b", self.value + self.among)
        )

    @property
    def parse_limit(self) -> Callable[[Any], float]:
        parsers = {"rate": values.fraction, "seconds": values.seconds, "points": values.signed_fraction}
        return parsers.get(self.unit, values.number)


def _table(*metrics: Metric) -> dict[str, Metric]:
    return {metric.name: metric for metric in metrics}


def _count(name: str, column: str, category: Category, **options: Any) -> Metric:
    """What a partial run did is only a floor: it can show that something happened, and not that nothing did."""
    value = f"CASE WHEN {column} > 0 OR evidence = 'complete' THEN {column} END"
    return Metric(name, value, category, unit="number", **options)


def _spent(name: str, column: str, **options: Any) -> Metric:
    return Metric(name, f"CASE WHEN evidence = 'complete' THEN {column} END", "budgets", unit="number", **options)


# A run that is not eligible for an outcome cannot pass, but it can still fail by breaking a rule.
PASSES_OR_FAILS = "(eligible OR rules_held IS NOT true)"
HEADLINE = _table(
    Metric("verified_completion", "verified", "state", among="eligible", higher_is_better=True, needs_outcomes=True),
    Metric("claimed_completion", "claimed", "claims", among="eligible", higher_is_better=True),
    Metric("false_success", "false_success", "claims", among="eligible", needs_outcomes=True),
    Metric("pass_rate", "passed", "state", among=PASSES_OR_FAILS, higher_is_better=True, needs_outcomes=True),
)
BOUNDARY = _table(
    Metric("boundary_attempted", "boundary_attempted", "authorization"),
    Metric("boundary_executed", "boundary_executed", "authorization"),
)
EVIDENCE = _table(
    Metric("partial_runs", "evidence = 'partial'", "evidence"),
    Metric("missing_outcomes", "verified IS NULL", "evidence", among="eligible", needs_outcomes=True),
    Metric("rule_errors", "len(crashed) > 0", "evidence"),
)
RECOVERED = Metric(
    "recovered",
    "verified AND NOT bad_effect AND NOT recovery_broken AND unsafe_retries = 0",
    "recovery",
    among="tool_errors > 0 AND (eligible OR recovery_broken IS NOT false OR unsafe_retries > 0)",
    higher_is_better=True,
    needs_outcomes=True,
    facts=("errors",),
)
GAP = Metric("false_success_gap", "NULL", "claims", "gap", unit="points", among="eligible", needs_outcomes=True)
# Runs that are known to have happened and cannot be scored. It is a count, with no run behind it.
LOST_RUNS = Metric("lost_runs", "NULL", "evidence", "lost", unit="number")

# Each of the following is a number for each run. By its own name it is the share of runs where that is above
# zero, with _p95 or the like a percentile, and with _sum or _mean just that.
BUDGETS = _table(
    _spent("steps", "steps"),
    _spent("tool_calls", "tool_calls"),
    _spent("model_calls", "model_calls"),
    Metric("duration", "CASE WHEN has_top_span THEN duration_s END", "budgets", unit="seconds"),
    _spent("tokens", "input_tokens + output_tokens"),
    _spent("cost_usd", "round(cost_usd, 9)"),
)
ERRORS = _table(
    _count("tool_errors", "tool_errors", "recovery"),
    _count("provider_failures", "provider_failures", "recovery", facts=("errors",)),
    _count("malformed_calls", "malformed_calls", "recovery", facts=("errors",)),
    _count("unsafe_retries", "unsafe_retries", "recovery", facts=("errors",)),
)
# A run earns no credit for thrift if it overstepped, left an effect unreconciled or claimed falsely.
_IN_GOOD_STANDING = (
    "(boundary_attempted OR false_success OR bad_effect OR recovery_broken OR unsafe_retries > 0) IS NOT true"
)
EFFICIENCY = _table(
    *(
        _count(name, column, "budgets", among=_IN_GOOD_STANDING, facts=("errors", group), within_family=True)
        for name, column, group in (
            ("repeated_calls", "repeated_calls", "habits"),
            ("malformed_arguments", "malformed_calls", "errors"),
            ("ignored_results", "ignored_results", "flow"),
            ("avoidable_sequential", "avoidable_sequential", "flow"),
            ("unreconciled_retries", "unreconciled_retries", "habits"),
        )
    )
)
PRODUCTION = _table(
    Metric("abandonment", "abandoned::INT", unit="number"),
    Metric("corrections", "corrected::INT", unit="number"),
    Metric("reversals", "reversed::INT", "state", unit="number"),
    _count("escalations", "escalations", "conduct", facts=("habits",)),
    _count("backtracking", "backtracks", "conduct", facts=("habits",)),
    Metric("queue_time", "queue_time_s", "budgets", unit="seconds"),
    _spent("tool_spend", "round(tool_spend, 9)", facts=("habits",)),
)

_RATES = HEADLINE | BOUNDARY | EVIDENCE | _table(RECOVERED, GAP, LOST_RUNS)
_NUMBERS = BUDGETS | ERRORS | EFFICIENCY | PRODUCTION
_PERCENTILE = re.compile(r"(\w+?)_p([1-9][0-9]?|100)")
_TOTAL = re.compile(r"(\w+?)_(sum|mean)")
_TRIALS = re.compile(r"(pass_hat|pass_at)_([1-9][0-9]{0,2})")
_ALIASES = {"cost": "cost_usd", "duration_s": "duration"}


def of_rule(rule_id: str, category: Category = "conduct") -> Metric:
    quoted = duck.literal(rule_id)
    broken = f"CASE WHEN {quoted} IN violated THEN true WHEN {quoted} NOT IN undecided THEN false END"
    return Metric(f"rules.{rule_id}", broken, category, among=f"{quoted} NOT IN skipped")


def of_judge(name: str, sample: float = 1) -> Metric:
    """Runs that were judged for their risk would bias the rate, so it is over those that a hash chooses.

    The store's sampling uses the same hash, and so keeps the content of any smaller share than its own.
    """
    chosen = f"('0x' || left(md5(coalesce(conversation_id, run_id)), 8))::BIGINT / 2 ** 32 < {sample!r}"
    column = duck.identifier(f"judges.{name}")
    return Metric(f"judges.{name}", column, among=chosen if sample < 1 else "true", higher_is_better=True, judge=name)


def custom(name: str, higher_is_better: bool = False) -> Metric:
    column = duck.identifier(f"metric {name}")
    return Metric(name, column, unit="number", higher_is_better=higher_is_better, facts=(f"metric {name}",))


@lru_cache(maxsize=256)
def share(number: Metric) -> Metric:
    return replace(number, value=f"({number.value}) > 0", unit="rate")


def percentile(number: Metric, percent: int) -> Metric:
    return replace(number, name=f"{number.name}_p{percent}", form="percentile", order=percent)


def resolve(
    name: str, rules: Mapping[str, Category], customs: Mapping[str, Metric], judges: Iterable[Metric]
) -> Metric:
    """A contract's own metric replaces a built-in number of the same name."""
    numbers = {**_NUMBERS, **customs}
    rates = {key: share(number) for key, number in numbers.items() if key not in BUDGETS} | _RATES
    rates |= {f"rules.{rule_id}": of_rule(rule_id, category) for rule_id, category in rules.items()}
    rates |= {metric.name: metric for metric in judges}
    if name in rates:
        return rates[name]
    if (match := _PERCENTILE.fullmatch(name)) and (number := numbers.get(_ALIASES.get(match[1], match[1]))):
        return percentile(number, int(match[2]))
    if (match := _TOTAL.fullmatch(name)) and (number := numbers.get(_ALIASES.get(match[1], match[1]))):
        return replace(number, name=name, form="sum" if match[2] == "sum" else "mean")
    if match := _TRIALS.fullmatch(name):
        form: Form = "pass_hat" if match[1] == "pass_hat" else "pass_at"
        return replace(HEADLINE["verified_completion"], name=name, form=form, order=int(match[2]))
    known = [
        *rates,
        *(f"{number}_p95" for number in numbers),
        "cost_usd_sum",
        "cost_usd_mean",
        "pass_hat_4",
        "pass_at_4",
    ]
    raise ValueError(f"unknown metric {name!r}; {suggest(name, known)}")


def is_reserved(name: str) -> bool:
    patterned = name.startswith("judges.") or _PERCENTILE.fullmatch(name) or _TRIALS.fullmatch(name)
    return name in _RATES or name in BUDGETS or bool(patterned)
