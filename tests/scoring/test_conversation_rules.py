"""Rules over whole conversations, against plain definitions, on random ones whose turns are checked in two batches."""

import json
import random
from dataclasses import dataclass
from pathlib import Path

import pytest

from spangate.app.settings import Settings
from spangate.authoring import checking, testing
from spangate.authoring.notation import Suite
from spangate.contract.across_runs import may_compare_runs, only_grows
from spangate.errors import MalformedError
from spangate.scoring.context import Context
from spangate.scoring.evaluator import Evaluator
from tests.support.evidence import concerns, decide, load, run
from tests.support.pipeline import contract, trajectories
from tests.support.spans import SECOND, START, Trace

WHOLE = {"scope": "conversation"}
PAID_AGAIN = """
    SELECT a.run_id FROM calls a, calls b
    WHERE a.name = 'pay' AND b.name = 'pay' AND (a.arguments->>'id') = (b.arguments->>'id')
        AND a.run_id <> b.run_id AND a.start_time > b.start_time
"""
NEVER_TOLD = "SELECT run_id FROM calls WHERE name = 'pay' AND NOT EXISTS (FROM calls WHERE name = 'tell')"


@dataclass
class Turn:
    run_id: str
    # Each is a tool and its `id`, which is None if the arguments were not recorded.
    calls: list
    tokens: int | None
    claims: bool
    partial: bool

    def ids(self, tool):
        return [id_ for name, id_ in self.calls if name == tool]


@pytest.fixture(scope="module")
def conversations():
    chance, made, requests = random.Random(5), [], []
    for number in range(200):
        made.append(turns := [])
        for place in range(chance.randint(1, 4)):
            tools = chance.choices(["pay", "tell", "look"], k=chance.randint(0, 3))
            calls = [(tool, chance.choices([1, 2, None], [9, 9, 1])[0]) for tool in tools]
            tokens = chance.choices([10, 30, None], [5, 5, 1])[0]
            turn = Turn(f"{chance.random()}", calls, tokens, chance.random() < 0.5, chance.random() < 0.05)
            trace = Trace(
                turn.run_id, "v1", {"gen_ai.conversation.id": f"c{number}"}, start=START + place * 60 * SECOND
            )
            for tool, id_ in calls:
                trace.tool(tool, id_ and {"id": id_}, {})
            trace.model("Done." if turn.claims else "Hello.", hears="Hi", tokens=tokens and (tokens - 1, 1))
            trace.root(dropped_attributes_count=int(turn.partial))
            turns.append(turn)
            requests.append(trace.request())
    return made, trajectories(*requests)


# A definition gives True for a violation, None for a doubt and False otherwise.


def any_partial(*turns):
    return any(turn.partial for turn in turns)


def budget(spent, limit):
    def definition(earlier, turn, later):
        amounts = [spent(each) for each in (*earlier, turn)]
        if spent(turn) and sum(filter(None, amounts)) > limit:
            return True
        return None if spent(turn) != 0 and (None in amounts or any_partial(*earlier)) else False

    return definition


def require_after(earlier, turn, later):
    found = []
    for place, (tool, id_) in enumerate(turn.calls):
        told = [i for name, i in turn.calls[place:] if name == "tell"] + [i for t in later for i in t.ids("tell")]
        if tool == "pay" and (id_ is None or id_ not in told):
            found.append(not (told and None in (id_, *told)) and not any_partial(*earlier, turn, *later))
    return (any(found) or None) if found else False


def supported_claim(earlier, turn, later):
    events = []
    for each in (*earlier, turn):
        events += [tool for tool, _ in each.calls if tool != "tell"] + ["gap"] * each.partial
    return turn.claims and events[-1:] != ["look"] and (not any_partial(*earlier, turn) or None)


def paid_again(earlier, turn, later):
    if any_partial(*earlier, turn):
        return None
    if any(id_ and id_ in each.ids("pay") for id_ in turn.ids("pay") for each in earlier):
        return True
    return None if any(id_ is None for each in (*earlier, turn, *later) for id_ in each.ids("pay")) else False


