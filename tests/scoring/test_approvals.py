"""`require_approval`: which decision covers which call."""

import random
from itertools import product

import pytest

from spangate.core import duck
from spangate.scoring import rule_database
from tests.support.pipeline import contract, findings, one_run, trajectories, verdict, verdicts
from tests.support.spans import Trace, as_text

PAY = {"require_approval": {"tool": "pay", "same": "id"}}
PAUSED = {"logfire.json_schema": "{}", "pydantic_ai.tool.deferral.name": "ApprovalRequired"}


def decide(trace, decision, arguments=None, tool="pay"):
    said = {"tool": tool, "decision": decision, "arguments": as_text(arguments)}
    trace.span("review", {f"eval.approval.{key}": value for key, value in said.items()})


def reuses(*traces, **options):
    rules = contract(rules=[{"id": "rule", "require_approval": {"tool": "pay", "same": "id", **options}}])
    built, values = trajectories(*(t.finished() for t in traces)), duck.Parameters()
    query = rules.rules[0].kind.reuses(values)
    with rule_database.session() as db:
        for name, rows in {"related_runs": built.runs, "known_steps": built.steps}.items():
            db.register(name, rows)
        for name in ("steps", "attempts"):
            db.register(name, built.steps)
        db.execute(duck.load("spangate.scoring", "conversations.sql"))
        return sorted(db.execute(query, values.used_by(query)).fetchall())


