"""The release decision. Gates are independent: one that fails fails the release."""

from collections.abc import Iterator, Mapping
from typing import Any, get_args

import polars as pl
import pyarrow as pa

from spangate import duck
from spangate.contract import metrics
from spangate.contract.kinds.kind import Category
from spangate.contract.model import Contract
from spangate.contract.rule import Rule
from spangate.contract.thresholds import Gate, Margin
from spangate.gate import thresholds
from spangate.gate.comparison import Pair
from spangate.gate.judged import Calibration
from spangate.gate.limits import NO_RUNS, Limit, judge_rate
from spangate.gate.reason import Reason, Verdict
from spangate.messages import count, suggest
from spangate.scoring import diagnosis
from spangate.scoring.batch import Assessment
from spangate.scoring.sample import MOST_EXAMPLES, TOOL, Sample
from spangate.scoring.scorecard import heading

_VALUE = pl.col("value")


def facts_for(contract: Contract) -> list[str]:
    sliced_by_tool = ["tools"] if any(TOOL in gate.by for gate in contract.gates) else []
    return [*sliced_by_tool, *(group for gate in contract.gates for group in contract.metric(gate.metric).facts)]


def decide(
    assessment: Assessment,
    release: str,
    baseline: str | None = None,
    margin: float = 0.05,
    calibrations: Mapping[str, Calibration] | None = None,
) -> dict[str, Any]:
    """For gates on judges, `assessment` and `calibrations` come from `judge.evidence.add`."""
    contract, everything = assessment.scored.contract, Sample.of(assessment.scored.runs)
    sample, others = (runs_of(everything, name) for name in (release, baseline or release))
    gates = [*contract.gates, *(_implied_gates(contract, margin) if baseline else ())]
    ordered = sorted(
        _reasons(assessment, release, gates, sample, others if baseline else None, calibrations or {}),
        key=lambda found: get_args(Category).index(found[0]),
    )
    reasons = [reason for _, reason in ordered]
    if baseline and len(others) == 0:
        reasons.append(Reason("baseline", "inconclusive", "runs", _why_no_runs(assessment, baseline), value=0))
    return heading(contract) | {
        "release": release,
        "baseline": baseline,
        "runs": len(sample),
        "decision": overall([reason.decision for reason in reasons]),
        "gates": [reason.to_json() for reason in reasons],
        "comparison": Pair(sample, others).summary() if baseline else None,
    }


def runs_of(sample: Sample, release: str) -> Sample:
    """A run whose traces name several releases counts for each of them."""
    return sample.where(f"release = {duck.literal(release)} OR {duck.literal(release)} IN map_values(releases)")


def _implied_gates(contract: Contract, margin: float) -> list[Gate]:
    """Naming a baseline asks for a comparison, so there is one even if the contract states none."""
    if any(gate.worse_than_baseline for gate in contract.gates) or not contract.outcome.required_anywhere:
        return []
    return [Gate(id="baseline", metric="verified_completion", worse_than_baseline=Margin(margin=margin), basis="point")]


def overall(decisions: list[str]) -> Verdict:
    return "fail" if "fail" in decisions else "inconclusive" if "inconclusive" in decisions else "pass"


def _reasons(
    assessment: Assessment,
    release: str,
    gates: list[Gate],
    sample: Sample,
    baseline: Sample | None,
    calibrations: Mapping[str, Calibration],
) -> Iterator[tuple[Category, Reason]]:
    contract, findings = assessment.scored.contract, assessment.scored.findings
    lost = sample.lost(assessment.lost, release)
    if len(sample) == 0:
        yield "state", Reason("runs", "inconclusive", "runs", _why_no_runs(assessment, release), value=0)
    elif not gates and not contract.blockers:
        yield "state", Reason("gates", "inconclusive", "gates", "The contract has no gate and no blocker to decide by.")
    for gate in gates:
        metric = contract.metric(gate.metric)
        calibration = calibrations.get(metric.judge or metric.name)
        if metric.form == "lost":
            yield metric.category, _lost_runs(lost, gate)
        elif metric.judge and not calibration:
            yield metric.category, Reason(gate.name, "inconclusive", metric.name, "The judge's verdicts were not read.")
        else:
            yield from ((metric.category, r) for r in thresholds.judge(gate, metric, sample, baseline, calibration))
    for rule in contract.blockers:
        yield rule.category, _blocker(rule, sample, findings)
    for crash in diagnosis.crashed_rules(sample, findings):
        sentence = f"{crash['rule_id']} could not be evaluated on {count(crash['runs'], 'run')}. {crash['reason']}"
        yield (
            "evidence",
            Reason(
                "rule_errors",
                "inconclusive",
                "rule_errors",
                sentence,
                crash["runs"],
                example_runs=crash["example_runs"],
            ),
        )
    if lost and all(gate.metric != metrics.LOST_RUNS.name for gate in gates):
        yield "evidence", _lost_runs(lost, None)


def _why_no_runs(assessment: Assessment, release: str) -> str:
    if release in assessment.releases:
        return f"Release {release!r} has runs, but the filters and the contract's applies_to leave none."
    hint = suggest(release, assessment.releases) if assessment.releases else "no stored run names a release"
    return f"Release {release!r} has no runs; {hint}".rstrip("?.") + ("?" if hint.endswith("?") else ".")


def _blocker(rule: Rule, sample: Sample, findings: pa.Table) -> Reason:
    metric = metrics.of_rule(rule.id)
    rate = sample.rate(metric)
    judged = judge_rate(rate, Limit("max", 0), "point")
    if judged is NO_RUNS:
        sentence = f"This blocker applies to none of {count(len(sample), 'run')}."
        return Reason(rule.id, "pass" if len(sample) else "inconclusive", metric.name, sentence, limit=0)
    if judged.verdict == "pass":
        sentence = f"None of {count(rate.of, 'run')} breaks this blocker."
        return Reason(rule.id, "pass", metric.name, sentence, judged.value, judged.bound, 0)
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
    limit = thresholds.limit_of(gate, metrics.LOST_RUNS) if gate else Limit("max", 0, "number")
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
