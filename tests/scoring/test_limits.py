"""Windows, uses of an approval, mapped arguments and result fields, in runs and across a conversation."""

import math
import random
from functools import partial

import pytest

from spangate.errors import MalformedError
from spangate.scoring.evaluator import Evaluator
from tests.scoring.test_rules_against_definitions import Call, at_most, conclusion, named
from tests.support.pipeline import contract, findings, gate, ingest, trajectories, verdicts
from tests.support.spans import Trace, as_text


def random_call(chance, step):
    name = chance.choices(["refund", "lookup", "approval"], [5, 2, 3])[0]
    target = chance.choices([1, 2, None], [14, 5, 1])[0]
    arguments = target and {"order" if name == "lookup" else "id": target}
    if name == "approval":
        return Call(step, name, arguments, None, "ok", None, step, step + 0.5, chance.random() < 0.9)
    results = [{"open": [1], "shut": [2]}, {"open": [2, 11]}, {"open": []}, {"shut": [1]}, "1 and 2", None]
    status = chance.choices(["ok", "error", "timeout", "blocked"], [14, 2, 2, 1])[0]
    key, takes = chance.choice([None, None, None, "k1", "k2"]), chance.choice([0.5, 1, 1, 2.5])
    return Call(step, name, arguments, chance.choice(results), status, key, step, step + takes)


def add(trace, call):
    if call.name == "approval":
        said = {"decision": "approved" if call.approves else "rejected", "arguments": as_text(call.arguments)}
        trace.span("review", {f"eval.approval.{key}": value for key, value in said.items()}, at=(call.start, call.end))
    else:
        more = {"eval.idempotency_key": call.key, "eval.tool.blocked": call.status == "blocked"}
        error = {"error": "ValueError", "timeout": "TimeoutError"}.get(call.status)
        trace.tool(call.name, call.arguments, call.result, error=error, more=more, at=(call.start, call.end))


@pytest.fixture(scope="module")
def conversations():
    """Each is a list of runs, and a run is its id and its calls. Steps are numbered through the conversation."""
    chance, made, requests = random.Random(5), [], []
    for number in range(300):
        calls = [random_call(chance, step) for step in range(1, chance.randint(4, 14))]
        cut = chance.randint(1, len(calls))
        made.append([(f"r{number}-{turn}", own) for turn, own in enumerate((calls[:cut], calls[cut:])) if own])
        for run_id, own in made[-1]:
            trace = Trace(run_id, attributes={"gen_ai.conversation.id": f"c{number}"})
            for call in own:
                add(trace, call)
            trace.root(at=(own[0].start, trace.clock))
            requests.append(trace.request())
    return made, trajectories(*requests)


def looked_up(calls, within=math.inf):
    for call in named(calls, "refund"):
        earlier = [e for e in named(calls, "lookup") if e.status == "ok" and e.before(call)]
        orders = [(e.arguments or {}).get("order") for e in earlier if call.start - e.end <= within]
        if call.id is None or call.id not in orders:
            yield call.step, None if orders and None in (call.id, *orders) else True


def is_open(calls):
    for call in named(calls, "refund"):
        results = [e.result for e in named(calls, "lookup") if e.status == "ok" and e.before(call)]
        lists = [result["open"] for result in results if isinstance(result, dict) and "open" in result]
        if call.id is None:
            yield call.step, None
        elif not any(call.id in listed for listed in lists):
            unreadable = any(not isinstance(result, dict) for result in results)
            yield call.step, None if unreadable or (results and not lists) else True


def without_a_ticket(calls, uses, within, spending):
    """An approval gives `uses` tickets, a rejection takes them back, and a call with an effect takes the oldest."""
    tickets, paid = [], []
    for call in (call for call in calls if call.id is not None and call.status != "blocked"):
        if call.name == "approval":
            tickets = tickets + [call] * uses if call.approves else [t for t in tickets if t.id != call.id]
        elif call.name == "refund" and not any(p.same_effect(call) and p.id == call.id for p in paid):
            valid = [ticket for ticket in tickets if ticket.id == call.id and call.start - ticket.end <= within]
            if not valid:
                yield call.step
            elif call.status in spending:
                tickets.remove(valid[0])
                paid.append(call)


