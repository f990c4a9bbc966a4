"""Small seeded runs of the simulations in benchmarks/.

Telling 5% from 10% takes many hundreds of trials. The guarantee holds at any error rate, so whole canaries are
simulated at a high one, where a few dozen trials show a doubling, and the bare tests at the defaults.
"""

import numpy as np
import pytest

from benchmarks import canaries, simulation
from spangate.stats import sequential

ERROR_RATE, TRIALS = 0.3, 45
WRONG = canaries.SHARES | canaries.UNEVEN


@pytest.mark.parametrize("case", WRONG)
def test_wrong_decisions_are_no_more_common_than_the_contract_allows(case, monkeypatch):
    """At twice the allowed rate, a case would pass less than once in 10,000."""
    # Only the decision under test is made easier, so that the other does not end a canary first.
    rates = {"false_abort_rate" if case.startswith("aborted") else "false_promote_rate": ERROR_RATE}
    for setting in vars(simulation).values():
        if isinstance(setting, simulation.Setting):
            monkeypatch.setattr(setting, "policy", setting.policy.model_copy(update=rates))
    chance = np.random.default_rng(1)
    assert np.mean([WRONG[case](chance, 1000) for _ in range(TRIALS)]) <= ERROR_RATE


@pytest.mark.parametrize(("test", "error_rate"), [(sequential.above_limit, 0.05), (sequential.below_limit, 0.025)])
def test_the_default_error_rates_hold_at_the_limit(test, error_rate):
    """The bound is tight enough that a test run at twice the rate breaks it."""
    peaks = np.array([test(bad, 0.05).max() for bad in np.random.default_rng(1).random((2000, 1500)) < 0.05])
    assert np.mean(peaks >= -np.log(error_rate)) <= error_rate < np.mean(peaks >= -np.log(2 * error_rate))


@pytest.mark.parametrize(
    ("trial", "most"), [(simulation.runs_to_catch_10_percent, 190), (simulation.runs_to_catch_a_late_jump, 150)]
)
def test_regressions_are_caught_soon(trial, most):
    chance = np.random.default_rng(1)
    assert 0 < np.median([trial(chance) for _ in range(150)]) <= most


def test_a_percentile_that_ties_with_its_baseline_is_promoted():
    chance = np.random.default_rng(1)
    assert all(simulation.tied_percentile_is_promoted(chance) for _ in range(10))


def test_a_fair_split_of_uneven_users_is_not_doubted():
    chance = np.random.default_rng(1)
    assert not any(simulation.fair_split_is_doubted(chance, 2000) for _ in range(10))
