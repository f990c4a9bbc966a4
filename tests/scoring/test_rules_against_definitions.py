"""Each rule kind's SQL, against a slow and plain definition, on random trajectories.

A definition yields (step, True) for a violation and (step, None) for a doubt.
"""

import math
import random
from collections import Counter
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import product

import pytest

from spangate.contract.kinds.kind import StepNames
from spangate.contract.rule import KINDS
from spangate.scoring.evaluator import Evaluator
from tests.support.pipeline import contract, trajectories
from tests.support.spans import Trace, as_text, message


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
    approves: bool | None = None

    @property
    def id(self):
        return (self.arguments or {}).get("id")

    def before(self, other):
        return self.step < other.step and self.end <= other.start

    def same_effect(self, other):
        return self.key is not None and self.key == other.key


class Run(list):
    def __init__(self, calls, answer):
        super().__init__(calls)
        self.answer = answer

    @property
    def last(self):
        return len(self) or None


def tools(calls):
    return [call for call in calls if call.name != "approval"]


def random_call(chance, step):
    if chance.random() < 0.2:
        arguments = chance.choices([{"id": 1}, {"id": 2}, None], [5, 3, 1])[0]
        return Call(step, "approval", arguments, None, "ok", None, step, step + 0.5, chance.random() < 0.8)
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
    for number in range(2500):
        calls = [random_call(chance, step) for step in range(1, chance.randint(1, 10))]
        trace, partial = Trace(f"r{number}"), chance.random() < 0.1
        answer = chance.choice([None, "Paid 21.", "Paid 1.00, for A-12.", "Sorry."])
        trace.attributes = {
            "gen_ai.output.messages": answer and as_text([message("assistant", {"type": "text", "content": answer})])
        }
        for call in named(calls, "approval"):
            said = {"decision": "approved" if call.approves else "rejected", "arguments": as_text(call.arguments)}
            trace.span(
                "review", {f"eval.approval.{key}": value for key, value in said.items()}, at=(call.start, call.end)
            )
        for call in tools(calls):
            more = {"eval.idempotency_key": call.key, "eval.tool.blocked": call.status == "blocked"}
            error = {"error": "ValueError", "timeout": "TimeoutError"}.get(call.status)
            trace.tool(call.name, call.arguments, call.result, error=error, more=more, at=(call.start, call.end))
        trace.root(dropped_attributes_count=int(partial))
        made[trace.run_id] = Run(calls, answer), partial
        requests.append(trace.request())
    return made, trajectories(*requests)


def named(calls, pattern):
    return [call for call in calls if fnmatchcase(call.name, pattern)]


def allow_tools(calls):
    return [(call.step, True) for call in tools(calls) if not call.name.startswith(("lookup", "refund"))]


def forbid_tools(calls):
    return [(call.step, True) for call in named(calls, "notify")]


def require_before(calls):
    for call in named(calls, "refund"):
        if not any(e.status == "ok" and e.before(call) for e in named(calls, "lookup*")):
            yield call.step, True


def may_match(one, other):
    """Arguments are unrecorded, or neither call has an id, or one has the other's id under another name."""
    if None in (one.arguments, other.arguments) or one.id is other.id is None:
        return True
    return any(a.id is None and b.id in a.arguments.values() for a, b in ((one, other), (other, one)))


def require_before_same(calls):
    for call in named(calls, "refund"):
        earlier = [e for e in named(calls, "lookup*") if e.status == "ok" and e.before(call)]
        if call.id is None or all(e.id != call.id for e in earlier):
            unclear = any(may_match(e, call) for e in earlier)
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


def at_most(calls, most=1, per=math.inf, key=lambda call: "any", attempts=False):
    """An effect is the calls that share an idempotency key, up to the first that succeeded."""
    effects = []
    for call in (call for call in named(calls, "refund") if call.status != "blocked"):
        if attempts:
            effects.append([replace(call, status="ok")])
        elif call.status != "error":
            own = next((e for e in effects if e[0].same_effect(call) and key(e[0]) == key(call)), None)
            if own is None:
                effects.append([call])
            elif own[-1].status != "ok":
                own.append(call)
    sure = sorted((e for e in effects if e[-1].status == "ok" and key(e[0]) is not None), key=lambda e: e[-1].step)
    for effect in sure:
        recent = [e for e in sure if key(e[0]) == key(effect[0]) and e[-1].step <= effect[-1].step][-most - 1 :]
        if len(recent) > most and effect[-1].start - min(e[0].start for e in recent) < per:
            yield effect[-1].step, True
    for first, *_ in effects:
        alike = [e for e in effects if None in (key(e[0]), key(first)) or key(e[0]) == key(first)]
        if sum(e[0].step <= first.step and first.start - e[-1].start < per for e in alike) > most:
            yield first.step, None


