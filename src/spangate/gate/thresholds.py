"""One gate of a contract, measured and judged: overall, or in each of its slices."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import polars as pl

from spangate.contract import metrics
from spangate.contract.expressions import enclosed
from spangate.contract.metrics import Metric
from spangate.contract.thresholds import Gate, Margin, Threshold
from spangate.gate import comparison
from spangate.gate.comparison import Pair
from spangate.gate.judged import Calibration, judge_verdicts
from spangate.gate.limits import NO_RUNS, Judgement, Limit, judge_mean, judge_percentile, judge_rate
from spangate.gate.reason import Reason, shown
from spangate.scoring.sample import NO_VALUE, TOOL, Sample

_VALUE = pl.col("value")


def labels_of(threshold: Threshold, metric: Metric) -> list[str]:
    return threshold.by or (["task_family"] if metric.within_family else [])


def limit_of(threshold: Threshold, metric: Metric) -> Limit:
    if threshold.min is not None:
        return Limit("min", metric.parse_limit(threshold.min), metric.unit)
    return Limit("max", metric.parse_limit(threshold.max), metric.unit)


def judge(
    gate: Gate, metric: Metric, sample: Sample, baseline: Sample | None, calibration: Calibration | None = None
) -> Iterator[Reason]:
    """`calibration` is that of the metric's judge, if it has one."""
    scope = None
    if gate.where:
        # A partial run may lack the very span that would put it in scope.
        scope = f"coalesce({enclosed(gate.where)}, evidence = 'partial')"
        metric = replace(metric, value=f"CASE WHEN {enclosed(gate.where)} THEN {metric.value} END")
    sample, baseline = sample.where(scope), None if baseline is None else baseline.where(scope)
    labels = labels_of(gate, metric)
    if not labels or len(sample.where(metric.among)) == 0:
        yield _judge(gate, metric, sample, baseline, calibration)
        return
    for label in labels:
        others = {} if baseline is None else dict(baseline.by(label))
        unlabelled = label in gate.by and label != TOOL and all(value == NO_VALUE for value, _ in sample.by(label))
        # A slice that a judge's sample missed is still a slice.
        for value, part in (sample if metric.judge else sample.where(metric.among)).by(label):
            other = None if baseline is None else others.get(value, baseline.where("false"))
            reason = replace(_judge(gate, metric, part, other, calibration), slice=f"{label}={value}")
            if unlabelled and reason.decision == "pass":
                sentence = (
                    f"No run has a value for {label}, so its slices cannot be told apart. Overall, {reason.reason}"
                )
                reason = replace(reason, decision="inconclusive", reason=sentence)
            yield reason


def _judge(
    gate: Gate, metric: Metric, sample: Sample, baseline: Sample | None, calibration: Calibration | None
) -> Reason:
    limit: Limit | None
    if gate.worse_than_baseline is None:
        limit = limit_of(gate, metric)
        judged = _against_limit(gate, metric, sample, limit, calibration)
    elif baseline is None:
        limit, judged = None, Judgement("inconclusive", "this gate compares with a baseline; give --baseline")
    else:
        sample, limit, judged = _against_baseline(
            gate, gate.worse_than_baseline, metric, Pair(sample, baseline).shared()
        )
    examples = [] if judged.verdict == "pass" or limit is None else _examples(sample, metric, limit, judged)
    sentence = f"{metric.name}: {judged.sentence}."
    return Reason(
        gate.name,
        judged.verdict,
        metric.name,
        sentence,
        judged.value,
        judged.bound,
        None if limit is None else limit.value,
        example_runs=examples,
    )


def _against_limit(
    gate: Gate, metric: Metric, sample: Sample, limit: Limit, calibration: Calibration | None
) -> Judgement:
    if calibration is not None:
        return judge_verdicts(sample.rate(metric), limit, gate.basis, calibration)
    if metric.form == "percentile":
        return judge_percentile(sample.percentile(metric), limit)
    if metric.form == "rate":
        return judge_rate(sample.rate(metric), limit, gate.basis)
    mean = comparison.mean_of(comparison.per_task(sample, metric), -1 if metric.form == "gap" else 0)
    return judge_mean(mean, limit, gate.basis)


def _against_baseline(gate: Gate, margin: Margin, metric: Metric, pair: Pair) -> tuple[Sample, Limit | None, Judgement]:
    """Also gives the runs among which to look for examples."""
    if len(pair.release) == 0:
        return pair.release, None, Judgement("inconclusive", "the release and the baseline share no eval.task.id")
    sign = -1 if metric.higher_is_better else 1
    side: Literal["min", "max"] = "min" if metric.higher_is_better else "max"
    if metric.form != "percentile":
        changes = pair.changes(metric)
        # A difference of two gaps can reach 2, and the bound needs it within 1.
        if metric.form == "gap":
            changes = changes.with_columns(pl.col("least", "most").clip(-1, 1))
        limit = Limit(side, sign * margin.allowed(metric), "points")
        judged = judge_mean(comparison.mean_of(changes, -1), limit, gate.basis)
        worse = changes.filter(sign * (pl.col("least") + pl.col("most")) > 0)["task_id"].implode()
        suspects = pair.release.keep(pair.release.select(task_id="task_id")["task_id"].is_in(worse))
        return suspects, limit, replace(judged, sentence=f"against the baseline, {judged.sentence}")
    before = pair.baseline.percentile(metric)
    if before.value is None:
        return pair.release, None, Judgement("inconclusive", "the baseline did not record it")
    # Missing values leave the baseline's own percentile open, so the verdict must hold at both ends.
    ends = [before.value, before.least, before.most]
    limits = [
        None if end is None else Limit(side, end + sign * margin.allowed(metric, end), metric.unit) for end in ends
    ]
    judgements = [judge_percentile(pair.release.percentile(metric), limit) if limit else NO_RUNS for limit in limits]
    judged, (strict, lenient) = judgements[0], judgements[1:][::sign]
    decisive = strict if judged.verdict == "pass" else lenient
    sentence = f"{judged.sentence}; the baseline's is {shown(before.value, metric.unit)}"
    if judged.verdict != "inconclusive" and decisive.verdict != judged.verdict:
        judged, sentence = (
            replace(judged, verdict="inconclusive"),
            f"{sentence}, with too many values missing to rely on",
        )
    return pair.release, limits[0], replace(judged, sentence=sentence)


def _examples(sample: Sample, metric: Metric, limit: Limit, judged: Judgement) -> list[str]:
    if metric.form == "gap":
        metric = metrics.HEADLINE["false_success"]
    if judged.verdict == "inconclusive" and (unknown := sample.examples(metric, _VALUE.is_null())):
        return unknown
    if metric.form != "percentile":
        return sample.examples(metric, ~_VALUE if limit.side == "min" else _VALUE)
    if limit.side == "min":
        return sample.examples(metric, limit.value > _VALUE, _VALUE)
    return sample.examples(metric, limit.value < _VALUE, -_VALUE)
