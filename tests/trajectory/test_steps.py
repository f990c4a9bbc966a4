import json

import pytest

from spangate.core import genai
from tests.support.pipeline import one_run
from tests.support.spans import Trace


def steps_of(trace, *columns, kinds=("tool", "approval", "handoff")):
    _, steps = one_run(trace.finished())
    return [tuple(step[column] for column in columns) for step in steps if step["kind"] in kinds]


def test_equal_spans_and_a_reused_id_are_separate_calls():
    trace = Trace()
    for _ in range(2):
        trace.model(asks=[("c1", "refund", {"id": 1})])
        trace.tool("refund", {"id": 1}, call_id="c1")
    assert steps_of(trace, "step", "requested_by", "source") == [(2, 1, "span"), (4, 3, "span")]


def test_pydantic_ai_tool_returns_are_unwrapped():
    trace = Trace()
    wrapped = [{"return_value": value, "content": None, "kind": "tool-return"} for value in ({"id": 2**70}, "ok")]
    for result in (*wrapped, "not JSON", '{"return_value":1}'):
        trace.tool("lookup", {}, result, more={"logfire.json_schema": "{}"})
    assert steps_of(trace, "result") == [(f'{{"id":{2**70}}}',), ("ok",), ("not JSON",), ('{"return_value":1}',)]


def test_a_call_seen_only_in_messages_is_one_call():
    trace = Trace()
    trace.model(asks=[("c1", "lookup", {"id": 1}), ("c2", "lookup", {"id": 2})])
    trace.model(asks=[("c1", "refund", {"id": 1})], reads=[("c1", "one"), ("c2", "two")])
    trace.model(asks=[("c3", "delete", {})], reads=[("c1", "one"), ("c2", "two"), ("c1", "paid")])
    expected = [
        ("lookup", "one", "ok"),
        ("lookup", "two", "ok"),
        ("refund", "paid", "ok"),
        ("delete", None, "requested"),
    ]
    assert steps_of(trace, "name", "result", "status") == expected
    assert one_run(trace.request())[0]["tool_calls"] == 3


def test_spans_without_ids_are_matched_by_name_and_arguments():
    trace = Trace()
    trace.model(asks=[("c1", "lookup", {"id": 1}), ("c2", "lookup", {"id": 2}), ("c3", "refund", {"id": 2})])
    trace.tool("lookup", {"id": 2.0}, at=(1, 3))
    trace.tool("refund", at=(2, 3))
    expected = [(None, "c1", '{"id":1}'), ("ok", "c2", '{"id": 2.0}'), ("ok", "c3", '{"id":2}')]
    assert [
        (s if s == "ok" else None, *rest) for s, *rest in steps_of(trace, "status", "call_id", "arguments")
    ] == expected


def test_parallel_calls_have_not_ended_before_each_other():
    trace = Trace()
    for name, at in (("slow", (0, 5)), ("quick", (1, 2)), ("next", (2, 3)), ("last", (5, 6))):
        trace.tool(name, at=at)
    assert steps_of(trace, "name", "ended_before") == [("slow", 4), ("quick", 3), ("next", 4), ("last", 5)]


def test_equal_start_times_are_ordered_by_end():
    trace = Trace()
    trace.model(at=(0, 2))
    trace.tool("lookup", at=(0, 0.001))
    assert steps_of(trace, "step") == [(1,)]


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ({"result": {"isError": True}}, "error", '{"isError": true}'),
        ({"result": {"isError": False, "rows": [{"isError": True}]}}, "ok", None),
        ({"error": "Oops", "result": "it broke"}, "error", "it broke"),
        ({"more": {"eval.tool.blocked": True}}, "blocked", None),
        ({"error": "policy_denied"}, "blocked", None),
    ],
)
def test_status(options, status, message):
    trace = Trace()
    trace.tool("refund", **options)
    assert steps_of(trace, "status", "error_message") == [(status, message)]