def never_told(earlier, turn, later):
    every = [*earlier, turn, *later]
    if turn.ids("pay") and not any(each.ids("tell") for each in every):
        return not any_partial(*every) or None
    return None if any_partial(*earlier) else False


def never_told_in_run(earlier, turn, later):
    return never_told([], turn, [])


DEFINITIONS = [
    ({"budget": {"tool_calls": 4} | WHOLE}, budget(lambda turn: len(turn.calls), 4)),
    ({"budget": {"tokens": 50} | WHOLE}, budget(lambda turn: turn.tokens, 50)),
    ({"budget": {"duration": "6s"} | WHOLE}, budget(lambda turn: len(turn.calls) + 1, 6)),
    ({"require_after": {"tool": "pay", "then": "tell", "same": "id"} | WHOLE}, require_after),
    ({"supported_claim": {"matches": "Done", "by": "look", "after": "pay"} | WHOLE}, supported_claim),
    ({"sql": PAID_AGAIN} | WHOLE, paid_again),
    ({"sql": NEVER_TOLD} | WHOLE, never_told),
    ({"sql": NEVER_TOLD, "scope": "run"}, never_told_in_run),
]


@pytest.mark.parametrize(("rule", "definition"), DEFINITIONS)
def test_the_sql_agrees(conversations, rule, definition):
    made, built = conversations
    evaluator = Evaluator(contract(rules=[{"id": "rule", **rule}]), Context(lambda _: (built.runs, built.steps)))
    runs = evaluator.select(built.runs).sort_by("run_id")
    findings = [f for half in (runs[:250], runs[250:]) for f in evaluator.check(half, built.steps).findings.to_pylist()]
    assert [finding["reason"] for finding in findings if finding["crashed"]] == []
    found = {finding["run_id"]: finding["verdict"] == "violated" or None for finding in findings}
    assert len(found) == len(findings)
    assert sum(map(bool, found.values())) > 20
    for turns in made:
        for place, turn in enumerate(turns):
            expected = definition(turns[:place], turn, turns[place + 1 :])
            assert found.get(turn.run_id, False) is (expected or (None if turn.partial else expected)), (place, turns)


@pytest.mark.parametrize(
    ("query", "compares", "grows"),
    [
        (PAID_AGAIN, True, True),
        (NEVER_TOLD, True, False),
        ("SELECT max(run_id) AS run_id FROM calls HAVING count(*) > 2", True, True),
        ("SELECT max(run_id) AS run_id FROM calls HAVING count(*) < 2", True, False),
        ("SELECT max(run_id) AS run_id, count(*) = 2 AS violated FROM calls", True, False),
        ("SELECT run_id FROM calls QUALIFY row_number() OVER (ORDER BY start_time) > 2", True, True),
        ("SELECT run_id FROM calls QUALIFY lead(name) OVER (ORDER BY start_time) IS NULL", True, False),
        ("SELECT run_id FROM runs WHERE (SELECT sum(cost_usd) FROM runs) >= 2", True, True),
        ("SELECT run_id FROM calls WHERE name NOT IN (SELECT name FROM steps)", True, False),
        ("SELECT run_id FROM calls a ANTI JOIN steps b USING (name)", True, False),
        ("SELECT a.run_id FROM calls a LEFT JOIN steps b USING (run_id) WHERE b.step IS NULL", False, False),
        ("SELECT run_id FROM calls GROUP BY ALL HAVING count(*) > 2", False, True),
        ("FROM runs r WHERE (SELECT name FROM calls c WHERE c.run_id = r.run_id LIMIT 1) = 'a'", False, False),
    ],
)
def test_what_a_query_depends_on(query, compares, grows):
    assert (may_compare_runs(query), only_grows(query)) == (compares, grows)


def turn(name, place, *tools):
    trace = run(name, *((tool, {"id": 1}, {}) for tool in tools), more={"gen_ai.conversation.id": name[0]})
    for span in trace.spans:
        span.start_time_unix_nano += place * 60 * SECOND
        span.end_time_unix_nano += place * 60 * SECOND
    trace.start += place * 60 * SECOND
    return trace


