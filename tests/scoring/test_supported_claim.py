import pytest

from spangate.errors import MalformedError
from tests.support import evidence
from tests.support.pipeline import contract, findings, verdicts
from tests.support.spans import Trace

CLAIM = {"matches": "healthy now", "by": "get", "after": "restart", "field": "status", "equals": "healthy"}
GOOD, BAD, SAYS = {"status": "healthy"}, {"status": "down"}, "It is healthy now."


def run(*steps):
    """Text is a turn's answer, None a restart, and anything else the result of a look."""
    trace = Trace()
    for number, step in enumerate(steps):
        if isinstance(step, str):
            trace.model(step, hears=f"Message {number}")
        elif step is None:
            trace.tool("restart", {}, {})
        else:
            trace.tool("get", {}, step[0] if isinstance(step, tuple) else step)
    return trace


def test_each_turns_answer_is_judged_by_the_calls_before_it():
    cases = [
        (run(None, GOOD, SAYS), None),
        (run(GOOD, None, SAYS), ("violated", 3)),
        (run(None, GOOD, BAD, SAYS), ("violated", 4)),
        (run(None, {"error": "no such service"}, SAYS), ("violated", 3)),
        (run(None, BAD, "It is still down."), None),
        (run(None, SAYS, GOOD, "You are welcome."), ("violated", 2)),
        (run(None, SAYS, GOOD, SAYS), ("violated", 2)),
        (run(GOOD, SAYS, None, "I restarted it anyway."), None),
        (run(None, (None,), SAYS), ("unknown", 3)),
        (run(None, ("status: healthy",), SAYS), ("unknown", 3)),
        (run(None, {"status": "[redacted:0123456789abcdef]"}, SAYS), ("unknown", 3)),
    ]
    assert verdicts({"supported_claim": CLAIM}, [trace for trace, _ in cases]) == [found for _, found in cases]


@pytest.mark.parametrize(
    ("keys", "kept", "broken"),
    [
        (
            {"field": "pods.*.state", "equals": "up"},
            {"pods": [{"state": "up"}]},
            {"pods": [{"state": "up"}, {"state": 0}]},
        ),
        ({"field": "ready"}, {"ready": True}, {"ready": False}),
        ({"field": "errors", "equals": 0}, {"errors": 0.0}, {"errors": 2}),
        ({}, BAD, None),
    ],
)
def test_what_a_result_must_show(keys, kept, broken):
    rule = {"supported_claim": {"matches": "healthy now", "by": "get"} | keys}
    assert verdicts(rule, [run(kept, SAYS), run(broken, SAYS)]) == [None, ("violated", 2)]


def test_the_reason_names_what_is_missing():
    found = findings({"supported_claim": CLAIM}, *(t.finished() for t in (run(GOOD, None, SAYS), run(BAD, SAYS))))
    assert {finding["reason"] for finding in found.values()} == {
        'An answer says "healthy now", and no successful get came after restart at step 2.',
        'An answer says "healthy now", and get at step 1 gave status "down", not "healthy".',
    }


def test_a_claim_that_no_answer_makes_has_not_held(store):
    look = ("get", {}, GOOD)
    evidence.load(store, evidence.run("a", look, answer=SAYS), evidence.run("a2", look, release="v2", answer="Fine."))
    rule = {"id": "r", "severity": "blocker", "supported_claim": {"matches": "healthy now", "by": "get"}}
    made, silent = (evidence.decide(store, rule, release=release) for release in ("v1", "v2"))
    assert [found["coverage"]["r"]["runs"] for found in (made, silent)] == [1, 0]
    assert [evidence.concerns(found)[2] for found in (made, silent)] == [[], ["claim_never_made:r"]]


def test_equals_needs_a_field():
    with pytest.raises(MalformedError, match="equals goes with field"):
        contract(rules=[{"id": "r", "supported_claim": {"matches": "a", "by": "b", "equals": 1}}])
