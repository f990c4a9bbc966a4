"""A red verdict needs evidence, as a green one does."""

import numpy as np
import pytest

from spangate.gate import percentile_limits, thresholds
from spangate.gate.baseline import implied_gates
from spangate.gate.limits import Limit
from spangate.stats.task_values import TaskValues
from spangate.stats.weights import TaskRuns
from tests.support.pipeline import contract, gate, ingest, report
from tests.support.samples import OUTCOME, judged, sample
from tests.support.spans import Trace, merged

VERIFIED = {"metric": "verified_completion", "min": 0.95}
P95 = {"metric": "duration_p95", "max": 8}
NO_SLOWER = {"metric": "duration_p95", "worse_than_baseline": {"margin": "20%"}}
ORDER = ["fail", "inconclusive", "pass"]


@pytest.mark.parametrize(
    ("tasks", "regressed", "gained", "verdict"),
    [
        (60, 0, 0, "pass"),
        (29, 0, 0, "pass"),
        (28, 0, 0, "inconclusive"),
        (1, 0, 0, "inconclusive"),
        (100, 3, 2, "pass"),
        (50, 4, 1, "inconclusive"),
        (50, 4, 0, "inconclusive"),
        (50, 5, 0, "fail"),
        (50, 12, 11, "inconclusive"),
        (1000, 20, 0, "pass"),
    ],
)
def test_the_implied_baseline_gate(tasks, regressed, gained, verdict):
    rules = contract(outcome=OUTCOME)
    (implied,) = implied_gates(rules, 0.05)
    release = sample(verified=[False] * regressed + [True] * (tasks - regressed))
    baseline = sample(verified=[True] * (tasks - gained) + [False] * gained)
    (reason,) = thresholds.judge(implied, rules.metric(implied.metric), release, baseline)
    assert reason.decision == verdict


def test_unknown_runs_never_confirm_a_regression():
    limit = {"metric": "verified_completion", "worse_than_baseline": {"margin": 0.05}}
    release, baseline = sample(verified=[False] * 4 + [None] * 20 + [True] * 26), sample(verified=[True] * 50)
    assert judged(limit, release, baseline).decision == "inconclusive"
    assert judged(limit | {"basis": "point"}, release, baseline).decision == "fail"


def test_a_much_repeated_task_counts_once(store):
    tasks = [f"t{n}" for n in range(80)] + ["flaky"] * 20
    ingest(store, merged(Trace(f"r{n}", attributes={"eval.task.id": t}).finished() for n, t in enumerate(tasks)))
    report(store, *({"run_id": f"r{n}", "passed": n < 90} for n in range(100)))
    (reason,) = gate(store, contract(outcome=OUTCOME, gates=[VERIFIED]))["gates"]
    assert (reason["decision"], reason["value"]) == ("pass", pytest.approx(80.5 / 81))
    assert "90 of 100 runs (99.38% with its 81 tasks weighing alike)" in reason["reason"]


@pytest.mark.parametrize("basis", ["bound", "point"])
def test_repeating_an_easy_task_hides_no_failures(basis):
    tasks = [*range(100), *[100] * 400]
    runs = sample(tasks, verified=[False] * 10 + [True] * 490, duration_s=[9.0] * 10 + [1.0] * 490)
    assert [judged(limit | {"basis": basis}, runs).decision for limit in (VERIFIED, P95)] == ["fail", "fail"]


