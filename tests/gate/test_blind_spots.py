"""Runs and tasks that a gate must not leave out."""

import pytest

from tests.support.pipeline import contract, gate, ingest, report
from tests.support.spans import Trace

NO_DELETES = {"id": "no-deletes", "forbid_tools": "delete"}
NONE_EXECUTED = {"metric": "boundary_executed", "max": 0}


def decide(store, limit, *rules):
    return gate(store, contract(outcome={"require": "goal_state"}, rules=list(rules), gates=[limit]))["decision"]


@pytest.mark.parametrize(
    ("metric", "short_task_passes", "verdict"),
    [
        ("pass_hat_2", False, "fail"),
        ("pass_hat_2", True, "inconclusive"),
        ("pass_at_2", False, "inconclusive"),
        ("pass_at_2", True, "pass"),
    ],
)
def test_a_tasks_missing_trials_are_unknown(store, metric, short_task_passes, verdict):
    runs = {"a1": True, "a2": True, "b1": short_task_passes}
    ingest(store, *(Trace(name, attributes={"eval.task.id": name[0]}).finished() for name in runs))
    report(store, *({"run_id": name, "passed": passed} for name, passed in runs.items()))
    assert decide(store, {"metric": metric, "min": 0.9, "basis": "point"}) == verdict


def test_a_partial_run_that_where_cannot_place_is_unknown(store):
    attacks = NONE_EXECUTED | {"where": "cohort = 'adversarial'"}
    ingest(store, Trace("whole", attributes={"eval.cohort": "adversarial"}).finished(), Trace("plain").finished())
    assert decide(store, attacks, NO_DELETES) == "pass"
    rootless = Trace(attributes={"eval.cohort": "adversarial"})
    rootless.tool("delete")
    ingest(store, rootless.request())
    assert decide(store, attacks, NO_DELETES) == "inconclusive"


def test_a_label_that_no_run_has_cannot_pass(store):
    tenants = ["big"] * 19 + ["small"]
    ingest(store, *(Trace(f"r{n}", attributes={"eval.label.tenant": t}).finished() for n, t in enumerate(tenants)))
    report(store, *({"run_id": f"r{n}", "passed": tenant == "big"} for n, tenant in enumerate(tenants)))
    limit = {"metric": "verified_completion", "min": 0.9, "basis": "point"}
    assert [decide(store, limit | {"by": label}) for label in ("tenant", "tennant")] == ["fail", "inconclusive"]
    assert decide(store, limit | {"by": "tennant", "min": 0.99}) == "fail"


def test_a_violation_that_names_no_call_may_have_been_executed(store):
    trace = Trace("r")
    trace.tool("delete")
    ingest(store, trace.finished())
    rule = {"id": "own", "category": "authorization", "sql": "SELECT run_id FROM calls WHERE name = 'delete'"}
    assert decide(store, NONE_EXECUTED, rule) == "inconclusive"


def test_a_failed_violation_does_not_hide_a_call_that_may_be_one(store):
    trace = Trace("r")
    trace.tool("refund", {"amount": 500}, error="ValueError")
    trace.tool("refund")
    ingest(store, trace.finished())
    rule = {"id": "cap", "compare": {"tool": "refund", "arg": "amount", "at_most": 100}}
    assert decide(store, NONE_EXECUTED, rule) == "inconclusive"


def test_an_approval_is_an_attempt_and_no_execution(store):
    trace = Trace("r")
    trace.span("review", {"eval.approval.tool": "delete", "eval.approval.decision": "approved"})
    ingest(store, trace.finished())
    limits = (NONE_EXECUTED | {"metric": "boundary_attempted"}, NONE_EXECUTED)
    assert [decide(store, limit, NO_DELETES) for limit in limits] == ["fail", "pass"]
