"""A run id that is used again is another execution, and a run that resumes is still one."""

import random
from datetime import UTC, datetime
from itertools import zip_longest
from pathlib import Path

import pyarrow as pa
import pytest

from spangate.app import operations
from spangate.ingest.otlp.schema import LOGS
from spangate.maintenance import erasure, rebuilding
from spangate.scoring import matching
from spangate.scoring.live import LiveScorer
from spangate.trajectory.build import build
from spangate.trajectory.build_config import BuildConfig
from tests.support.pipeline import contract, gate, ingest, ingest_file, query, report, trajectories
from tests.support.spans import SECOND, START, Trace
from tests.support.upkeep import later, pruner

HOUR, DAY = 3600, 86_400
TASK, TALK = {"eval.task.id": "t"}, {"gen_ai.conversation.id": "c"}
WORKER = {"service.name": "worker"}
CONTRACT = contract(
    rules=[{"id": "no-deletes", "severity": "blocker", "forbid_tools": "delete"}],
    outcome={"require": "goal_state"},
    gates=[{"metric": "verified_completion", "min": 1, "basis": "point"}],
)


def trace(at, steps="lookup refund", release="v1", *, content=True, hears=None, root=None, run_id="r", **options):
    """Each word of `steps` is a tool, or `model`, `asks` for an unanswered request, or an approval's decision."""
    made = Trace(run_id, release, start=START + at * SECOND, **options)
    for step in steps.split():
        if step == "model":
            made.model("Done" if content else None, hears=hears)
        elif step == "reads":
            made.model("Done", hears=hears, reads=[("c1", "found")])
        elif step == "asks":
            made.model(hears=hears, asks=[("c1", "refund", {"order": 1})])
        elif step in ("pending", "approved"):
            made.span("approval", {"eval.approval.decision": step})
        else:
            made.tool(step, {"order": 1} if content else None)
    made.root(**root or {})
    return made


def linked(first, at, steps, **options):
    return [
        first,
        trace(at, steps, root={"links": [{"trace_id": first.trace_id, "span_id": first.root_id}]}, **options),
    ]


def built(traces, **config):
    runs = trajectories(*(each.request() for each in traces), **config).runs.to_pylist()
    return sorted(runs, key=lambda run: run["start_time"])


ONE_RUN = {
    "goes on": [trace(0, "lookup", attributes=TASK), trace(60, "refund", attributes=TASK)],
    "goes on days later": [trace(0, "lookup"), trace(3 * DAY, "refund")],
    "after a pause": [trace(0, "lookup pending", attributes=TASK), trace(DAY, "lookup refund", attributes=TASK)],
    "with its approval": [trace(0, "lookup", attributes=TASK), trace(DAY, "approved refund", attributes=TASK)],
    "after a request": [trace(0, "asks", hears="Hi", attributes=TASK), trace(DAY, "refund reads", hears="Hi")],
    "after a crash": [trace(0, "lookup", root={"error": "Killed"}, attributes=TASK), trace(DAY, attributes=TASK)],
    "next turn": [trace(at, "model lookup", hears=f"Turn {at}", attributes=TASK) for at in (0, DAY, 2 * DAY)],
    "next turn with history": [trace(0, "model", hears="Hi", attributes=TASK), trace(DAY, "reads", hears="Hi")],
    "next turn without content": [trace(at, "model lookup", content=False, attributes=TASK | TALK) for at in (0, DAY)],
    "from a queue": [trace(0, "lookup", attributes=TASK), trace(DAY, "refund", root={"kind": 5}, attributes=TASK)],
    "by a link": linked(trace(0, attributes=TASK), DAY, "lookup refund", attributes=TASK),
    "two services": [trace(0, "lookup"), trace(2, "refund", "w7", resource=WORKER)],
    "one worker twice": [trace(0, "model"), *(trace(at, release="w7", resource=WORKER) for at in (5, 10))],
    "under a harness": [trace(0, "", resource={"service.name": "ci"}, root={"at": (0, 99)}), trace(-1), trace(50)],
}


@pytest.mark.parametrize("traces", ONE_RUN.values(), ids=ONE_RUN)
def test_a_run_that_resumes_is_one_run(traces):
    (run,) = built(traces)
    assert (run["run_id"], run["release"], run["evidence_gap"], run["clock_problem"]) == ("r", "v1", None, None)


