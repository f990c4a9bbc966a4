"""One gate of a contract, measured and judged: overall, or in each of its slices."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from spangate.contract import metrics, unseen
from spangate.contract.expressions import RUN, enclosed
from spangate.contract.metrics import Metric
from spangate.contract.thresholds import Gate, Threshold
from spangate.evidence.reason import Reason
from spangate.gate import baseline as baseline_gates
from spangate.gate import comparison, percentile_limits, totals
from spangate.gate.comparison import Pair
from spangate.gate.judged import Calibration, judge_verdicts
from spangate.gate.limits import Judgement, Limit, judge_mean, judge_rate
from spangate.scoring import diagnosis
from spangate.scoring.sample import NO_VALUE, TOOL, Sample
from spangate.stats.bounds import ALPHA


def labels_of(threshold: Threshold, metric: Metric) -> list[str]:
    return threshold.by or (["task_family"] if metric.within_family else [])


def limit_of(threshold: Threshold, metric: Metric, slices: int = 1) -> Limit:
    """Several slices share one chance of a false fail."""
    significance = ALPHA / slices if slices > 1 else None
    if threshold.min is not None:
        return Limit("min", metric.parse_limit(threshold.min), metric.unit, significance)
    return Limit("max", metric.parse_limit(threshold.max), metric.unit, significance)


def judge(
    gate: Gate, metric: Metric, sample: Sample, baseline: Sample | None, calibration: Calibration | None = None
) -> Iterator[Reason]:
    """`calibration` is that of the metric's judge, if it has one."""
    scope = None
    if gate.where:
        # A partial run may lack the very span that would put it in scope.
        # So may a run whose content is unseen.
        surely, possibly = (bound(gate.where, unseen.Scope(RUN)) for bound in (unseen.surely, unseen.possibly))
        scope = f"coalesce({enclosed(gate.where)}, evidence = 'partial') OR {possibly}"
        metric = replace(metric, value=f"CASE WHEN {surely} THEN {metric.value} END")
    sample, baseline = sample.where(scope), None if baseline is None else baseline.where(scope)
    labels = labels_of(gate, metric)
    if not labels or len(sample.where(metric.among)) == 0:
        yield _judge(gate, metric, sample, baseline, calibration)
    else:
        yield from _judge_slices(gate, metric, labels, sample, baseline, calibration)


def _judge_slices(
    gate: Gate,
    metric: Metric,
    labels: list[str],
    sample: Sample,
    baseline: Sample | None,
    calibration: Calibration | None,
) -> Iterator[Reason]:
    """Among many slices, one misses by chance. So a miss needs a test, unless the release as a whole misses too."""
    # A slice that a judge's sample missed is still a slice.
    parts = {label: list((sample if metric.judge else sample.where(metric.among)).by(label)) for label in labels}
    slices, as_observed = sum(map(len, parts.values())), gate.model_copy(update={"basis": "point"})
    whole_misses = (
        gate.basis == "bound"
        and gate.worse_than_baseline is None
        and _judge(gate, metric, sample, None, calibration).decision == "fail"
    )
    for label in labels:
        others = {} if baseline is None or not gate.worse_than_baseline else dict(baseline.by(label))
        unlabelled = label in gate.by and label != TOOL and sample.sizes(label).keys() <= {NO_VALUE}
        for value, part in parts[label]:
            other = None if baseline is None else others.get(value, baseline.where("false"))
            reason = _judge(gate, metric, part, other, calibration, slices)
            if whole_misses and (observed := _judge(as_observed, metric, part, None, calibration)).decision == "fail":
                reason = observed
            if unlabelled and reason.decision == "pass":
                sentence = f"No run has a value for {label}, so its slices cannot be told apart. "
                sentence += f"{diagnosis.slicing_choices(label, sample)}. Overall, {reason.reason}"
                reason = replace(reason, decision="inconclusive", reason=sentence)
            yield replace(reason, slice=f"{label}={value}")


def _judge(
    gate: Gate,
    metric: Metric,
    sample: Sample,
    baseline: Sample | None,
    calibration: Calibration | None,
    slices: int = 1,
) -> Reason:
    limit: Limit | None
    compared = [sample, baseline] if baseline is not None and gate.worse_than_baseline else [sample]
    if gate.worse_than_baseline is None:
        limit = limit_of(gate, metric, slices)
        judged = _against_limit(gate, metric, sample, limit, calibration)
    elif baseline is None:
        limit, judged = None, Judgement("inconclusive", "this gate compares with a baseline; give --baseline")
    else:
        sample, limit, judged = baseline_gates.judge(gate, metric, Pair(sample, baseline), slices)
    if metric.form in ("pass_hat", "pass_at") and limit is not None:
        judged = _unless_sampled(judged, limit, compared)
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
        return percentile_limits.against_limit(sample.task_values(metric), metric.order, limit, gate.basis)
    if metric.is_number:
        return totals.against_limit(sample, metric, limit)
    if metric.form == "rate":
        return judge_rate(sample.rate(metric), limit, gate.basis)
    mean = comparison.mean_of(comparison.per_task(sample, metric), -1 if metric.form == "gap" else 0)
    return judge_mean(mean, limit, gate.basis)


def _unless_sampled(judged: Judgement, limit: Limit, samples: list[Sample]) -> Judgement:
    """No weights bring back the trials of a task that uneven sampling dropped."""
    broken = judged.verdict == "fail" and limit.is_absolute()
    if broken or all(each.uneven_probabilities() is None for each in samples):
        return judged
    return Judgement(
        "inconclusive", "its runs were sampled unevenly, so they do not show how a task's trials go together"
    )


def _examples(sample: Sample, metric: Metric, limit: Limit, judged: Judgement) -> list[str]:
    if metric.form == "gap":
        metric = metrics.HEADLINE["false_success"]
    if judged.verdict == "inconclusive" and (unknown := sample.examples(metric, np.isnan)):
        return unknown
    sign = 1 if limit.side == "min" else -1
    if metric.form in ("sum", "mean"):
        return sample.examples(metric, np.isfinite, sign)
    if metric.form != "percentile":
        return sample.examples(metric, lambda values: values == (limit.side == "max"))
    return sample.examples(metric, lambda values: sign * values < sign * limit.value, sign)