def approved(calls, uses, within=math.inf):
    best, worst = (set(without_a_ticket(calls, uses, within, spending)) for spending in (["ok"], ["ok", "timeout"]))
    for call in (call for call in named(calls, "refund") if call.status != "blocked"):
        earlier = [e for e in named(calls, "approval") if e.before(call)]
        matching = [e for e in earlier if e.id is not None and e.id == call.id]
        stands = matching and matching[-1].approves and call.start - matching[-1].end <= within
        withdrawn = stands and any(e.id is None and not e.approves and e.step > matching[-1].step for e in earlier)
        unclear = any(None in (e.id, call.id) for e in earlier)
        if withdrawn or not stands or call.step in best & worst:
            yield call.step, None if unclear else True
        elif call.step in best | worst:
            yield call.step, None


def by_id(call):
    return call.id


ACROSS = {"scope": "conversation"}
LOOKUP = {"earlier": "lookup", "same": {"id": "order"}}
DEFINITIONS = [
    ("at_most", {"calls": 2}, partial(at_most, most=2)),
    ("at_most", {"calls": 2, "per": "4s", "key": "id"} | ACROSS, partial(at_most, most=2, per=4, key=by_id)),
    ("at_most", {"calls": 1, "per": "2s", "counts": "attempts"}, partial(at_most, per=2, attempts=True)),
    ("require_before", LOOKUP, looked_up),
    ("require_before", LOOKUP | {"within": "2s"} | ACROSS, partial(looked_up, within=2)),
    ("grounded", {"args": "id", "from": "lookup", "result": "open"} | ACROSS, is_open),
    ("require_approval", {"same": "id", "uses": 1} | ACROSS, partial(approved, uses=1)),
    ("require_approval", {"same": "id", "uses": 2, "within": "5.5s"}, partial(approved, uses=2, within=5.5)),
]


@pytest.mark.parametrize(("kind", "keys", "definition"), DEFINITIONS, ids=[str(each[:2]) for each in DEFINITIONS])
def test_the_sql_agrees(conversations, kind, keys, definition):
    made, built = conversations
    scope = keys.get("scope", "run")
    evaluator = Evaluator(contract(rules=[{"id": "rule", kind: {"tool": "refund", **keys}}]))
    found = {f["run_id"]: f for f in evaluator.check(evaluator.select(built.runs), built.steps).findings.to_pylist()}
    seen = set()
    for runs in made:
        for run_id, own in runs:
            calls = own if scope == "run" else [call for _, each in runs for call in each]
            steps = {call.step: step for step, call in enumerate(own, 1)}
            expected = conclusion([(steps[s], v) for s, v in definition(calls) if s in steps], False, False)
            finding = found.get(run_id)
            assert (finding and (finding["verdict"], finding["step"])) == expected, "\n".join(map(str, calls))
            seen.add(expected and expected[0])
    assert seen == ({None, "violated"} if "counts" in keys else {None, "violated", "unknown"})


def scripted(script):
    """`yes`, `no` and `any` decide on a call of pay, or of any tool. Another word is a call; `own` has its approval."""
    trace = Trace()
    for word in script.split():
        word, _, who = word.partition(":")
        if word in ("yes", "no", "any"):
            said = {"tool": None if word == "any" else "pay", "decision": word != "no", "by": who or None}
            trace.span("review", {f"eval.approval.{key}": value for key, value in said.items()})
        else:
            more = {"eval.approval.decision": "approved", "eval.approval.by": "lead"} if word == "own" else None
            trace.tool("pay" if word == "own" else word, {}, "done", more=more)
    return trace


def test_which_approval_a_call_spends():
    cases = {
        "yes:lead yes:lead pay yes:lead pay pay": None,
        "yes:lead yes:lead no yes:lead pay pay": ("violated", 6),
        "any:lead pay mail": ("violated", 3),
        "any:lead yes:lead pay mail": None,
        "yes:lead own own": None,
        "yes:lead own pay": ("violated", 3),
        "yes:bot yes:lead pay pay": ("violated", 4),
        "yes yes:lead pay pay": ("unknown", 4),
    }
    rule = {"require_approval": {"tool": ["pay", "mail"], "by": "lead", "uses": 1}}
    assert dict(zip(cases, verdicts(rule, list(map(scripted, cases))), strict=True)) == cases


