"""Stored results: they are reused, and they always equal what a fresh evaluation gives."""

import random
import shutil
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from spangate.contract.across_runs import may_compare_runs
from spangate.core import clock, duck
from spangate.maintenance import erasure
from spangate.scoring import batch, context, matching, stored_outcomes, unseen_fields
from spangate.scoring.evaluator import Evaluator
from spangate.scoring.live import LiveScorer
from spangate.scoring.results import Results
from spangate.scoring.run_table import RunTable
from spangate.scoring.scored import join_outcomes
from spangate.scoring.selection import Selection
from spangate.store import compaction, result_cache, result_upkeep
from spangate.store.local_folder import LocalFolder
from spangate.store.store import Store
from tests.support.pipeline import contract, gate, ingest, query, report, score
from tests.support.spans import SECOND, START, Trace, merged
from tests.support.upkeep import files_with, later, pruner

NO_DELETES = {"id": "no-deletes", "severity": "blocker", "forbid_tools": "delete"}
LOOKS_BACK = {"id": "first", "require_before": {"tool": "refund", "earlier": "lookup", "scope": "conversation"}}
OUTCOME = {"require": ["goal_state"]}
CONTRACT = contract(rules=[NO_DELETES], outcome=OUTCOME)


def run(name, *tools, release="v1", start=START, **attributes):
    trace = Trace(name, release, attributes, start=start)
    for tool in tools:
        trace.tool(tool, {"order": name}, "done")
    return trace


def late_call(trace, tool):
    return trace.request([trace.tool(tool, {"order": trace.run_id}, "done", at=(0, 1))])


def whole(store, name):
    table = store[name]
    return pa.concat_tables([table.schema.empty_table(), *map(table.read, table.snapshot().files)])


@pytest.fixture
def evaluated(monkeypatch):
    """The ids of the runs, and the groups of facts, of each evaluation."""
    calls, check = [], Evaluator.check

    def counting(self, runs, steps):
        checked = check(self, runs, steps)
        calls.extend([(sorted(runs["run_id"].to_pylist()), sorted(checked.facts))] if runs.num_rows else [])
        return checked

    monkeypatch.setattr(Evaluator, "check", counting)
    return calls


def test_only_new_runs_new_rules_and_new_facts_are_evaluated(store, evaluated):
    first = run("a", "lookup")
    ingest(store, merged([first.finished(), run("b", "delete").finished()]))
    batch.assess(store, CONTRACT)
    limits = {"gates": [{"metric": "false_success", "max": "5%"}], "version": "2", "outcome": {"require": ["other"]}}
    batch.assess(Store(store.path), contract(rules=[NO_DELETES], **limits), Selection(releases=["v1"]))
    report(store, {"run_id": "a", "passed": True})
    assert LiveScorer(store, CONTRACT).catch_up() == 2
    assert evaluated == [(["a", "b"], [])]
    ingest(store, late_call(first, "lookup"))
    for facts in (["tools"], ["tools", "errors"], ["errors"]):
        batch.assess(store, CONTRACT, facts=facts)
    batch.assess(store, contract(rules=[NO_DELETES | {"severity": "warning"}]))
    assert evaluated[1:] == [(["a", "b"], ["tools"]), (["a", "b"], ["errors"]), (["a", "b"], [])]


def test_a_run_is_evaluated_again_when_its_conversation_changes(store, evaluated):
    def turn(name, tool, chat, seconds):
        return run(name, tool, start=START + seconds * SECOND, **{"gen_ai.conversation.id": chat}).finished()

    rules = contract(rules=[LOOKS_BACK])
    ingest(store, merged([turn("a", "refund", "one", 9), turn("b", "refund", "two", 9)]))
    LiveScorer(store, rules).catch_up()
    assert batch.assess(store, rules).scored.findings["run_id"].to_pylist() == ["a", "b"]
    ingest(store, turn("earlier", "lookup", "one", 0))
    assert batch.assess(store, rules).scored.findings["run_id"].to_pylist() == ["b"]
    assert evaluated == [(["a", "b"], []), (["a", "earlier"], [])]
    result_upkeep.sweep(store)
    assert sum(file.rows for file in store.results.files()) == 3
    assert batch.assess(store, rules).scored.findings["run_id"].to_pylist() == ["b"]
    assert len(evaluated) == 2


