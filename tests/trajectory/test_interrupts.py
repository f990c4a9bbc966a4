"""Shapes of resumed runs that the recordings lack."""

import json

import pytest

from spangate.trajectory.interrupts import Pause, Waiting, decide
from tests.support.pipeline import one_run
from tests.support.spans import Trace

PAY = Waiting(1, "c1", "pay", '{"id": "A-1"}', has_span=True)
LOOKUP = Waiting(2, "c2", "lookup", '{"id": "A-12"}', has_span=True)


def asked(question):
    return [Pause(None, f"(Interrupt(value={question!r}, id='{'a' * 32}'),)")]


@pytest.mark.parametrize(
    ("answer", "decision"),
    [
        ("Yes.", "approved"),
        ({"approved": True, "note": "no"}, "approved"),
        ([{"type": "accept"}], "approved"),
        ({"action": "cancel"}, "rejected"),
        ({"type": "approve", "approved": False}, "unknown"),
        ("yes, but only half", "unknown"),
        ({"decisions": "approve"}, "unknown"),
        (1, "unknown"),
        ({}, "unknown"),
        (None, "unknown"),
    ],
)
def test_what_an_answer_says(answer, decision):
    assert decide(json.dumps(answer), [], [PAY]) == {1: decision}


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("Run pay for A-1?", ["approved", "unknown"]),
        ("Run pay and lookup for A-12?", ["unknown", "approved"]),
        ({"calls": ["c1", "c2"]}, ["approved", "approved"]),
        ("Go on?", ["unknown", "unknown"]),
    ],
)
def test_one_yes_covers_those_of_several_calls_that_the_question_showed(question, expected):
    assert list(decide("true", asked(question), [PAY, LOOKUP]).values()) == expected


def test_a_batch_names_its_calls_even_where_a_lone_argument_lost_its_name():
    pauses = asked({"action_requests": [{"name": "pay", "args": {"id": "A-1"}}]})
    calls = [LOOKUP, PAY._replace(arguments='"A-1"')]
    assert decide('{"decisions": [{"type": "approve"}]}', pauses, calls) == {1: "approved"}


@pytest.mark.parametrize("message", ["", "Interrupt(value={'a': <object>}, id='x')", "Interrupt(value={" * 3000])
def test_a_question_that_cannot_be_read_leaves_the_answer(message):
    assert decide("true", [Pause(None, message)], [PAY]) == {1: "approved"}


@pytest.mark.parametrize(
    ("answer", "waited", "decisions"),
    [(True, True, ["approved", None]), (True, False, ["unknown"]), (False, False, [None])],
)
def test_an_answer_is_spent_on_the_call_that_waited_for_it(answer, waited, decisions):
    trace = Trace()
    trace.attributes = {"openinference.span.kind": "CHAIN", "input.value": json.dumps({"resume": answer, "goto": []})}
    if waited:
        trace.tool("pay", {"id": 1}, "paid", call_id="c1")
    trace.model(asks=[("c2", "pay", {"id": 2})])
    trace.tool("pay", {"id": 2}, "paid", call_id="c2")
    assert [step["decision"] for step in one_run(trace.finished())[1] if step["kind"] == "tool"] == decisions


def test_a_pydantic_ai_without_approval_events_leaves_a_resumed_call_unknown():
    trace = Trace(attributes={"logfire.json_schema": "{}", "pydantic_ai.new_message_index": 2})
    trace.tool("pay", {"id": 1}, "paid", call_id="c1")
    trace.model(asks=[("c2", "pay", {"id": 2})])
    trace.tool("pay", {"id": 2}, "paid", call_id="c2")
    assert [step["decision"] for step in one_run(trace.finished())[1] if step["kind"] == "tool"] == ["unknown", None]


@pytest.mark.parametrize(
    ("outer", "method", "names"),
    [("k8s_restart", "tools/call", 1), ("k8s_restart", None, 2), ("autorestart", "tools/call", 2)],
)
def test_a_prefixed_mcp_tool_is_one_call_under_the_name_that_the_model_used(outer, method, names):
    trace = Trace()
    wrapper = trace.tool(outer, {"id": 1}, "done", call_id="c", at=(0, 3))
    trace.tool("restart", parent=wrapper, more={"mcp.method.name": method}, at=(1, 2))
    assert [step["name"] for step in one_run(trace.finished())[1]] == [outer, "restart"][:names]
