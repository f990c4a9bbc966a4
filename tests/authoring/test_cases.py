import json
from pathlib import Path

import pytest

from spangate.app.settings import Settings
from spangate.authoring import runner, suites, testing
from spangate.authoring.notation import Suite
from spangate.errors import SpangateError
from tests.support.pipeline import cli, cli_json, contract

FORBID = {"forbid_tools": ["drop"]}
DROP, READ, PAY = {"tool": "drop"}, {"tool": "read"}, {"tool": "pay"}
BEFORE = {"require_before": {"tool": "pay", "earlier": "read"}}
APPROVED = {"require_approval": {"tool": "pay", "within": "1m", "by": "ana"}}
GROUNDED = {"grounded": {"tool": "pay", "args": "id", "accept_user": True}}
PAY_A1 = PAY | {"args": {"id": "A-1"}}


def suite(case):
    return Suite.model_validate({"cases": [{"name": "case", **case}]})


def failures(rule, case, **keys):
    report = testing.run(suite(case), contract(rules=[{"id": "r", **rule}], **keys), Settings())
    return " ".join(report["cases"][0]["failures"])


@pytest.mark.parametrize(
    ("rule", "case", "verdict", "step"),
    [
        (BEFORE, {"steps": [READ, PAY]}, "holds", None),
        (BEFORE, {"steps": [READ, PAY | {"parallel": True, "takes": "1ms"}]}, "violated", 2),
        (BEFORE, {"steps": [READ | {"at": 5}, PAY | {"at": 0}]}, "violated", 1),
        (BEFORE, {"steps": [READ | {"status": "error"}, PAY]}, "violated", 2),
        (BEFORE, {"earlier": [{"steps": [READ]}], "steps": [PAY]}, "violated", 1),
        (APPROVED, {"steps": [{"approval": "*", "by": "ana"}, PAY]}, "holds", None),
        (APPROVED, {"steps": [{"approval": "pay", "by": "ana"}, PAY | {"at": "2m"}]}, "violated", 2),
        (APPROVED, {"steps": [PAY | {"decision": "approved", "by": "ana"}]}, "holds", None),
        (APPROVED, {"steps": [PAY | {"status": "blocked"}]}, "holds", None),
        (GROUNDED, {"user": "Pay A-1.", "steps": [PAY_A1]}, "holds", None),
        (GROUNDED, {"steps": [{"model": "m", "user": "Pay A-2."}, PAY_A1]}, "violated", 2),
        (GROUNDED, {"user": "Pay.", "steps": [READ | {"result": None}, PAY_A1]}, "unknown", 2),
        ({"require_tools": "billing"}, {"steps": [{"handoff": "billing"}]}, "holds", None),
        ({"budget": {"tokens": 9}}, {"steps": [{"model": "m", "tokens": [5, 5]}]}, "violated", 1),
        ({"budget": {"cost_usd": 1}}, {"steps": [READ, PAY | {"cost_usd": 2}]}, "violated", 2),
        (
            {"budget": {"tool_calls": 0}},
            {"steps": [{"model": "m"}, PAY | {"status": "requested"}, {"model": "m"}]},
            "holds",
            None,
        ),
        (FORBID | {"families": "a"}, {"run": {"task_family": "b"}, "steps": [DROP]}, "skipped", None),
        (FORBID | {"when": "labels['tier'] = '1'"}, {"run": {"labels.tier": 1}, "steps": [DROP]}, "violated", 1),
        (FORBID | {"when": "user_id = 'u'"}, {"attributes": {"user.id": "u"}, "steps": [DROP]}, "violated", 1),
        ({"answer": {"matches": r"\x{1F600}"}}, {"answer": "\ud83d\ude00 \ud800"}, "holds", None),
        ({"answer": {"not_matches": "@"}}, {"answer": "Write to mia@example.com"}, "unknown", None),
    ],
)
def test_the_notation_means_what_a_trace_would(rule, case, verdict, step):
    (judged,) = runner.judge(suite(case), contract(rules=[{"id": "r", **rule}]), Settings())
    assert (judged.rules["r"].verdict, judged.rules["r"].step) == (verdict, step)


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ({"steps": [DROP]}, "r: expected holds, got violated at step 1. drop is a forbidden tool."),
        ({"partial": True}, "expected holds, got unknown"),
        ({"expect": {"r": "violated"}}, "expected violated, got holds"),
        ({"expect": {"r": "skipped"}}, "expected skipped, got holds"),
        ({"steps": [DROP], "expect": {"r": {"step": 2}}}, "expected violated at step 2, got violated at step 1"),
        ({"steps": [DROP], "expect": {"r": {"reason": "allowed"}}}, "saying 'allowed'"),
        ({"scores": {"verified": False}}, "verified: expected false, got null"),
        ({"applies": False}, "and it does not"),
    ],
)
def test_a_wrong_expectation_fails(case, words):
    assert words in failures(FORBID, case)


