"""Small seeded runs of the simulations in benchmarks/."""

import numpy as np
import pytest
from scipy import stats

from benchmarks import canaries, simulation


@pytest.mark.parametrize("case", canaries.SHARES)
def test_wrong_decisions_are_rare(case):
    chance, trials = np.random.default_rng(1), 60
    wrong = sum(canaries.SHARES[case](chance, 1500) for _ in range(trials))
    assert wrong <= stats.binom.ppf(0.99, trials, 0.05)


@pytest.mark.parametrize(
    ("trial", "most"), [(simulation.runs_to_catch_10_percent, 190), (simulation.runs_to_catch_a_late_jump, 150)]
)
def test_regressions_are_caught_soon(trial, most):
    chance = np.random.default_rng(1)
    assert 0 < np.median([trial(chance) for _ in range(150)]) <= most
