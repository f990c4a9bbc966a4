"""A gate on a percentile, against a limit or a baseline's.

A p95 is within a maximum exactly when 95% of runs are. So the gate decides as one on that rate would.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from spangate.evidence.reason import shown
from spangate.gate import limits
from spangate.gate.limits import NO_RUNS, Basis, Judgement, Limit, Standing, judge_percentile, standing_of
from spangate.stats import bounds
from spangate.stats.means import TaskMean
from spangate.stats.task_values import TaskValues, resampled

# A minimum needs more than the share of runs above the percentile, where a maximum needs only that share below it.
_JUST_ABOVE = 1e-9


def share_limit(limit: Limit, percent: int, runs: int) -> Limit:
    """The minimum for the share of runs that meet the limit."""
    share = percent / 100 if limit.side == "max" else 1 - percent / 100 + _JUST_ABOVE
    # Under 20 runs a p95 is merely the worst of them, so a miss needs a test.
    too_few = runs * (percent if limit.side == "min" else 100 - percent) < 100
    return Limit("min", share, significance=limit.significance or (bounds.ALPHA if too_few else None))


def against_limit(values: TaskValues, percent: int, limit: Limit, basis: Basis) -> Judgement:
    observed = judge_percentile(values.percentile(percent), limit)
    if observed.verdict == "inconclusive" or basis == "point" or percent == 100:
        return observed
    within, needed = values.share_within(limit.side, limit.value), share_limit(limit, percent, len(values.values))
    standing, bound = standing_of(within, needed, basis), values.bound(limit.side, needed.value)
    ending = ""
    if standing is Standing.MAY_MISS_BY_CHANCE:
        ending = f", {limits.by_chance(within.tasks)}"
    elif standing is Standing.UNPROVEN:
        short = "it has no 95% bound" if bound is None else f"its 95% bound, {shown(bound, limit.unit)}, does not"
        ending = f", but {short}; {limits.advice(within, needed)}"
    elif standing is Standing.PROVEN and bound is not None:
        ending = f", and so does its 95% bound, {shown(bound, limit.unit)}"
    return Judgement(standing.verdict, observed.sentence + ending, observed.value, bound)


def against_baseline(
    release: TaskValues, baseline: TaskValues, percent: int, limit_at: Callable[[float], Limit], basis: Basis
) -> tuple[Limit | None, Judgement]:
    """Both sides have the same tasks. `limit_at` gives the limit that follows from a baseline's percentile."""
    before = baseline.percentile(percent)
    if before.value is None:
        return None, Judgement("inconclusive", "the baseline did not record it")
    limit, found = limit_at(before.value), release.percentile(percent)
    judged = judge_percentile(found, limit)
    judged = replace(judged, sentence=f"{judged.sentence}; the baseline's is {shown(before.value, limit.unit)}")
    # Missing values leave the baseline's own percentile open, so the verdict must hold at both ends.
    strict, lenient = (before.least, before.most) if limit.side == "max" else (before.most, before.least)
    end = strict if judged.verdict == "pass" else lenient
    decisive = NO_RUNS if end is None else judge_percentile(found, limit_at(end))
    if judged.verdict not in ("inconclusive", decisive.verdict):
        return limit, _in_doubt(judged, "with too many values missing to rely on")
    if judged.verdict == "inconclusive" or basis == "point" or percent == 100:
        return limit, judged
    if judged.verdict == "fail":
        confirmed = _more_runs_miss(release, baseline, limit)
        return limit, judged if confirmed else _in_doubt(judged, limits.by_chance(len(release.runs.task_weights)))
    return limit, _bounded(judged, release, baseline, percent, limit, limit_at)


def _more_runs_miss(release: TaskValues, baseline: TaskValues, limit: Limit) -> bool:
    """The paired test: whether a larger share of the release's runs than of the baseline's is past the limit."""
    (least, most), (least_before, most_before) = (
        map(each.runs.per_task, each.within(limit.side, limit.value)) for each in (release, baseline)
    )
    change = TaskMean.of(least - most_before, most - least_before, _weights(release, baseline), -1)
    return change.proves(0, above=False, alpha=limit.significance or bounds.ALPHA)


def _bounded(
    judged: Judgement,
    release: TaskValues,
    baseline: TaskValues,
    percent: int,
    limit: Limit,
    limit_at: Callable[[float], Limit],
) -> Judgement:
    """A percentile that meets its limit passes if it does so in 95% of paired resamples too."""
    fewest = bounds.flawless_tasks_needed(share_limit(limit, percent, 0).value)
    if (tasks := _weights(release, baseline).sum()) < fewest:
        too_few = f"but a bound on p{percent} takes {fewest:,} shared tasks, and these count for {int(tasks):,}"
        return replace(_in_doubt(judged, too_few), bound=None)
    own, theirs = resampled(release, baseline, percent, limit.side)
    sign, known = 1 if limit.side == "max" else -1, np.isfinite(own) & np.isfinite(theirs)
    excess = np.full(len(own), np.inf)
    excess[known] = sign * (own[known] - [limit_at(each).value for each in theirs[known].tolist()])
    worst = float(np.quantile(excess, 1 - bounds.ALPHA, method="higher"))
    if worst == np.inf:
        return replace(_in_doubt(judged, "with too many values missing for a bound"), bound=None)
    bound = limit.value + sign * worst
    paired = f"its paired 95% bound, {shown(bound, limit.unit)},"
    if worst <= 0:
        return replace(judged, sentence=f"{judged.sentence}, and {paired} meets the limit too", bound=bound)
    return replace(_in_doubt(judged, f"but {paired} misses the limit; give the next release more tasks"), bound=bound)


def _weights(release: TaskValues, baseline: TaskValues) -> np.ndarray:
    weights: np.ndarray = release.runs.task_weights * baseline.runs.task_weights
    return weights


def _in_doubt(judged: Judgement, why: str) -> Judgement:
    return replace(judged, verdict="inconclusive", sentence=f"{judged.sentence}, {why}")
