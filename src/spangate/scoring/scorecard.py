"""The scorecard, as the JSON document that every output format is drawn from."""

from collections.abc import Sequence
from typing import Any

from spangate.contract import metrics
from spangate.contract.model import Contract
from spangate.scoring.batch import Assessment
from spangate.scoring.sample import MOST_EXAMPLES, Sample
from spangate.stats.rates import Rate

SCHEMA_VERSION = 1
NO_VALUE = "(none)"
_MOST_TRIALS = 10

Json = dict[str, Any]


def heading(contract: Contract) -> Json:
    return {
        "schema_version": SCHEMA_VERSION,
        "contract": contract.name,
        "contract_version": contract.version,
        "contract_hash": contract.hash,
    }


def scorecard(assessment: Assessment, by: Sequence[str] = ()) -> Json:
    contract = assessment.scored.contract
    releases = {}
    for release, sample in Sample(assessment.scored.runs).by("release"):
        lost = sample.lost(assessment.lost, release)
        card = figures(contract, sample) | {"lost_runs": {"count": len(lost), "examples": lost[:MOST_EXAMPLES]}}
        card["slices"] = {
            label: {value or NO_VALUE: figures(contract, part) for value, part in sample.by(label)} for label in by
        }
        releases[release or NO_VALUE] = card
    return heading(contract) | {
        "severities": {rule.id: rule.severity for rule in contract.rules},
        "releases": releases,
    }


def figures(contract: Contract, sample: Sample) -> Json:
    rates = {name: sample.rate(metric) for name, metric in metrics.RATES.items()}
    verified, claimed = rates["verified_completion"], rates["claimed_completion"]
    return {
        "runs": len(sample),
        "tasks": verified.tasks,
        **{name: rate.to_json() for name, rate in rates.items()},
        "false_success_gap": (claimed.count - verified.count) / len(sample),
        "pass_hat_k": {str(k): verified.pass_hat(k) for k in _trials(verified)},
        "rules": {rule.id: sample.rate(metrics.of_rule(rule.id)).to_json() for rule in contract.rules},
        "budgets": budgets(sample),
    }


def budgets(sample: Sample) -> Json:
    card = {}
    for name in metrics.BUDGETS:
        p50, p95 = (sample.percentile(metrics.of_budget(name, percent)) for percent in (50, 95))
        card[name] = {"p50": p50.value, "p95": p95.value, "of": p95.of, "unknown": p95.unknown}
    return card


def _trials(verified: Rate) -> range:
    return range(1, min(max(tally.runs for tally in verified.tallies), _MOST_TRIALS) + 1)
