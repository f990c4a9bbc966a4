"""Gates on the sum or the mean of a number, such as cost. A number has no upper limit, so no bound holds for all."""

from collections.abc import Callable
from statistics import NormalDist

import numpy as np

from spangate.contract.metrics import Metric
from spangate.core.messages import count
from spangate.evidence.reason import shown
from spangate.gate.comparison import Pair
from spangate.gate.limits import NO_RUNS, Basis, Judgement, Limit
from spangate.reports.gate import Verdict
from spangate.scoring.sample import Sample
from spangate.stats.bounds import ALPHA

# With fewer shared tasks, the normal approximation of a paired test is not to be trusted.
_FEWEST_TASKS = 20


def against_limit(sample: Sample, metric: Metric, limit: Limit) -> Judgement:
    """As observed. A run without a value could have any, though not one below zero if no other run has."""
    if (total := sample.total(metric)).of == 0:
        return NO_RUNS
    missing = f"{total.unknown:,} of {count(total.of, 'run')} did not record it"
    if (value := total.sum if metric.form == "sum" else total.mean) is None:
        return Judgement("inconclusive", missing)
    observed = f"{shown(value, limit.unit)} over {count(total.of - total.unknown, 'run')}"
    floor = value if metric.form == "sum" else value * (total.of - total.unknown) / total.of
    if total.unknown and (limit.side == "min" or limit.met_by(floor) or total.has_negatives):
        return Judgement("inconclusive", f"{observed}, but {missing}, so it may miss {limit}", value)
    if limit.met_by(floor):
        return Judgement("pass", f"{observed} meets {limit}", value)
    return Judgement("fail", f"{observed} {limit.missed}", value)


def against_baseline(
    metric: Metric, pair: Pair, limit_at: Callable[[float], Limit], basis: Basis, slices: int
) -> tuple[Limit | None, Judgement]:
    """The mean over tasks, with a paired test unless the basis is `point`. Both sides have the same tasks."""
    sides = [(side, side.numbers_of(metric)) for side in (pair.release, pair.baseline)]
    if missing := sum(int(np.isnan(values).sum()) for _, values in sides):
        return None, Judgement("inconclusive", f"{count(missing, 'run')} of the shared tasks did not record it")
    now, before = (np.bincount(side.tasks, values) / side.count_by_task() for side, values in sides)
    if len(now) == 0:
        return None, NO_RUNS
    sign = -1 if metric.higher_is_better else 1
    limit, worse = limit_at(before.mean()), sign * (now - before)
    value = round(float(now.mean()), 12)
    observed = f"{shown(value, metric.unit)} over {count(len(now), 'shared task')}"
    theirs = f"the baseline's is {shown(before.mean(), metric.unit)}"
    verdict: Verdict = "pass" if limit.met_by(value) else "fail"
    sentence = f"{observed} {'meets' if verdict == 'pass' else 'misses'} {limit}; {theirs}"
    if basis == "point":
        return limit, Judgement(verdict, sentence, value)
    if len(now) < _FEWEST_TASKS:
        return limit, Judgement("inconclusive", f"{sentence}, but a paired test takes {_FEWEST_TASKS} tasks", value)
    error = float(worse.std(ddof=1)) / len(worse) ** 0.5
    bound = round(value + sign * NormalDist().inv_cdf(1 - ALPHA) * error, 12)
    surely_worse = worse.mean() > NormalDist().inv_cdf(1 - ALPHA / slices) * error
    if limit.met_by(bound) if verdict == "pass" else surely_worse:
        return limit, Judgement(verdict, sentence, value, bound)
    return limit, Judgement("inconclusive", f"{sentence}, and the difference could be chance", value, bound)
