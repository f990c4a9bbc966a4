"""The release decision. Gates are independent: one that fails fails the release."""

from collections.abc import Iterator, Mapping
from typing import Any, cast, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spangate.contract import metrics
from spangate.contract.kinds.kind import Category
from spangate.contract.metrics import Metric
from spangate.contract.model import Contract
from spangate.contract.rule import Rule
from spangate.contract.thresholds import Gate
from spangate.core.messages import count, suggest
from spangate.evidence.reason import Reason
from spangate.evidence.review import Review, review
from spangate.evidence.run_checks import left_out_runs
from spangate.evidence.subject import Subject
from spangate.gate import thresholds
from spangate.gate.baseline import DEFAULT_MARGIN, implied_gates
from spangate.gate.comparison import Pair
from spangate.gate.judged import Calibration
from spangate.gate.limits import Limit, judge_rate
from spangate.reports.gate import GateReport, Verdict
from spangate.scoring import coverage, diagnosis, eligibility
from spangate.scoring.batch import Assessment
from spangate.scoring.sample import MOST_EXAMPLES, Sample
from spangate.scoring.scorecard import heading
from spangate.scoring.selection import of_release


def facts_for(contract: Contract) -> list[str]:
    return [*coverage.FACTS, *(group for gate in contract.gates for group in contract.metric(gate.metric).facts)]


def subject_of(
    assessment: Assessment,
    release: str,
    baseline: str | None = None,
    calibrations: Mapping[str, Calibration] | None = None,
) -> Subject:
    """For gates on judges, `assessment` and `calibrations` come from `judge.evidence.add`."""
    contract, everything = assessment.scored.contract, Sample.of(assessment.scored.runs)
    others = runs_of(everything, baseline) if baseline else None

    def passes_alone(runs: Sample) -> bool:
        reasons = _reasons(assessment, release, contract.gates, runs, others, calibrations or {})
        return all(reason.decision == "pass" for category, reason in reasons if category != "evidence")

    return Subject(
        contract,
        release,
        runs_of(everything, release),
        others,
        assessment.left_out,
        assessment.releases,
        passes_alone=passes_alone,
    )


def decide(
    assessment: Assessment,
    subject: Subject,
    baseline: str | None = None,
    margin: float = DEFAULT_MARGIN,
    calibrations: Mapping[str, Calibration] | None = None,
    strict: bool = False,
) -> GateReport:
    contract, sample, others = subject.contract, subject.runs, subject.baseline
    gates = [*contract.gates, *(implied_gates(contract, margin) if baseline else ())]
    sample.prepare([*coverage.expressions(contract), *_measured(contract, gates)])
    ordered = sorted(
        _reasons(assessment, subject.release, gates, sample, others, calibrations or {}),
        key=lambda found: get_args(Category).index(found[0]),
    )
    reasons = [reason for _, reason in ordered]
    if baseline and not others:
        reasons.append(Reason("baseline", "inconclusive", "runs", _why_no_runs(assessment, baseline), value=0))
    reviewed = review(subject, strict)
    reasons += doubts_of(reviewed, "inconclusive")
    left_out = sorted(left_out_runs(subject)["why"].value_counts().rows())
    lost = sample.lost(assessment.lost, subject.release)
    others_left_out = [("lost", len(lost)), (eligibility.WHY, len(sample.where("NOT eligible")))]
    report = {
        **heading(contract),
        "release": subject.release,
        "baseline": baseline,
        "runs": len(sample),
        "decision": overall([reason.decision for reason in reasons]),
        "gates": [reason.to_json() for reason in reasons],
        **reviewed.to_json(),
        "coverage": coverage.of_rules(contract, sample),
        "left_out": [{"why": why, "runs": runs} for why, runs in [*left_out, *others_left_out] if runs],
        "subset": subject.is_subset or (not subject.from_runner and any(why.startswith("--") for why, _ in left_out)),
        "comparison": None if others is None else Pair(sample, others).summary(),
    }
    return cast(GateReport, report)


def _measured(contract: Contract, gates: list[Gate]) -> Iterator[Metric]:
    """Most of what the gates will ask of the runs, so that it can be computed at once."""
    yield from (metrics.of_rule(rule.id) for rule in contract.blockers)
    yield from (metric for gate in gates if not gate.where and not (metric := contract.metric(gate.metric)).judge)


def doubts_of(reviewed: Review, decision: str) -> list[Reason]:
    return [
        Reason(id_, decision, "evidence", doubt.message, example_runs=doubt.example_runs)
        for id_, doubt in reviewed.doubts.items()
    ]


def runs_of(sample: Sample, release: str) -> Sample:
    return sample.where(of_release(release))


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
        yield rule.category, _blocker(contract, rule, sample, findings)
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


def _blocker(contract: Contract, rule: Rule, sample: Sample, findings: pa.Table) -> Reason:
    metric = metrics.of_rule(rule.id)
    rate = sample.rate(metric)
    judged = judge_rate(rate, Limit("max", 0), "point")
    examined = sample.where(coverage.applies(contract, rule))
    if not examined:
        sentence = f"This blocker applies to none of {count(len(sample), 'run')}, so it examined nothing."
        return Reason(rule.id, "pass" if len(sample) else "inconclusive", metric.name, sentence, limit=0)
    if judged.verdict == "pass":
        calls = examined.sum(coverage.calls(contract, rule))
        sentence = f"None of {count(len(examined), 'run')} breaks this blocker"
        sentence += f"; it examined {count(calls, 'call')}." if calls else "."
        return Reason(rule.id, "pass", metric.name, sentence, judged.value, judged.bound, 0)
    failed = judged.verdict == "fail"
    examples = sample.examples(metric, (lambda values: values == 1) if failed else np.isnan)
    first = findings.filter((pc.field("run_id") == examples[0]) & (pc.field("rule_id") == rule.id)).to_pylist()[0]
    summary = (
        f"This blocker is broken by {rate.count:,} of {count(len(examined), 'run')}."
        if failed
        else f"This blocker cannot be checked on {rate.unknown:,} of {count(len(examined), 'run')}."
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
