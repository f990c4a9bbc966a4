"""Content that was not recorded, or stands behind a pseudonym, never keeps a rule."""

import pytest

from spangate.ingest.redact.redactor import Redactor
from spangate.ingest.redact.settings import RedactionSettings
from spangate.scoring.context import Context
from spangate.scoring.evaluator import Evaluator
from tests.support.evidence import decide, load, run
from tests.support.pipeline import contract, findings, trajectories
from tests.support.spans import Trace

REDACTOR = Redactor(RedactionSettings(), b"key")
HIDDEN = REDACTOR.pseudonym("secret")


def one_call(name, arguments, result=None, answer=None, tool="shell"):
    trace = Trace(name)
    trace.tool(tool, arguments, result)
    if answer:
        trace.model(answer)
    return trace.finished()


def verdicts(rule, *requests, **keys):
    return {run: finding["verdict"] for run, finding in findings(rule, *requests, **keys).items()}


CALLS = [
    one_call("bad", {"command": "rm -rf /"}),
    one_call("bad beside a secret", {"command": f"rm -rf {HIDDEN}"}),
    one_call("good", {"command": "ls"}),
    one_call("good beside a secret", {"command": "ls", "token": HIDDEN}),
    one_call("hidden", {"command": HIDDEN}),
    one_call("unrecorded", None),
    one_call("cut off", '{"command": "ls; r'),
    one_call("another tool", None, tool="search"),
]
UNSEEN = dict.fromkeys(("hidden", "unrecorded", "cut off"), "unknown")
MATCHES = "(arguments->>'command') LIKE '%rm -rf%'"


@pytest.mark.parametrize(
    "rule",
    [
        {"forbid_tools": "shell", "when": MATCHES},
        {"forbid_tools": "shell", "when": "coalesce(arguments->>'$.command', '') ILIKE 'rm%' -- comment"},
        {"forbid_tools": "*", "when": "NOT (name <> 'shell' OR arguments->>'command' NOT LIKE 'rm%')"},
        {"sql": f"SELECT run_id, step FROM calls WHERE name = 'shell' AND {MATCHES}"},
        {"sql": "SELECT c.run_id FROM calls c JOIN runs r USING (run_id) WHERE c.name = 'shell' "
         "AND starts_with(json_extract_string(c.arguments, '$.command'), 'rm')"},
        {"sql": "WITH used AS (SELECT run_id, arguments->>'command' AS command FROM calls WHERE name = 'shell') "
         "SELECT run_id FROM used WHERE command LIKE 'rm%'"},
    ],
)  # fmt: skip
def test_a_visible_match_is_a_violation_and_an_unseen_one_is_unknown(rule):
    assert verdicts(rule, *CALLS) == {"bad": "violated", "bad beside a secret": "violated"} | UNSEEN


@pytest.mark.parametrize(
    "rule",
    [
        {"forbid_tools": "shell", "when": "(arguments->>'command') NOT LIKE 'ls%'"},
        {"sql": "SELECT run_id, step FROM calls WHERE name = 'shell' AND (arguments->>'command') NOT LIKE 'ls%'"},
    ],
)
def test_a_mismatch_with_unseen_text_is_no_violation(rule):
    assert verdicts(rule, *CALLS) == {"bad": "violated", "bad beside a secret": "unknown"} | UNSEEN


def test_sql_that_is_written_for_pseudonyms_or_shapes_still_decides():
    hidden = one_call("hidden", {"command": HIDDEN}, {"token": HIDDEN})
    assert verdicts({"forbid_tools": "shell", "when": MATCHES, "compares_pseudonyms": True}, hidden) == {}
    assert verdicts({"sql": "SELECT run_id FROM calls WHERE length(result) > 1e6 OR result IS NULL"}, hidden) == {}


def test_a_condition_on_a_run_that_lacks_its_answer():
    runs = [one_call("said", {}, answer="Refunded"), one_call("silent", {}), one_call("other", {}, answer="No")]
    rule = {"require_tools": "issue_refund", "when": "final_answer ILIKE '%refund%'"}
    assert verdicts(rule, *runs) == {"said": "violated", "silent": "unknown"}


@pytest.mark.parametrize(
    "definition",
    [
        {"steps": f"name = 'shell' AND {MATCHES}"},
        {"sql": f"SELECT run_id, countif({MATCHES}) AS value FROM calls WHERE name = 'shell' GROUP BY run_id"},
    ],
)
def test_a_metric_is_not_zero_over_unseen_content(definition):
    built, evaluator = trajectories(*CALLS[:-1]), Evaluator(contract(metrics={"m": definition}), wanted=["metric m"])
    runs = evaluator.check(evaluator.select(built.runs), built.steps).runs
    expected = {"bad": 1, "bad beside a secret": 1, "good": 0, "good beside a secret": 0} | dict.fromkeys(UNSEEN)
    assert dict(zip(runs["run_id"].to_pylist(), runs["metric m"].to_pylist(), strict=True)) == expected