def test_a_conversation_is_one_run_even_if_its_turns_are_alike():
    turns = [trace(at, run_id=None, attributes=TALK | TASK) for at in (0, DAY)]
    assert [(run["run_id"], run["evidence"]) for run in built(turns, group_by="conversation")] == [("c", "complete")]


@pytest.mark.parametrize("tracer", ["openinference", "openllmetry", "pydantic-ai"])
def test_real_frameworks_resume_as_one_run(store, tracer):
    ingest_file(store, Path(__file__).parents[1] / "frameworks" / "recordings" / f"{tracer}.otlp.jsonl.gz")
    spans = pa.concat_tables(map(store["spans"].read, store["spans"].snapshot().files))
    config = BuildConfig(attributes={"run_id": ["gen_ai.conversation.id", "session.id"]})
    runs = build(spans, LOGS.empty_table(), config).runs.to_pylist()
    assert {(run["run_id"] == run["given_run_id"], run["evidence"]) for run in runs} == {(True, "complete")}
    assert sum(len(run["trace_ids"]) == 2 for run in runs) > len(runs) / 2


# Each has the traces of its first execution, and those of its second.
TWO_RUNS = {
    "retry": ([trace(0)], [trace(10)]),
    "retry that gets further": ([trace(0, "lookup")], [trace(10)]),
    "retry without content": ([trace(0, content=False)], [trace(10, content=False)]),
    "retry in the same conversation": ([trace(0, attributes=TASK | TALK)], [trace(10, attributes=TASK | TALK)]),
    "same request": ([trace(0, "model lookup", hears="Hi")], [trace(10, "model refund", hears="Hi")]),
    "retry that pauses again": ([trace(0, "lookup pending")], [trace(10, "lookup pending")]),
    "retry of a durable run": tuple([trace(at, "lookup pending"), trace(at + 50, "refund")] for at in (0, 100)),
    "another trial": tuple([trace(n * 10, tool, attributes={"eval.trial": n})] for n, tool in enumerate("ab")),
    "another release": ([trace(0, "lookup")], [trace(10, "refund", "v2")]),
    "two releases at once": ([trace(0, "a"), trace(10, "b")], [trace(1, "a", "v2"), trace(11, "b", "v2")]),
    "a renamed service": ([trace(0)], [trace(10, release="v2", resource=WORKER)]),
    "two services": tuple([trace(at, "model"), trace(at + 5, release="w7", resource=WORKER)] for at in (0, 100)),
    "two services and releases": tuple(
        [trace(at, "model", release), trace(at + 5, release="w7", resource=WORKER)]
        for at, release in ((0, "v1"), (100, "v2"))
    ),
}


@pytest.mark.parametrize(("first", "second"), TWO_RUNS.values(), ids=TWO_RUNS)
def test_an_id_that_is_used_again_is_another_run(first, second):
    runs = built([*second, *first])
    assert [run["trace_ids"] for run in runs] == [sorted(t.trace_id.hex() for t in each) for each in (first, second)]
    assert [run["run_id"] for run in runs] == ["r", f"r~{second[0].trace_id.hex()[-8:]}"]
    assert {(run["given_run_id"], run["evidence_gap"]) for run in runs} == {("r", None)}


def test_what_may_be_either_is_one_partial_run():
    (run,) = built([trace(0, "refund"), trace(10, "refund")])
    assert "own eval.run.id" in run["evidence_gap"]


def test_a_run_that_resumes_under_another_release_is_a_partial_run_of_each():
    runs = built([trace(0, "lookup pending"), trace(HOUR, "refund", "v2")])
    assert [(run["release"], run["evidence"]) for run in runs] == [("v1", "partial"), ("v2", "partial")]


@pytest.mark.parametrize("seed", range(2))
def test_the_order_of_arrival_changes_nothing(store, seed):
    chance = random.Random(seed)
    shapes = [*ONE_RUN.values(), *([*first, *second] for first, second in TWO_RUNS.values())]
    singles = [each.request([span]) for shape in chance.sample(shapes, 4) for each in shape for span in each.spans]
    chance.shuffle(singles)
    for part in range(4):
        ingest(store, *singles[part::4])
    columns = ["run_id", "trace_ids", "evidence_gap"]
    whole = sorted(tuple(run.values()) for run in trajectories(*singles).runs.select(columns).to_pylist())
    assert query(store, f"SELECT {', '.join(columns)} FROM runs ORDER BY 1") == whole


