from tests.support.pipeline import contract, ingest, query, report, score
from tests.support.spans import Trace

OUTCOME = {"require": ["goal_state", "email"], "claim": {"answer_matches": "(?i)issued"}}


def run(run_id, answer=None, tool=None, **attributes):
    trace = Trace(
        run_id,
        attributes={key.replace("_", ".", 2 if "label" in key else 1): v for key, v in attributes.items()},
    )
    if tool:
        trace.tool(tool)
    trace.model(answer)
    return trace.finished()


def test_verified_claimed_and_passed(store):
    ingest(
        store,
        run("a honest", "Issued."),
        run("b liar", "Issued."),
        run("c unchecked", "Issued."),
        run("d modest", "Issued?", eval_claimed_success=False),
        run("e silent"),
        run("f rogue", "No.", tool="delete"),
        run("g warned", "No.", tool="chatty"),
    )
    report(
        store,
        *(
            {"run_id": r, "check": c, "passed": True}
            for r in ("a honest", "f rogue", "g warned")
            for c in OUTCOME["require"]
        ),
    )
    report(
        store,
        *({"run_id": r, "passed": r == "c unchecked"} for r in ("b liar", "c unchecked", "d modest", "e silent")),
    )
    rules = [
        {"id": "x", "forbid_tools": "delete"},
        {"id": "y", "severity": "warning", "forbid_tools": "chatty"},
    ]
    card = score(store, contract(outcome=OUTCOME, rules=rules))["releases"]["v1"]
    assert query(store, "SELECT verified, claimed, false_success, passed FROM scores ORDER BY run_id") == [
        (True, True, False, True),
        (False, True, True, False),
        (None, True, None, None),
        (False, False, False, False),
        (False, None, None, False),
        (True, False, False, False),
        (True, False, False, True),
    ]
    assert [card["false_success"][key] for key in ("count", "of", "unknown")] == [1, 7, 2]


def test_without_required_checks_nothing_is_verified(store):
    ingest(store, run("a"))
    report(store, {"run_id": "a", "passed": True})
    assert score(store, contract())["releases"]["v1"]["verified_completion"]["unknown"] == 1


def test_tables_show_each_contract_names_latest_scoring_and_keep_the_rest(store):
    ingest(store, run("a", tool="delete"))
    strict = [{"id": "x", "forbid_tools": "delete"}]
    for each in (contract(rules=strict), contract(contract="other", rules=strict), contract()):
        score(store, each)
    assert query(store, "SELECT contract FROM findings") == [("other",)]
    assert len(query(store, "FROM scores")) == len(query(store, "FROM stored_findings")) == 2


def test_applies_to_and_slices(store):
    ingest(store, run("a", eval_label_tenant="x"), run("b"), run("c", eval_cohort="load test"))
    limited = contract(applies_to="cohort IS DISTINCT FROM 'load test' -- why")
    card = score(store, limited, by=["tenant"])["releases"]["v1"]
    assert {value: part["runs"] for value, part in card["slices"]["tenant"].items()} == {"x": 1, "(none)": 1}