def test_a_rule_that_crashes_or_reads_the_time_is_evaluated_each_time(store, evaluated):
    ingest(store, run("a", "lookup").finished())
    for condition in ("name::INT > 0", "end_time > now()"):
        rules = contract(rules=[{"id": "rule", "sql": f"SELECT run_id, step FROM steps WHERE {condition}"}])
        for _ in range(2):
            batch.assess(store, rules)
    assert len(evaluated) == 4


def test_a_rule_that_compares_runs_does_not_pass_on_results_of_each_alone(store):
    sql = "SELECT run_id, step FROM calls QUALIFY count(*) OVER (PARTITION BY name) > 1"
    rules, decisions = contract(rules=[{"id": "twice", "severity": "blocker", "sql": sql}]), []
    for name in "ab":
        ingest(store, run(name, "refund").finished())
        decisions.append(gate(store, rules)["decision"])
    assert decisions == ["pass", "fail"]


@pytest.mark.parametrize(
    ("compares", "rest"),
    [
        (False, "calls, unnest([1, 2]) WHERE name IN (SELECT 'a')"),
        (False, "calls JOIN runs USING (run_id) GROUP BY 1"),
        (False, "calls a, calls b WHERE a.run_id = b.run_id AND a.step < b.step"),
        (False, "calls WINDOW w AS (PARTITION BY name, run_id) QUALIFY count(*) OVER w > 1"),
        (False, "runs WHERE run_id NOT IN (SELECT run_id FROM calls GROUP BY ALL)"),
        (False, "runs r WHERE NOT EXISTS (FROM calls c WHERE c.run_id = r.run_id)"),
        (True, "calls LIMIT 10"),
        (True, "calls a JOIN calls b ON a.arguments = b.arguments AND a.run_id <> b.run_id"),
        (True, "runs WHERE cost_usd > (SELECT avg(cost_usd) FROM runs)"),
        (True, "runs, (SELECT avg(cost_usd) AS usual FROM runs) WHERE cost_usd > usual"),
        (True, "runs WHERE run_id IN (SELECT max(run_id) FROM calls GROUP BY arguments HAVING count(*) > 1)"),
        (True, "(SELECT DISTINCT ON (name) run_id FROM calls)"),
    ],
)
def test_a_query_that_may_compare_runs_is_recognised(compares, rest):
    assert may_compare_runs(f"SELECT run_id FROM {rest}") == compares


def test_an_erasure_reports_a_result_file_that_it_cannot_delete(store, monkeypatch):
    monkeypatch.setattr(erasure, "PAUSE_S", 0)
    ingest(store, run("run-erased", "delete").finished())
    batch.assess(store, CONTRACT)

    def refuse(name):
        raise PermissionError(name)

    monkeypatch.setattr(store.results.folder, "delete", refuse)
    remaining = erasure.erase(store, ["run-erased"], None)["remaining_files"]
    assert ["erasing.json", *remaining] == files_with(store, "run-erased")


def test_a_read_only_store_is_only_a_miss(store, monkeypatch):
    ingest(store, run("a", "delete").finished())
    report(store, {"run_id": "a", "passed": True})
    monkeypatch.setattr(LocalFolder, "writable", False)
    assert gate(Store(store.path), CONTRACT)["decision"] == "fail"
    assert not (store.path / "results").exists()


@pytest.mark.parametrize("damage", ["delete", "cut", "flip"])
def test_a_file_that_goes_or_is_damaged_under_a_reader_is_made_again(store, damage):
    ingest(store, run("a", "delete").finished())
    scored = batch.assess(store, CONTRACT).scored
    (path,) = (store.path / "results").iterdir()
    data = path.read_bytes()
    path.write_bytes(data[:100] if damage == "cut" else data.replace(b"no-deletes", b"no-deletez"))
    if damage == "delete":
        shutil.rmtree(path.parent)
    assert scored.runs["broken_blocker"].to_pylist() == ["no-deletes"]
    assert batch.assess(Store(store.path), CONTRACT).scored.findings["rule_id"].to_pylist() == ["no-deletes"]


def test_small_files_are_merged_and_still_found(store, evaluated):
    ingest(store, merged(run(f"r{n}").finished() for n in range(8)))
    runs, results = whole(store, "runs"), Results(store, CONTRACT)
    for n in range(8):
        results.score(runs.slice(n, 1), whole(store, "steps"))
    compaction.compact(store)
    assert len(list((store.path / "results").iterdir())) == 1
    assert batch.assess(store, CONTRACT).scored.runs["run_id"].to_pylist() == runs["run_id"].to_pylist()
    assert len(evaluated) == 8