def test_a_rate_exactly_at_its_limit_meets_it():
    runs = sample([n // 3 for n in range(60)], verified=[False, True, True] * 3 + [True] * 51)
    assert judged(VERIFIED | {"basis": "point"}, runs).decision == "pass"


def test_the_advice_allows_a_second_look_only_if_the_first_could_not_pass():
    early, late = (judged(VERIFIED, sample(verified=[False] + [True] * (n - 1))).reason for n in (50, 60))
    assert "needs 59 tasks" in early
    assert "gate once" in early
    assert "Give the next release" in late


@pytest.mark.parametrize("metric", ["verified_completion", "false_success"])
def test_the_advice_on_a_comparison_counts_unchanged_tasks(metric):
    runs = sample(verified=[True] * 9, false_success=[False] * 9)
    reason = judged({"metric": metric, "worse_than_baseline": {"margin": 0.05}}, runs, runs).reason
    assert "a release that changes nothing needs 59 tasks" in reason


@pytest.mark.parametrize(
    ("seconds", "keys", "verdict"),
    [
        ([1] * 20, {}, "inconclusive"),
        ([1] * 58, {}, "inconclusive"),
        ([8] * 59, {}, "pass"),
        ([1] * 58 + [None], {}, "inconclusive"),
        ([1] * 92 + [9], {}, "pass"),
        ([1] * 95 + [9] * 5, {}, "inconclusive"),
        ([1] * 94 + [9] * 6, {}, "fail"),
        ([1] * 94 + [None] * 6, {}, "inconclusive"),
        ([1, 1, 9], {}, "inconclusive"),
        ([9, 9, 9], {}, "fail"),
        ([1, 1, 9], {"basis": "point"}, "fail"),
        ([1], {"basis": "point"}, "pass"),
        ([1], {"metric": "duration_p100"}, "pass"),
        ([1] * 99 + [9], {"metric": "duration_p100"}, "fail"),
        ([1] * 5, {"metric": "duration_p50"}, "pass"),
        ([1] * 4, {"metric": "duration_p50"}, "inconclusive"),
        ([3] * 59, {"metric": "duration_p5", "max": None, "min": 3}, "pass"),
        ([1] * 4 + [3] * 96, {"metric": "duration_p5", "max": None, "min": 3}, "inconclusive"),
        ([1] * 5 + [3] * 95, {"metric": "duration_p5", "max": None, "min": 3}, "fail"),
    ],
)
def test_a_percentile_needs_a_bound(seconds, keys, verdict):
    assert judged(P95 | keys, sample(duration_s=seconds)).decision == verdict


def test_repeats_do_not_bound_a_percentile():
    reason = judged(P95, sample([n % 10 for n in range(200)], duration_s=[1] * 200))
    assert (reason.decision, reason.bound) == ("inconclusive", None)
    assert "needs 59 tasks" in reason.reason


def test_the_bound_on_a_percentile_is_an_order_statistic():
    """Of 124 values, at most 2 are above the true p95 less than 5% of the time, and 3 would be too many."""
    reason = judged(P95 | {"max": 200}, sample(duration_s=list(range(1, 125))))
    assert (reason.value, reason.bound) == (118, 122)


@pytest.mark.parametrize(
    ("tasks", "factor", "verdict"),
    [(60, 1, "pass"), (60, 1.2, "pass"), (58, 1, "inconclusive"), (60, 1.21, "inconclusive"), (20, 50, "fail")],
)
def test_a_percentile_is_paired_with_its_baselines(tasks, factor, verdict):
    """The tasks differ far more than the margin, so only pairing can pass an equal release."""
    before = np.geomspace(1, 100, tasks)
    release = sample(duration_s=before * factor - 1e-9)
    assert judged(NO_SLOWER, release, sample(duration_s=before)).decision == verdict


def test_a_few_slow_or_missing_runs_keep_a_percentile_from_passing_its_baseline():
    baseline = sample(duration_s=[1] * 70)
    for odd in (10, None):
        assert judged(NO_SLOWER, sample(duration_s=[1] * 69 + [odd]), baseline).decision == "inconclusive"


@pytest.mark.parametrize(
    ("failures", "size", "verdicts"),
    [
        ([3, 0, 0], 20, ["inconclusive"] * 3),
        ([10, 0, 0, 0, 0, 0], 20, ["fail"] + ["inconclusive"] * 5),
        ([3, 3, 2], 20, ["fail", "fail", "inconclusive"]),
        ([3], 20, ["fail"]),
        ([0, 0, 4], 30, ["pass", "pass", "inconclusive"]),
    ],
)
def test_a_slice_fails_on_a_test_or_with_the_whole_release(failures, size, verdicts):
    verified = [n >= failed for failed in failures for n in range(size)]
    runs = sample(verified=verified, cohort=[str(n // size) for n in range(len(verified))])
    rules = contract(outcome=OUTCOME, gates=[VERIFIED | {"min": 0.9, "by": "cohort"}])
    reasons = thresholds.judge(rules.gates[0], rules.metric("verified_completion"), runs, None)
    assert [reason.decision for reason in reasons] == verdicts


def test_a_faster_run_never_worsens_a_percentiles_verdict():
    chance, limit, seen = np.random.default_rng(5), Limit("max", 8, "seconds"), set()
    for _ in range(40):
        tasks = np.repeat(np.arange(size := chance.choice([5, 30, 120])), chance.integers(1, 4, size))
        runs = TaskRuns.of(tasks, chance.choice([0.8, 1], len(tasks)))
        slow = chance.exponential(chance.choice([1.5, 2.5, 4]), len(tasks))
        faster = np.where(chance.random(len(tasks)) < 0.3, slow / 2, slow)
        baseline = TaskValues(runs, slow * chance.uniform(0.7, 1.1))
        for decide in (
            lambda values: percentile_limits.against_limit(values, 95, limit, "bound"),
            lambda values, baseline=baseline: percentile_limits.against_baseline(
                values, baseline, 95, lambda theirs: Limit("max", theirs * 1.2), "bound"
            )[1],
        ):
            before, after = (ORDER.index(decide(TaskValues(runs, each)).verdict) for each in (slow, faster))
            assert after >= before
            seen.add(before)
    assert seen == {0, 1, 2}
