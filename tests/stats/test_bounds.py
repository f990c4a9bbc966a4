from collections import Counter
from functools import cache
from itertools import combinations

import numpy as np
import pytest
from scipy import stats

from spangate.stats import bounds
from spangate.stats.percentiles import percentile
from spangate.stats.rates import Rate, Tally


@pytest.mark.parametrize(
    ("hits", "runs"),
    [(1, 1), (1, 2), (2, 2), (1, 500), (59, 59), (194, 200), (999_000, 10**6), (10**8, 10**8)],
)
def test_one_run_a_task_is_clopper_pearson(hits, runs):
    tasks = {1.0: hits, 0.0: runs - hits}
    assert bounds.lower_bound(tasks) == pytest.approx(stats.beta.ppf(0.05, hits, runs - hits + 1), abs=1e-7)
    upper = stats.beta.ppf(0.95, hits + 1, runs - hits) if hits < runs else 1
    assert bounds.upper_bound(tasks) == pytest.approx(upper, abs=1e-7)


@pytest.mark.parametrize("tasks", [1, 3, 20, 50])
def test_the_bound_is_the_quantile_of_dirichlet_means(tasks):
    chance = np.random.default_rng(tasks)
    rates = chance.integers(1, 5, tasks) / 4
    means = chance.dirichlet(np.ones(tasks + 1), 200_000) @ np.append(rates, 0)
    assert bounds.lower_bound(Counter(rates)) == pytest.approx(np.quantile(means, 0.05), abs=0.003)


@pytest.mark.parametrize(("tasks", "trials", "rate"), [(50, 4, 0.93), (50, 4, 0.97), (20, 10, 0.9), (10, 20, 0.9)])
@pytest.mark.parametrize("correlation", [0.3, 0.8])
def test_the_bound_misses_at_most_5_percent_of_the_time(tasks, trials, rate, correlation):
    chance, strength = np.random.default_rng(1), 1 / correlation - 1
    hits = chance.binomial(trials, chance.beta(rate * strength, (1 - rate) * strength, (300, tasks)))
    lower = cache(lambda counts: Rate(tuple(Tally(hit, 0, trials, n) for hit, n in counts)).lower)
    misses = [lower(tuple(sorted(Counter(row.tolist()).items()))) > rate for row in hits]
    assert np.mean(misses) <= 0.05


def test_tasks_needed():
    assert [bounds.tasks_needed({1.0: 5}, minimum) for minimum in (0.95, 0.98)] == [59, 149]
    assert [bounds.flawless_tasks_needed(minimum) for minimum in (0.95, 0.98)] == [59, 149]
    assert bounds.tasks_needed({1.0: 19, 0.0: 1}, 0.95) is None


@pytest.mark.parametrize("k", [1, 2, 3])
def test_repeated_trials_agree_with_counting_every_subset(k):
    tasks = [[1, 1, 1, 0], [1, 0, 0, 0, 1], [1, 1], [0, 0, 0]]
    rate = Rate(tuple(Tally(sum(task), 0, len(task)) for task in tasks))
    for measured, fold in ((rate.pass_hat(k), all), (rate.pass_at(k), any)):
        slow = [np.mean([fold(subset) for subset in combinations(task, k)]) for task in tasks if len(task) >= k]
        assert measured == pytest.approx(np.mean(slow))


@pytest.mark.parametrize("size", [1, 2, 19, 20, 21, 200])
def test_percentiles_are_nearest_rank(size):
    values = np.random.default_rng(size).random(size)
    for percent in (50, 95):
        assert percentile(values, 0, percent).value == np.percentile(values, percent, method="inverted_cdf")