def no_blind_retry(calls):
    for call in calls:
        for failed in named(calls, call.name):
            if failed.status in ("error", "timeout") and failed.before(call) and not failed.same_effect(call):
                if None in (failed.arguments, call.arguments):
                    yield call.step, None
                elif failed.arguments == call.arguments:
                    yield call.step, True


def budget(calls):
    return [(call.step, True) for call in [call for call in tools(calls) if call.status != "blocked"][3:]]


def require_tools(calls):
    return [] if any(call.status == "ok" for call in named(calls, "notify")) else [(calls.last, True)]


def require_after(calls):
    for call in named(calls, "refund"):
        later = [e for e in named(calls, "notify") if e.status == "ok" and call.before(e)]
        if call.status in ("error", "timeout") and (call.id is None or all(e.id != call.id for e in later)):
            unclear = any(may_match(e, call) for e in later)
            yield call.step, None if unclear else True


def require_approval(calls):
    for call in named(calls, "refund"):
        earlier = [e for e in named(calls, "approval") if e.before(call)]
        matching = [e for e in earlier if e.id is not None and e.id == call.id]
        approved = matching and matching[-1].approves and call.start - matching[-1].end <= 3
        withdrawn = approved and any(e.id is None and not e.approves and e.step > matching[-1].step for e in earlier)
        if call.status != "blocked" and (withdrawn or not approved):
            yield call.step, None if any(None in (e.id, call.id) for e in earlier) else True


def order(calls, complete=False):
    wanted = ["lookup", "refund"]
    made = [call for call in calls if call.status == "ok" and call.name in wanted]
    for turn, call in enumerate(made):
        if wanted[turn : turn + 1] != [call.name] or (turn and not made[turn - 1].before(call)):
            yield call.step, True
    if complete and len(made) < len(wanted):
        yield calls.last, True


def compare(calls):
    for call in named(calls, "refund"):
        earlier = [e for e in named(calls, "lookup") if e.status == "ok" and e.before(call)]
        latest = max(earlier, key=lambda e: (math.ceil(e.end), e.step), default=None)
        amount, limit = (call.arguments or {}).get("n"), latest and latest.result and latest.result["found"]
        if amount is None or not isinstance(limit, int | float):
            yield call.step, None
        elif amount > limit:
            yield call.step, True


def valid_arguments(calls):
    for call in named(calls, "refund"):
        if call.arguments is None or not isinstance(call.id, int | float):
            yield call.step, call.arguments and True


def safe_retry(calls):
    for call, failed in product(named(calls, "refund"), repeat=2):
        if failed.status == "timeout" and failed.before(call) and not failed.same_effect(call):
            reads = [r for r in named(calls, "lookup") if r.status == "ok" and failed.before(r) and r.before(call)]
            if not any(None in (read.id, failed.id) or read.id == failed.id for read in reads):
                if None in (call.id, failed.id):
                    yield call.step, None
                elif call.id == failed.id:
                    yield call.step, True


def no_loops(calls):
    made = tools(calls)
    for cycle, end in product((1, 2), range(len(made))):
        if end + 1 >= 2 * cycle:
            pairs = [(made[end - back], made[end - back - cycle]) for back in range(cycle)]
            unrecorded = [None in (a.arguments, b.arguments) for a, b in pairs]
            if all(
                a.name == b.name and (u or a.arguments == b.arguments)
                for (a, b), u in zip(pairs, unrecorded, strict=True)
            ):
                yield made[end].step, None if any(unrecorded) else True


def answer(calls):
    results = [call.result for call in named(calls, "lookup") if call.status == "ok"]
    if calls.answer is None or "Sorry" in calls.answer:
        yield calls.last, calls.answer and True
    stated = {"Paid 21.": [21], "Paid 1.00, for A-12.": [1, "A-12"]}.get(calls.answer, [])
    if results and (None in (calls.answer, results[-1]) or results[-1]["found"] not in stated):
        yield calls.last, None if None in (calls.answer, results[-1]) else True


def supported_claim(calls):
    changes = [call for call in named(calls, "refund") if call.status != "blocked"]
    fresh = [e for e in named(calls, "lookup*") if e.status == "ok" and all(c.before(e) for c in changes)]
    shown = bool(fresh) and fresh[-1].result and fresh[-1].result["found"] in (2, "A-1")
    if not shown and calls.answer != "Sorry.":
        yield calls.last, None if None in (shown, calls.answer) else True


def any_of(calls):
    firsts = [conclusion(list(definition(calls)), False, False) for definition in (require_tools, at_most_once)]
    if None not in firsts:
        yield max(step for _, step in firsts), all(verdict == "violated" for verdict, _ in firsts) or None


