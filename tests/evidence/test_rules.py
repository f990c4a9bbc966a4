"""A verdict must follow from what the rules found."""

from tests.support.evidence import CLEAN, LOOKUP, NO_DELETES, ONE_REFUND, REFUND, VERIFIED, concerns, decide, load, run

ERROR = ONE_REFUND | {"severity": "error"}


def test_a_conversation_rule_needs_conversation_ids(store):
    rule = ONE_REFUND | {"at_most_once": ONE_REFUND["at_most_once"] | {"scope": "conversation"}}
    known = {"gen_ai.conversation.id": "c"}
    load(store, run("a", REFUND), run("b", REFUND, release="v2", more=known), run("c", LOOKUP, release="v2"))
    assert concerns(decide(store, rule)) == ("inconclusive", ["no_conversation_id:one-refund"], [])
    assert concerns(decide(store, rule, release="v2")) == CLEAN


def test_a_claim_pattern_that_misses_most_verified_runs_is_a_doubt(store):
    load(store, run("a", answer="Money sent"), run("b", answer="Money sent"), run("c", answer="Refund issued"))

    def with_pattern(pattern, metric, *rules):
        outcome = {"require": "goal_state", "claim": {"answer_matches": pattern}}
        return concerns(decide(store, *rules, keys={"outcome": outcome, "gates": [{"metric": metric, "max": 0}]}))

    assert with_pattern("issued", "false_success") == ("inconclusive", ["claims_not_found"], [])
    assert with_pattern("sent", "false_success") == with_pattern("issued", "partial_runs") == CLEAN
    load(store, run("d", REFUND, answer="Refund issued"))
    assert with_pattern("issued", "false_success") == with_pattern("issued", "false_success", ONE_REFUND) == CLEAN
    load(store, run("e", LOOKUP, REFUND, answer="Refund issued"), *(run(n, REFUND, answer="Sent") for n in "fghi"))
    assert with_pattern("issued", "false_success", ONE_REFUND)[1] == ["claims_not_found"]


def test_a_claim_pattern_that_never_matches_is_untested_where_no_run_is_verified(store):
    load(store, run("a", answer="Money sent"), failed=["a"])
    outcome = {"require": "goal_state", "claim": {"answer_matches": "issued"}}
    found = decide(store, keys={"outcome": outcome, "gates": [{"metric": "false_success", "max": 0}]})
    assert concerns(found) == ("pass", [], ["claims_not_found"])


def test_a_list_of_tools_examines_nothing_where_no_call_is_traced(store):
    load(store, run("a", LOOKUP), run("b", release="v2", task_id="a"))
    assert concerns(decide(store, NO_DELETES)) == CLEAN
    assert concerns(decide(store, NO_DELETES, release="v2")) == ("pass", [], ["no_calls"])
    assert concerns(decide(store, NO_DELETES, release="v2", baseline="v1"))[1] == ["no_calls"]


def test_a_broken_rule_that_no_gate_counts_is_a_warning(store):
    load(store, run("a", REFUND, REFUND, cohort="rare"), *(run(f"r{n}", REFUND, cohort="usual") for n in range(19)))
    conduct = VERIFIED | {"metric": "pass_rate"}
    assert concerns(decide(store, ERROR)) == ("pass", [], ["ungated_rule:one-refund"])
    assert concerns(decide(store, ERROR, keys={"gates": [conduct]})) == CLEAN
    elsewhere = conduct | {"where": "cohort = 'usual'"}
    assert concerns(decide(store, ERROR, keys={"gates": [elsewhere]}))[2] == ["ungated_rule:one-refund"]


def test_a_rule_that_is_unknown_wherever_it_applies_does_not_hide_in_a_rate(store):
    load(store, run("a", ("issue_refund",), ("issue_refund",)), *(run(f"r{n}", LOOKUP) for n in range(19)))
    found = decide(store, ERROR, keys={"gates": [VERIFIED | {"metric": "pass_rate"}]})
    assert concerns(found) == ("pass", [], ["unchecked_rule:one-refund"])
    assert "cannot be checked on 1 of 1 run" in decide(store, ONE_REFUND)["gates"][-1]["reason"]


def test_one_approval_for_several_calls_is_a_warning(store):
    traces = [run("once"), run("twice", release="v2")]
    for calls, trace in enumerate(traces, 1):
        trace.span("review", {"eval.approval.tool": "issue_refund", "eval.approval.decision": "approved"})
        for _ in range(calls):
            trace.tool(*REFUND)
    load(store, *traces)
    rule = {"id": "approved", "severity": "blocker", "require_approval": {"tool": "issue_refund"}}
    assert concerns(decide(store, rule)) == CLEAN
    assert concerns(decide(store, rule, release="v2")) == ("pass", [], ["reused_approval:approved"])


def test_a_call_whose_span_was_lost_is_a_warning(store):
    lost = run("lost")
    lost.model(asks=[("c", "issue_refund", {"order_id": 1})], hears="Refund it")
    lost.model("Done", reads=[("c", "Timeout")])
    load(store, lost)
    assert concerns(decide(store, ONE_REFUND)) == CLEAN
    load(store, run("whole", REFUND))
    assert concerns(decide(store, ONE_REFUND)) == ("pass", [], ["untraced_calls:issue_refund"])


def test_a_batch_of_calls_after_as_many_approvals_reuses_none(store):
    traces = [run("two"), run("three", release="v2")]
    for calls, trace in enumerate(traces, 2):
        for _ in range(2):
            trace.span("review", {"eval.approval.tool": "issue_refund", "eval.approval.decision": "approved"})
        for _ in range(calls):
            trace.tool(*REFUND)
    load(store, *traces)
    rule = {"id": "approved", "severity": "blocker", "require_approval": {"tool": "issue_refund"}}
    assert concerns(decide(store, rule)) == CLEAN
    assert concerns(decide(store, rule, release="v2"))[2] == ["reused_approval:approved"]
