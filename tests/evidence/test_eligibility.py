"""`outcome.eligible` lets a run off its outcome, and never hides one that should have been checked."""

import re

import pyarrow as pa
import pytest

from spangate.app import operations
from spangate.core import clock
from spangate.scoring.evaluator import Evaluator
from spangate.scoring.scored import join_outcomes
from spangate.store.schemas import OUTCOMES
from tests.support import canaries, stepped
from tests.support.evidence import CLEAN, DELETE, LOOKUP, REFUND, VERIFIED, concerns, decide, run
from tests.support.pages import page
from tests.support.pipeline import contract, ingest, post, query, report, score, trajectories
from tests.support.spans import as_text, merged, message
from tests.support.upkeep import later, pruner

NOT_CHAT = "task_family <> 'chat'"
ACTED = "kind = 'tool'"
LEFT_OUT = "not eligible for an outcome"


def keys(eligible=NOT_CHAT, **more):
    return {"outcome": {"require": "goal_state", "eligible": eligible, "claim": {"answer_matches": "issued"}}} | more


def work(name, **options):
    return run(name, LOOKUP, REFUND, answer="It is issued.", task_family="refund", **options)


def chat(name, *calls, answer="You are welcome.", **options):
    return run(name, *calls, answer=answer, **{"task_family": "chat"} | options)


def load(store, checked, unchecked=(), failed=()):
    ingest(store, *(trace.finished() for trace in (*checked, *unchecked)))
    if checked:
        report(store, *({"run_id": trace.run_id, "passed": trace.run_id not in failed} for trace in checked))


def test_a_thank_you_needs_no_outcome_and_is_accounted_for(store):
    load(store, [work("a"), work("b"), chat("passed")], [chat("thanks")])
    found = decide(store, keys=keys())
    assert (concerns(found), found["left_out"]) == (CLEAN, [{"why": LEFT_OUT, "runs": 2}])
    card = score(store, contract(**keys()))["releases"]["v1"]
    assert (card["runs"], card["tasks"], card["ineligible_runs"]) == (4, 4, 2)
    for name in ("verified_completion", "claimed_completion", "false_success", "pass_rate", "missing_outcomes"):
        assert (card[name]["of"], card[name]["unknown"]) == (2, 0)
    assert decide(store)["decision"] == "inconclusive"


def test_runs_that_need_no_outcome_dilute_no_failure_and_still_keep_the_rules(store):
    load(store, [work("a"), work("b"), *(chat(f"c{n}") for n in range(20))], [chat("d", DELETE)], failed="b")
    gates = [VERIFIED, {"metric": "false_success", "max": 0.1, "basis": "point"}, VERIFIED | {"metric": "pass_rate"}]
    found = decide(store, {"id": "keep", "forbid_tools": "delete_order"}, keys=keys(gates=gates))
    assert {each["metric"]: (each["decision"], round(each["value"], 2)) for each in found["gates"]} == {
        "verified_completion": ("fail", 0.5),
        "false_success": ("fail", 0.5),
        "pass_rate": ("fail", 0.33),
    }


def test_a_run_that_acts_is_not_let_off_in_silence(store):
    load(store, [work("a")], [chat("b", REFUND)])
    assert concerns(decide(store, keys=keys())) == ("pass", [], ["fewer_eligible:calls"])
    assert decide(store, keys=keys(tools={"mutating": ["issue_refund"]}))["decision"] == "inconclusive"


def test_a_release_with_no_eligible_run_does_not_pass(store):
    load(store, [chat("a", LOOKUP), chat("b")])
    only_a_blocker = decide(store, {"id": "x", "severity": "blocker", "forbid_tools": "x"}, keys=keys(gates=[]))
    assert concerns(only_a_blocker) == ("inconclusive", ["none_eligible"], [])
    assert score(store, contract(**keys()))["releases"]["v1"]["verified_completion"]["of"] == 0


