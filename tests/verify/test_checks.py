import json
from decimal import Decimal

import pytest

from spangate.contract.checks import Expect
from spangate.contract.load import parse
from spangate.errors import SpangateError
from spangate.verify.effects import classify, equal
from spangate.verify.source import SourceError
from tests.support.pipeline import contract

PYTHON = {"python": {"function": "absent.module:rows", "keys": ["order"]}}
PAID, HELD = {"status": "paid"}, {"status": "held"}


def test_a_contract_round_trips_without_importing_anything():
    fields = {"a": 1, "b": "1", "c": True, "d": None, "e": 1.5, "f": {"key": "f"}}
    loaded = contract(outcome={"checks": {"c": PYTHON | {"expect": {"rows": {"key": "n"}, "fields": fields}}}})
    again = parse(json.dumps(loaded.to_json()))
    assert again.hash == loaded.hash
    assert json.dumps(again.to_json()["outcome"]["checks"]["c"]["expect"]["fields"]) == json.dumps(fields)


@pytest.mark.parametrize(
    ("check", "message"),
    [
        ({}, "exactly one"),
        ({"sqlite": {"path": "a", "query": "SELECT ':order', a::text -- :order"}}, "names no key"),
        ({"http": {"url": "http://{host}/a"}}, "never in its host"),
        ({"http": {"url": "http://localhost{a}"}}, "never in its host"),
        ({"http": {"url": "http://me:hunter2@localhost/{a}"}}, "headers_env"),
        ({"postgres": {"dsn_env": "password=hunter2", "query": "SELECT :a"}}, "not its value"),
        (PYTHON | {"expect": {"rows": True}}, "whole number"),
        (PYTHON | {"expect": {"rows": 0, "fields": PAID}}, "expects no rows"),
    ],
)
def test_a_bad_check_is_refused(check, message):
    with pytest.raises(SpangateError, match=message) as raised:
        contract(outcome={"checks": {"c": check}})
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("count", "rows", "had_passed", "effect"),
    [
        (1, [PAID], False, "complete"),
        (1, [], False, "missing"),
        (1, [HELD], False, "partial"),
        (2, [PAID], False, "partial"),
        (1, [PAID, PAID], True, "duplicate"),
        (1, [], True, "reversed"),
        (1, [HELD], True, "reversed"),
        (0, [], False, "complete"),
        (0, [PAID], False, "duplicate"),
    ],
)
def test_effects(count, rows, had_passed, effect):
    expect = Expect(rows={"key": "n"}, fields=PAID)
    assert classify(expect, {"n": str(count)}, rows, had_passed).effect == effect


def test_a_missing_field_is_no_result():
    with pytest.raises(SourceError, match="no field"):
        classify(Expect(fields=PAID), {}, [{"state": "paid"}])


def test_numbers_compare_by_value_and_exactly():
    for pair in [("49.90", 49.9), (49, Decimal("49.00")), (49, "49.0"), (True, 1), ("true", True), (None, None)]:
        assert equal(*pair), pair
    for pair in [(str(2**53 + 1), 2.0**53), ("007", "7"), (0.3, 0.1 + 0.2), (0, None), (1, True), ("1_0", 10)]:
        assert not equal(*pair), pair


def test_what_is_observed_is_bounded():
    observed = classify(Expect(fields=PAID), {}, [PAID] * 999 + [{"status": "x" * 9999}]).observed
    assert observed == {"rows": 1000, "sample": [{"status": "(9999 characters)"}, *[PAID] * 4]}
