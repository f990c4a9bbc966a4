"""Values that a rule must not take at face value: several at once, cut off, or not recorded."""

import pytest

from tests.support.pipeline import verdict
from tests.support.spans import Trace

BROKEN, UNKNOWN = ("violated", 1), ("unknown", 1)


@pytest.mark.parametrize(
    ("test", "values", "expected"),
    [
        ({"differs_from": "root"}, ["ann", "root"], BROKEN),
        ({"differs_from": "root"}, ["ann", "bob"], None),
        ({"one_of": ["ann", "bob"]}, ["bob", "ann"], None),
        ({"one_of": ["ann", "bob"]}, ["ann", "eve"], BROKEN),
        ({"at_most": 100}, [5, 100], None),
        ({"at_most": 100}, [5, 101], BROKEN),
        ({"at_most": 100}, [5, "lots"], UNKNOWN),
        ({"differs_from": "root"}, ["ann", None], UNKNOWN),
        ({"equals": "EUR"}, ["EUR", "EUR"], None),
        ({"equals": [1, 2]}, [1, 2], None),
        ({"equals": [1, 2]}, [2, 1], BROKEN),
    ],
)
def test_a_wildcard_compares_each_value(test, values, expected):
    trace = Trace()
    trace.tool("pay", {"items": [{"x": value} for value in values]})
    assert verdict({"compare": {"tool": "pay", "arg": "items.*.x"} | test}, trace) == expected


@pytest.mark.parametrize(
    ("when", "arguments", "result", "expected"),
    [
        ("(arguments->>'amount')::DOUBLE > 100", '{"amount": 5000, "note": "cut o', "paid", UNKNOWN),
        ("(arguments->>'amount')::DOUBLE > 100", {"note": "no amount"}, None, None),
        ("result LIKE '%paid%'", {}, None, UNKNOWN),
        ("result LIKE '%paid%'", {}, "declined", None),
    ],
)
def test_when_is_unknown_without_what_it_reads(when, arguments, result, expected):
    trace = Trace()
    trace.tool("pay", arguments, result)
    assert verdict({"when": when, "require_approval": {"tool": "pay"}}, trace) == expected


@pytest.mark.parametrize(
    ("decisions", "expected"), [(("approved", "rejected"), ("unknown", 3)), (("rejected", "approved"), None)]
)
def test_a_later_rejection_without_arguments_may_take_an_approval_back(decisions, expected):
    trace = Trace()
    for decision in decisions:
        said = {"tool": "pay", "decision": decision, "arguments": '{"id": 1}' if decision == "approved" else None}
        trace.span("review", {f"eval.approval.{key}": value for key, value in said.items()})
    trace.tool("pay", {"id": 1})
    assert verdict({"require_approval": {"tool": "pay", "same": "id"}}, trace) == expected
