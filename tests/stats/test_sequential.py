from itertools import product
from math import comb, prod

import numpy as np
import pytest

from spangate.stats import sequential


def test_the_evidence_is_the_mixture_over_odds_ratios_and_start_times():
    bad, limit = np.random.default_rng(0).random(130) < 0.1, 0.05

    def ratio(observed, odds):
        rate = odds * limit / (1 - limit + odds * limit)
        return prod(rate / limit if each else (1 - rate) / (1 - limit) for each in observed)

    for n in (1, 50, 51, 130):
        starts = {0: 0.8} | {50 * j: 0.2 / (j * (j + 1)) for j in (1, 2) if 50 * j < n}
        slow = np.mean([sum(w * ratio(bad[s:n], odds) for s, w in starts.items()) for odds in sequential.ODDS_RATIOS])
        assert np.exp(sequential.above_limit(bad, limit)[n - 1]) == pytest.approx(slow)
        mirrored = np.mean([ratio(bad[:n], 1 / odds) for odds in sequential.ODDS_RATIOS])
        assert np.exp(sequential.below_limit(bad, limit)[n - 1]) == pytest.approx(mirrored)


@pytest.mark.parametrize(("runs", "others"), [(1, 1), (1, 9), (4, 1)])
@pytest.mark.parametrize(("rate", "margin"), [(0.05, 0), (0, 0.02), (0.6, 0.1)])
def test_a_block_is_a_fair_bet_when_the_canary_is_exactly_at_its_margin(runs, others, rate, margin):
    def chance(bad, size, p):
        return comb(size, bad) * p**bad * (1 - p) ** (size - bad)

    for test, stake in ((sequential.above_margin, 0.8), (sequential.below_margin, 1)):
        expected = sum(
            chance(a, runs, rate + margin)
            * chance(b, others, rate)
            * np.exp(test(np.array([[runs, a, others, b]]), margin)[0])
            for a, b in product(range(runs + 1), range(others + 1))
        )
        assert expected == pytest.approx(stake)


def test_blocks_are_the_shortest_stretches_with_both_releases():
    is_canary = np.array([each == "c" for each in "bbccbcccbb"])
    ends = sequential.blocks(is_canary)
    assert ends.tolist() == [3, 5, 9]
    assert sequential.tally(np.arange(10) % 2 == 0, is_canary, ends).tolist() == [
        [1, 1, 2, 1],
        [1, 0, 1, 1],
        [3, 1, 1, 1],
    ]


def test_the_shares_of_all_slices_stay_within_the_whole():
    assert 0.99 < sum(map(sequential.slice_share, range(10_000))) < 1
