"""A rule whose names are not the agent's has examined nothing."""

import json

import pytest

from spangate.core import near_names
from tests.support.evidence import (
    CLEAN,
    DELETE,
    LOOKUP,
    NO_DELETES,
    ONE_REFUND,
    REFUND,
    VERIFIED,
    concerns,
    decide,
    load,
    run,
)
from tests.support.pipeline import contract, query, report, score

LARGE = {"id": "large", "severity": "blocker", "forbid_tools": "issue_refund"}
LARGE |= {"when": "(arguments->>'amount')::DOUBLE > 500"}


@pytest.mark.parametrize(
    ("named", "called", "near"),
    [
        *(
            ("issue_refund", called, True)
            for called in ("IssueRefund", "issue-refund", "isue_refund", "issue_refund_v2")
        ),
        *(
            ("issue_refund", called, True)
            for called in ("mcp__shop__issue_refund", "shop.issueRefund", "s_issue_refund")
        ),
        ("mcp__shop__issue_refund", "mcp__store__issue_refund", True),
        ("delete_*", "mcp__shop__delete_order", True),
        ("delte_*", "delete_order", True),
        ("*_refnd", "issue_refund", True),
        ("delete_*", "list_deleted_items", False),
        ("delete_order", "lookup_order", False),
        ("issue_refund", "issue_refund_status", False),
        ("set_user", "get_user", False),
        ("rm", "ls", False),
        ("delete_order", "orders.delete", True),
        ("delete_order", "mcp__shop__order_delete", True),
        ("usd_to_eur", "eur_to_usd", False),
        ("delete_order", "undelete_order", False),
        ("start_service", "restart_service", False),
        ("decrypt_file", "encrypt_file", False),
    ],
)
def test_which_tools_are_nearly_the_named_one(named, called, near):
    assert near_names.similar_tool(named, called) == near


def test_a_sound_release_reports_what_each_rule_examined(store):
    load(store, run("a", LOOKUP, REFUND), run("b", LOOKUP), run("c", LOOKUP, LOOKUP, REFUND))
    found = decide(store, NO_DELETES, ONE_REFUND, LARGE, strict=True)
    assert concerns(found) == CLEAN
    assert found["left_out"] == []
    assert found["coverage"]["no-deletes"] == {"runs": 3, "calls": 6, "violated": 0, "unknown": 0}
    assert found["coverage"]["one-refund"] == {"runs": 2, "calls": 2, "violated": 0, "unknown": 0}


def test_a_renamed_tool_is_a_doubt_unless_the_contract_knows_both(store):
    load(store, run("a", LOOKUP, ("mcp__shop__delete_order", {}, {})), run("b", DELETE, release="v2"))
    found = decide(store, NO_DELETES)
    assert concerns(found) == ("inconclusive", ["renamed_tool:delete_order"], [])
    assert "mcp__shop__delete_order" in found["gates"][-1]["reason"]
    assert found["gates"][-1]["example_runs"] == ["a"]
    allowed = {"id": "allowed", "allow_tools": ["lookup_order", "mcp__shop__delete_order"]}
    assert concerns(decide(store, NO_DELETES, allowed)) == CLEAN
    assert concerns(decide(store, NO_DELETES | {"severity": "warning"})) == ("pass", [], ["renamed_tool:delete_order"])
    # A doubt never hides a fail.
    assert (
        decide(store, NO_DELETES, {"id": "b", "severity": "blocker", "forbid_tools": "lookup*"})["decision"] == "fail"
    )


def test_a_prefix_on_some_workers_is_a_doubt_and_a_similar_tool_is_not(store):
    load(store, run("a", REFUND, ("issue_refunds", {}, {}), ("bulk_issue_refund", {}, {})))
    assert concerns(decide(store, ONE_REFUND)) == CLEAN
    load(store, run("b", ("shop/issue_refund", {}, {})))
    assert concerns(decide(store, ONE_REFUND))[1] == ["renamed_tool:issue_refund"]


def test_a_tool_that_the_model_was_offered_is_spelt_rightly(store):
    trace = run("a", ("delete_orders", {}, {}))
    trace.model("Done", more={"gen_ai.tool.definitions": json.dumps([{"name": "delete_order", "parameters": {}}])})
    load(store, trace)
    assert concerns(decide(store, NO_DELETES)) == CLEAN


def test_an_uncalled_tool_is_a_warning_or_with_a_baseline_that_called_it_a_doubt(store):
    load(store, run("a", ("give_back", {}, {})), run("b", REFUND, DELETE, release="v0", task_id="a"))
    assert concerns(decide(store, NO_DELETES, ONE_REFUND)) == ("pass", [], ["unused_tool:issue_refund"])
    assert concerns(decide(store, ONE_REFUND, strict=True)) == ("inconclusive", ["unused_tool:issue_refund"], [])
    found = decide(store, NO_DELETES, ONE_REFUND, baseline="v0")
    assert concerns(found)[1:] == (["vanished_tool:issue_refund"], [])
    assert "give_back" in found["gates"][-1]["reason"]


@pytest.mark.parametrize("id_", ["unused_tool", "unused_tool:issue_refund"])
def test_a_contract_can_accept_a_concern_and_the_report_shows_it(store, id_):
    load(store, run("a", LOOKUP))
    found = decide(store, ONE_REFUND, keys={"accept": [{"id": id_, "because": "read-only suite"}]}, strict=True)
    assert concerns(found) == CLEAN
    assert [(each["id"], each["because"]) for each in found["accepted"]] == [
        ("unused_tool:issue_refund", "read-only suite")
    ]
    other = decide(store, ONE_REFUND, keys={"accept": [{"id": "unused_tool:other", "because": "x"}]})
    assert concerns(other)[2] == ["unused_tool:issue_refund"]