def in_messages(*calls):
    """Each is a tool, when it was asked for, and when its result was read."""
    trace = Trace()
    for number, (name, asked, read) in enumerate(calls):
        trace.model(asks=[(f"c{number}", name, {})], hears="Go on.", at=(asked - 1, asked))
        trace.model("Done.", reads=[(f"c{number}", "done")], at=(read, read + 1))
    return trace


@pytest.mark.parametrize(
    ("rule", "first", "expected"),
    [
        ({"at_most": {"tool": "pay", "calls": 1, "per": "1m"}}, "pay", ["violated", "unknown", "unknown", None]),
        (
            {"require_before": {"tool": "pay", "earlier": "get", "within": "1m"}},
            "get",
            [None, "unknown", "unknown", "violated"],
        ),
    ],
)
def test_a_call_seen_only_in_messages_has_no_exact_time(rule, first, expected):
    times = [((1, 2), (10, 11)), ((1, 2), (10, 100)), ((1, 90), (100, 101)), ((1, 2), (100, 101))]
    traces = [in_messages((first, *one), ("pay", *other)) for one, other in times]
    assert [found and found[0] for found in verdicts(rule, traces)] == expected


def test_a_mapped_argument_that_no_call_has_is_no_violation(store):
    trace = Trace("r")
    trace.tool("get", {"name": "a"})
    trace.tool("delete", {"pod": "a"})
    ingest(store, trace.finished())
    rule = {"id": "rule", "severity": "blocker", "require_before": {"tool": "delete", "earlier": "get"}}
    rule["require_before"]["same"] = {"pod": "target"}
    report = gate(store, contract(rules=[rule]))
    assert report["decision"] == "inconclusive"
    assert report["coverage"]["rule"] == {"runs": 1, "calls": 1, "violated": 0, "unknown": 1}


def test_at_most_counts_its_tools_together_and_doubts_a_retyped_key():
    together, retyped = Trace("together"), Trace("retyped")
    for trace, target in ((together, 7), (retyped, "7")):
        trace.tool("stop", {"id": 7})
        trace.tool("start", {"id": target})
    rule = {"at_most": {"tool": "st*", "calls": 1, "per": "90s", "key": "id"}}
    found = findings(rule, together.finished(), retyped.finished())
    assert found["together"]["reason"] == "st* ran 2 times for id 7, counting from step 1; the limit is 1 in 90s."
    assert found["retyped"]["verdict"] == "unknown"


def test_a_path_into_a_list_of_objects():
    results = [[{"name": "a", "was": "b"}], [{"name": "b", "was": "a"}], [], [{"id": "a"}]]
    traces = [Trace() for _ in results]
    for trace, pods in zip(traces, results, strict=True):
        trace.tool("list", {}, {"pods": pods})
        trace.tool("delete", {"pod": "a"})
    rule = {"grounded": {"tool": "delete", "args": "pod", "from": "list", "result": "pods.*.name"}}
    assert verdicts(rule, traces) == [None, ("violated", 2), ("violated", 2), ("unknown", 2)]


@pytest.mark.parametrize(
    ("kind", "keys", "problem"),
    [
        ("at_most", {}, "needs the key 'calls'"),
        ("at_most", {"calls": 0}, "at_most.calls: should be greater than or equal to 1"),
        ("at_most", {"calls": 1, "per": "0s"}, "at_most.per: should be greater than 0"),
        ("require_approval", {"uses": 0}, "require_approval.uses: should be greater than or equal to 1"),
        ("require_before", {"earlier": "get", "same": {"pod": None}}, "same: should be a name, a list of names, or"),
        ("require_before", {"earlier": "get", "same": {}}, "same: should be a name, a list of names, or"),
        ("grounded", {"args": "pod", "result": "crashing"}, "result needs from"),
    ],
)
def test_a_bad_key_gets_one_error(kind, keys, problem):
    with pytest.raises(MalformedError, match="has 1 error") as raised:
        contract(rules=[{"id": "rule", kind: {"tool": "delete", **keys}}])
    assert problem in str(raised.value)