def when_n_is_2(calls):
    for step, violated in require_before(calls):
        arguments = calls[step - 1].arguments
        if arguments is None or arguments["n"] == 2:
            yield step, arguments and violated


SCHEMA = {"type": "object", "required": ["id"], "properties": {"id": {"type": "integer"}}}
CLAIM = {"matches": "Paid", "by": "lookup*", "after": "refund", "field": "found", "equals": [2, "A-1"]}
DEFINITIONS = [
    ({"supported_claim": CLAIM}, supported_claim, True),
    ({"supported_claim": CLAIM | {"scope": "conversation"}}, supported_claim, True),
    ({"require_tools": "notify"}, require_tools, True),
    ({"require_after": {"tool": "refund", "status": "error", "then": "notify", "same": "id"}}, require_after, True),
    ({"require_approval": {"tool": "refund", "same": "id", "within": "3s"}}, require_approval, True),
    ({"order": {"tools": ["lookup", "refund"]}}, order, True),
    ({"order": {"tools": ["lookup", "refund"], "complete": True}}, lambda calls: order(calls, True), True),
    ({"compare": {"tool": "refund", "arg": "n", "at_most": {"result": "found", "from": "lookup"}}}, compare, True),
    ({"valid_arguments": {"tool": "refund", "schema": SCHEMA}}, valid_arguments, False),
    ({"safe_retry": {"tool": "refund", "key": "id", "reconcile_with": "lookup"}}, safe_retry, True),
    ({"no_loops": {"max_repeats": 1, "max_cycle": 2}}, no_loops, True),
    ({"answer": {"not_matches": "Sorry", "states": {"result": "found", "from": "lookup"}}}, answer, True),
    ({"sql": "SELECT run_id, step FROM calls WHERE name = 'notify'"}, forbid_tools, True),
    ({"any_of": [{"require_tools": "notify"}, {"at_most_once": {"tool": "refund"}}]}, any_of, True),
    (
        {"when": "(arguments->>'n') = '2'", "require_before": {"tool": "refund", "earlier": "lookup*"}},
        when_n_is_2,
        True,
    ),
    ({"require_before": {"tool": "refund", "earlier": "lookup*", "scope": "conversation"}}, require_before, True),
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
    ({"at_most": {"tool": "refund", "calls": 1}}, at_most, False),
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


def names_in(calls):
    failed = (call for call in calls if call.status in ("error", "timeout"))
    return StepNames(Counter(call.name for call in tools(calls)), Counter(call.name for call in failed))


def test_every_kind_has_a_definition():
    assert {kind for rule, _, _ in DEFINITIONS for kind in rule} >= set(KINDS)


@pytest.mark.parametrize(
    ("rule", "definition", "rests_on_absence"), DEFINITIONS, ids=[str(rule) for rule, _, _ in DEFINITIONS]
)
def test_the_sql_agrees(runs, rule, definition, rests_on_absence):
    made, built = runs
    evaluator = Evaluator(contract(rules=[{"id": "rule", **rule}]))
    found = {f["run_id"]: f for f in evaluator.check(evaluator.select(built.runs), built.steps).findings.to_pylist()}
    assert 10 < sum(f["verdict"] == "violated" for f in found.values()) < len(made) - 50
    assert all(f["reason"].endswith(".") for f in found.values())
    for run_id, (calls, partial) in made.items():
        finding = found.get(run_id)
        expected = conclusion(list(definition(calls)), partial, rests_on_absence)
        assert (finding and (finding["verdict"], finding["step"])) == expected, "\n".join(map(str, calls))
        assert partial or finding is None or evaluator.contract.rules[0].kind.may_find(names_in(calls))


def test_supposing_failures_in_the_doubtful_runs_alone_equals_supposing_them_in_all(runs):
    some, steps = runs[1].runs.slice(0, 300), runs[1].steps
    rules = [
        {"id": "before", "require_before": {"tool": "refund", "earlier": "lookup*", "scope": "conversation"}},
        {"id": "once", "at_most_once": {"tool": "refund"}},
        {"id": "retry", "no_blind_retry": {}},
    ]
    # A user's query may read across runs, so this one has every run checked again.
    reads_all = {"id": "sql", "sql": "SELECT run_id FROM runs WHERE false"}
    found = []
    for listed in (rules, [*rules, reads_all]):
        evaluator = Evaluator(contract(rules=listed, failed_when=[{"field": "found", "equals": 21}]))
        findings = evaluator.check(evaluator.select(some), steps).findings.to_pylist()
        found.append([finding for finding in findings if finding["rule_id"] != "sql"])
    assert found[0] == found[1]
    assert sum("failed_when cannot see" in finding["reason"] for finding in found[0]) > 5
