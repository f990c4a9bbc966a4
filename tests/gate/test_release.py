import random

import numpy as np
import pytest

from spangate.gate.limits import Limit, judge_percentile, judge_rate
from spangate.stats.percentiles import percentile
from spangate.stats.rates import Rate, Tally
from tests.support.pipeline import contract, gate, ingest, report
from tests.support.spans import SECOND, START, Trace

OUTCOME = {"require": ["goal_state"]}
NO_DELETES = {"id": "no-deletes", "severity": "blocker", "forbid_tools": "delete"}
VERIFIED = {"id": "outcome", "metric": "verified_completion", "min": 0.95}


def decide(store, release="v1", **keys):
    decided = gate(store, contract(outcome=OUTCOME, **keys), release)
    return decided["decision"], {each["id"]: each for each in decided["gates"]}


def fill(store, verified, runs=200, tasks=50, deletes=0):
    traces = [Trace(f"r{n}", attributes={"eval.task.id": f"t{n % tasks}"}) for n in range(runs)]
    for trace in traces[:deletes]:
        trace.tool("delete")
    ingest(store, *(trace.finished() for trace in traces))
    report(store, *({"run_id": f"r{n}", "passed": n < verified} for n in range(runs)))


@pytest.mark.parametrize(
    ("verified", "deletes", "by_bound", "by_point"),
    [(186, 0, "fail", "fail"), (194, 0, "inconclusive", "pass"), (194, 1, "fail", "fail")],
)
def test_200_runs_of_50_tasks_against_95_percent(store, verified, deletes, by_bound, by_point):
    fill(store, verified, deletes=deletes)
    assert decide(store, rules=[NO_DELETES], gates=[VERIFIED])[0] == by_bound
    assert decide(store, rules=[NO_DELETES], gates=[VERIFIED | {"basis": "point"}])[0] == by_point


def test_an_inconclusive_gate_says_how_many_more_tasks(store):
    fill(store, 200)
    assert "about 9 more tasks" in decide(store, gates=[VERIFIED])[1]["outcome"]["reason"]


def test_nothing_to_decide_by_is_never_a_pass(store):
    assert decide(store, gates=[VERIFIED])[0] == "inconclusive"
    fill(store, 60, runs=60, tasks=60)
    assert decide(store, gates=[VERIFIED])[0] == "pass"
    assert decide(store)[0] == "inconclusive"
    decision, gates = decide(store, "V1", rules=[NO_DELETES])
    assert decision == "inconclusive"
    assert "did you mean 'v1'?" in gates["runs"]["reason"]


def test_a_partial_run_leaves_a_blocker_undecided(store):
    fill(store, 5, runs=5)
    rootless = Trace()
    rootless.tool("lookup")
    ingest(store, rootless.request())
    decision, gates = decide(store, rules=[NO_DELETES])
    assert (decision, gates["no-deletes"]["example_runs"]) == ("inconclusive", [rootless.trace_id.hex()])


def test_an_outcome_without_spans_holds_the_release_back(store):
    fill(store, 60, runs=60, tasks=60)
    report(store, {"run_id": "elsewhere", "passed": False, "release": "v0"})
    assert decide(store, gates=[VERIFIED])[0] == "pass"
    report(store, {"run_id": "vanished", "passed": False})
    decision, gates = decide(store, gates=[VERIFIED])
    assert (decision, gates["lost_runs"]["example_runs"]) == ("inconclusive", ["vanished"])
    assert decide(store, gates=[VERIFIED, {"metric": "lost_runs", "max": 1}])[0] == "pass"
    assert decide(store, gates=[VERIFIED, {"metric": "lost_runs", "max": 0}])[0] == "fail"


@pytest.mark.parametrize(
    ("hits", "unknown", "limit", "verdict"),
    [
        (90, 10, Limit("min", 0.95), "inconclusive"),
        (90, 4, Limit("min", 0.95), "fail"),
        (0, 10, Limit("max", 0.05), "inconclusive"),
        (6, 0, Limit("max", 0.05), "fail"),
        (0, 0, Limit("max", 0.05), "pass"),
        (0, 0, Limit("max", 0), "pass"),
        (0, 1, Limit("max", 0), "inconclusive"),
        (1, 1, Limit("max", 0), "fail"),
    ],
)
def test_unknown_runs_count_against_a_pass_and_never_toward_a_fail(hits, unknown, limit, verdict):
    rate = Rate((Tally(1, 0, 1, hits), Tally(0, 1, 1, unknown), Tally(0, 0, 1, 100 - hits - unknown)))
    assert judge_rate(rate, limit, "bound").verdict == verdict


@pytest.mark.parametrize(
    ("known", "missing", "verdict"),
    [
        ([1] * 19, 1, "pass"),
        ([1] * 18, 2, "inconclusive"),
        ([9], 19, "inconclusive"),
        ([9, 9], 18, "fail"),
        ([], 3, "inconclusive"),
    ],
)
def test_a_percentile_ranks_missing_values_against_the_verdict(known, missing, verdict):
    assert judge_percentile(percentile(np.array(known), missing, 95), Limit("max", 8, "seconds")).verdict == verdict


def test_repairing_a_failure_never_worsens_a_verdict():
    chance, order = random.Random(3), ["fail", "inconclusive", "pass"]
    for _ in range(40):
        sizes = [chance.randint(1, 5) for _ in range(chance.randint(1, 40))]
        tallies = [Tally(sum(chance.random() < 0.9 for _ in range(size)), 0, size) for size in sizes]
        repaired = [t._replace(hits=min(t.hits + (chance.random() < 0.3), t.runs)) for t in tallies]
        limit = Limit("min", chance.choice([0.7, 0.8, 0.9]))
        before, after = (judge_rate(Rate(tuple(each)), limit, "bound") for each in (tallies, repaired))
        assert order.index(after.verdict) >= order.index(before.verdict)
        assert after.bound >= before.bound


@pytest.mark.parametrize(
    ("on_root", "keys", "release"),
    [
        ({"gen_ai.agent.name": "refunds"}, {"applies_to": "agent = 'refunds'"}, "v1"),
        ({"gen_ai.agent.version": "v9"}, {}, "v9"),
    ],
)
def test_a_run_does_not_vanish_with_the_root_that_names_it(store, on_root, keys, release):
    elsewhere, rootless = Trace(resource={"service.name": "other"}), Trace()
    for trace in (elsewhere, rootless):
        trace.tool("delete")
    elsewhere.release = "v0"
    ingest(store, Trace(attributes=on_root).finished(), elsewhere.request())
    assert decide(store, release, rules=[NO_DELETES], **keys)[0] == "pass"
    ingest(store, rootless.request())
    decision, gates = decide(store, release, rules=[NO_DELETES], **keys)
    assert (decision, gates["lost_runs"]["example_runs"]) == ("inconclusive", [rootless.trace_id.hex()])


def test_a_run_of_two_releases_counts_for_both(store):
    later = Trace("mixed", "v2", start=START + 9 * SECOND)
    later.tool("delete")
    ingest(store, Trace("clean", "v2").finished(), Trace("mixed", "v1").finished(), later.finished())
    assert decide(store, "v2", rules=[NO_DELETES])[0] == "fail"


def test_a_run_that_breaks_applies_to_is_unknown(store):
    ingest(store, *(Trace(tier, attributes={"eval.label.tier": tier}).finished() for tier in ("2", "gold")))
    decision, gates = decide(store, rules=[NO_DELETES], applies_to="labels['tier']::INT > 1")
    assert (decision, gates["no-deletes"]["example_runs"]) == ("inconclusive", ["gold"])