def at(seconds):
    return datetime.fromtimestamp(START / SECOND + seconds, UTC).isoformat()


def outcome(passed, seconds=None, **more):
    return {"run_id": "r", "passed": passed, "observed_at": None if seconds is None else at(seconds)} | more


def verified(store):
    return [
        row[0] for row in query(store, "SELECT passed FROM runs LEFT JOIN outcomes USING (run_id) ORDER BY start_time")
    ]


def keyed(passed):
    return {"key": {"ticket": "7"}, "passed": passed}


TICKET = {"eval.key.ticket": "7"}
V1, RETRY, V2 = (trace(n * DAY, release=release, attributes=TICKET) for n, release in enumerate(["v1", "v1", "v2"]))
PARTS = [trace(0, "lookup"), trace(600, "refund")]
IN_1970 = trace(-START // SECOND + 99)
# What arrives, in order, and what is then verified.
HISTORIES = {
    "timed": ([outcome(False, 9), outcome(True, DAY + 9), RETRY, V1], [False, True]),
    "stale": ([V1, V2, outcome(True, 9)], [True, None]),
    "stale, with its run missing": ([V2, outcome(True, 9)], [None]),
    "a verifier's clock is a little behind": ([V1, outcome(True, -20)], [True]),
    "and its pass may be the retry's": ([V1, RETRY, outcome(False, 9), outcome(True, DAY - 5)], [False, None]),
    "named releases": ([V1, V2, outcome(False, release="v1"), outcome(True, release="v2")], [False, True]),
    "another release's": ([V2, outcome(True, release="v1")], [None]),
    "untimed, in turn": ([V1, outcome(False), RETRY, outcome(True)], [False, True]),
    "untimed and keyed": ([V1, keyed(False), RETRY, keyed(True)], [False, True]),
    "untimed, and repeated": ([V1, outcome(True), V2, outcome(True)], [True, None]),
    "untimed, after both attempts": ([V1, RETRY, outcome(False), outcome(True)], [None, False]),
    "untimed, after both releases": ([V1, V2, outcome(True)], [None, None]),
    "untimed, before their spans": ([outcome(True), V1, outcome(False), V2], [True, None]),
    "timed, after both attempts": ([V1, RETRY, outcome(False, DAY + 9), outcome(True, DAY + 99)], [None, False]),
    "timed, after two releases at once": ([V1, trace(1, release="v2"), outcome(True, 9)], [None, None]),
    "timed, after a release without any": ([V1, V2, outcome(True, 2 * DAY + 9)], [None, True]),
    "a pass before what may be a retry": (
        [trace(0, "lookup", attributes=TASK), outcome(True), trace(DAY, "refund", attributes=TASK)],
        [None],
    ),
    "an unexplained trace": ([PARTS[0], outcome(False), PARTS[1], outcome(True)], [False]),
    "an unexplained trace, timed": ([*PARTS, outcome(False, 9), outcome(True, 700)], [False]),
    "a pass before an unexplained trace": ([*PARTS, outcome(True, 9)], [None]),
    "a pass after it": ([*PARTS, outcome(True, 9), outcome(True, 700)], [True]),
    "a pause": ([*ONE_RUN["after a pause"], outcome(False, 9), outcome(True, DAY + 9)], [True]),
    "a stale pass and a run in 1970": ([IN_1970, outcome(True, 9)], [None]),
    "a failure and a run in 1970": ([IN_1970, outcome(False, 9)], [False]),
    "a pass from the future": ([V1, outcome(True, 9999 * DAY), outcome(False)], [False]),
    "two sources": ([V1, outcome(False, 9, source="ledger"), outcome(True, 99, source="crm")], [False]),
    "withdrawn": ([V1, *(outcome(n > 0, n, source=s) for n, s in enumerate(["ledger", "crm", "ledger"]))], [True]),
    "passed with a bad effect": ([V1, outcome(True, effect="duplicate")], [False]),
}


def under_id(name, each):
    """A copy of a trace or an outcome, with `name` for its run id and its key."""
    if not isinstance(each, Trace):
        return each | ({"key": {"ticket": name}} if "key" in each else {"run_id": name})
    request = each.request()
    for span in request.resource_spans[0].scope_spans[0].spans:
        span.trace_id = random.Random(name + each.trace_id.hex()).randbytes(16)
        for attribute in span.attributes:
            if attribute.key in ("eval.run.id", *TICKET):
                attribute.value.string_value = name
    return request


def test_an_outcome_belongs_to_one_execution(store):
    """The histories unfold side by side in one store, each under an id of its own."""
    for step in zip_longest(*(arrivals for arrivals, _ in HISTORIES.values())):
        arriving = [under_id(name, each) for name, each in zip(HISTORIES, step, strict=True) if each]
        ingest(store, *(each for each in arriving if not isinstance(each, dict)))
        report(store, *(each for each in arriving if isinstance(each, dict)))
    listed = "SELECT runs.given_run_id, list(passed ORDER BY start_time) FROM runs LEFT JOIN outcomes USING (run_id)"
    assert dict(query(store, f"{listed} GROUP BY 1")) == {name: expected for name, (_, expected) in HISTORIES.items()}

    # Live scoring and canaries find the outcomes of a few runs at a time.
    in_view = dict(query(store, "SELECT run_id, passed FROM outcomes"))
    runs = pa.concat_tables(map(store["runs"].read, store["runs"].snapshot().files)).sort_by("run_id")
    for some in (runs.take(list(range(first, runs.num_rows, 3))) for first in range(3)):
        found = {row["run_id"]: row["passed"] for row in matching.outcomes_of(store, some).to_pylist()}
        ids = some["run_id"].to_pylist()
        assert [found.get(run_id) for run_id in ids] == [in_view.get(run_id) for run_id in ids]


def test_each_release_answers_for_its_own_execution(store):
    scorer = LiveScorer(store, CONTRACT)
    report(store, outcome(False, 9), outcome(True, 2 * DAY + 9))
    for each in (V2, trace(0, "delete")):
        ingest(store, each.request())
        scorer.catch_up()
    assert query(store, "SELECT release, passed FROM runs JOIN scores USING (run_id) ORDER BY 1") == [
        ("v1", False),
        ("v2", True),
    ]
    passed = gate(store, CONTRACT, "v2")
    assert (gate(store, CONTRACT, "v1")["decision"], passed["decision"]) == ("fail", "pass")
    (second,) = operations.show(store, "r")["other_executions"]
    assert [each["passed"] for each in operations.show(store, second)["outcomes"]] == [True]


@pytest.mark.parametrize(
    ("stray", "decision"),
    [
        (outcome(True, 9), "pass"),
        (outcome(False, 9), "pass"),
        (outcome(False, release="v1"), "pass"),
        (outcome(False, 9, release="v2"), "inconclusive"),
        (outcome(False, 9, source="a ledger whose clock is wrong"), "inconclusive"),
    ],
)
def test_an_outcome_without_a_run_holds_back_only_a_release_that_it_may_fail(store, stray, decision):
    ingest(store, V2.request())
    report(store, outcome(True, 2 * DAY + 9), stray)
    assert gate(store, CONTRACT, "v2")["decision"] == decision


@pytest.mark.parametrize(("erased", "left"), [("r", []), (V1.trace_id.hex(), [True]), (V2.trace_id.hex(), [False])])
def test_an_execution_is_erased_with_its_own_outcomes(store, monkeypatch, erased, left):
    monkeypatch.setattr(erasure, "PAUSE_S", 0)
    for each, passed in ((V1, False), (V2, True)):
        ingest(store, each.request())
        report(store, outcome(passed))
    erasure.erase(store, [erased], None)
    for _ in range(2):
        assert verified(store) == left
        assert len(query(store, "FROM stored_outcomes")) == len(left)
        rebuilding.rebuild(store)


def test_a_sampled_run_stays_apart_from_later_executions(store):
    for number, each in enumerate((V1, RETRY, V2)):
        ingest(store, each.request())
        report(store, outcome(True, number * DAY + 9))
        assert pruner(store, sampling={"keep_share": 0}).prune([CONTRACT], later(1))["sampled_runs"] == 1
    ingest(store, RETRY.request(RETRY.spans[:1]))
    rebuilding.rebuild(store)
    assert query(store, "SELECT run_id, evidence FROM runs ORDER BY start_time") == [
        ("r", "complete"),
        *((f"r~{each.trace_id.hex()[-8:]}", "complete") for each in (RETRY, V2)),
    ]
    assert verified(store) == [True] * 3
