import pytest

from benchmarks.judged_gates import verdicts
from spangate.contract.judges import Bar
from spangate.gate.judged import Calibration, judge_verdicts
from spangate.gate.limits import Limit
from spangate.stats.agreement import Agreement
from spangate.stats.rates import Rate, Tally


def rate(hits, of, unknown=0):
    tallies = (Tally(1, 0, 1, hits), Tally(0, 1, 1, unknown), Tally(0, 0, 1, of - hits - unknown))
    return Rate(tuple(tally for tally in tallies if tally.tasks))


def test_a_flawless_release_passes_under_a_judge_that_errs():
    found = verdicts(1.0, 0.9, 0.9, tasks=300, labels=200, trials=100, seed=1)
    assert (found["pass"] > 80, found["fail"]) == (True, 0)


def test_a_release_at_the_limit_seldom_passes():
    assert verdicts(0.9, 0.9, 0.9, tasks=300, labels=200, trials=1000, seed=2)["pass"] <= 50


@pytest.mark.parametrize(
    ("positives", "unprompted", "verdict"),
    [
        (rate(180, 200), None, "pass"),
        (rate(180, 200, unknown=20), None, "inconclusive"),
        (rate(180, 200), rate(180, 180), "inconclusive"),
    ],
    ids=["errors", "missing verdicts", "errors that were looked for"],
)
def test_only_errors_found_at_random_are_credited_to_the_release(positives, unprompted, verdict):
    negatives = rate(180, 200)
    calibration = Calibration(Bar(), Agreement(positives, negatives), unprompted and Agreement(unprompted, negatives))
    assert judge_verdicts(rate(270, 300), Limit("min", 0.9), "bound", calibration).verdict == verdict


@pytest.mark.parametrize(("found", "verdict"), [(40, "pass"), (48, "inconclusive"), (51, "fail")])
def test_a_maximum_allows_for_the_claims_that_a_judge_misses(found, verdict):
    calibration = Calibration(Bar(), Agreement(rate(180, 200), rate(180, 200)))
    assert judge_verdicts(rate(found, 1000), Limit("max", 0.05), "point", calibration).verdict == verdict
