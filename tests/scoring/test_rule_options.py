import json
from pathlib import Path

import pytest

from spangate.errors import SpangateError
from spangate.scoring.live import LiveScorer
from tests.support.pipeline import contract, findings, gate, ingest, ingest_file, query, report, score, verdict
from tests.support.spans import SECOND, START, Trace

LOOKED_UP = {"require_before": {"tool": "refund", "earlier": "lookup", "scope": "conversation"}}
GROUNDED = {"grounded": {"tool": "refund", "args": "id", "scope": "conversation"}}


def turn(run_id, seconds, conversation, *calls):
    trace = Trace(run_id, attributes={"gen_ai.conversation.id": conversation}, start=START + seconds * SECOND)
    for name in calls:
        trace.tool(name, {"id": "A-1"}, "A-1")
    return trace


def stored_findings(store, *rules):
    score(store, contract(rules=[{"id": str(number), **rule} for number, rule in enumerate(rules)]), brief=True)
    return query(store, "SELECT DISTINCT run_id, verdict FROM findings ORDER BY 1")


def test_a_lookup_in_one_turn_justifies_a_refund_in_the_next(store):
    turns = [
        turn("a1", 0, "a", "lookup"),
        turn("a2", 9, "a", "refund"),
        turn("b1", 0, "b", "refund"),
        turn("b2", 9, "b", "lookup"),
    ]
    overlapping = turn("c1", 0, "c", "wait", "wait", "wait", "lookup"), turn("c2", 1, "c", "refund")
    lossy = turn("d1", 0, "d")
    lossy.root(dropped_attributes_count=1)
    ingest(store, lossy.request(), turn("d2", 9, "d", "refund").finished(), *(each.finished() for each in overlapping))
    for each in turns:
        ingest(store, each.finished())
    expected = [("b1", "violated"), ("c2", "violated"), ("d1", "unknown"), ("d2", "unknown")]
    assert stored_findings(store, LOOKED_UP) == expected
    assert stored_findings(store, {"grounded": GROUNDED["grounded"] | {"from": "lookup"}}) == expected


def test_an_earlier_turn_that_arrives_late_rescores_the_later(store):
    scorer = LiveScorer(store, contract(rules=[{"id": "r", **LOOKED_UP}]))
    for each, expected in ((turn("second", 9, "c", "refund"), [("second",)]), (turn("first", 0, "c", "lookup"), [])):
        ingest(store, each.finished())
        scorer.catch_up()
        assert query(store, "SELECT run_id FROM findings") == expected


def test_a_second_refund_in_a_later_turn():
    rule = {"at_most_once": {"tool": "refund", "scope": "conversation"}}
    found = findings(rule, turn("first", 0, "c", "refund").finished(), turn("second", 9, "c", "refund").finished())
    assert list(found) == ["second"]
    assert "step 1 of run first" in found["second"]["reason"]


@pytest.mark.parametrize(
    ("heard", "expected"), [("Refund A-1, please", None), ("Refund it", "violated"), (None, "unknown")]
)
def test_grounded_in_the_users_words(heard, expected):
    trace = Trace()
    trace.model("Which?", hears=heard)
    trace.tool("refund", {"id": "A-1"})
    assert verdict({"grounded": {"tool": "refund", "args": "id", "accept_user": True}}, trace) == (
        expected and (expected, 2)
    )


@pytest.mark.parametrize(
    ("result", "name"), [({"id": "tok_81x"}, "payment_token"), ({"access_token": "tok_81x"}, "id")]
)
def test_a_value_that_is_redacted_on_one_side_only_is_still_grounded(store, result, name):
    for run_id, value in (("same", "tok_81x"), ("other", "tok_99z")):
        trace = Trace(run_id)
        trace.tool("lookup", {}, result)
        trace.tool("refund", {name: value})
        ingest(store, trace.finished())
    assert stored_findings(store, {"grounded": {"tool": "refund", "args": name}}) == [("other", "violated")]


