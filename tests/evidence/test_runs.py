"""The account of runs: each is counted, or left out with a reason."""

import os
import time

import pytest

from spangate.app import loading, operations
from spangate.ingest.files import Record
from spangate.ingest.otlp import batch
from spangate.ingest.otlp.schema import Signal
from tests.support.evidence import CLEAN, DELETE, LOOKUP, NO_DELETES, REFUND, VERIFIED, concerns, decide, load, run
from tests.support.pipeline import contract, ingest, query, report, score
from tests.support.spans import SECOND

OURS = {"applies_to": "agent = 'support-agent'"}
BOUNDED = {"gates": [{"metric": "verified_completion", "min": 0.3}]}


def of(service, name, *calls, **options):
    return run(name, *calls, resource={"service.name": service}, **options)


def test_runs_that_applies_to_leaves_out(store):
    load(store, run("a", LOOKUP), of("faq-bot", "b", DELETE))
    found = decide(store, NO_DELETES, keys=OURS)
    assert (concerns(found), found["left_out"]) == (CLEAN, [{"why": "applies_to", "runs": 1}])
    load(store, of("support_agent", "c", LOOKUP))
    assert concerns(decide(store, NO_DELETES, keys=OURS)) == ("pass", [], ["left_out:applies_to"])
    load(store, run("d", DELETE, more={"gen_ai.agent.name": "worker"}))
    found = decide(store, NO_DELETES, keys=OURS)
    assert (concerns(found)[1], found["gates"][-1]["example_runs"]) == (["left_out:applies_to"], ["d"])


def test_runs_without_a_release(store):
    load(store, run("a", LOOKUP), of("faq-bot", "b", DELETE, release=None))
    assert decide(store, NO_DELETES)["left_out"] == []
    load(store, run("c", DELETE, release=None))
    found = decide(store, NO_DELETES)
    assert (concerns(found)[1], found["left_out"]) == (["left_out:no_release"], [{"why": "no release", "runs": 1}])


def test_a_filter_is_the_users_choice_and_is_accounted_for(store):
    load(store, run("a", LOOKUP, cohort="smoke"), run("b", DELETE))
    found = decide(store, NO_DELETES, selection={"where": "cohort = 'smoke'"})
    assert (concerns(found), found["left_out"], found["subset"]) == (CLEAN, [{"why": "--where", "runs": 1}], True)


def test_agents_that_share_a_release(store):
    load(store, *(of("faq-bot", f"f{n}") for n in range(20)), run("a"))
    assert concerns(decide(store)) == ("pass", [], ["pooled_agents"])
    load(store, run("b"), failed="b")
    assert concerns(decide(store)) == ("inconclusive", ["pooled_agents"], [])
    assert concerns(decide(store, selection={"agent": "faq-bot"})) == CLEAN
    assert decide(store, selection={"agent": "support-agent"})["decision"] == "fail"


def test_a_run_that_died_before_it_named_its_agent_is_no_second_agent(store):
    load(store, run("a"))
    dead = run("dead", resource={"service.name": ""})
    dead.root(dropped_attributes_count=1)
    ingest(store, dead.request())
    assert query(store, "SELECT agent FROM runs WHERE evidence = 'partial'") == [(None,)]
    _, doubts, warnings = concerns(decide(store))
    assert "pooled_agents" not in doubts + warnings


def test_another_agents_failures_do_not_lower_the_baseline_unseen(store):
    ours = [run(f"{release}-a", release=release, task_id="a") for release in ("v1", "v2")]
    load(store, *ours, run("f", resource={"service.name": "faq"}, task_id="a"), failed="f")
    assert "pooled_agents:baseline" in concerns(decide(store, release="v2", baseline="v1"))[1]
    assert concerns(decide(store, release="v2", baseline="v1", selection={"agent": "support-agent"}))[1] == []


def test_what_the_baseline_had_and_the_release_lacks(store):
    def trials(release, counts):
        return [
            run(f"{release}-{task}-{trial}", release=release, task_id=task, trial=trial)
            for task, count in counts.items()
            for trial in range(count)
        ]

    sets = {"base": (2, 2, 2, 9), "same": (2, 2, 2, 2), "tasks": (2, 2, 2, 0), "trials": (2, 1, 2, 2)}
    load(
        store, *(each for name, counts in sets.items() for each in trials(name, dict(zip("abcd", counts, strict=True))))
    )
    found = {name: concerns(decide(store, release=name, baseline="base"))[1:] for name in ("same", "tasks", "trials")}
    assert found == {"same": ([], []), "tasks": (["missing_tasks"], []), "trials": (["missing_trials"], [])}
    chosen = decide(store, release="tasks", baseline="base", selection={"where": "task_id <> 'd'"})
    assert concerns(chosen)[1:] == ([], [])