def test_a_call_traced_by_both_client_and_server_is_one_call():
    trace = Trace()
    client = trace.tool("refund", {"id": 1}, "paid", at=(0, 3))
    trace.tool("refund", parent=trace.span("POST", parent=client, at=(1, 2)), at=(1, 2))
    trace.tool("notify", parent=client, at=(2, 3))
    assert steps_of(trace, "name", "result") == [("refund", "paid"), ("notify", None)]


def test_retries_and_idempotency_keys():
    trace = Trace()
    trace.tool("refund", {"id": 1, "idempotency_key": "k"}, error="TimeoutError")
    trace.tool("refund", {"id": 2}, more={"eval.idempotency_key": "other"})
    trace.tool("refund", {"id": 1.0, "idempotency_key": "new"})
    assert steps_of(trace, "idempotency_key", "retry_of") == [("k", None), ("other", None), ("new", 1)]


def test_arguments_are_always_json_and_keep_their_digits():
    trace = Trace()
    for arguments in ('{"id": 107505301260286111107505301260286111}', '{"id": "cut o', {"id": 1}):
        trace.tool("t", more={"gen_ai.tool.call.arguments": arguments})
    expected = ['{"id": 107505301260286111107505301260286111}', '"{\\"id\\": \\"cut o"', '{"id":1}']
    assert [arguments for (arguments,) in steps_of(trace, "arguments")] == expected


@pytest.mark.parametrize(
    "junk", ["", "{", "3", "[3]", '[{"parts": 3}]', '[{"parts": [{"type": "tool_call"}, null]}]', "[" * 5000]
)
def test_unreadable_attributes_stop_nothing(junk):
    trace = Trace(attributes=dict.fromkeys(("eval.trial", "eval.step_count", "eval.claimed_success"), junk))
    names = (
        "gen_ai.input.messages",
        "gen_ai.output.messages",
        "gen_ai.usage.input_tokens",
        "gen_ai.tool.definitions",
        "eval.cost.usd",
    )
    trace.model(more=dict.fromkeys(names, junk))
    trace.tool("t", junk, junk, call_id=junk)
    assert ("t",) in steps_of(trace, "name")


def test_the_answer_and_the_users_words_are_not_a_sub_agents():
    trace = Trace()
    trace.model("Checking.", hears="Refund A-1")
    trace.model("Done.", hears="Refund A-1")
    helper = trace.span(
        "helper",
        {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "helper"},
        parent=trace.tool("ask"),
    )
    trace.model("Internal note.", hears="Use order B-2", parent=helper)
    run, steps = one_run(trace.finished())
    assert run["final_answer"] == "Done."
    assert [step["user_input"] for step in steps] == ["Refund A-1", None, None, None]
    assert steps[-1]["acting_agent"] == "helper"


def test_a_nested_call_with_other_arguments_is_another_call():
    trace = Trace()
    outer = trace.tool("refund", {"id": "B"}, at=(0, 9))
    inner = trace.tool("refund", {"id": "A"}, at=(1, 8), parent=outer)
    trace.tool("refund", {"id": "A", "default": 1}, at=(2, 7), parent=inner)
    assert steps_of(trace, "arguments") == [('{"id": "B"}',), ('{"id": "A", "default": 1}',)]


def test_a_request_is_recovered_from_the_next_turns_history():
    def history(*calls):
        parts = [{"type": "tool_call", "id": name, "name": name, "arguments": {}} for name in calls]
        parts += [{"type": "tool_call_response", "id": name, "response": "done"} for name in calls]
        return {"gen_ai.input.messages": json.dumps([{"role": "assistant", "parts": parts}])}

    trace = Trace()
    trace.model(more=history("in_an_earlier_run") | {"gen_ai.output.messages": '[{"role": "assistant", "par'})
    trace.model("Done.", more=history("in_an_earlier_run", "delete"))
    assert steps_of(trace, "step", "name", "status") == [(2, "delete", "ok")]