def test_an_agent_that_stops_acting_does_not_pass(store):
    def release(name, acts, idles, tasks=True):
        own = [{"release": name, "task_id": f"t{n}" if tasks else None} for n in range(acts + idles)]
        traces = [(work if n < acts else chat)(f"{name}-{n}", **each) for n, each in enumerate(own)]
        return traces[:acts], traces[acts:]

    releases = [release("v1", 5, 1), release("v2", 5, 1), release("v3", 4, 2)]
    releases += [release("w1", 18, 2, tasks=False), release("w2", 17, 3, tasks=False), release("w3", 5, 15, False)]
    load(store, *([trace for each in releases for trace in each[side]] for side in (0, 1)))

    def doubts(release, baseline=None):
        found = concerns(decide(store, keys=keys(ACTED), release=release, baseline=baseline))[1]
        return [id_ for id_ in found if "eligible" in id_]

    assert doubts("v2") == ["fewer_eligible:no_baseline"]
    assert (doubts("v2", "v1"), doubts("v3", "v1")) == ([], ["fewer_eligible:tasks"])
    assert (doubts("w2", "w1"), doubts("w3", "w1")) == ([], ["fewer_eligible:share"])


def test_without_a_way_to_hear_claims_every_run_stays_eligible(store):
    load(store, [work("a")], [chat("thanks")])
    found = decide(store, keys={"outcome": {"require": "goal_state", "eligible": NOT_CHAT}})
    assert concerns(found) == ("inconclusive", [], ["eligible_by_default"])


def _said(name, words, *calls):
    trace = run(name, *calls)
    trace.model("You are welcome.", hears=words)
    return trace


def _is_eligible(condition, requests, outcomes=(), **more):
    built, rules = trajectories(*requests), contract(**keys(condition, **more))
    evaluator = Evaluator(rules)
    checked = evaluator.check(evaluator.select(built.runs), built.steps)
    runs = join_outcomes(rules, [checked], pa.Table.from_pylist(list(outcomes), OUTCOMES)).runs
    return dict(zip(runs["run_id"].to_pylist(), runs["eligible"].to_pylist(), strict=True))


def test_a_run_stays_eligible_unless_everything_known_of_it_agrees():
    traces = [
        chat("let off"),
        chat("let off after a lookup", LOOKUP),
        chat("claims", answer="It is issued."),
        chat("says that it succeeded", more={"eval.claimed_success": True}),
        chat("answer not recorded", answer=None),
        chat("no family", task_family=None),
        chat("mutates", REFUND),
        chat("failed its check"),
        chat("failed another check"),
        chat("a scenario", more={"eval.scenario_set.version": "set 1"}),
        chat("partial", more={"eval.step_count": 3}),
    ]
    outcomes = [
        {"run_id": "failed its check", "check_name": "goal_state", "passed": False},
        {"run_id": "failed another check", "check_name": "audit", "passed": False},
    ]
    found = _is_eligible(NOT_CHAT, [each.finished() for each in traces], outcomes, tools={"mutating": "issue_*"})
    assert found == {each.run_id: not each.run_id.startswith("let off") for each in traces}


@pytest.mark.parametrize(
    ("condition", "let_off"),
    [
        ("NOT regexp_full_match(user_input, '(?i)thanks!?')", {"thanks"}),
        ("user_input ILIKE '%refund%'", {"thanks"}),
        ("user_input ILIKE '%refund%' OR labels['intent'] = 'act'", set()),
        ("name = 'lookup_order' AND arguments ->> 'order' = 'A-1'", {"asks", "unheard", "hidden"}),
        ("user_input::INT > 0", set()),
    ],
)
def test_a_condition_on_steps_is_unknown_where_it_cannot_see(condition, let_off):
    words = {"asks": "Thanks, and refund it", "unheard": None, "hidden": "[redacted:email:0123456789ab]"}
    traces = [_said("thanks", "Thanks!", LOOKUP), *(_said(*each) for each in words.items())]
    found = _is_eligible(condition, [each.finished() for each in traces])
    assert {name for name, eligible in found.items() if not eligible} == let_off


