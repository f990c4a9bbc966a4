"""The scorecard, as the JSON document that every output format is drawn from."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, cast

import polars as pl

from spangate.contract import metrics
from spangate.contract.metrics import Metric
from spangate.contract.model import Contract
from spangate.core.messages import count
from spangate.errors import MalformedError
from spangate.reports.common import Heading, RateFigure, Spread
from spangate.reports.score import ListedRun, ReleaseCard, RunListing, Scorecard
from spangate.scoring import agents, claims, diagnosis
from spangate.scoring.batch import Assessment
from spangate.scoring.sample import MOST_EXAMPLES, NO_VALUE, PERIODS, TOOL, Sample, slice_value
from spangate.scoring.selection import of_release
from spangate.trajectory.releases import OF_RUN

SCHEMA_VERSION = 1
_MOST_TRIALS = 10
_TOOL_ERRORS = metrics.share(metrics.ERRORS["tool_errors"])
_UNNAMED = "release IS NULL"

Json = dict[str, Any]


def heading(contract: Contract) -> Heading:
    return {
        "schema_version": SCHEMA_VERSION,
        "contract": contract.name,
        "contract_version": contract.version,
        "contract_hash": contract.hash,
    }


def facts_for(contract: Contract, by: Sequence[str], brief: bool) -> list[str]:
    if brief:
        return ["tools"] if TOOL in by else []
    return [
        "tools",
        "errors",
        "habits",
        "flow",
        *(group for m in contract.custom_metrics.values() for group in m.facts),
    ]


def scorecard(assessment: Assessment, by: Sequence[str] = (), brief: bool = False) -> Scorecard:
    contract = assessment.scored.contract
    everything = Sample.of(assessment.scored.runs)
    for label in by:
        _check_is_known(label, everything)
    everything.prepare(_measured(contract, brief))

    def card_of(release: str, sample: Sample) -> ReleaseCard:
        lost = sample.lost(assessment.lost, release)
        card = _figures(contract, sample) | {"lost_runs": {"count": len(lost), "examples": lost[:MOST_EXAMPLES]}}
        card["crashed_rules"] = diagnosis.crashed_rules(sample, assessment.scored.findings)
        card["slices"] = {label: {value: _figures(contract, part) for value, part in sample.by(label)} for label in by}
        return cast(ReleaseCard, card if brief else card | _details(contract, sample))

    of_agents = {
        agent: {release: card_of(release, sample) for release, sample in by_release(own, assessment.selected)}
        for agent, own in agents.split(everything)
    }
    pooled = {}
    for release, sample in by_release(everything, assessment.selected):
        own_cards = [cards[release] for cards in of_agents.values() if release in cards]
        pooled[release] = own_cards[0] if len(own_cards) == 1 else card_of(release, sample)
    return {
        **heading(contract),
        "severities": {rule.id: rule.severity for rule in contract.rules},
        "requires_outcome": bool(contract.outcome.required_anywhere),
        "agents": {agent: {"releases": cards} for agent, cards in of_agents.items()},
        "releases": pooled,
    }


def _check_is_known(label: str, sample: Sample) -> None:
    """A label that no run has would give one slice, which looks like an answer."""
    if label in (TOOL, *PERIODS) or len(sample) == 0 or sample.where(f"{slice_value(label)} IS NOT NULL"):
        return
    choices = diagnosis.slicing_choices(label, sample)
    raise MalformedError(f"cannot slice by {label!r:.80}, since none of {count(len(sample), 'run')} has it. {choices}")


def by_release(sample: Sample, wanted: Sequence[str] = ()) -> Iterator[tuple[str, Sample]]:
    """Each release with the same runs as its gate counts."""
    for name in sample.counts(OF_RUN):
        if name in wanted or not wanted:
            yield name, sample.where(of_release(name))
    if unnamed := sample.where(_UNNAMED):
        yield NO_VALUE, unnamed


def listing(assessment: Assessment, metric: Metric) -> RunListing:
    """The runs behind one figure, each with its value: true, false, a number, or null for unknown."""
    sample = Sample.of(assessment.scored.runs)
    if metric.form == "lost":
        names = {name for release, part in by_release(sample) for name in part.lost(assessment.lost, release)}
        runs: list[Json] = [{"run_id": name, "task_id": None, "value": True} for name in sorted(names)]
    else:
        values = sample.values(metrics.HEADLINE["false_success"] if metric.form == "gap" else metric)
        runs = values.sort(
            "value", "run_id", descending=[not metric.higher_is_better, False], nulls_last=True
        ).to_dicts()
    return {**heading(assessment.scored.contract), "metric": metric.name, "runs": cast(list[ListedRun], runs)}


def _measured(contract: Contract, brief: bool) -> Iterator[Metric | str]:
    """What a scorecard will ask of its runs, so that all of it can be computed at once."""
    yield from (OF_RUN, _UNNAMED)
    yield from (*metrics.HEADLINE.values(), *metrics.EVIDENCE.values(), _TOOL_ERRORS)
    yield from (metrics.of_rule(rule.id) for rule in contract.rules)
    yield from (metrics.percentile(number, 50) for number in metrics.BUDGETS.values())
    if not brief:
        yield from (*metrics.BOUNDARY.values(), metrics.RECOVERED)
        for number in (metrics.ERRORS | metrics.EFFICIENCY | metrics.PRODUCTION | contract.custom_metrics).values():
            yield from (metrics.share(number), metrics.percentile(number, 50))


def _figures(contract: Contract, sample: Sample) -> Json:
    verified = sample.rate(metrics.HEADLINE["verified_completion"])
    cost = sample.total(contract.metric("cost_usd_sum"))
    trials = range(1, min(max((tally.runs for tally in verified.tallies), default=0), _MOST_TRIALS) + 1)
    return {
        "runs": len(sample),
        "tasks": len(sample.count_by_task()),
        "ineligible_runs": len(sample.where("NOT eligible")),
        **_rates(sample, [*metrics.HEADLINE.values(), *metrics.EVIDENCE.values(), _TOOL_ERRORS]),
        "false_success_gap": claims.gap(sample),
        "pass_hat_k": {str(k): verified.pass_hat(k) for k in trials},
        "pass_at_k": {str(k): verified.pass_at(k) for k in trials},
        "rules": {rule.id: sample.rate(metrics.of_rule(rule.id)).to_json() for rule in contract.rules},
        "budgets": budgets(sample),
        "cost_usd_sum": cost.sum,
        "cost_usd_mean": cost.mean,
    }


def _details(contract: Contract, sample: Sample) -> Json:
    own = contract.custom_metrics
    return {
        "boundary": {cohort: _rates(part, metrics.BOUNDARY.values()) for cohort, part in sample.by("cohort")},
        "recovery": {
            "failed_calls": {"count": sample.sum("tool_errors"), "of": sample.sum("tool_calls")},
            **_numbers(sample, metrics.ERRORS.values()),
            "recovered": sample.rate(metrics.RECOVERED).to_json(),
        },
        "budgets_by_outcome": {
            "verified": budgets(sample.where("verified")),
            "failed": budgets(sample.where("NOT verified")),
        },
        "efficiency": {family: _efficiency(part) for family, part in sample.by("task_family")},
        "production": _numbers(sample, (metrics.PRODUCTION | own).values()),
        "per_task": diagnosis.per_task(sample),
        "worst_slices": diagnosis.worst_slices(sample),
        "divergences": diagnosis.divergences(sample),
    }


def _efficiency(sample: Sample) -> Json:
    figures = _numbers(sample, metrics.EFFICIENCY.values())
    return figures | {"withheld": len(sample) - figures["repeated_calls"]["of"]}


def _rates(sample: Sample, rates: Iterable[Metric]) -> dict[str, RateFigure]:
    return {metric.name: sample.rate(metric).to_json() for metric in rates}


def _numbers(sample: Sample, numbers: Iterable[Metric]) -> Json:
    """For each, the rate of runs where it is above zero, with its total and percentiles."""
    card = {}
    for number in numbers:
        values = pl.Series(sample.numbers_of(number)).drop_nans()
        total = {"total": values.sum() if len(values) else None}
        card[number.name] = {**sample.rate(metrics.share(number)).to_json(), **total, **_spread(sample, number)}
    return card


def budgets(sample: Sample) -> dict[str, Spread]:
    return {name: _spread(sample, number) for name, number in metrics.BUDGETS.items()}


def _spread(sample: Sample, number: Metric) -> Spread:
    p50, p95 = sample.percentiles(number, (50, 95))
    return {"p50": p50.value, "p95": p95.value, "of": p95.of, "unknown": p95.unknown}