def test_output_that_was_cut_off_may_hide_a_call():
    trace = Trace()
    trace.model(asks=[("c", "lookup", {})])
    trace.tool("lookup", {}, call_id="c")
    trace.model(more={"gen_ai.output.messages": '[{"role": "assistant", "par'})
    assert one_run(trace.finished())[0]["evidence"] == "partial"


def test_approvals():
    trace = Trace()
    interrupt = [("exception", {"exception.type": "langgraph.errors.GraphInterrupt"})]
    node = trace.span("tools", events=interrupt, status={"code": 2}, at=(0, 3))
    trace.tool("refund", events=interrupt, status={"code": 2}, parent=node, at=(1, 2))
    trace.span(
        "review", {"eval.approval.decision": "Rejected", "eval.approval.by": "ana", "eval.approval.tool": "refund"}
    )
    trace.tool("refund", {}, "paid", more={"eval.approval.decision": "approved", "eval.approval.by": "bo"})
    assert steps_of(trace, "kind", "name", "status", "decision", "approver") == [
        ("approval", "refund", "requested", None, None),
        ("approval", "refund", "blocked", "rejected", "ana"),
        ("tool", "refund", "ok", "approved", "bo"),
    ]
    assert one_run(trace.request())[0]["tool_errors"] == 0


def test_a_hand_off_is_one_step_and_no_tool_call():
    trace = Trace()
    trace.model(asks=[("c", "transfer_to_billing", {})])
    trace.span("handoff to billing", {"openinference.span.kind": "TOOL"})
    trace.model("Hello.", reads=[("c", "transferred")])
    assert steps_of(trace, "kind", "name") == [("handoff", "transfer_to_billing")]


def test_a_failed_model_call_and_its_retry():
    trace = Trace()
    trace.model(error="RateLimitError")
    trace.model("Hello.")
    assert steps_of(trace, "status", "error_type", "retry_of", kinds=["model"]) == [
        ("error", "RateLimitError", None),
        ("ok", None, 1),
    ]


@pytest.mark.parametrize(
    ("marker", "key"),
    [
        ({"openinference.span.kind": "LLM"}, "llm.{side}_messages.{n}.message.{field}"),
        ({"llm.request.type": "chat"}, "gen_ai.{old_side}.{n}.{field}"),
    ],
)
def test_twelve_indexed_messages_are_ordered_by_number(marker, key):
    def attribute(side, n, field):
        return key.format(side=side, old_side={"input": "prompt", "output": "completion"}[side], n=n, field=field)

    attributes = {attribute("output", 0, "role"): "assistant"}
    for n in sorted(range(12), key=str):
        attributes |= {attribute("input", n, "role"): "user", attribute("input", n, "content"): str(n)}
        attributes |= {attribute("output", 0, f"tool_calls.{n}.{field}"): f"t{n}" for field in ("id", "name")}
    trace = Trace()
    trace.span("model", marker | attributes)
    assert steps_of(trace, "name") == [(f"t{n}",) for n in range(12)]
    assert one_run(trace.request())[1][0]["user_input"].split() == [str(n) for n in range(12)]


def test_each_turns_words_are_on_its_own_first_step():
    """On the run's first step, they would ground calls that were made before the user spoke."""
    trace = Trace()
    for number, (words, acts) in enumerate([("Slow", 1), ("checkout", 1), ("Wait", 0), ("Yes", 1), ("Thanks", 0)]):
        at = 10 * number
        attributes = genai.agent_call(request=words, answer="Fine.")
        turn = trace.span(
            "turn", {k: v if isinstance(v, str) else json.dumps(v) for k, v in attributes.items()}, at=(at, at + 9)
        )
        for start in (at, at + 2) * acts:
            trace.tool("look", parent=turn, at=(start, start + 1))
    trace.span("trial", parent=b"", span_id=trace.root_id, at=(0, 50))
    _, steps = one_run(trace.request())
    assert [step["user_input"] for step in steps] == ["Slow", None, "checkout", None, "Wait\nYes", "Thanks"]
