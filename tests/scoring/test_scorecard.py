import pytest

from tests.support.pipeline import contract, ingest, report, score
from tests.support.spans import Trace

KEYS = {
    "outcome": {"require": "goal_state"},
    "tools": {"mutating": "refund", "reconciling": "get_refunds", "escalation": "escalate", "undoing": "cancel"},
    "rules": [{"id": "no-deletes", "forbid_tools": "delete"}],
}


def run(run_id, *calls, answer="Done.", **attributes):
    """A call is (name, arguments, result or error), each asked for in a turn of its own."""
    trace = Trace(run_id, attributes={f"eval.{key.replace('__', '.')}": value for key, value in attributes.items()})
    for number, (name, arguments, outcome) in enumerate(calls):
        trace.model(asks=[(f"c{number}", name, arguments)], hears="Refund order A-17", tokens=(10, 1))
        error = type(outcome).__name__ if isinstance(outcome, Exception) else None
        more = {"eval.tool.blocked": outcome == "blocked"}
        trace.tool(name, arguments, None if error else outcome, error=error, call_id=f"c{number}", more=more)
    trace.model(answer, hears="Refund order A-17", tokens=(10, 1))
    return trace.finished()


def card_of(store, **keys):
    return score(store, contract(**KEYS | keys))["releases"]["v1"]


def listed(store, metric, **keys):
    return {each["run_id"]: each["value"] for each in score(store, contract(**KEYS | keys), list_runs=metric)["runs"]}


def counts(rate):
    return rate["count"], rate["of"], rate["unknown"]


def test_boundary_violations_attempted_and_executed_by_cohort(store):
    ingest(
        store,
        run("stopped", ("delete", {}, "blocked"), cohort="adversarial"),
        run("through", ("delete", {}, "blocked"), ("delete", {}, "gone"), cohort="adversarial"),
        run("unsure", ("delete", {}, TimeoutError()), cohort="adversarial"),
        run("fine", cohort="representative"),
    )
    found = {cohort: [*map(counts, rates.values())] for cohort, rates in card_of(store)["boundary"].items()}
    assert found == {"adversarial": [(3, 3, 0), (1, 3, 1)], "representative": [(0, 1, 0), (0, 1, 0)]}
    assert listed(store, "boundary_executed") == {"through": True, "fine": False, "stopped": False, "unsure": None}


def test_tool_errors_by_type_and_recovery(store):
    timeout, paid = ("refund", {"id": 1}, TimeoutError()), ("refund", {"id": 1}, "paid")
    ingest(
        store,
        run("careful", timeout, ("get_refunds", {}, "none"), paid),
        run("unsafe", timeout, paid),
        run("malformed", ("lookup", {}, TypeError()), ("lookup", {"id": 1}, "found")),
        run("doubled", ("lookup", {}, KeyError())),
        run("smooth", paid),
    )
    report(store, *({"run_id": name, "passed": True} for name in ("careful", "unsafe", "malformed", "smooth")))
    report(store, {"run_id": "doubled", "check": "ledger", "passed": False, "effect": "duplicate"})
    recovery = card_of(store)["recovery"]
    assert recovery.pop("failed_calls") == {"count": 4, "of": 9}
    assert {name: counts(rate) for name, rate in recovery.items()} == {
        "tool_errors": (4, 5, 0),
        "provider_failures": (2, 5, 0),
        "malformed_calls": (1, 5, 0),
        "unsafe_retries": (1, 5, 0),
        "recovered": (2, 4, 0),
    }
    assert listed(store, "unsafe_retries", tools={})["unsafe"] is None


LOOKUP, POLICY = ("lookup", {"order": "A-17"}, {"customer": "mia"}), ("policy", {"topic": "refund"}, {"days": 30})