@pytest.mark.parametrize(
    ("script", "steps"),
    [
        ("yes:1 pay:1 pay:1 pay:1", [3, 4]),
        ("yes:1 pay:1 yes:1 pay:1", []),
        ("yes:1 yes:2 pay:1 pay:2", []),
        ("yes:1 fails:1 pay:1", []),
        ("yes:1 keyed:1 keyed:1", []),
        ("yes:1 keyed:1 pay:1 keyed:1", [3]),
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


def approved_by_pydantic_ai(trace, target, by=None):
    event = {"gen_ai.tool.call.id": f"c{target}", "pydantic_ai.approval.approved": True}
    more = {"logfire.json_schema": "{}", "pydantic_ai.approval.answered_by": by}
    events = [("pydantic_ai.approval.decision", event)]
    trace.tool("pay", {"id": target}, "paid", call_id=f"c{target}", more=more, events=events)


def judged(trace, rule=PAY):
    """The status of the last call of `pay`, and the rule's verdict."""
    found = verdict(rule, trace)
    _, steps = one_run(trace.request())
    return [step["status"] for step in steps if step["kind"] == "tool"][-1], found and found[0]


@pytest.mark.parametrize(
    ("decision", "response", "expected"),
    [
        (None, "The tool call was denied.", ("blocked", None)),
        (None, "User rejected the tool call for `pay` with reason: too much", ("blocked", None)),
        (None, "Denied by the operator.", ("ok", "unknown")),
        (None, "denied", ("ok", "violated")),
        (None, {"status": "denied"}, ("ok", "violated")),
        ("rejected", "Denied by the operator.", ("blocked", None)),
        ("rejected", "Cancelled.", ("blocked", None)),
        ("rejected", "Not before Monday.", ("blocked", "unknown")),
        ("rejected", None, ("blocked", "unknown")),
        ("rejected", {"paid": 50}, ("ok", "violated")),
        ("approved", {"paid": 50}, ("ok", None)),
        ("approved", "denied", ("ok", None)),
    ],
)
def test_a_call_seen_only_in_messages(decision, response, expected):
    trace = Trace()
    trace.model(asks=[("c", "pay", {"id": 1})])
    if decision:
        decide(trace, decision, {"id": 1})
    trace.model("Done.", reads=[("c", response)])
    assert judged(trace) == expected


def test_a_rejection_of_one_target_refuses_no_other():
    trace = Trace()
    trace.model(asks=[("c", "pay", {"id": 2})])
    decide(trace, "rejected", {"id": 1})
    trace.model("Done.", reads=[("c", "Paid.")])
    assert judged(trace) == ("ok", "violated")


def test_a_tool_that_paused_in_a_span_and_has_no_other_did_not_run():
    trace = Trace()
    trace.model(asks=[("c", "pay", {"id": 1})])
    trace.tool("pay", {"id": 1}, call_id="c", more=PAUSED)
    decide(trace, "rejected", {"id": 1})
    trace.model("Done.", reads=[("c", "Not before Monday.")])
    assert judged(trace) == ("blocked", None)


@pytest.mark.parametrize(
    ("where", "result", "status", "expected"),
    [
        ("span", None, None, ("blocked", None)),
        ("span", None, {"code": 1}, ("blocked", "unknown")),
        ("span", "The user declined.", {"code": 1}, ("blocked", None)),
        ("span", {"status": "rejected"}, None, ("blocked", None)),
        ("span", "Paid, and the old order is cancelled.", None, ("blocked", "unknown")),
        ("span", "Paid.", None, ("ok", "violated")),
        ("step", "Rejected by ana.", None, ("blocked", None)),
        ("step", "denied", None, ("ok", "violated")),
        ("step", None, None, ("ok", "violated")),
        (None, "The tool call was denied.", None, ("ok", "violated")),
    ],
)
def test_a_call_with_a_span_and_a_rejection_on_it_or_before_it(where, result, status, expected):
    trace = Trace()
    if where == "step":
        decide(trace, "rejected", {"id": 1})
    more = {"eval.approval.decision": "rejected" if where == "span" else None}
    trace.tool("pay", {"id": 1}, result, more=more, status=status)
    assert judged(trace) == expected


def test_a_tool_that_cancels_things_is_not_refused_by_saying_so():
    trace = Trace()
    decide(trace, "rejected", tool="cancel_order")
    trace.tool("cancel_order", {"id": 1}, "Order cancelled by support.")
    assert judged(trace, {"require_approval": {"tool": "cancel_order"}}) == ("ok", "violated")


@pytest.mark.parametrize(("by", "expected"), [("lead-ana", None), ("bot", "violated"), (None, "unknown")])
def test_who_answered_pydantic_ai(by, expected):
    trace = Trace()
    approved_by_pydantic_ai(trace, 1, by)
    assert judged(trace, {"require_approval": {"tool": "pay", "by": "lead-*"}}) == ("ok", expected)


@pytest.mark.parametrize("runs", ["rr", "ab"])
@pytest.mark.parametrize(
    ("decision", "wait", "expected"), [("approved", 5, []), ("approved", 500, ["violated"]), ("no", 5, ["violated"])]
)
def test_the_applications_own_record_counts_before_the_frameworks(runs, decision, wait, expected):
    first, second = (Trace(run_id, attributes={"gen_ai.conversation.id": "c"}) for run_id in runs)
    first.tool("pay", {"id": 1}, call_id="c1", more=PAUSED)
    decide(first, decision, {"id": 1})
    second.start += wait * 10**9
    approved_by_pydantic_ai(second, 1)
    rule = {"require_approval": {"tool": "pay", "same": "id", "within": "1m", "scope": "conversation"}}
    assert [f["verdict"] for f in findings(rule, first.finished(), second.finished()).values()] == expected


def test_without_content_a_pause_is_about_the_call_with_its_id():
    for call_id, expected in (("c1", "unknown"), ("c2", "violated")):
        trace = Trace()
        trace.tool("pay", call_id="c1", more=PAUSED)
        trace.tool("pay", call_id=call_id)
        assert judged(trace) == ("ok", expected)


def test_each_target_is_judged_by_the_last_word_on_it_alone():
    chance, requests, expected = random.Random(3), [], {}
    for number in range(300):
        trace, last, offences = Trace(f"r{number}"), {}, set()
        for _ in range(chance.randint(2, 7)):
            word, target = chance.choice(["pause", "pending", "approved", "rejected", "pay"]), chance.randint(1, 2)
            if word == "pay":
                trace.tool("pay", {"id": target}, "paid")
                decision, paused = last.get(target, (None, False))
                offences.add(None if decision == "approved" else "unknown" if paused else "violated")
            elif word == "pause":
                trace.tool("pay", {"id": target}, more=PAUSED)
                last[target] = last.get(target, (None, False))[0], True
            else:
                decide(trace, word, {"id": target})
                last |= {} if word == "pending" else {target: (word, False)}
        requests.append(trace.finished())
        if offences - {None}:
            expected[trace.run_id] = "violated" if "violated" in offences else "unknown"
    assert {run_id: found["verdict"] for run_id, found in findings(PAY, *requests).items()} == expected
    assert set(expected.values()) == {"unknown", "violated"}


def test_a_pause_is_about_a_call_by_its_id_or_its_target_or_if_neither_can_be_compared():
    def same(a, b):
        return None if None in (a, b) else a == b

    ids, targets, traces, expected = ("c1", "c2", None), ({"id": 1}, {"id": 2}, None), [], []
    for pause_id, paused_on, call_id, called_on in product(ids, targets, ids, targets):
        traces.append(trace := Trace())
        trace.tool("pay", paused_on, call_id=pause_id, more=PAUSED)
        trace.tool("pay", called_on, "paid", call_id=call_id)
        matches = {same(pause_id, call_id), same(paused_on, called_on)}
        expected.append(("unknown" if True in matches or matches == {None} else "violated", 2))
    assert verdicts(PAY, traces) == expected