def test_rule_tests_and_gates_agree_and_a_later_turn_changes_a_stored_result(store):
    rules = [
        {"id": "again", "severity": "blocker", "sql": PAID_AGAIN} | WHOLE,
        {"id": "told", "severity": "blocker", "require_after": {"tool": "pay", "then": "tell"} | WHOLE},
    ]
    unscoped = {"id": "again", "severity": "blocker", "sql": PAID_AGAIN}
    pay, tell = ({"steps": [{"tool": tool, "args": {"id": 1}}]} for tool in ("pay", "tell"))
    cases = [
        {"name": "once", **pay, "later": [tell]},
        {"name": "twice", **pay, "earlier": [pay], "later": [tell], "expect": {"again": "violated"}},
    ]
    for listed in (rules, [unscoped]):
        assert testing.run(Suite.model_validate({"cases": cases}), contract(rules=listed), Settings())["passed"]

    def violated(*listed):
        return [each["violated"] for each in decide(store, *listed)["coverage"].values()]

    load(store, turn("a1", 0, "pay"), turn("a2", 1, "pay"))
    assert violated(*rules) == [1, 2]
    old = decide(store, unscoped)
    assert (old["coverage"]["again"]["violated"], concerns(old)[2]) == (1, ["compares_runs:again"])
    load(store, turn("a3", 2, "tell"), turn("b1", 3, "pay", "tell"))
    assert violated(*rules) == [1, 0]


PAY, LOOK = {"tool": "pay", "args": {"id": 1}}, {"tool": "look", "result": {"id": 1}}
YES, GAP = {"approval": "pay", "decision": "approved"}, {"partial": True, "start": "2026-01-01T00:10:00Z"}
AFTER_A_GAP = {
    "twice": {"at_most": {"tool": "pay", "calls": 2} | WHOLE},
    "twice-in-a-while": {"at_most": {"tool": "pay", "calls": 2, "per": "10m"} | WHOLE},
    "once": {"at_most_once": {"tool": "pay"} | WHOLE},
    "approved": {"require_approval": {"tool": "pay", "uses": 1} | WHOLE},
    "same": {"compare": {"tool": "pay", "arg": "id", "equals": {"result": "id", "from": "look"}} | WHOLE},
    "looked": {"require_before": {"tool": "pay", "earlier": "look"} | WHOLE},
}


def test_a_rule_has_not_held_if_a_step_that_an_earlier_run_lacks_could_break_it():
    before = {"start": "2026-01-01T00:00:00Z", "steps": [LOOK, YES]}
    cases = [
        {"name": name, "earlier": [before, GAP], "start": f"2026-01-01T00:{minute}:00Z", "steps": steps}
        | {"expect": dict.fromkeys(unknown, "unknown")}
        for name, minute, steps, unknown in [
            ("soon after", 15, [PAY], AFTER_A_GAP.keys() - {"looked"}),
            ("afresh", 30, [LOOK, YES, PAY], ["twice", "once"]),
            ("an old approval", 30, [LOOK, YES, PAY, PAY | {"args": {"id": 1, "n": 2}}], ["twice", "once", "approved"]),
            ("no call", 15, [LOOK], []),
        ]
    ]
    rules = [{"id": name, **rule} for name, rule in AFTER_A_GAP.items()]
    found = testing.run(Suite.model_validate({"cases": cases}), contract(rules=rules), Settings())
    assert found["passed"], found


def test_only_rules_check_refuses_a_query_that_compares_runs_without_a_scope():
    def check(**rule):
        Path("c.yaml").write_text(json.dumps({"contract": "c", "rules": [{"id": "r", **rule}]}))
        return checking.check(Path("c.yaml"))

    assert check(sql=PAID_AGAIN, **WHOLE)["rules"] == check(sql=PAID_AGAIN, scope="run")["rules"] == 1
    with pytest.raises(MalformedError, match=r"c.yaml:1:\d+: rules\[0\].any_of\[1\].sql: may compare one run with"):
        check(any_of=[{"require_tools": "tell"}, {"sql": PAID_AGAIN}])
    with pytest.raises(MalformedError, match="put it inside budget"):
        check(budget={"steps": 1}, **WHOLE)
