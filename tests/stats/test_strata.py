import itertools

import numpy as np
import pytest

from spangate.stats import strata
from spangate.stats.strata import Strata, discoveries


def by_every_assignment(groups, second, has):
    """Twice the smaller tail, over every way to deal each stratum's observations to the sides."""
    ways = [
        [sum(dealt) for dealt in itertools.combinations(has[groups == group], second[groups == group].sum())]
        for group in np.unique(groups)
    ]
    counts = np.array([sum(each) for each in itertools.product(*ways)])

    def p(found):
        return min(2 * min((counts >= found).mean(), (counts <= found).mean()), 1)

    return p((has & second).sum()), min(p(counts.min()), p(counts.max()))


def test_it_agrees_with_dealing_out_every_assignment():
    chance, small = np.random.default_rng(1), 0
    for _ in range(150):
        groups, second = chance.integers(chance.integers(1, 6), size=13), chance.random(13) < 0.5
        has = chance.random(13) < np.where(second, 0.85, 0.2)
        (p, least), found = by_every_assignment(groups, second, has), Strata(groups, second).test(has)
        assert found.least_p == pytest.approx(least)
        assert found.p == pytest.approx(p) or (found.p == 1 and p > 0.05)
        small += p < 0.05
    assert small > 20


def test_many_pairs_give_the_sign_test():
    from scipy.stats import binomtest

    second = np.tile([False, True], 5000)
    has = second == np.repeat(np.arange(5000) < 2650, 2)
    found = Strata(np.repeat(np.arange(5000), 2), second).test(has)
    assert (found.excess, found.p) == (150, pytest.approx(binomtest(2650, 5000).pvalue))


def test_a_difference_between_strata_is_none_between_sides():
    groups = np.repeat([0, 1], 100)
    second = np.r_[np.arange(100) < 10, np.arange(100) < 90]
    assert Strata(groups, second).test(groups == 1).p == 1
    assert Strata(groups * 0, second).test(groups == 1).p < 1e-20


def test_tests_that_could_find_nothing_do_not_raise_the_bar():
    real, idle, able = strata.Tested(1, 0.01, 1e-9), strata.Tested(0, 1, 0.5), strata.Tested(0, 1, 1e-9)
    assert discoveries([*[idle] * 100, real], 0.05) == [100]
    assert discoveries([*[able] * 100, real], 0.05) == discoveries([], 0.05) == []
    assert discoveries([*[able] * 6, real, real], 0.05) == [6, 7]
