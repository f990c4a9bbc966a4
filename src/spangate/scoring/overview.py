"""One release at a glance, as JSON: what its page draws below the gates.

It asks only for columns that stored scores can supply, so the runs may come from a scoring or from the store.
"""

import math
from typing import Any

import numpy as np
import polars as pl

from spangate.contract import metrics
from spangate.contract.metrics import Metric
from spangate.scoring.claims import gap
from spangate.scoring.columns import FALSE, TRUE
from spangate.scoring.diagnosis import counted_slices
from spangate.scoring.sample import Sample
from spangate.scoring.scorecard import budgets

Json = dict[str, Any]
SLICED_BY = ("task_family", "cohort", "environment", "model", "prompt_version", "policy_version")
# What became of a run, the worst first.
STATE = f"""
    CASE WHEN false_success THEN 'false success' WHEN NOT verified THEN 'failed' WHEN NOT passed THEN 'broke a rule'
    WHEN passed THEN 'passed' WHEN NOT {metrics.PASSES_OR_FAILS} THEN 'not eligible' ELSE 'unknown' END
"""
_FAILED = "passed IS false"
_MOST_TASKS, _MOST_TRIALS, _MOST_SLICES, _BINS = 120, 10, 12, 16


def overview(sample: Sample) -> Json:
    numbers = (metrics.percentile(number, 50) for number in metrics.BUDGETS.values())
    sample.prepare([*metrics.HEADLINE.values(), *numbers, STATE, _FAILED])
    rates = {name: sample.rate(metric) for name, metric in metrics.HEADLINE.items()}
    verified = rates["verified_completion"]
    trials = min(max((tally.runs for tally in verified.tallies), default=0), _MOST_TRIALS)
    claims = sample.where("eligible").groups(claimed="claimed", verified="verified").values
    return {
        "runs": len(sample),
        "ineligible_runs": len(sample.where("NOT eligible")),
        "rates": {name: rate.to_json() for name, rate in rates.items()},
        "partial_runs": len(sample.where(metrics.EVIDENCE["partial_runs"].value)),
        "pass_hat_k": [verified.pass_hat(k) for k in range(1, trials + 1)],
        "false_success_gap": gap(sample),
        "claims": claims.group_by("claimed", "verified").agg(pl.sum("runs")).sort("claimed", "verified").to_dicts(),
        "rules": _rules(sample),
        "tasks": _tasks(sample),
        "slices": _slices(sample),
        "budgets": {
            name: spread | {"bins": _bins(sample, metrics.BUDGETS[name])} for name, spread in budgets(sample).items()
        },
    }


def _rules(sample: Sample) -> Json:
    found: Json = {}
    for column in ("violated", "undecided"):
        for rule, runs in sample.counts(column).items():
            found.setdefault(rule, {"violated": 0, "undecided": 0})[column] = runs
    return dict(sorted(found.items(), key=lambda rule: (-rule[1]["violated"], rule[0])))


def _tasks(sample: Sample) -> Json:
    """The worst tasks, each with its first trials."""
    passed = sample.truths("passed")
    tasks = sample.per_task(
        passed=sample.count_by_task(passed == TRUE),
        failed=sample.count_by_task(passed == FALSE),
        runs=sample.count_by_task(),
    ).drop_nulls("task_id")
    task, size = pl.col("task_id"), pl.col("runs")
    order = [-(pl.col("failed") / size), pl.col("passed") / size, task.str.len_bytes(), task]
    worst = tasks.bottom_k(_MOST_TASKS, by=order).sort(order)
    trials = (
        sample.of_tasks(sample.task_ids.is_in(worst["task_id"].implode()).to_numpy())
        .select(task_id="task_id", run_id="run_id", trial="trial", start="start_time", state=STATE)
        .sort("trial", "start", "run_id", nulls_last=True)
        .group_by("task_id")
        .agg(trials=pl.struct("run_id", "state").head(_MOST_TRIALS))
    )
    return {"count": len(tasks), "worst": worst.join(trials, on="task_id", maintain_order="left").to_dicts()}


def _slices(sample: Sample) -> list[Json]:
    """Those furthest above the release's failure rate for their size, in order of their own rate."""
    size, share = pl.col("runs").cast(pl.Float64), sample.sum(_FAILED) / max(len(sample), 1)
    slices = counted_slices(sample, SLICED_BY).filter(size < len(sample))
    worst = slices.sort((size * share - pl.col("failed")) / size.sqrt(), "by", "value").head(_MOST_SLICES)
    return worst.sort(-(pl.col("failed") / size), -size, "by", "value").to_dicts()


def _bins(sample: Sample, number: Metric) -> list[Json]:
    """Each holds `low` and up to, but without, `high`. The last has no `high`, and takes the long tail."""
    values = sample.numbers_of(number)
    known = ~np.isnan(values)
    if not known.any():
        return []
    values, failed = values[known], sample.truths(_FAILED)[known] == TRUE
    least, most = float(values.min()), float(np.percentile(values, 99, method="inverted_cdf"))
    width = _round_width((most - least) / _BINS or abs(most) / _BINS or 1)
    width = max(width, 1) if (values % 1 == 0).all() else width
    first = math.floor(least / width)
    lows = [float(f"{step * width:.12g}") for step in range(first, math.floor(most / width) + 1)]
    lows[0] = min(lows[0], least)
    places = np.searchsorted(lows, values, "right") - 1
    counts, failures = (np.bincount(each, minlength=len(lows)) for each in (places, places[failed]))
    return [
        {"low": low, "high": high, "runs": int(count), "failed": int(failed)}
        for low, high, count, failed in zip(lows, [*lows[1:], None], counts, failures, strict=True)
    ]


def _round_width(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least * (1 - 1e-9))