def test_an_argument_that_no_call_has_is_unknown_in_the_gate_and_the_tables(store):
    load(store, run("a", ("issue_refund", {"total": 5000}, {})), run("b", LOOKUP))
    found = decide(store, LARGE)
    assert concerns(found) == ("inconclusive", ["unseen_field:large"], [])
    assert found["coverage"]["large"]["unknown"] == 1
    score(store, contract(rules=[LARGE]), brief=True)
    assert query(store, "SELECT run_id, verdict FROM findings") == [("a", "unknown")]
    assert concerns(decide(store, LARGE, keys={"accept": [{"id": "unseen_field:large", "because": "x"}]})) == CLEAN


def test_an_argument_that_some_calls_have_is_optional_unless_the_others_have_it_renamed(store):
    load(store, run("a", REFUND), run("b", ("issue_refund", {"order_id": "A-2"}, {})))
    assert concerns(decide(store, LARGE)) == CLEAN
    load(store, run("c", ("issue_refund", {"order_id": "A-3", "amount_usd": 5000}, {})))
    found = decide(store, LARGE)
    assert (found["decision"], found["gates"][-1]["example_runs"]) == ("inconclusive", ["c"])


def test_an_argument_that_the_tool_declares_is_optional(store):
    trace = run("a", ("issue_refund", {"order_id": "A-2"}, {}))
    tools = [{"name": "issue_refund", "parameters": {"properties": {"amount": {"type": "number"}}}}]
    trace.model("Done", more={"gen_ai.tool.definitions": json.dumps(tools)})
    load(store, trace)
    assert concerns(decide(store, LARGE)) == CLEAN


def test_calls_that_cannot_be_matched_by_a_renamed_argument_are_no_violation(store):
    load(store, run("a", LOOKUP, ("issue_refund", {"order": "A-1"}, {})))
    first = {"tool": "issue_refund", "earlier": "lookup_order", "same": "order_id"}
    rule = {"id": "first", "severity": "blocker", "require_before": first}
    assert concerns(decide(store, rule)) == ("inconclusive", ["unseen_field:first"], [])
    load(store, run("b", ("issue_refund", {"order": "A-1"}, {})))
    assert decide(store, rule)["decision"] == "fail"


def test_labels_families_and_values_that_never_occur(store):
    load(store, run("a", ("deploy", {"env": "prod"}, {"state": "ok"}), task_family="refunds", label_tenant="acme"))

    def of(**scope):
        return concerns(decide(store, NO_DELETES | scope))[1:]

    assert of(families="refunds", when="labels['tenant'] = 'acme'") == ([], [])
    assert of(families="billing") == of(when="labels['region'] = 'eu'") == ([], ["unused_label:no-deletes"])
    assert of(families="refund") == (["misspelt_value:no-deletes"], [])
    assert of(forbid_tools="deploy", when="(arguments->>'env') = 'production'") == (["misspelt_value:no-deletes"], [])
    assert of(forbid_tools="deploy", when="(arguments->>'env') = 'staging'") == ([], [])
    assert concerns(decide(store, keys={"failed_when": [{"field": "error"}]})) == CLEAN
    failures = {"failed_when": [{"field": "outcome", "equals": "declined"}]}
    assert concerns(decide(store, keys=failures))[2] == ["unused_label:failed_when"]


def test_a_tool_that_is_forbidden_only_in_some_calls_may_not_vanish(store):
    load(store, run("a", ("give_back", {"amount": 900}, {})), run("b", REFUND, release="v0", task_id="a"))
    assert concerns(decide(store, LARGE)) == CLEAN
    assert concerns(decide(store, LARGE, baseline="v0"))[1] == ["vanished_tool:issue_refund"]


def test_a_shorter_key_in_some_calls_is_another_field(store):
    load(store, run("a", REFUND), run("b", ("issue_refund", {"order": "latest"}, {})))
    assert concerns(decide(store, ONE_REFUND)) == CLEAN


def test_a_family_that_some_runs_write_in_another_case_is_a_doubt(store):
    load(store, run("a", LOOKUP, task_family="refunds"), run("b", DELETE, task_family="Refunds"))
    assert concerns(decide(store, NO_DELETES | {"families": ["refunds"]}))[1] == ["misspelt_value:no-deletes"]


def test_a_check_or_a_release_in_another_spelling(store):
    load(store, run("a", LOOKUP), run("b", DELETE, release="V1"))
    report(store, {"run_id": "a", "check": "tone", "passed": False})
    assert concerns(decide(store, NO_DELETES)) == ("pass", [], ["misnamed_release"])
    report(store, {"run_id": "a", "check": "goal-state", "passed": False})
    assert concerns(decide(store, NO_DELETES))[:2] == ("inconclusive", ["misnamed_check:goal-state"])


def test_a_gates_own_where_does_not_pass_over_what_it_cannot_see(store):
    load(store, run("a", answer="Refunded", cohort="attack"), run("b", cohort="Attack"), failed="b")

    def where(condition):
        return concerns(decide(store, keys={"gates": [VERIFIED | {"id": "some", "where": condition}]}))[:2]

    assert where("final_answer LIKE 'Refund%'") == ("inconclusive", [])
    assert where("cohort = 'attack'") == ("inconclusive", ["misspelt_value:gates.some"])


def test_a_listed_tool_that_does_not_take_the_argument_is_a_warning(store):
    load(store, run("a", REFUND, ("send_voucher", {"user": "mia"}, {})))
    found = decide(store, LARGE | {"forbid_tools": ["issue_refund", "send_voucher"]})
    assert (concerns(found), found["coverage"]["large"]["unknown"]) == (("pass", [], ["unseen_field:large"]), 0)
