"""Gates that compare a release with its baseline, on the tasks that both ran."""

from dataclasses import replace
from functools import partial
from typing import Literal

import polars as pl

from spangate.contract.metrics import Metric
from spangate.contract.model import Contract
from spangate.contract.thresholds import Gate, Margin
from spangate.gate import comparison, percentile_limits, totals
from spangate.gate.comparison import Pair
from spangate.gate.limits import Judgement, Limit, judge_mean
from spangate.scoring.sample import Sample
from spangate.stats.bounds import ALPHA

DEFAULT_MARGIN = 0.05
# Nobody sized their tasks for the implied gate, and proving its margin takes a noisy agent hundreds of them.
# So the observed change must be within the margin, and its bound within this much more.
_IMPLIED_SLACK = 0.05


class _ImpliedGate(Gate):
    pass


def implied_gates(contract: Contract, margin: float) -> list[Gate]:
    """Naming a baseline asks for a comparison, so there is one even if the contract states none."""
    if any(gate.worse_than_baseline for gate in contract.gates) or not contract.outcome.required_anywhere:
        return []
    return [_ImpliedGate(id="baseline", metric="verified_completion", worse_than_baseline=Margin(margin=margin))]


def limit_of(gate: Gate, metric: Metric, slices: int = 1) -> Limit:
    """The limit on the mean change of a task. To fail, a paired test must also rule out that nothing changed."""
    side, allowed = _side(metric), _allowed(gate, metric)
    slack = _IMPLIED_SLACK if isinstance(gate, _ImpliedGate) else 0
    return Limit(side, allowed, "points", significance=ALPHA / slices, null=0, slack=slack)


def percentile_limit(gate: Gate, metric: Metric, slices: int, before: float) -> Limit:
    """The limit that follows from the baseline's percentile, or from its mean."""
    # Rounded, so that a value exactly at the margin meets it.
    return Limit(_side(metric), round(before + _allowed(gate, metric, before), 12), metric.unit, ALPHA / slices)


def judge(gate: Gate, metric: Metric, pair: Pair, slices: int) -> tuple[Sample, Limit | None, Judgement]:
    """Also gives the runs among which to look for examples."""
    if not pair.release.shares_tasks(pair.baseline).any():
        return pair.release, None, Judgement("inconclusive", "the release and the baseline share no eval.task.id")
    pair = Pair(pair.release.where(metric.among), pair.baseline.where(metric.among)).shared()
    limit_at = partial(percentile_limit, gate, metric, slices)
    if metric.form == "percentile":
        own, other = pair.release.task_values(metric), pair.baseline.task_values(metric)
        return pair.release, *percentile_limits.against_baseline(own, other, metric.order, limit_at, gate.basis)
    if metric.form == "mean":
        return pair.release, *totals.against_baseline(metric, pair, limit_at, gate.basis, slices)
    changes = pair.changes(metric)
    # A difference of two gaps can reach 2, and the bound needs it within 1.
    if metric.form == "gap":
        changes = changes.with_columns(pl.col("least", "most").clip(-1, 1))
    limit = limit_of(gate, metric, slices)
    judged = judge_mean(comparison.mean_of(changes, -1), limit, gate.basis)
    change = pl.col("least") + pl.col("most")
    worse = changes.filter(change < -1e-9 if limit.side == "min" else change > 1e-9)["task_id"].implode()
    suspects = pair.release.of_tasks(pair.release.task_ids.is_in(worse).to_numpy())
    return suspects, limit, replace(judged, sentence=f"against the baseline, {judged.sentence}")


def _side(metric: Metric) -> Literal["min", "max"]:
    return "min" if metric.higher_is_better else "max"


def _allowed(gate: Gate, metric: Metric, before: float = 1) -> float:
    """The largest change for the worse, with its sign."""
    assert gate.worse_than_baseline is not None
    return gate.worse_than_baseline.allowed(metric, before) * (-1 if metric.higher_is_better else 1)
