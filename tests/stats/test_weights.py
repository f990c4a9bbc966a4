from itertools import product

import numpy as np
import pytest

from spangate.stats import bounds
from spangate.stats.percentiles import percentile, weighted_percentile
from spangate.stats.search import first
from spangate.stats.weights import TaskRuns


def test_a_runs_weight_is_its_mean_over_every_thinning():
    tasks, probabilities = np.array([0, 0, 0, 1, 1, 2, 3, 0]), np.array([1, 0.1, 0.5, 1, 1, 0.2, 0.1, 0.3])
    survival, slow = 0.1 / probabilities, np.zeros(8)
    for kept in map(np.array, product([0, 1], repeat=8)):
        chance = np.prod(np.where(kept, survival, 1 - survival))
        slow += chance * kept / np.maximum(np.bincount(tasks, kept), 1)[tasks]
    assert TaskRuns.of(tasks, probabilities).weights == pytest.approx(slow)


@pytest.mark.parametrize("trials", [1, 4, 10, 200])
@pytest.mark.parametrize("alike", [True, False])
def test_tail_sampling_leaves_the_mean_over_tasks_unbiased(trials, alike):
    chance, tasks = np.random.default_rng(trials), 200_000 // trials
    failed = np.repeat(np.arange(tasks) % 10 == 0, trials) if alike else chance.random(tasks * trials) < 0.1
    probabilities = np.where(failed, 1, 0.1)
    kept = np.flatnonzero(chance.random(len(failed)) < probabilities)
    runs = TaskRuns.of(np.unique(kept // trials, return_inverse=True)[1], probabilities[kept])
    assert runs.mean(failed[kept], failed[kept]).least == pytest.approx(0.1, abs=0.004)


@pytest.mark.parametrize("tasks", [5, 600])
def test_a_weighted_bound_is_the_quantile_of_weighted_dirichlet_means(tasks):
    chance = np.random.default_rng(tasks)
    rates, weights = chance.random(tasks), chance.uniform(0.05, 1, tasks)
    draws = chance.standard_exponential((2_400_000 // tasks, tasks + 1)) * np.append(weights, 1)
    means = draws @ np.append(rates, 0) / draws.sum(axis=1)
    rows = tuple((rate, 1, weight) for rate, weight in zip(rates, weights, strict=True))
    bound = bounds.lower_bound(rows)
    assert bound == pytest.approx(np.quantile(means, 0.05), abs=0.002)
    assert [bounds.clears(rows, bound + step) for step in (-1e-6, 1e-6)] == [True, False]


def test_whole_weights_are_copies_of_a_value():
    chance = np.random.default_rng(0)
    for percent in [*chance.integers(1, 100, 60), 100]:
        values = np.where(chance.random(10) < 0.2, np.nan, chance.random(10))
        copies = np.repeat(values, weights := chance.integers(1, 4, 10))
        slow = percentile(copies[~np.isnan(copies)], int(np.isnan(copies).sum()), percent)
        found = weighted_percentile(values, weights / 7, percent)
        assert (found.value, found.least, found.most) == (slow.value, slow.least, slow.most)


def test_first():
    found = [first(lambda n, start=start: n >= start, 3, 20) for start in range(23)]
    assert found == [3, 3, 3, *range(3, 21), None, None]