def test_retention_and_erasure_leave_no_result_of_a_run(store, monkeypatch):
    monkeypatch.setattr(erasure, "PAUSE_S", 0)
    ingest(store, merged([run("run-old", "delete").finished(), run("run-erased", "delete").finished()]))
    runs, steps, slow = whole(store, "runs"), whole(store, "steps"), Results(store, contract())
    assessment = batch.assess(store, CONTRACT)
    unwritten = replace(assessment.scored, runs=RunTable.of(Results(store, CONTRACT).score(runs, steps).runs))
    assert unwritten.findings.num_rows == 2
    erasure.erase(store, ["run-erased"], None)
    assert [slow.score(runs, steps).runs.num_rows for _ in range(2)] == [2, 2]
    unwritten.record(store)
    assert query(store, "SELECT run_id FROM findings") == [("run-old",)]
    assert files_with(store, "run-erased") == []
    assert any(name.startswith("results/") for name in files_with(store, "run-old"))
    pruner(store, {"max_age": "30d"}).prune([], later(31))
    assert list((store.path / "results").iterdir()) == []


@pytest.mark.parametrize("ahead_us", [0, 60_000_000])
def test_a_slow_scoring_does_not_hide_a_newer_finding(store, monkeypatch, ahead_us):
    trace, now = run("a", "lookup"), clock.now_us
    ingest(store, trace.finished())
    report(store, {"run_id": "a", "passed": True})
    with monkeypatch.context() as patch:
        patch.setattr(clock, "now_us", lambda: now() + ahead_us)
        slow = batch.assess(store, CONTRACT)
    ingest(store, late_call(trace, "delete"))
    LiveScorer(store, CONTRACT).catch_up()
    slow.scored.record(store)
    assert query(store, "SELECT passed, rule_id FROM scores JOIN findings USING (run_id)") == [(False, "no-deletes")]


def test_the_scores_view_follows_outcomes_and_spans_without_another_scoring(store):
    trace, shown = run("a", "lookup", **{"eval.claimed_success": True}), "SELECT verified, passed FROM scores"
    ingest(store, trace.finished())
    score(store, CONTRACT, brief=True)
    assert query(store, shown) == [(None, None)]
    report(store, {"run_id": "a", "passed": True})
    assert query(store, shown) == [(True, True)]
    ingest(store, late_call(trace, "delete"))
    assert query(store, shown) == [(True, None)]
    report(store, {"run_id": "a", "passed": False, "source": "audit"})
    assert query(store, shown) == [(False, False)]


@pytest.mark.parametrize("few_runs", [0, 100])
def test_a_scoring_is_written_only_where_it_is_new(store, monkeypatch, few_runs):
    monkeypatch.setattr("spangate.scoring.recording._FEW_RUNS", few_runs)
    ingest(store, merged([run("a").finished(), run("b", "delete").finished()]))
    LiveScorer(store, CONTRACT).catch_up()
    batch.assess(store, CONTRACT).scored.record(store)
    assert [store[name].snapshot().version for name in ("scores", "findings")] == [1, 1]
    report(store, {"run_id": "a", "passed": True})
    batch.assess(store, CONTRACT).scored.record(store)
    assert whole(store, "scores")["run_id"].to_pylist().count("b") == 1
    assert whole(store, "scores")["passed"].to_pylist().count(True) == 1
    for version in "121":
        batch.assess(store, contract(rules=[NO_DELETES], version=version)).scored.record(store)
    assert query(store, "SELECT contract_version FROM scores") == [("1",), ("1",)]


def test_hashes_are_found_in_any_order():
    chance = np.random.default_rng(0)
    hashes = chance.integers(2**63, size=20_000, dtype=np.uint64)
    stretches = np.split(hashes[:15_000], np.sort(chance.integers(15_000, size=30)))
    for among in (np.concatenate(stretches[::-1]), chance.permutation(hashes[:15_000]), hashes[:0]):
        places = {value: place for place, value in enumerate(among.tolist())}
        assert result_cache.positions(hashes, among).tolist() == [places.get(each, -1) for each in hashes.tolist()]