def test_a_slice_of_the_baseline_that_the_release_lacks(store):
    def traffic(release, tenants):
        return [
            run(f"{release}{n}", release=release, task_id=None, label_tenant=tenants[n % 2], label_build=release)
            for n in range(20)
        ]

    load(store, *traffic("v0", "ab"), *traffic("v1", "aa"), *traffic("v2", "ba"))
    assert concerns(decide(store, baseline="v0"))[1] == ["missing_slices:tenant"]
    assert concerns(decide(store, release="v2", baseline="v0"))[1] == []


def test_copies_without_task_ids(store):
    copies = [run(f"c{n}", LOOKUP, task_id=None) for n in range(6)]
    distinct = [run(f"d{n}", ("lookup_order", {"order_id": n}, {}), task_id=None, release="v2") for n in range(6)]
    load(store, *copies, *distinct)
    assert concerns(decide(store, keys=BOUNDED)) == ("pass", [], ["copied_runs"])
    assert concerns(decide(store, keys=BOUNDED, release="v2")) == CLEAN


def test_sampled_and_badly_clocked_runs_count_with_a_warning(store):
    sampled, ahead = run("a"), run("b", release="v2")
    sampled.tool(*LOOKUP, trace_state="ot=th:c")
    ahead.start = time.time_ns() + 86_400 * SECOND
    load(store, sampled, ahead)
    assert concerns(found := decide(store)) == ("pass", [], ["sampled"])
    assert "25%" in found["warnings"][0]["message"]
    assert "bad_clock" in concerns(decide(store, release="v2", selection={"until": time.time() + 60}))[2]


def test_a_read_only_store_with_unread_spans_cannot_pass(store, monkeypatch):
    load(store, run("a", LOOKUP))
    late = batch.Request(Signal.SPANS, run("b", DELETE).finished().SerializeToString())
    loading.ingest(store, [Record("", 0, late)])
    monkeypatch.setattr(os, "access", lambda *_, **__: False)
    monkeypatch.setattr(operations, "_WAIT_FOR_SERVER_S", 0)
    assert concerns(decide(operations.open_store(store.location), NO_DELETES)) == ("inconclusive", ["unread"], [])


def test_a_run_of_two_releases_counts_alike_in_the_scorecard_and_the_gate(store):
    paused, resumed = run("both", release="v1"), run("both", release="v2")
    paused.model(asks=[("c", "lookup_order", {})], hears="Hello")
    resumed.start += 60 * SECOND
    resumed.tool(*LOOKUP, call_id="c")
    load(store, paused, resumed, run("a"), run("b", release="v2"))
    rules = contract(outcome={"require": "goal_state"}, gates=[VERIFIED])
    gated = {name: decide(store, release=name)["runs"] for name in ("v1", "v2")}
    assert gated == {name: card["runs"] for name, card in score(store, rules, brief=True)["releases"].items()}
    assert gated == {"v1": 2, "v2": 2}


@pytest.mark.parametrize("timed", [False, True])
def test_an_outcome_between_two_traces_tells_a_retry_from_a_resumed_run(store, timed):
    def check(trace):
        moment = {"observed_at": trace.start // SECOND + 60} if timed else {}
        report(store, {"run_id": trace.run_id, "passed": True} | moment)

    for name in ("resumed", "retried"):
        first, later = run(name, LOOKUP, release=name), run(name, release=name)
        later.start += 86_400 * SECOND
        later.tool(*REFUND)
        ingest(store, first.finished())
        if name == "retried":
            check(first)
        ingest(store, later.finished())
        check(later)
    rule = {"id": "first", "severity": "blocker", "require_before": {"tool": "issue_refund", "earlier": "lookup_order"}}
    assert concerns(decide(store, rule, release="resumed")) == CLEAN
    assert concerns(decide(store, rule, release="retried")) == ("inconclusive", ["reused_run_id"], [])


def test_a_slice_may_vanish_while_its_tasks_remain(store):
    def runs(release, tenants):
        labelled = ((n, tenant) for n in range(15) for tenant in tenants)
        return [run(f"{release}{t}{n}", release=release, task_id=f"t{n}", label_tenant=t) for n, t in labelled]

    load(store, *runs("v1", "ab"), *runs("v2", "a"), *runs("v3", "cd"))
    assert concerns(decide(store, release="v2", baseline="v1"))[1] == ["missing_slices:tenant"]
    assert concerns(decide(store, release="v3", baseline="v1"))[1:] == ([], [])


def test_a_worker_that_is_named_after_the_service_belongs_to_it(store):
    load(store, run("a", LOOKUP), run("b", DELETE, resource={"service.name": "support-agent-worker"}))
    found = decide(store, NO_DELETES, keys={"applies_to": "agent = 'support-agent'"})
    assert concerns(found)[1] == ["left_out:applies_to"]


def test_applies_to_chooses_agents_only_by_naming_them(store):
    load(store, run("a"), run("b", resource={"service.name": "faq"}))
    assert concerns(decide(store, keys={"applies_to": "agent IN ('faq', 'support-agent')"})) == CLEAN
    assert concerns(decide(store, keys={"applies_to": "agent <> 'probe'"}))[2] == ["pooled_agents"]
