import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from spangate.contract.judges import Bar
from spangate.gate.judged import Calibration, judge_verdicts
from spangate.gate.limits import Limit
from spangate.stats.agreement import Agreement, Case
from spangate.stats.rates import Rate, Tally


def agreement(tp=0, fn=0, tn=0, fp=0, unjudged=0):
    pairs = [(True, True)] * tp + [(True, False)] * fn + [(False, False)] * tn + [(False, True)] * fp
    return Agreement.of(Case(n, *pair) for n, pair in enumerate(pairs + [(False, None)] * unjudged))


def decide(passed, runs, agreed, minimum=0.9, basis="bound"):
    rate = Rate(tuple(t for t in (Tally(1, 0, 1, passed), Tally(0, 0, 1, runs - passed)) if t.tasks))
    return judge_verdicts(rate, Limit("min", minimum), basis, Calibration(Bar(), agreed)).verdict


@given(st.lists(st.tuples(st.booleans(), st.none() | st.booleans()), max_size=30))
def test_kappa_is_agreement_beyond_chance(pairs):
    both = [pair for pair in pairs if pair[1] is not None]
    observed = sum(label == verdict for label, verdict in both) / max(len(both), 1)
    chance = sum(label == verdict for label, _ in both for _, verdict in both) / len(both) ** 2 if both else 1
    found = Agreement.of(Case(n, *pair) for n, pair in enumerate(pairs)).kappa
    assert found == (None if chance == 1 else pytest.approx((observed - chance) / (1 - chance)))


def test_a_run_without_a_verdict_counts_against_the_lower_bound():
    rate = agreement(tn=18, fp=1, unjudged=1).true_negatives
    assert (rate.count, rate.of, rate.unknown) == (18, 20, 1)
    assert rate.lower == pytest.approx(stats.beta.ppf(0.05, 18, 3), abs=1e-6)


def test_repeats_of_a_task_prove_no_more_than_one():
    repeated = Agreement.of(Case(n % 2, True, True) for n in range(100))
    assert repeated.true_positives.lower == agreement(tp=2).true_positives.lower


@pytest.mark.parametrize(
    ("counts", "words"),
    [
        ({"tp": 500}, "0 runs labelled as failing"),
        ({"tp": 19, "tn": 50}, "19 runs labelled as passing"),
        ({"tp": 50, "tn": 18, "fp": 2}, "true negative rate (18 of 20) has a 95% lower bound of 71.7%"),
        ({"tp": 50, "tn": 20, "unjudged": 5}, "5 without a verdict"),
    ],
)
def test_a_judge_below_the_bar_neither_passes_nor_fails_a_release(counts, words):
    (shortfall,) = Calibration(Bar(), agreement(**counts)).shortfalls()
    assert words in shortfall
    assert {decide(passed, 1000, agreement(**counts)) for passed in (0, 1000)} == {"inconclusive"}


def test_the_limit_allows_for_the_judges_errors_on_both_sides():
    # Both bounds are 86.1%, so 90% becomes 77.5% to fail and 91.4% to pass.
    found = [decide(passed, 1000, agreement(tp=20, tn=20), basis="point") for passed in (774, 775, 913, 914)]
    assert found == ["fail", "inconclusive", "inconclusive", "pass"]


@pytest.mark.parametrize(("truth", "tpr", "tnr", "wrong"), [(0.89, 1, 0.88, "pass"), (0.91, 0.9, 1, "fail")])
def test_an_imperfect_judge_seldom_causes_a_wrong_decision(truth, tpr, tnr, wrong):
    """Taken at its word, each judge would put the release on the wrong side of 90%."""
    chance, seen, runs = random.Random(3), truth * tpr + (1 - truth) * (1 - tnr), 100_000
    assert (seen >= 0.9) == (wrong == "pass")
    verdicts = []
    for _ in range(200):
        tp, tn = (sum(chance.random() < rate for _ in range(200)) for rate in (tpr, tnr))
        verdicts.append(decide(round(seen * runs), runs, agreement(tp, 200 - tp, tn, 200 - tn)))
    assert verdicts.count(wrong) <= 10