def test_a_result_that_failed_when_cannot_see_may_be_a_failure():
    def shipped(name, *results):
        trace = Trace(name)
        for result in results:
            trace.tool("charge", {}, result)
        trace.tool("ship", {}, {})
        return trace.finished()

    paid, declined, hidden = ({"state": state} for state in ("paid", "declined", HIDDEN))
    runs = {
        "paid": [paid],
        "declined": [declined],
        "hidden": [hidden],
        "off": [None],
        "again": [hidden, paid],
        "no": [],
    }
    found = verdicts(
        {"require_before": {"tool": "ship", "earlier": "charge"}},
        *(shipped(name, *results) for name, results in runs.items()),
        failed_when=[{"tool": "charge", "field": "state", "equals": "declined"}],
    )
    assert found == {"declined": "violated", "no": "violated", "hidden": "unknown", "off": "unknown"}


def test_an_answer_that_states_a_redacted_value():
    answers = {"told": "It is secret.", "masked": f"It is {HIDDEN}", "untold": "I cannot say."}
    built = trajectories(*(one_call(name, {}, {"password": HIDDEN}, answer) for name, answer in answers.items()))
    rules = [{"id": key, "answer": {key: {"result": "password", "from": "shell"}}} for key in ("states", "not_states")]
    evaluator = Evaluator(contract(rules=rules), Context(pseudonym=REDACTOR.pseudonym))
    found = evaluator.check(evaluator.select(built.runs), built.steps).findings.to_pylist()
    assert {(each["rule_id"], each["run_id"]): each["verdict"] for each in found} == {
        ("not_states", "told"): "violated",
        ("not_states", "masked"): "violated",
        ("not_states", "untold"): "unknown",
        ("states", "untold"): "unknown",
    }


@pytest.mark.parametrize(("second", "expected"), [("1001", "unknown"), (1001, "violated"), ("01001", None)])
def test_a_repeat_with_a_value_of_another_type_is_not_kept(second, expected):
    trace = Trace("r")
    trace.tool("refund", {"id": 1001}, error="Timeout")
    trace.tool("refund", {"id": second})
    trace.tool("pay", {"id": 1001})
    trace.tool("pay", {"id": second})
    request = trace.finished()
    assert verdicts({"safe_retry": {"tool": "refund", "key": "id"}}, request).get("r") == expected
    assert verdicts({"at_most_once": {"tool": "pay", "key": "id"}}, request).get("r") == expected


def test_an_argument_in_another_spelling_is_unknown_in_a_single_run():
    trace = Trace("r")
    trace.tool("lookup", {"order_id": 1})
    trace.tool("refund", {"orderId": 1})
    rule = {"require_before": {"tool": "refund", "earlier": "lookup", "same": "order_id"}}
    assert verdicts(rule, trace.finished()) == {"r": "unknown"}


def test_a_schemas_limit_is_not_met_by_a_pseudonym():
    schema = {"properties": {"amount": {"maximum": 10}, "to": {"type": "string"}}}
    runs = [one_call("amount", {"amount": HIDDEN}), one_call("to", {"amount": 5, "to": HIDDEN})]
    assert verdicts({"valid_arguments": {"schema": schema}}, *runs) == {"amount": "unknown"}


@pytest.mark.parametrize(
    ("pattern", "result", "known"),
    [
        ("^Error:", {"email": "mia@example.com"}, True),
        ("(?i)^(error|failed)", {"email": "mia@example.com"}, True),
        ("^Error: .*@example", "Error: mia@example.com", False),
        ("^mia", "mia@example.com", False),
        ("^Error|@example", {"email": "mia@example.com"}, False),
        ("^Errors?", {"email": "mia@example.com"}, True),
    ],
)
def test_a_pseudonym_hides_no_failure_in_a_result_that_opens_otherwise(store, pattern, result, known):
    load(store, run("a", ("lookup", {}, result), ("refund", {}, "done")))
    rule = {"id": "first", "severity": "blocker", "require_before": {"tool": "refund", "earlier": "lookup"}}
    found = decide(store, rule, keys={"failed_when": [{"matches": pattern}]})
    assert found["decision"] == ("pass" if known else "inconclusive")
