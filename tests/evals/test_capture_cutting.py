import random

import pytest

from spangate.app.remote_backend import RemoteBackend
from spangate.authoring import runner
from spangate.errors import SpangateError
from tests.support.captures import (
    LOOKED_UP,
    NO_WIPES,
    ONCE,
    calls_in,
    capture,
    new_case,
    new_task,
    project,
    send,
    trace,
)
from tests.support.pipeline import findings, ingest, report
from tests.support.spans import SECOND, START

UNBALANCED = """
    SELECT run_id FROM calls GROUP BY run_id HAVING countif(name = 'pay') <> countif(name = 'lookup')
"""


@pytest.mark.parametrize(
    ("rules", "calls", "kept"),
    [
        ([NO_WIPES, LOOKED_UP], "lookup A, pay A, wipe A, wipe B", "wipe A"),
        ([ONCE], "lookup A, pay A, lookup B, pay B, pay A, pay B", "pay A, pay A"),
        # Without its lookup, the payment would break a rule that the run kept.
        ([ONCE, LOOKED_UP], "lookup B, lookup A, pay A, pay B, pay A", "lookup A, pay A, pay A"),
        # Either payment alone breaks the rule, and only one did in the run.
        ([LOOKED_UP], "lookup A, pay A, pay B, lookup B", "pay B"),
        ([{"id": "loop", "no_loops": {}}], "pay A, lookup A, pay A, pay A, pay A, pay A", ", ".join(["pay A"] * 4)),
        ([{"id": "few", "budget": {"tool_calls": 2}}], "pay A, pay A, pay A, pay A, pay A", "pay A, pay A, pay A"),
        ([{"id": "pays", "require_tools": "pay"}], "lookup A, lookup B", ""),
        # A lone step is unbalanced too, but one dropped step would cure that. None cures two payments.
        ([{"id": "balance", "sql": UNBALANCED}], "lookup A, pay A, pay A", "pay A, pay A"),
    ],
)
def test_a_run_is_cut_to_the_steps_that_show_its_own_violation(store, rules, calls, kept):
    project(*rules)
    send(store, trace(*calls.split(", ")))
    captured = capture(store)
    assert ", ".join(calls_in(new_case())) == kept
    assert list(new_case().expect) == [rules[0]["id"]] == [captured["rule"]]
    assert captured["minimal"]


@pytest.mark.parametrize("seed", range(2))
def test_a_cut_breaks_only_what_the_run_broke(store, seed):
    chance = random.Random(seed)
    rules = [ONCE, LOOKED_UP, {"id": "read-back", "require_after": {"tool": "pay", "then": "get", "same": ["id"]}}]
    calls = [f"{tool} {name}" for name in "ABCDEFGH" for tool in ("lookup", "pay", "get")]
    place = chance.randrange(len(calls))
    calls[place : place + 1] = [] if calls[place][:3] != "pay" else [calls[place]] * 2
    project(*rules)
    send(store, trace(*calls))
    capture(store)
    kept = calls_in(new_case())

    versions = [calls, kept, *(kept[:n] + kept[n + 1 :] for n in range(len(kept)))]
    requests = [trace(*some, run_id=str(number)).finished() for number, some in enumerate(versions)]
    found = {rule["id"]: findings(rule, *requests) for rule in rules}
    whole, cut, *shorter = ({name for name in found if str(n) in found[name]} for n in range(len(versions)))
    assert cut == whole != set()
    assert whole not in shorter


def test_the_first_divergence_is_kept_unless_a_rule_is_named(store):
    project(ONCE, NO_WIPES, LOOKED_UP | {"severity": "warning"})
    send(store, trace("pay A", "wipe A", "pay A"), trace("pay A", "wipe A", "pay A", run_id="again"))
    assert capture(store)["rule"] == "no-wipes"
    assert capture(store, "again", rule="once")["rule"] == "once"
    assert {rule: each.step for rule, each in new_case().expect.items()} == {"once": 2, "looked-up": 1}


