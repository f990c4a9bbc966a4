import pytest

from tests.support.pipeline import findings, verdict, verdicts
from tests.support.spans import Trace

LOOKED_UP = {"require_before": {"tool": "refund", "earlier": "look*", "same": ["id"]}}
GROUNDED = {"grounded": {"tool": "refund", "args": ["id"]}}
ONCE = {"at_most_once": {"tool": "refund"}}


def test_a_finding_names_its_first_step_its_span_and_why():
    trace = Trace("r")
    trace.tool("lookup", {"id": "A-1"})
    span = trace.tool("refund", {"id": "A-2"})
    trace.tool("refund", {"id": "A-3"})
    found = findings(LOOKED_UP, trace.finished())["r"]
    assert (found["step"], found["span_id"]) == (2, span.span_id.hex())
    assert found["reason"] == 'refund was called before any successful look* for id "A-2".'


# An argument's value, an earlier result, and whether the one is found in the other.
TOKENS = [
    ("A-100", {"id": "A-100"}, True),
    ("A-100", "Found order A-100.", True),
    ("A-100", {"text": "one\nA-100"}, True),
    ("A-100", {"A-100": 1}, True),
    ("A-100", "/orders/A-100?x", True),
    ("A-100", "订单A-100已退款", True),
    ("A-100", {"id": "A-1001"}, False),
    ("A-100", {"id": "XA-100"}, False),
    ("A-100", {"id": "A-100-2"}, False),
    ("A-100", "A-100A-100", False),
    ("A-100", "\x01 A-1001", False),
    ("a-100", "A-100", False),
    ("100", "A-100", False),
    ("bo@x.co", "bo@x.co.uk", False),
    ('Zoë "Z"', {"name": 'Zoë "Z"'}, True),
    ("a.*", "abc", False),
    (49, {"amount": 49.0}, True),
    (49.0, "$49", True),
    (49.5, "49.50 USD", True),
    (49, {"amount": 49.5}, False),
    (49, {"amount": 490}, False),
    (49, {"amount": -49}, False),
    (5, {"amount": 49.5}, False),
    (107505301260286111, {"id": 107505301260286110}, False),
    (107505301260286111, {"id": 107505301260286111}, True),
    (["A-1", {"n": "A-2"}], "A-1, A-2", True),
    (["A-1", "A-3"], "A-1, A-2", False),
    (None, "", True),
]


def test_grounded_needs_a_whole_value_or_token():
    traces = [Trace() for _ in TOKENS]
    for trace, (value, result, _) in zip(traces, TOKENS, strict=True):
        trace.tool("lookup", {}, result)
        trace.tool("refund", {"id": value})
    for (value, result, found), given in zip(TOKENS, verdicts(GROUNDED, traces), strict=True):
        assert given == (None if found else ("violated", 2)), (value, result)


@pytest.mark.parametrize(
    ("path", "broken"),
    [("a.b", True), ("items.0.sku", False), ("items.*.sku", True), ("x.y", False), ("none", False)],
)
def test_argument_paths(path, broken):
    trace = Trace()
    trace.tool("lookup", {}, "S-1")
    trace.tool("refund", {"a": {"b": "S-2"}, "x.y": "S-1", "items": [{"sku": "S-1"}, {"sku": "S-3"}]})
    assert verdict({"grounded": {"tool": "refund", "args": path}}, trace) == (("violated", 2) if broken else None)


@pytest.mark.parametrize(
    ("first", "second", "equal"),
    [
        ('{"a": 1, "b": [2.50]}', '{"b": [2.5], "a": 1.0}', True),
        ('{"a": 1e2, "b": -0.0}', '{"a": 100, "b": 0}', True),
        ('{"a": "\\u00e9"}', '{"a": "é"}', True),
        ('{"a": "1.0"}', '{"a": "1"}', False),
        ('{"a": 1.05}', '{"a": 15}', False),
        ('{"a": 123456789012345678901234567890}', '{"a": 123456789012345678901234567891}', False),
        ('{"a": 1, "idempotency_key": "x"}', '{"a": 1, "idempotency_key": "y"}', True),
    ],
)
def test_arguments_are_equal_as_json_values(first, second, equal):
    trace = Trace()
    trace.tool("refund", first)
    trace.tool("refund", second)
    assert verdict(ONCE, trace) == (("violated", 2) if equal else None)


@pytest.mark.parametrize(("key", "once", "retry"), [(None, ("unknown", 2), ("violated", 2)), ("k", None, None)])
def test_a_repeat_after_a_timeout(key, once, retry):
    for rule, expected in ((ONCE, once), ({"no_blind_retry": {}}, retry)):
        trace = Trace()
        for error in ("TimeoutError", None):
            trace.tool("refund", {"id": 1}, error=error, more={"eval.idempotency_key": key})
        assert verdict(rule, trace) == expected


@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        ({"steps": 4}, None),
        ({"steps": 2}, ("violated", 3)),
        ({"tool_calls": 1}, ("violated", 4)),
        ({"model_calls": 1}, ("violated", 3)),
        ({"tokens": 14}, ("violated", 1)),
        ({"tokens": 15}, ("unknown", None)),
        ({"cost_usd": 0.3}, None),
        ({"cost_usd": 0.25}, ("violated", 3)),
        ({"duration": "4s"}, None),
        ({"duration": "1500ms", "tokens": 99}, ("violated", 2)),
    ],
)
def test_budgets(limit, expected):
    trace = Trace()
    trace.model(tokens=(10, 5), more={"eval.cost.usd": 0.1})
    trace.tool("a")
    trace.model(more={"eval.cost.usd": 0.2})
    trace.tool("b", error="Oops")
    assert verdict({"budget": limit}, trace) == expected


def test_a_call_that_was_only_requested_is_an_attempt():
    trace = Trace()
    trace.model(asks=[("c", "delete_order", {})])
    assert verdict({"forbid_tools": "delete_*"}, trace) == ("violated", 2)


def test_tool_names_are_data_and_not_sql():
    name = "x'); DROP TABLE calls; -- $value_0"
    trace = Trace()
    trace.tool(name)
    assert verdict({"forbid_tools": [name]}, trace) == ("violated", 1)


def test_arguments_that_were_cut_off_are_not_compared():
    trace = Trace()
    for _ in range(2):
        trace.tool("refund", '{"note": "aaaa')
    assert verdict(ONCE, trace) == ("unknown", 2)


def test_deeply_nested_arguments_are_searched_to_the_bottom():
    trace = Trace()
    trace.tool("refund", '{"id":' * 50_000 + '"A-1"' + "}" * 50_000)
    assert verdict(GROUNDED, trace) == ("violated", 1)


def test_a_tool_that_paused_for_approval_was_attempted():
    trace = Trace()
    trace.span("ask a person", events=[("exception", {"exception.type": "GraphInterrupt"})])
    trace.tool("delete", events=[("exception", {"exception.type": "GraphInterrupt"})])
    assert verdict({"allow_tools": "lookup"}, trace) == ("violated", 2)
