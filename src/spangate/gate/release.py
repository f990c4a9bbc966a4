"""The release decision. Gates are independent: one that fails fails the release."""

from collections.abc import Iterator
from typing import Any

import polars as pl
import pyarrow as pa

from spangate.contract import metrics
from spangate.contract.model import Contract, Gate
from spangate.contract.rule import Rule
from spangate.gate.limits import NO_RUNS, Limit, judge_percentile, judge_rate
from spangate.gate.reason import Reason, Verdict
from spangate.messages import count, suggest
from spangate.scoring.batch import Assessment
from spangate.scoring.sample import MOST_EXAMPLES, Sample
from spangate.scoring.scorecard import heading

_VALUE = pl.col("value")


def decide(assessment: Assessment, release: str) -> dict[str, Any]:
    """`assessment` holds the runs of `release` alone."""
    reasons = list(_reasons(assessment, release))
    return heading(assessment.scored.contract) | {
        "release": release,
        "runs": assessment.scored.runs.num_rows,
        "decision": overall([reason.decision for reason in reasons]),
        "gates": [reason.to_json() for reason in reasons],
    }


def overall(decisions: list[str]) -> Verdict:
    return "fail" if "fail" in decisions else "inconclusive" if "inconclusive" in decisions else "pass"


def _reasons(assessment: Assessment, release: str) -> Iterator[Reason]:
    contract, sample = assessment.scored.contract, Sample(assessment.scored.runs)
    lost = sample.lost(assessment.lost, release)
    if len(sample) == 0:
        yield Reason("runs", "inconclusive", "runs", _why_no_runs(assessment, release), value=0)
    elif not contract.gates and not contract.blockers:
        yield Reason("gates", "inconclusive", "gates", "The contract has no gate and no blocker rule to decide by.")
    for gate in contract.gates:
        yield (_lost_runs(lost, gate) if gate.metric == metrics.LOST_RUNS.name else _gate(contract, gate, sample))
    for rule in contract.blockers:
        yield _blocker(rule, sample, assessment.scored.findings)
    if lost and all(gate.metric != metrics.LOST_RUNS.name for gate in contract.gates):
        yield _lost_runs(lost, None)


def _why_no_runs(assessment: Assessment, release: str) -> str:
    if release in assessment.releases:
        return f"Release {release!r} has runs, but the filters and the contract's applies_to leave none."
    hint = suggest(release, assessment.releases) if assessment.releases else "no stored run names a release"
    return f"Release {release!r} has no runs; {hint}".rstrip("?.") + ("?" if hint.endswith("?") else ".")


def _gate(contract: Contract, gate: Gate, sample: Sample) -> Reason:
    metric = contract.metric(gate.metric)
    limit = limit_of(gate, metric)
    order = None
    if metric.percent is None:
        judged = judge_rate(sample.rate(metric), limit, gate.basis)
        against = ~_VALUE if limit.side == "min" else _VALUE
    else:
        judged = judge_percentile(sample.percentile(metric), limit)
        against, order = (limit.value > _VALUE, _VALUE) if limit.side == "min" else (limit.value < _VALUE, -_VALUE)
    examples = []
    if judged.verdict != "pass":
        unknown = sample.examples(metric, _VALUE.is_null()) if judged.verdict == "inconclusive" else []
        examples = unknown or sample.examples(metric, against, order)
    sentence = f"{metric.name}: {judged.sentence}."
    return Reason(
        gate.name,
        judged.verdict,
        metric.name,
        sentence,
        judged.value,
        judged.bound,
        limit.value,
        example_runs=examples,
    )


def limit_of(gate: Gate, metric: metrics.Metric) -> Limit:
    if gate.min is not None:
        return Limit("min", metric.parse_limit(gate.min), metric.unit)
    return Limit("max", metric.parse_limit(gate.max), metric.unit)


def _blocker(rule: Rule, sample: Sample, findings: pa.Table) -> Reason:
    metric = metrics.of_rule(rule.id)
    rate = sample.rate(metric)
    judged = judge_rate(rate, Limit("max", 0), "point")
    if judged.verdict == "pass" or judged is NO_RUNS:
        sentence = f"None of {count(rate.of, 'run')} breaks this blocker." if rate.of else "There are no runs to check."
        return Reason(rule.id, judged.verdict, metric.name, sentence, judged.value, judged.bound, 0)
    failed = judged.verdict == "fail"
    examples = sample.examples(metric, _VALUE if failed else _VALUE.is_null())
    first = pl.DataFrame(findings).filter(run_id=examples[0], rule_id=rule.id).row(0, named=True)
    summary = (
        f"This blocker is broken by {rate.count:,} of {count(rate.of, 'run')}."
        if failed
        else f"This blocker cannot be checked on {rate.unknown:,} of {count(rate.of, 'run')}."
    )
    return Reason(
        rule.id, judged.verdict, metric.name, f"{summary} {cite(first)}", judged.value, judged.bound, 0,
        example_runs=examples, step=first["step"], span_id=first["span_id"],
    )  # fmt: skip


def cite(finding: dict[str, Any]) -> str:
    step = f", step {finding['step']}" if finding["step"] else ""
    return f"Run {finding['run_id']}{step}: {finding['reason']}"


def _lost_runs(lost: list[str], gate: Gate | None) -> Reason:
    """Lost runs could hide anything, so they hold a release back unless a gate says how many may."""
    limit = limit_of(gate, metrics.LOST_RUNS) if gate else Limit("max", 0, "number")
    verdict = "pass" if limit.met_by(len(lost)) else "fail" if gate else "inconclusive"
    sentence = (
        f"{count(len(lost), 'run')} cannot be scored: an outcome came without spans, or spans without the top one. "
        + (
            f"That {'meets' if verdict == 'pass' else 'misses'} {limit}."
            if gate
            else "Send the spans, or gate on lost_runs."
        )
    )
    name = metrics.LOST_RUNS.name
    return Reason(
        gate.name if gate else name,
        verdict,
        name,
        sentence,
        len(lost),
        None,
        limit.value,
        example_runs=lost[:MOST_EXAMPLES],
    )