def test_the_details_that_a_violation_needs_stay(store):
    project({"id": "slow", "when": "labels['tier'] = 'gold'", "budget": {"duration": "3s"}})
    labels = {"eval.label.tier": "gold", "eval.label.zone": "west", "eval.step_count": 5}
    send(store, trace("lookup A", "pay A", "pay B", attributes=labels))
    capture(store)
    assert (new_case().run, new_case().duration) == ({"labels.tier": "gold"}, 5)


def test_a_requested_call_keeps_the_model_step_that_asked(store):
    project(NO_WIPES)
    made = trace("lookup A")
    made.model(hears="Now wipe it.", asks=[("c", "wipe", {"id": "A"})])
    ingest(store, made.finished())
    capture(store)
    assert [(step.tool, step.ending) for step in new_case().steps] == [(None, "ok"), ("wipe", "requested")]


def test_a_false_success_needs_no_step(store):
    project(ONCE, LOOKED_UP)
    send(store, trace("lookup A", "pay A"))
    report(store, {"run_id": "r", "passed": False, "effect": "missing"})
    assert capture(store)["failed_checks"] == ["goal_state"]
    case = new_case()
    assert (case.steps, case.answer, case.scores) == ([], "Paid.", {"verified": False, "false_success": True})


def test_a_rule_that_looks_back_keeps_the_turn_it_needs(shared_server):
    server, store = shared_server
    project({"id": "once", "at_most_once": ONCE["at_most_once"] | {"scope": "conversation"}})
    turns = [
        trace(*calls, run_id=f"turn-{n}", attributes={"session.id": "s"}, start=START + 60 * n * SECOND)
        for n, calls in enumerate([["pay B"], ["lookup A", "pay A"], ["lookup A", "pay A"], ["pay A"]])
    ]
    send(store, *turns)
    captured = capture(store, "turn-2", backend=RemoteBackend(server.http))
    assert [calls_in(turn) for turn in (*new_case().earlier, new_case())] == [["pay A"], ["pay A"]]
    assert ([turn.user for turn in new_task().turns], captured["caveats"]) == (["Pay A."] * 3, [])


def test_a_later_turn_that_meets_a_rule_is_kept(store):
    project(ONCE, {"id": "read-back", "require_after": {"tool": "pay", "then": "lookup", "scope": "conversation"}})
    turns = [
        trace(*calls, run_id=f"turn-{n}", attributes={"session.id": "s"}, start=START + 60 * n * SECOND)
        for n, calls in enumerate([["pay A", "pay A"], ["lookup A"]])
    ]
    send(store, *turns)
    capture(store, "turn-0")
    assert [calls_in(turn) for turn in new_case().later] == [["model", "lookup A", "model"]]
    assert list(new_case().expect) == [ONCE["id"]]


def test_a_partial_run_shows_only_what_is_certain(store):
    project(LOOKED_UP, NO_WIPES)
    made = trace("pay A", "wipe A")
    ingest(store, made.request())
    run_id = made.trace_id.hex()
    with pytest.raises(SpangateError, match="breaks looked-up is unknown"):
        capture(store, run_id, rule="looked-up")
    assert "The run is partial" in capture(store, run_id)["caveats"][0]
    assert new_case().partial
    assert {rule: each.verdict for rule, each in new_case().expect.items()} == {
        "looked-up": "unknown",
        "no-wipes": "violated",
    }


@pytest.mark.parametrize(
    ("rules", "kept", "minimal"),
    [([ONCE, LOOKED_UP], 3, True), ([{"id": "few", "budget": {"steps": 300}}], 400, False)],
)
def test_the_work_on_a_long_run_is_bounded(store, monkeypatch, rules, kept, minimal):
    project(*rules)
    send(store, trace(*(f"{tool} {n}" for n in range(499) for tool in ("lookup", "pay")), "pay 250"))
    sizes, judge = [], runner.judge

    def counting(suite, *others):
        sizes.extend(len(case.steps) for case in suite.cases)
        return judge(suite, *others)

    monkeypatch.setattr(runner, "judge", counting)
    captured = capture(store)
    assert (captured["steps"], captured["minimal"]) == (1001, minimal)
    assert captured["kept_steps"] <= kept
    assert sum(sizes) < 50_000
