"""Seeded simulations of wrong verdicts. Each has the trials to tell a rate of 5% from one of 10%."""

from collections import Counter

import numpy as np
import pytest
from scipy import stats

from benchmarks import gate_simulation as simulated

TRIALS, FEWER_TRIALS = 1000, 500


def most_errors(trials):
    """A true 5% stays within this 99 times in 100."""
    return stats.binom.ppf(0.99, trials, 0.05)


def verdicts(trial, trials, **keys):
    chance = np.random.default_rng(11)
    return Counter(trial(chance, **keys) for _ in range(trials))


def test_the_threshold_catches_a_doubled_rate():
    assert stats.binom.sf(most_errors(FEWER_TRIALS), FEWER_TRIALS, 0.10) > 0.97


@pytest.mark.parametrize(
    ("trial", "keys", "error"),
    [
        (simulated.against_baseline, {"tasks": 50, "rate": 0.8, "baseline_rate": 0.8}, "fail"),
        (simulated.against_baseline, {"tasks": 200, "rate": 0.7, "baseline_rate": 0.8}, "pass"),
        (simulated.following_advice, {"tasks": 50, "rate": 0.95}, "pass"),
        (simulated.following_advice, {"tasks": 59, "rate": 0.95}, "pass"),
        (simulated.percentile, {"tasks": 59, "over": 0.05}, "pass"),
        (simulated.percentile_against_baseline, {"tasks": 60, "slower": 1.2}, "pass"),
        (simulated.percentile_against_baseline, {"tasks": 50, "slower": 1, "margin": "0%"}, "fail"),
        (simulated.one_task_repeated, {"rate": 1, "repeated_rate": 0.5, "repeats": 40}, "fail"),
        (simulated.one_task_repeated, {"rate": 0.95, "repeated_rate": 1, "repeats": 400}, "pass"),
        (simulated.sampled, {"rate": 0.98, "successes_kept": 0.1, "failures_kept": 1}, "fail"),
        (simulated.sampled, {"rate": 0.95, "successes_kept": 0.1, "failures_kept": 1}, "pass"),
        (simulated.sampled, {"rate": 0.95, "successes_kept": 1, "failures_kept": 0.1, "tasks": 1000}, "pass"),
    ],
)
def test_a_wrong_verdict_comes_at_most_5_percent_of_the_time(trial, keys, error):
    trials = FEWER_TRIALS if trial in (simulated.percentile_against_baseline, simulated.sampled) else TRIALS
    assert verdicts(trial, trials, **keys)[error] <= most_errors(trials)


@pytest.mark.parametrize(
    ("trial", "keys", "right"),
    [
        (simulated.against_baseline, {"tasks": 100, "rate": 0.98, "baseline_rate": 0.98}, "pass"),
        (simulated.against_baseline, {"tasks": 50, "rate": 0.5, "baseline_rate": 0.8}, "fail"),
        (simulated.following_advice, {"tasks": 50, "rate": 0.99}, "pass"),
        (simulated.percentile, {"tasks": 124, "over": 0.01}, "pass"),
        (simulated.percentile_against_baseline, {"tasks": 200, "slower": 1}, "pass"),
        (simulated.percentile_against_baseline, {"tasks": 100, "slower": 1.5}, "fail"),
        (simulated.sampled, {"rate": 0.98, "successes_kept": 0.1, "failures_kept": 1}, "pass"),
    ],
)
def test_a_clear_case_mostly_gets_the_right_verdict(trial, keys, right):
    assert verdicts(trial, 40, **keys)[right] >= 30


def test_ten_sound_slices_rarely_fail():
    """Exact, from the two counts at which the gate fails: one slice's, and the whole release's."""
    assert [simulated.verdict_on_slices(20, (hits, *[20] * 9)) for hits in (14, 13)] == ["inconclusive", "fail"]
    assert [simulated.verdict_on_slices(20, (hits, *[18] * 9)) for hits in (18, 17)] == ["inconclusive", "fail"]
    one_slice_at_the_limit, whole = stats.binom.cdf(13, 20, 0.9), stats.binom.cdf(179, 200, 0.95)
    assert 10 * one_slice_at_the_limit + whole <= 0.05