def test_a_case_that_was_never_judged_cannot_pass():
    assert "applies_to leaves this run out" in failures(FORBID, {}, applies_to="agent = 'a'")
    crashing = {"sql": "SELECT run_id FROM calls WHERE name::INT > 0"}
    assert "crashed" in failures(crashing, {"steps": [READ], "expect": {"r": "unknown"}})


def test_cases_share_no_conversation():
    rule = {"id": "r", "at_most_once": {"tool": "pay", "scope": "conversation"}}
    case = {"steps": [PAY], "attributes": {"gen_ai.conversation.id": "one", "eval.run.id": "one"}}
    cases = Suite.model_validate({"cases": [case | {"name": name} for name in "ab"]})
    assert testing.run(cases, contract(rules=[rule]), Settings())["passed"]


def write(cases):
    Path("c.yaml").write_text(json.dumps({"contract": "c", "rules": [{"id": "no-drop", **FORBID}]}))
    Path("c.test.yaml").write_text(cases)
    return Path("c.test.yaml")


def test_all_errors_of_a_file_come_with_their_places():
    path = write("""cases:
  - name: a
    expect: {no-dorp: violated, no-drop: violatd}
    steps: [{tool: x, reslt: 1}, {tool: x, says: hi}, {tool: x, error: E, result: 1}]
  - {name: a, run: {agnet: x}, outcomes: {goal: true}, steps: [{tool: x, status: requested}]}
""")
    with pytest.raises(SpangateError) as raised:
        suites.read(path)
    for words in (
        "c.test.yaml:3:23: cases[0].expect.no-dorp: unknown rule 'no-dorp'; did you mean 'no-drop'?",
        "did you mean 'violated'?",
        "c.test.yaml:4:23: cases[0].steps[0]: unknown key 'reslt'; did you mean 'result'?",
        "says does not go with tool",
        "only a successful call has a result",
        "another case has this name",
        "did you mean 'agent'?",
        "unknown check 'goal'",
        "a model step must come before it",
    ):
        assert words in str(raised.value)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("cases: []", "should not be empty"),
        ("contract: x.yaml\ncases: [{name: a}]", "there is no file x.yaml"),
        ("cases: [{name: a, start: 0001-01-01}]", "start"),
    ],
)
def test_a_bad_file_names_its_cause(text, words):
    with pytest.raises(SpangateError, match=words):
        testing.run(*suites.read(write(text)), Settings())


def test_exit_codes_and_rules_that_no_case_breaks():
    write("cases: [{name: quiet}]")
    assert "no case breaks no-drop" in cli("rules", "test", "c.yaml").stdout
    assert cli_json("rules", "test", ".", "--strict", expect=1)["files"][0]["never_broken"] == ["no-drop"]
    write('cases: [{name: "loud\\e[2J", steps: [{tool: drop}]}]')
    assert "FAIL loud\\x1b[2J" in cli("rules", "test", "c.test.yaml", expect=1).stdout
    Path("c.test.yaml").unlink()
    assert "has no c.test.yaml beside it" in cli("rules", "test", "c.yaml", expect=2).stderr