class Traffic:
    """Random changes to a store, of every kind that can change a result."""

    def __init__(self, store, seed):
        self.store, self.random, self.traces = store, random.Random(seed), []

    def runs(self):
        pick, requests = self.random.choice, []
        for _ in range(4):
            labels = {
                "gen_ai.conversation.id": pick([None, "chat-1", "chat-2"]),
                "eval.key.order": pick([None, "1", "2"]),
                "eval.key.shop": "same",
            }
            tools = self.random.choices(["lookup", "refund", "refund", "delete"], k=pick([0, 1, 2]))
            start = START + self.random.randrange(1000) * 200 * SECOND
            trace = run(
                f"r{self.random.randrange(12)}", *tools, release=pick(["v1", "v1", "v2"]), start=start, **labels
            )
            requests.append(trace.finished() if self.random.random() < 0.8 else trace.request())
            self.traces.append(trace)
        ingest(self.store, merged([*requests, late_call(pick(self.traces), pick(["lookup", "delete"]))]))

    def outcomes(self):
        pick = self.random.choice
        names = [{"run_id": name} for name in [*whole(self.store, "runs")["run_id"].to_pylist(), "missing"]]
        names += [{"key": {"order": order, "shop": "same"}} for order in "1123"]
        times = (START // SECOND + self.random.randrange(200_000) for _ in range(5))
        given = (
            pick(names) | {"passed": pick([True, True, False]), "release": pick([None, None, "v1"]), "observed_at": at}
            for at in times
        )
        report(self.store, *given)

    def erase(self):
        erasure.erase(self.store, [self.random.choice(whole(self.store, "runs")["run_id"].to_pylist())], None)

    def upkeep(self):
        pruner(self.store, sampling={"keep_share": 0}).prune([contract(rules=[NO_DELETES])], later(1))
        compaction.compact(self.store)
        result_upkeep.sweep(self.store)


def fresh(store, rules, selection, facts):
    evaluator, runs = Evaluator(rules, context.of_store(store), wanted=facts), whole(store, "runs")
    checked = evaluator.check(evaluator.select(runs, selection), whole(store, "steps"))
    outcomes = matching.counted(whole(store, "outcomes"), runs)
    period = {"since": None, "until": None}
    with duck.scratch() as db:
        db.register("outcomes", outcomes)
        db.register("runs", runs)
        db.register("rootless", runs.filter(~pc.field("has_top_span")))
        lost = db.sql(duck.load("spangate.scoring", "lost.sql"), params=period).to_arrow_table()
    marked = unseen_fields.mark_unknown(rules, checked)
    return join_outcomes(rules, [checked], outcomes), join_outcomes(rules, [marked], outcomes), lost


def assert_same(scored, expected):
    def rows(runs):
        found = runs.select(expected.runs.column_names).sort_by("run_id").to_pylist()
        return [row | {"fields": sorted(map(str, row["fields"]))} for row in found]

    assert rows(scored.runs) == rows(expected.runs)
    assert scored.findings.to_pylist() == expected.findings.to_pylist()


@pytest.mark.parametrize("seed", range(2))
def test_cached_results_equal_fresh_ones_after_any_change(store, monkeypatch, seed):
    monkeypatch.setattr(erasure, "PAUSE_S", 0)
    # Few addresses make unrelated outcomes share one.
    monkeypatch.setattr(stored_outcomes, "_ID_BITS", [21, 2][seed % 2])
    traffic, facts = Traffic(store, seed), ["fields"]
    misspelt = {"id": "once", "at_most_once": {"tool": "refund", "key": ["orders"]}}
    rules = contract(rules=[NO_DELETES, *[[LOOKS_BACK], [misspelt]][seed % 2]], outcome=OUTCOME)
    changes = [traffic.runs, traffic.runs, traffic.outcomes, traffic.outcomes, traffic.erase, traffic.upkeep]
    traffic.runs()
    for change in [traffic.outcomes, *traffic.random.sample(changes, len(changes))]:
        change()
        selection = Selection(releases=traffic.random.choice([[], ["v1"]]))
        unmarked, expected, lost = fresh(store, rules, selection, facts)
        assessment = batch.assess(store, rules, selection, facts)
        assert_same(assessment.scored, expected)
        assert assessment.lost.to_pylist() == lost.to_pylist()
        assert_same(
            Results(store, rules, facts).score(whole(store, "runs"), whole(store, "steps"), selection), unmarked
        )
        assessment.scored.record(store)
    shown = {name: row for name, *row in query(store, "SELECT run_id, verified, passed FROM scores")}
    for row in expected.runs.to_pylist():
        assert shown[row["run_id"]] == [row["verified"], row["passed"]]