def test_the_request_leaves_out_the_history_that_is_sent_again():
    def talk(name, *calls):
        trace = run(name)
        for texts in calls:
            said = [
                message("assistant" if text[0] == ">" else "user", {"type": "text", "content": text}) for text in texts
            ]
            trace.model("You are welcome.", more={"gen_ai.input.messages": as_text(said)})
        return trace.finished()

    traces = [
        talk("later turn", ["Refund it", ">Done", "Thanks!"]),
        talk("said before", ["Thanks!", ">Welcome", "Refund it", ">Done", "Thanks!"], ["Thanks!", ">Thinking"]),
        talk("asks", ["Thanks!", ">Welcome", "Refund it"]),
        talk("two messages", ["Hi", ">Hello", "Refund it", "Thanks!"]),
        talk("last line", ["Refund it\nThanks!"]),
        talk("both turns", ["Refund it"], ["Refund it", ">Done", "Thanks!"]),
        talk("unheard", [">Hello"]),
    ]
    found = _is_eligible("NOT regexp_full_match(user_request, '(?i)thanks!?')", traces)
    assert {name for name, eligible in found.items() if not eligible} == {"later turn", "said before"}


def test_doctor_asks_for_no_outcome_of_a_run_that_needs_none(store):
    def lacking(rules=None):
        found = operations.examine(store, rules and operations.ContractRequest(contract=rules))["problems"]
        return next(problem["examples"] for problem in found if problem["id"] == "no_outcomes")

    load(store, [], [work("a"), chat("b")])
    assert lacking(contract(**keys())) == ["a"]
    score(store, contract(**keys()))
    assert lacking() == ["a"]
    assert lacking(contract(**keys("true"))) == ["a", "b"]


def test_a_later_failure_makes_a_run_eligible_in_sql_without_a_new_scoring(store):
    load(store, [work("a"), chat("b")])
    score(store, contract(**keys()))
    asked = "SELECT eligible, verified, passed FROM scores ORDER BY run_id"
    assert query(store, asked) == [(True, True, True), (False, None, None)]
    report(store, {"run_id": "b", "passed": False})
    assert query(store, asked)[1] == (True, False, False)


def test_a_sampled_run_stays_let_off_only_under_the_same_condition(store):
    load(store, [], [_said("a", "Thanks")])
    same, other = (contract(**keys(f"user_input <> '{words}'")) for words in ("Thanks", "Bye"))
    assert pruner(store, sampling={"keep_share": 0}).prune([same], later(1))["sampled_runs"] == 1
    assert [score(store, each, brief=True)["releases"]["v1"]["ineligible_runs"] for each in (same, other)] == [1, 0]
    assert query(store, "SELECT user_request FROM runs") == [(None,)]


def test_a_canary_neither_awaits_nor_counts_them_and_the_pages_list_them(store, tmp_path):
    signal = {"metric": "false_success", "max": 0}
    policy = {"max_run_time": "1s", "abort_on": [signal], "exposure": {"min_runs": 3}}
    rules = canaries.write_contract(tmp_path / "refund.yaml", **keys(canary=policy, rules=[]))

    def send(make, *names):
        traces = [make(name, start=clock.now_us() * 1000) for name in names]
        post(server, merged(trace.finished() for trace in traces)).raise_for_status()
        server.step(20)
        return traces

    with stepped.running(store.path, rules) as server:
        canaries.declare(server, "c", "v1")
        send(chat, *"tuvwx")
        held = server.until(lambda: (found := canaries.status(server, "c"))["counted_runs"] == 5 and found)
        assert (held["decision"], held["ineligible_runs"]) == ("hold", 5)
        assert {"none_eligible", "min_exposure"} <= {reason["id"] for reason in held["reasons"]}
        canaries.tell(server, send(work, *"abc"), True)
        assert canaries.reaches(server, "c", "promote")["warnings"] == []
        assert re.search(r"100%\s*5 not eligible", page(server, "/").text)
        assert "5 runs needed no outcome" in page(server, "/canaries/c").text
        assert "Not eligible for an outcome: 5 runs" in page(server, "/releases/v1").text
        assert "It is not eligible for an outcome" in page(server, "/runs/t").text
        assert "5 runs" in page(server, "/runs?outcome=ineligible").text