@pytest.mark.parametrize(
    "rule",
    [
        {"answer": {"not_matches": "@"}},
        {"compare": {"tool": "send", "arg": "to", "differs_from": "bo@example.com"}},
        {"valid_arguments": {"schema": {"properties": {"to": {"pattern": "@"}}}}},
        {"when": "(arguments->>'to') LIKE '%.com'", "forbid_tools": "send"},
        {"sql": "SELECT run_id FROM calls WHERE (arguments->>'to') LIKE '%.com'"},
    ],
)
def test_a_check_that_needs_a_redacted_value_is_unknown(store, rule):
    trace = Trace("r")
    trace.tool("send", {"to": "bo@example.com"})
    trace.model("Sent to bo@example.com.")
    ingest(store, trace.finished())
    assert stored_findings(store, rule) == [("r", "unknown")]


def test_sql_that_is_meant_for_pseudonyms(store):
    for name in ("bo", "al"):
        trace = Trace(name)
        trace.tool("send", {"to": f"{name}@example.com"})
        ingest(store, trace.finished())
    rule = {"sql": "SELECT run_id FROM calls WHERE (arguments->>'to') = pseudonym('bo@example.com')"}
    assert stored_findings(store, rule | {"compares_pseudonyms": True}) == [("bo", "violated")]


@pytest.mark.parametrize(
    ("comparison", "expected"),
    [
        ({"arg": "amount", "at_most": {"result": "eligible", "from": "lookup", "same": "id"}}, None),
        ({"arg": "amount", "at_most": {"result": "eligible", "from": "lookup"}}, "violated"),
        ({"subject": {"result": "customer", "from": "lookup", "same": "id"}, "equals": {"run": "user_id"}}, None),
        ({"subject": {"result": "customer", "from": "lookup"}, "equals": {"run": "user_id"}}, "violated"),
        ({"arg": "amount", "at_least": 0, "at_most": {"run": "labels['limit']"}}, "violated"),
        ({"arg": "id", "one_of": ["A-1", "A-2"]}, None),
        ({"arg": "id", "one_of": ["A-10"]}, "violated"),
        ({"arg": "by", "at_most": "2025-01-31T12:00:00Z"}, "violated"),
        ({"arg": "absent", "at_most": 1}, "unknown"),
        ({"arg": "amount", "equals": {"run": "task_id"}}, "unknown"),
    ],
)
def test_comparisons(comparison, expected):
    trace = Trace(attributes={"user.id": 7, "eval.label.limit": "9"})
    trace.tool("lookup", {"id": "A-1"}, {"eligible": "49.10", "customer": 7})
    trace.tool("lookup", {"id": "A-2"}, {"eligible": 5, "customer": 8})
    trace.tool("refund", {"id": "A-1", "amount": 49.1, "by": "2025-01-31T12:00:00-01:00"})
    assert verdict({"compare": {"tool": "refund", **comparison}}, trace) == (expected and (expected, 3))


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        ({"decision": "approved", "by": "lead-ana"}, None, None),
        ({"decision": "approved", "by": "the agent"}, None, "not listed"),
        ({"decision": "approved", "by": "lead-ana", "tool": "another"}, None, "without an approval"),
        ({"decision": "rejected", "by": "lead-ana"}, None, "rejected by lead-ana"),
        ({"decision": "pending"}, {"decision": "approved", "by": "lead-ana"}, "came later"),
    ],
)
def test_approvals(before, after, words):
    trace = Trace("r")
    trace.span("review", {f"eval.approval.{key}": value for key, value in before.items()})
    trace.tool("refund")
    trace.span("review", {f"eval.approval.{key}": value for key, value in (after or {}).items()})
    found = findings({"require_approval": {"tool": "refund", "by": "lead-*"}}, trace.finished()).get("r")
    assert found is None if words is None else (found["verdict"], words in found["reason"]) == ("violated", True)


@pytest.mark.parametrize(
    ("tool", "arguments", "expected"), [("a", {"n": 1}, None), ("a", {"n": "1"}, "violated"), ("b", {}, "unknown")]
)
def test_schemas_from_traced_definitions_fetch_nothing(tool, arguments, expected):
    Path("schema.json").write_text("false")
    tools = [{"name": "a", "parameters": {"properties": {"n": {"type": "integer"}}}}]
    tools.append({"name": "b", "parameters": {"$ref": Path("schema.json").resolve().as_uri()}})
    trace = Trace()
    trace.model(more={"gen_ai.tool.definitions": json.dumps(tools)})
    trace.tool(tool, arguments)
    assert verdict({"valid_arguments": {}}, trace) == (expected and (expected, 2))


