"""Simulated releases, decided by the gate's own functions. Each public function gives one trial's verdict."""

import re
from functools import cache, partial
from statistics import NormalDist

import numpy as np
import pyarrow as pa

from spangate.contract.model import Contract
from spangate.contract.thresholds import Gate
from spangate.gate import baseline, percentile_limits, thresholds
from spangate.gate.limits import Judgement, Limit, judge_rate, standing_of
from spangate.gate.release import overall
from spangate.scoring.sample import Sample
from spangate.stats.means import TaskMean
from spangate.stats.rates import Rate, Tally
from spangate.stats.task_values import TaskValues
from spangate.stats.weights import TaskRuns

Chance = np.random.Generator
_CONTRACT = Contract.model_validate({"contract": "simulated", "outcome": {"require": "goal_state"}})
_VERIFIED, _P95 = _CONTRACT.metric("verified_completion"), _CONTRACT.metric("duration_p95")
_AT_LEAST_95 = Limit("min", 0.95)
_IMPLIED = baseline.limit_of(baseline.implied_gates(_CONTRACT, 0.05)[0], _VERIFIED)
# The deviation of the logarithm of a run's duration, and the share of its variance that lies between tasks.
_SPREAD, _BETWEEN_TASKS = 0.3, 0.8


def against_baseline(chance: Chance, tasks: int, rate: float, baseline_rate: float) -> str:
    changes = (chance.random(tasks) < rate) * 1.0 - (chance.random(tasks) < baseline_rate)
    return standing_of(TaskMean.of(changes, changes, np.ones(tasks), -1), _IMPLIED, "bound").verdict


def following_advice(chance: Chance, tasks: int, rate: float, planned: int = 234) -> str:
    """Grows the set to a planned size if the gate says to choose one, and otherwise takes its answer as final."""
    hits = chance.binomial(tasks, rate)
    first = _judged(hits, tasks)
    if "gate once" not in first.sentence:
        return first.verdict
    return _judged(hits + chance.binomial(planned - tasks, rate), planned).verdict


def ignoring_advice(chance: Chance, tasks: int, rate: float, most: int = 5000) -> str:
    """Adds tasks, up to the size that the gate names, until it decides."""
    hits = chance.binomial(tasks, rate)
    while True:
        judged = _judged(hits, tasks)
        named = re.search(r"([\d,]+) tasks[.,]", judged.sentence)
        if judged.verdict != "inconclusive" or named is None or (size := int(named[1].replace(",", ""))) > most:
            return judged.verdict
        hits, tasks = hits + chance.binomial(size - tasks, rate), size


@cache
def _judged(hits: int, tasks: int) -> Judgement:
    return judge_rate(Rate((Tally(1, 0, 1, hits), Tally(0, 0, 1, tasks - hits))), _AT_LEAST_95, "bound")


def percentile(chance: Chance, tasks: int, over: float, trials: int = 1) -> str:
    """A share `over` of runs takes more than the limit."""
    limit = Limit("max", np.exp(_SPREAD * NormalDist().inv_cdf(1 - over)), "seconds")
    values = _durations(chance, chance.normal(size=tasks), trials)
    return percentile_limits.against_limit(values, 95, limit, "bound").verdict


def percentile_against_baseline(chance: Chance, tasks: int, slower: float, margin: str = "20%") -> str:
    gate = Gate.model_validate({"metric": _P95.name, "worse_than_baseline": {"margin": margin}})
    difficulty = chance.normal(size=tasks)
    release, before = (_durations(chance, difficulty, 1, factor) for factor in (slower, 1))
    limit_at = partial(baseline.percentile_limit, gate, _P95, 1)
    return percentile_limits.against_baseline(release, before, 95, limit_at, "bound")[1].verdict


def _durations(chance: Chance, difficulty: np.ndarray, trials: int, factor: float = 1) -> TaskValues:
    tasks = np.repeat(np.arange(len(difficulty)), trials)
    noise = np.sqrt(_BETWEEN_TASKS) * difficulty[tasks] + np.sqrt(1 - _BETWEEN_TASKS) * chance.normal(size=len(tasks))
    return TaskValues(TaskRuns.of(tasks), factor * np.exp(_SPREAD * noise))


def slices(chance: Chance, size: int, rate: float, worst_rate: float) -> str:
    """Ten slices against a minimum of 90%."""
    return verdict_on_slices(size, tuple(sorted(chance.binomial(size, [worst_rate, *[rate] * 9]).tolist())))


@cache
def verdict_on_slices(size: int, hits: tuple[int, ...]) -> str:
    total = size * len(hits)
    runs = {
        "run_id": np.arange(total),
        "task_id": np.arange(total),
        "verified": np.tile(np.arange(size), len(hits)) < np.repeat(hits, size),
        "eligible": np.ones(total, bool),
        "cohort": pa.array(np.repeat(np.arange(len(hits)), size).astype(str)),
        "labels": pa.nulls(total, pa.map_(pa.string(), pa.string())),
    }
    gate = Gate(metric=_VERIFIED.name, min=0.9, by=["cohort"])
    return overall([reason.decision for reason in thresholds.judge(gate, _VERIFIED, Sample.of(pa.table(runs)), None)])


def one_task_repeated(chance: Chance, rate: float, repeated_rate: float, repeats: int) -> str:
    """200 tasks are run once, and one more many times."""
    hits = chance.binomial(200, rate)
    tallies = (
        Tally(1, 0, 1, hits),
        Tally(0, 0, 1, 200 - hits),
        Tally(chance.binomial(repeats, repeated_rate), 0, repeats),
    )
    return standing_of(Rate(tallies).mean, _AT_LEAST_95, "bound").verdict


def sampled(
    chance: Chance, rate: float, successes_kept: float, failures_kept: float, tasks: int = 3000, trials: int = 1
) -> str:
    """A task's trials all end alike, so that sampling decides which tasks are seen at all."""
    verified = np.repeat(chance.random(tasks) < rate, trials)
    probabilities = np.where(verified, successes_kept, failures_kept)
    kept = np.flatnonzero(chance.random(len(verified)) < probabilities)
    runs = TaskRuns.of(np.unique(kept // trials, return_inverse=True)[1], probabilities[kept])
    return standing_of(runs.mean(verified[kept], verified[kept]), _AT_LEAST_95, "bound").verdict