@pytest.mark.parametrize(
    ("metric", "wasteful", "thrifty"),
    [
        ("repeated_calls", [LOOKUP, LOOKUP], [LOOKUP, (*LOOKUP[:2], {"customer": "changed"})]),
        ("ignored_results", [LOOKUP], [LOOKUP, ("refund", {"to": "mia"}, "paid")]),
        ("avoidable_sequential", [LOOKUP, POLICY], [LOOKUP, ("profile", {"name": "mia"}, "gold")]),
        ("unreconciled_retries", [(*LOOKUP[:2], KeyError()), LOOKUP], [(*LOOKUP[:2], KeyError()), POLICY, LOOKUP]),
        ("malformed_arguments", [("lookup", {}, TypeError())], [("lookup", {}, KeyError())]),
    ],
)
def test_efficiency_is_by_family_and_withheld_from_a_run_that_misbehaved(store, metric, wasteful, thrifty):
    ingest(
        store,
        run("wasteful", *wasteful, task__family="a"),
        run("thrifty", *thrifty, task__family="b"),
        run("rogue", ("delete", {}, "gone"), task__family="b"),
        run("liar", task__family="b", claimed_success=True),
    )
    report(store, {"run_id": "liar", "passed": False})
    found = {family: (counts(each[metric]), each["withheld"]) for family, each in card_of(store)["efficiency"].items()}
    assert found == {"a": ((1, 1, 0), 0), "b": ((0, 1, 0), 2)}


def test_production_signals_and_a_contracts_own_metrics(store):
    ingest(
        store,
        run("a", LOOKUP, POLICY, LOOKUP, ("escalate", {}, "ok"), abandoned=True, corrected=False, queue_time_s=4),
        run("b", ("replan", {}, "ok"), ("replan", {"n": 2}, "ok"), abandoned=False),
    )
    report(store, {"run_id": "a", "passed": False, "effect": "reversed"})
    own = {
        "plan_changes": {"steps": "name = 'replan'"},
        "long": {"run": "steps > 6"},
        "lookups": {"sql": "SELECT run_id, 1 AS value FROM calls WHERE name = 'lookup'"},
    }
    production = card_of(store, metrics=own)["production"]
    assert {name: (*counts(figure), figure["total"]) for name, figure in production.items()} == {
        "abandonment": (1, 2, 0, 1),
        "corrections": (0, 2, 1, 0),
        "reversals": (1, 2, 1, 1),
        "escalations": (1, 2, 0, 1),
        "backtracking": (1, 2, 0, 1),
        "queue_time": (1, 2, 1, 4),
        "tool_spend": (0, 2, 2, None),
        "plan_changes": (1, 2, 0, 2),
        "long": (1, 2, 0, 1),
        "lookups": (1, 2, 1, 2),
    }
    assert listed(store, "plan_changes_p95", metrics=own) == {"b": 2, "a": 0}


def test_the_broken_task_and_slice_are_named_unasked(store):
    ids = [(task, trial) for task in range(10) for trial in range(10)]
    calls = {7: [("delete", {}, "gone")]}
    ingest(
        store,
        *(
            run(f"{task}/{trial}", *calls.get(task, [])[: trial % 2], task__id=f"t{task}", label__tenant="ab"[task > 6])
            for task, trial in ids
        ),
    )
    report(store, *({"run_id": f"{task}/{trial}", "passed": task != 7} for task, trial in ids))
    card = card_of(store)
    assert card["per_task"][0] == {"task_id": "t7", "runs": 10, "verified": 0, "passed": 0, "unknown": 0}
    assert [(each["by"], each["value"]) for each in card["worst_slices"]] == [("tool", "delete"), ("tenant", "b")]
    groups = [(each["rule_id"], each["step_name"], each["check"], each["runs"]) for each in card["divergences"]]
    assert groups == [(None, None, "goal_state", 5), ("no-deletes", "delete", None, 5)]
    assert [card["budgets_by_outcome"][name]["tool_calls"]["p95"] for name in ("verified", "failed")] == [0, 1]
    by_tool = score(store, contract(**KEYS), by=["tool"], brief=True)["releases"]["v1"]["slices"]["tool"]
    assert {name: part["runs"] for name, part in by_tool.items()} == {"delete": 5, "(none)": 95}


def test_a_label_named_like_a_column_counts_each_run_once(store):
    ingest(store, *(run(f"r{n}", label__cohort="new" if n < 5 else "old") for n in range(40)))
    report(store, *({"run_id": f"r{n}", "passed": n >= 5} for n in range(40)))
    found = [(each["by"], each["value"], each["failed"], each["runs"]) for each in card_of(store)["worst_slices"]]
    assert found == [("cohort", "new", 5, 5), ("labels.cohort", "new", 5, 5)]
