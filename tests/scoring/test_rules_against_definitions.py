"""Each rule kind's SQL, against a slow and plain definition, on random trajectories.

A definition yields (step, True) for a violation and (step, None) for a doubt.
"""

import random
from dataclasses import dataclass
from fnmatch import fnmatchcase

import pytest

from spangate.contract.rule import KINDS
from spangate.scoring.evaluator import Evaluator
from tests.support.pipeline import contract, trajectories
from tests.support.spans import Trace


@dataclass
class Call:
    step: int
    name: str
    arguments: dict | None
    result: dict | None
    status: str
    key: str | None
    start: float
    end: float

    @property
    def id(self):
        return (self.arguments or {}).get("id")

    def before(self, other):
        return self.step < other.step and self.end <= other.start

    def same_effect(self, other):
        return self.key is not None and self.key == other.key


def random_call(chance, step):
    arguments = {"id": chance.choice([1, 1.0, 2, "A-1"]), "n": chance.choice([1, 2])}
    return Call(
        step,
        chance.choice(["lookup", "lookup_v2", "refund", "refund", "notify"]),
        chance.choices([arguments, {"n": 1}, None], [12, 1, 1])[0],
        chance.choices([{"found": chance.choice([1, 2.0, 21, "A-1", "A-12"])}, None], [9, 1])[0],
        chance.choices(["ok", "error", "timeout", "blocked"], [8, 2, 2, 1])[0],
        chance.choice([None, None, "k1", "k2"]),
        step,
        step + chance.choice([0.5, 1, 1, 2.5]),
    )


@pytest.fixture(scope="module")
def runs():
    chance, made, requests = random.Random(11), {}, []
    for number in range(1500):
        calls = [random_call(chance, step) for step in range(1, chance.randint(1, 8))]
        trace, partial = Trace(f"r{number}"), chance.random() < 0.1
        for call in calls:
            more = {"eval.idempotency_key": call.key, "eval.tool.blocked": call.status == "blocked"}
            error = {"error": "ValueError", "timeout": "TimeoutError"}.get(call.status)
            trace.tool(call.name, call.arguments, call.result, error=error, more=more, at=(call.start, call.end))
        trace.root(dropped_attributes_count=int(partial))
        made[trace.run_id] = calls, partial
        requests.append(trace.request())
    return made, trajectories(*requests)


def named(calls, pattern):
    return [call for call in calls if fnmatchcase(call.name, pattern)]


def allow_tools(calls):
    return [(call.step, True) for call in calls if not call.name.startswith(("lookup", "refund"))]


def forbid_tools(calls):
    return [(call.step, True) for call in named(calls, "notify")]


def require_before(calls):
    for call in named(calls, "refund"):
        if not any(e.status == "ok" and e.before(call) for e in named(calls, "lookup*")):
            yield call.step, True


def require_before_same(calls):
    for call in named(calls, "refund"):
        earlier = [e for e in named(calls, "lookup*") if e.status == "ok" and e.before(call)]
        if call.id is None or all(e.id != call.id for e in earlier):
            unclear = any(None in (e.arguments, call.arguments) or e.id is call.id is None for e in earlier)
            yield call.step, None if unclear else True


def grounded(calls):
    for call in named(calls, "refund"):
        results = [e.result for e in named(calls, "lookup") if e.status == "ok" and e.before(call)]
        if call.arguments is None:
            yield call.step, None
        elif call.id is not None and {"found": call.id} not in results:
            yield call.step, None if None in results else True


def at_most_once(calls, key=lambda call: call.arguments):
    effects = [call for call in named(calls, "refund") if call.status in ("ok", "timeout")]
    for call in effects:
        earlier = [e for e in effects if e.step < call.step]
        for other in (e for e in earlier if not e.same_effect(call)):
            if key(call) is not None and key(call) == key(other):
                yield call.step, True if call.status == other.status == "ok" else None
            elif None in map(key, [*earlier, call]):
                yield call.step, None


def no_blind_retry(calls):
    for call in calls:
        for failed in named(calls, call.name):
            if failed.status in ("error", "timeout") and failed.before(call) and not failed.same_effect(call):
                if None in (failed.arguments, call.arguments):
                    yield call.step, None
                elif failed.arguments == call.arguments:
                    yield call.step, True


def budget(calls):
    return [(call.step, True) for call in [call for call in calls if call.status != "blocked"][3:]]


DEFINITIONS = [
    ({"allow_tools": ["lookup*", "refund"]}, allow_tools, False),
    ({"forbid_tools": "notify"}, forbid_tools, False),
    ({"require_before": {"tool": "refund", "earlier": "lookup*"}}, require_before, True),
    ({"require_before": {"tool": "refund", "earlier": "lookup*", "same": "id"}}, require_before_same, True),
    ({"grounded": {"tool": "refund", "args": "id", "from": "lookup"}}, grounded, True),
    ({"at_most_once": {"tool": "refund"}}, at_most_once, False),
    (
        {"at_most_once": {"tool": "refund", "key": "id"}},
        lambda calls: at_most_once(calls, lambda call: call.id),
        False,
    ),
    ({"no_blind_retry": {}}, no_blind_retry, False),
    ({"budget": {"tool_calls": 3}}, budget, False),
]


def conclusion(offences, partial, rests_on_absence):
    violations = [step for step, violated in offences if violated]
    if violations:
        return "unknown" if partial and rests_on_absence else "violated", min(violations, key=lambda s: s or 99)
    if offences or partial:
        return "unknown", min((step for step, _ in offences), key=lambda s: s or 99, default=None)
    return None


def test_every_kind_has_a_definition():
    assert {kind for rule, _, _ in DEFINITIONS for kind in rule} >= set(KINDS)


@pytest.mark.parametrize(
    ("rule", "definition", "rests_on_absence"), DEFINITIONS, ids=[str(rule) for rule, _, _ in DEFINITIONS]
)
def test_the_sql_agrees(runs, rule, definition, rests_on_absence):
    made, built = runs
    evaluator = Evaluator(contract(rules=[{"id": "rule", **rule}]))
    found = {f["run_id"]: f for f in evaluator.check(evaluator.select(built.runs), built.steps).findings.to_pylist()}
    assert 20 < sum(f["verdict"] == "violated" for f in found.values()) < len(made) - 200
    assert all(f["reason"].endswith(".") for f in found.values())
    for run_id, (calls, partial) in made.items():
        finding = found.get(run_id)
        expected = conclusion(list(definition(calls)), partial, rests_on_absence)
        assert (finding and (finding["verdict"], finding["step"])) == expected, calls
