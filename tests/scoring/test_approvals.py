"""`require_approval`: which decision covers which call."""

import pytest

from spangate import duck
from spangate.scoring.evaluator import Evaluator
from tests.support.pipeline import contract, trajectories
from tests.support.spans import Trace, as_text


def decide(trace, decision, arguments=None, tool="pay"):
    said = {"tool": tool, "decision": decision, "arguments": as_text(arguments)}
    trace.span("review", {f"eval.approval.{key}": value for key, value in said.items()})


def reuses(*traces, **options):
    """The rows of `reuses`, over the tables that the evaluator lays out for the rule."""
    rules = contract(rules=[{"id": "rule", "require_approval": {"tool": "pay", "same": "id", **options}}])
    built, evaluator, values = trajectories(*(t.finished() for t in traces)), Evaluator(rules), duck.Parameters()
    evaluator.check(evaluator.select(built.runs), built.steps)
    query = rules.rules[0].kind.reuses(values)
    return sorted(evaluator._db.execute(query, values.used_by(query)).fetchall())


@pytest.mark.parametrize(
    ("script", "steps"),
    [
        ("yes:1 pay:1 pay:1 pay:1", [3, 4]),
        ("yes:1 pay:1 yes:1 pay:1", []),
        ("yes:1 yes:2 pay:1 pay:2", []),
        ("yes:1 fails:1 pay:1", []),
        ("yes:1 keyed:1 keyed:1", []),
        ("yes:1 keyed:1 pay:1 keyed:1", [3, 4]),
        ("no:1 pay:1 pay:1", []),
        ("pay:1 pay:1", []),
    ],
)
def test_an_approval_is_reused_by_a_second_effect(script, steps):
    trace = Trace("r")
    for word, target in (each.split(":") for each in script.split()):
        if word in ("yes", "no"):
            decide(trace, word, {"id": target})
        else:
            more = {"eval.idempotency_key": "k" if word == "keyed" else None}
            trace.tool("pay", {"id": target}, "paid", error="ValueError" if word == "fails" else None, more=more)
    assert reuses(trace) == [("r", step) for step in steps]


def test_an_approval_is_reused_by_a_later_run_of_the_conversation():
    first, second = (Trace(run_id, attributes={"gen_ai.conversation.id": "c"}) for run_id in "ab")
    decide(first, "approved", {"id": 1})
    first.tool("pay", {"id": 1}, "paid")
    second.clock = 10
    second.model("Once more.")
    second.tool("pay", {"id": 1}, "paid")
    assert reuses(first, second, scope="conversation") == [("b", 2)]
