"""Runs count by the chance that sampling kept them."""

import pytest

from spangate.contract import metrics
from tests.support.pipeline import contract, gate, ingest, report, score
from tests.support.samples import OUTCOME, judged, sample
from tests.support.spans import Trace

VERIFIED = {"metric": "verified_completion", "min": 0.95}
P95 = {"metric": "duration_p95", "max": 8}
GAP = {"metric": "false_success_gap", "max": 0.05}


def kept(good, bad, good_chance, bad_chance, tasks=None):
    return sample(
        tasks,
        verified=[True] * good + [False] * bad,
        claimed=[True] * (good + bad),
        false_success=[False] * good + [True] * bad,
        duration_s=[1] * good + [9] * bad,
        sample_probability=[good_chance] * good + [bad_chance] * bad,
    )


@pytest.mark.parametrize("limit", [VERIFIED, P95, GAP])
@pytest.mark.parametrize("named", [True, False])
def test_keeping_failures_more_or_less_often_changes_no_verdict(limit, named):
    assert judged(limit, kept(200, 30, 0.1, None, None if named else [None] * 230)).decision == "pass"
    assert judged(limit, kept(200, 2, None, 0.1, None if named else [None] * 202)).decision == "fail"


@pytest.mark.parametrize("limit", [VERIFIED, P95, GAP, VERIFIED | {"metric": "pass_hat_2"}])
def test_one_probability_for_all_changes_nothing(limit):
    tasks = [n % 70 for n in range(151)]
    assert judged(limit, kept(150, 1, 0.1, 0.1, tasks)) == judged(limit, kept(150, 1, None, None, tasks))


def test_counts_stay_true_counts():
    runs = kept(98, 20, 0.1, None)
    rate = runs.rate(metrics.HEADLINE["verified_completion"])
    assert (rate.count, rate.of, rate.rate, rate.opposite.rate) == (98, 118, 0.98, 0.02)
    assert 0.94 < rate.lower < 0.98 < rate.upper < 1
    found = runs.percentile(metrics.percentile(metrics.BUDGETS["duration"], 95))
    assert (found.value, found.of) == (1, 118)
    assert "98 of 118 runs (98% allowing for sampling)" in judged(VERIFIED, runs).reason


def test_a_heavy_run_is_no_more_evidence_than_one_run():
    assert judged(VERIFIED, kept(5, 1, 0.001, None)).decision == "inconclusive"


def test_one_light_run_breaks_a_limit_of_zero():
    assert judged({"metric": "false_success", "max": 0}, kept(100, 1, 1e-15, None)).decision == "fail"


def test_a_comparison_allows_for_the_sampling_of_each_side():
    limit = {"metric": "verified_completion", "worse_than_baseline": {"margin": 0.05}}
    assert judged(limit, kept(200, 30, 0.1, None), kept(230, 0, None, None)).decision == "pass"
    assert judged(limit, kept(200, 30, None, None), kept(230, 0, None, None)).decision == "fail"


def test_uneven_sampling_hides_how_trials_go_together():
    runs = kept(200, 30, 0.1, None, [n // 2 for n in range(230)])
    assert judged(VERIFIED | {"metric": "pass_hat_2"}, runs).decision == "inconclusive"
    assert judged({"metric": "pass_hat_2", "min": 1}, runs).decision == "fail"


def test_the_probability_comes_from_trace_state(store):
    requests = [Trace(f"r{n}").finished() for n in range(12)]
    for request in requests[:10]:
        for span in request.resource_spans[0].scope_spans[0].spans:
            span.trace_state = "ot=th:c"
    ingest(store, *requests)
    report(store, *({"run_id": f"r{n}", "passed": n < 10} for n in range(12)))
    rules = contract(outcome=OUTCOME, gates=[VERIFIED | {"id": "outcome", "basis": "point"}])
    reason = next(each for each in gate(store, rules)["gates"] if each["id"] == "outcome")
    assert (reason["decision"], reason["value"]) == ("pass", pytest.approx(40 / 42))
    shown = score(store, rules)["releases"]["v1"]["verified_completion"]
    assert (shown["count"], shown["of"], shown["rate"]) == (10, 12, pytest.approx(40 / 42))
