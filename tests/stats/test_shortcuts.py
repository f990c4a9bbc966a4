"""Each fast search or count gives what its plain definition gives."""

from bisect import bisect_left
from collections import Counter

import numpy as np
import pytest

from spangate.stats import bounds, task_values
from spangate.stats.distinct import distinct_rows
from spangate.stats.search import first_near
from spangate.stats.task_values import TaskValues, resampled
from spangate.stats.weights import TaskRuns


def some_values(chance, tasks):
    numbers = np.concatenate([np.arange(tasks), chance.integers(tasks, size=chance.integers(3 * tasks))])
    values = chance.lognormal(size=len(numbers)).round(chance.integers(4))
    values[chance.random(len(values)) < chance.choice([0, 0.01, 0.3])] = np.nan
    probabilities = chance.choice([1, 0.1], len(values)) if chance.random() < 0.3 else None
    return TaskValues(TaskRuns.of(numbers, probabilities), values)


@pytest.mark.parametrize("seed", range(30))
def test_a_bound_is_the_one_that_halving_finds(seed):
    chance = np.random.default_rng(seed)
    rates = chance.choice([0, 0.25, 0.5, 0.9, 1], chance.integers(1, 5), replace=False)
    tasks = {rate: int(10 ** chance.uniform(0, 6)) for rate in rates.tolist()}
    table, low, high = bounds._table(tasks), 0.0, 1.0
    while high - low > 1e-10:
        middle = (low + high) / 2
        low, high = (middle, high) if bounds._chance_below(middle, table) < bounds.ALPHA else (low, middle)
    assert bounds.lower_bound(tasks) == round(low, 9)


def test_a_search_finds_the_first_from_any_guess():
    for answer in range(13):
        found = {first_near(answer.__le__, guess, 11) for guess in range(12)}
        assert found == {answer if answer <= 11 else None}


@pytest.mark.parametrize("seed", range(20))
def test_a_percentiles_bound_is_the_tightest_limit_that_is_shown(seed):
    chance = np.random.default_rng(seed)
    values, side = some_values(chance, chance.choice([3, 80, 2000])), chance.choice(["min", "max"])
    share = chance.choice([0.05, 0.5, 0.95])
    limits = np.unique(values.values[~np.isnan(values.values)])[:: -1 if side == "min" else 1]
    place = bisect_left(limits, True, key=lambda limit: values.share_within(side, limit).proves(share, above=True))
    assert values.bound(side, share) == (limits[place] if place < len(limits) else None)


@pytest.mark.parametrize("seed", range(12))
def test_resampling_near_the_percentile_equals_resampling_every_run(seed, monkeypatch):
    monkeypatch.setattr(task_values, "_WINDOW", [5, 1][seed % 2])
    chance = np.random.default_rng(seed)
    tasks, side, percent = chance.choice([1, 20, 200]), chance.choice(["min", "max"]), chance.choice([5, 50, 95, 99])
    release, baseline = some_values(chance, tasks), some_values(chance, tasks)
    draws = np.random.default_rng(0).standard_exponential((1000, tasks + 1))

    def plain(own, other, missing):
        values = np.where(np.isnan(own.values), missing, own.values)
        values = np.append(values, values.max() if side == "max" else values.min())
        weights = np.append(own.runs.weights * other.runs.task_weights[own.runs.tasks], 1)
        order = np.argsort(values)
        below = np.cumsum((draws[:, np.append(own.runs.tasks, tasks)] * weights)[:, order], axis=1)
        return values[order][np.argmax(below >= below[:, -1:] * percent / 100, axis=1)].tolist()

    against = np.inf if side == "max" else -np.inf
    found = [each.tolist() for each in resampled(release, baseline, percent, side)]
    assert found == [plain(release, baseline, against), plain(baseline, release, -against)]


@pytest.mark.parametrize("size", [0, 5, 1000])
def test_distinct_rows_are_counted_in_order(size):
    chance = np.random.default_rng(size)
    columns = [chance.integers(3, size=size), np.ones(size), chance.random(size).round(1)]
    rows = Counter(zip(*columns, strict=True))
    assert distinct_rows(columns) == [(*row, count) for row, count in sorted(rows.items())]