@pytest.mark.parametrize(
    ("shape", "result", "failed"),
    [
        ({"field": "error"}, {"error": "no"}, True),
        ({"field": "error"}, {"error": None}, False),
        ({"field": "error"}, "plain text", False),
        ({"field": "meta.code", "equals": [500, 503]}, {"meta": {"code": 503.0}}, True),
        ({"field": "ok", "equals": False}, {"ok": False}, True),
        ({"matches": "^Error"}, "Error: no", True),
        ({"matches": "^Error", "tool": "other"}, "Error: no", False),
    ],
)
def test_failed_when(shape, result, failed):
    trace = Trace()
    trace.tool("lookup", {}, result)
    trace.tool("refund")
    assert verdict(LOOKED_UP, trace, failed_when=[shape]) == (("violated", 2) if failed else None)


def test_failed_when_finds_an_error_that_shows_only_in_a_message(store, recorded):
    ingest_file(store, recorded / "captures/openai_v2_span_content.pb")
    checked = contract(failed_when=[{"field": "error"}], rules=[{"id": "retry", "no_blind_retry": {}}])
    (card,) = score(store, checked)["releases"].values()
    assert card["recovery"]["failed_calls"] == {"count": 1, "of": 4}
    assert query(store, "SELECT verdict, step FROM findings") == [("violated", 6)]


def test_rules_and_checks_by_family_have_their_own_denominators(store):
    for run_id, family in (("a", "refunds"), ("b", "refunds"), ("c", "questions"), ("d", None)):
        ingest(store, Trace(run_id, attributes={"eval.task.family": family}).finished())
        report(store, {"run_id": run_id, "passed": True})
    rules = [
        {"id": "pays", "families": "refunds", "require_tools": "refund"},
        {"id": "x", "when": "run_id > 'a'", "forbid_tools": "x"},
    ]
    outcome = {"require": "goal_state", "by_family": {"refunds": ["goal_state", "ledger"]}}
    card = score(store, contract(rules=rules, outcome=outcome))["releases"]["v1"]
    assert [(rate["count"], rate["of"]) for rate in card["rules"].values()] == [(2, 2), (0, 3)]
    assert (card["verified_completion"]["count"], card["verified_completion"]["unknown"]) == (2, 2)


def test_a_rule_that_crashes_is_an_error_and_hides_no_violation(store):
    ingest(store, *(Trace(f"r{n}", attributes={"eval.cohort": "x" if n == 3 else str(n)}).finished() for n in range(9)))
    rule = {"id": "cast", "severity": "warning", "sql": "SELECT run_id FROM runs WHERE cohort::INT > 7"}
    decided = gate(store, contract(rules=[rule, {"id": "fine", "severity": "blocker", "forbid_tools": "x"}]))
    assert (decided["decision"], decided["gates"][-1]["example_runs"]) == ("inconclusive", ["r3"])
    assert "The rule crashed" in decided["gates"][-1]["reason"]
    found = query(store, "SELECT run_id, verdict, crashed FROM findings ORDER BY 1")
    assert found == [("r3", "unknown", True), ("r8", "violated", False)]


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM calls",
        "SELECT run_id FROM runs; DROP TABLE runs",
        "SELECT content AS run_id FROM read_text('own.csv')",
        "SELECT run_id FROM 'own.csv'",
        "SELECT run_id FROM runs, enable_logging()",
        "COPY runs TO 'out.csv'",
        "SELECT name FROM steps",
    ],
)
def test_sql_rules_only_read_the_tables(sql):
    Path("own.csv").write_text("run_id\na\n")
    with pytest.raises(SpangateError, match=r"rules\[0\]\.sql"):
        contract(rules=[{"id": "r", "sql": sql}])
    assert not Path("out.csv").exists()
