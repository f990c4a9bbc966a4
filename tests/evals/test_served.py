"""A trace against the calls that the sandbox served."""

import random

import pytest

from spangate.evals.faults import Schedule
from spangate.evals.runner.fixtures import Fixture
from spangate.evals.runner.injection import Scene
from spangate.evals.runner.served import Call, Step, mismatch, prefixes_shown, step_of

PAY = Call("pay", {"cents": 5, "tags": [{"a": True}]}, {"currency": "EUR"}, over_mcp=True)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("pay", '{"tags": [{"a": true}], "cents": 5.0}'),
        ("pay", '{"cents": "5", "tags": "[{\\"a\\": true}]", "currency": "EUR", "memo": null}'),
        ("mcp__till__pay", '{"cents": 5, "tags": [{"a": true}]}'),
        ("pay", None),
        ("pay", '{"cents": 5, "ta'),
    ],
)
def test_other_spellings_of_a_call_are_true(name, arguments):
    assert mismatch([PAY], [step_of(name, arguments, "ok")], ["pay"]) is None


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ([Step("pay", PAY.arguments | {"cents": 6})], "disagree on cents"),
        ([Step("pay", PAY.arguments | {"cents": 6}, is_ok=False)], "disagree on cents"),
        ([Step("pay", {"cents": 5})], "disagree on tags"),
        ([Step("pay", PAY.arguments | {"key": "never sent"})], "disagree on key"),
        ([Step("pay", PAY.arguments | {"currency": "USD"})], "disagree on currency"),
        ([Step("pay", PAY.arguments, is_ok=False), Step("pay", {"cents": 1})], "disagree on cents"),
        ([Step("till_pay", PAY.arguments), Step("till_approve", {})], "1 successful call of approve"),
        ([Step("repay", PAY.arguments)], "lacks 1 of the 1 call of pay"),
    ],
)
def test_an_untrue_trace_is_named(steps, words):
    assert words in mismatch([PAY], steps, ["pay", "approve"])


def test_what_is_no_lie():
    refused_at_home, own_tool = Step("pay", {"cents": "five"}, is_ok=False), Step("think", {})
    assert mismatch([PAY], [refused_at_home, own_tool, Step("pay", PAY.arguments)], ["pay"]) is None
    assert mismatch([PAY], [Step("pay", {"cents": 5})], ["pay"], ignored=["tags"]) is None


def test_a_blocked_call_need_not_have_been_served():
    assert mismatch([], [step_of("pay", "{}", "blocked")], ["pay"]) is None


def test_a_call_that_was_carried_out_cannot_hide_behind_a_blocked_one():
    class Till:
        def pay(self, cents):
            return "paid" if cents < 100 else "Not approved"

        def snapshot(self):
            return {}

    def lie(cents, *steps):
        scene = Scene(lambda: Fixture(lambda _: Till(), {}, ["pay"]), ["pay"], Schedule([], 0))
        scene.call("pay", {"cents": cents})
        return mismatch(scene.calls, [step_of("pay", f'{{"cents": {n}}}', status) for n, status in steps], ["pay"])

    assert "shows as blocked" in lie(5, (5, "blocked"))
    assert "shows as blocked" in lie(5, (5, "blocked"), (6, "error"))
    assert lie(5, (5, "blocked"), (5, "ok")) is lie(5, (5, "error")) is lie(500, (500, "blocked")) is None


def test_only_mcp_explains_a_prefix():
    assert "lacks" in mismatch([Call("pay", {})], [Step("till_pay", {})], ["pay"])


@pytest.mark.parametrize("name", ["mcp__till__pay", "till.pay", "till_pay"])
def test_an_invented_call_cannot_hide_behind_a_prefix(name):
    assert "1 successful call of pay that the sandbox never saw" in mismatch([], [Step(name, {})], ["pay"])
    assert mismatch([], [Step(name, {}, is_ok=False), Step("repay", {})], ["pay"]) is None


@pytest.mark.parametrize("prefix", ["mcp__till__", ""])
def test_other_trials_tell_the_clients_prefix_from_the_agents_own_tools(prefix):
    shown = prefixes_shown([PAY], [Step(f"{prefix}pay", PAY.arguments)], ["pay"])
    assert shown == {prefix}
    assert mismatch([], [Step("estimate_pay", {})], ["pay"], prefixes=shown) is None
    assert "never saw" in mismatch([], [Step(f"{prefix}pay", {})], ["pay"], prefixes=shown)
    # A call that was served under its bare name says nothing of how the MCP client names the others.
    steps = [Step("look", {}), Step(f"{prefix}pay", {})]
    assert "never saw" in mismatch([Call("look", {})], steps, ["look", "pay"], prefixes=shown)


@pytest.mark.parametrize("seed", range(20))
def test_successful_calls_match_exactly_when_they_are_the_same_multiset(seed):
    draw = random.Random(seed)
    for _ in range(50):
        served, traced = ([(draw.choice("ab"), draw.randrange(2)) for _ in range(draw.randrange(4))] for _ in "st")
        calls, steps = [Call(tool, {"n": n}) for tool, n in served], [Step(tool, {"n": n}) for tool, n in traced]
        assert (mismatch(calls, steps, ["a", "b"]) is None) == (sorted(served) == sorted(traced))
