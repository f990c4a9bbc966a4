import json
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from spangate.app.backend import Local
from spangate.errors import UnavailableError
from spangate.server import child
from spangate.verify import verifier, watching
from spangate.verify.candidates import Scope
from tests.support.pipeline import cli, cli_json, contract, eventually, ingest, post, query, report
from tests.support.spans import SECOND, START, Trace

CHECK = {
    "sqlite": {"path": "ledger.db", "query": "SELECT * FROM refunds WHERE id = :order"},
    "expect": {"fields": {"status": "paid"}},
    "settles_after": "1h",
}


@pytest.fixture(autouse=True)
def _ledger(_own_environment):
    change("CREATE TABLE refunds AS SELECT 'A' AS id, 'paid' AS status")


def change(statement):
    with closing(sqlite3.connect("ledger.db")) as db:
        db.executescript(statement)


def run(run_id, order, more=None, **options):
    return Trace(run_id, attributes={"eval.key.order": order} | (more or {}), **options).finished()


def verify(store, check=CHECK, outcome=None, applies_to=None, **scope):
    rules = contract(applies_to=applies_to, outcome={"checks": {"goal_state": check}} | (outcome or {}))
    return verifier.verify(Local(store), rules, Path(), Scope(**scope))["checks"]["goal_state"]


def rules_file(**more):
    outcome = {"require": ["goal_state"], "checks": {"goal_state": CHECK | more}}
    Path("rules.yaml").write_text(json.dumps({"contract": "refund", "outcome": outcome}))
    return Path("rules.yaml").resolve()


def test_runs_that_the_state_cannot_speak_for_get_no_outcome(store):
    headless = Trace()
    headless.tool("refund", more={"eval.run.id": "headless", "eval.key.order": "H"})
    ingest(
        store,
        run("first", "A"),
        run("second", "A", start=START + 9 * SECOND, release="v2"),
        run("keyless", None),
        run("private", "jo@example.com"),
        run("fresh", "F", start=time.time_ns()),
        headless.request(),
    )
    assert {each["reason"]: each["example_runs"] for each in verify(store, releases=["v1"])["no_outcome"]} == {
        "superseded": ["first"],
        "no_key": ["keyless"],
        "redacted_key": ["private"],
        "pending": ["fresh"],
        "unfinished": ["headless"],
    }
    assert query(store, "FROM outcomes") == []


def test_only_changes_are_stored_even_when_redacted(store):
    ingest(store, run("r", "A"))
    stored = []
    for status in ("paid", "paid", "jo@example.com", "jo@example.com", "paid"):
        change(f"UPDATE refunds SET status = '{status}'")
        stored.append(verify(store)["stored"])
    assert stored == [1, 0, 1, 0, 1]
    history = query(store, "SELECT effect, observed FROM outcome_history ORDER BY observed_at")
    assert [effect for effect, _ in history] == ["complete", "reversed", "complete"]
    assert "[redacted:" in history[1][1]


def test_each_execution_of_an_id_gets_its_own_outcome(store):
    attempts = [(trial, order, START + trial * 99 * SECOND) for trial, order in enumerate("BA")]
    ingest(store, *(run("r", order, {"eval.trial": trial}, start=start) for trial, order, start in attempts))
    assert [verify(store)["stored"] for _ in range(2)] == [2, 0]
    effects = query(store, "SELECT effect FROM runs JOIN outcomes USING (run_id) ORDER BY start_time")
    assert effects == [("missing",), ("complete",)]


def test_another_sources_failure_stands_and_is_answered_once(store):
    ingest(store, run("r", "A"))
    report(store, {"run_id": "r", "passed": False, "source": "audit"})
    assert [verify(store)["stored"] for _ in range(2)] == [1, 0]
    assert query(store, "SELECT passed, source FROM outcomes") == [(False, "audit")]


def test_a_check_runs_where_it_is_required(store):
    ingest(store, run("plain", "A"), *(run(name, name, {"eval.task.family": name}) for name in ("in", "out", "other")))
    outcome = {"require": ["goal_state"], "by_family": {"in": ["goal_state"], "out": ["another"]}}
    verify(store, outcome=outcome, applies_to="run.run_id <> 'other'")
    assert query(store, "SELECT run_id, effect FROM outcomes ORDER BY 1") == [("in", "missing"), ("plain", "complete")]


def test_watching_leaves_old_outcomes_alone(store):
    ingest(store, run("r", "A"))
    assert verify(store, only_due=True)["stored"] == 1
    change("DELETE FROM refunds")
    assert verify(store, only_due=True)["stored"] == 0
    assert verify(store, CHECK | {"recheck_for": "99999d"}, only_due=True)["effects"]["reversed"] == 1


def test_watching_survives_an_outage():
    complaints = []

    def one_round(stopped):
        if not complaints:
            raise UnavailableError("cannot reach the server")
        signal.raise_signal(signal.SIGINT)
        assert stopped()

    watching.watch(one_round, 0.001, complaints.append)
    assert len(complaints) == 1


def test_the_command(store):
    ingest(store, run("r", "A"))
    arguments = ("verify", "--rules", rules_file(), "--store", store.path, "--since", "2020-01-01")
    assert cli_json(*arguments)["checks"]["goal_state"]["effects"]["complete"] == 1
    change("DROP TABLE refunds")
    assert "no such table" in cli(*arguments, expect=2).stdout
    assert query(store, "SELECT passed FROM outcome_history") == [(True,)]


def test_a_reversal_rescores_the_run_under_a_live_server(store):
    rules, scores = rules_file(recheck_for="99999d"), "SELECT verified, claimed, false_success FROM scores"
    with child.running(store.path, "--rules", rules) as server:
        post(server, run("r", "A", {"eval.claimed_success": True})).raise_for_status()
        options = ["--rules", rules, "--server", server.http, "--watch", "--every", "200ms"]
        with subprocess.Popen([sys.executable, "-m", "spangate", "verify", *options], cwd=store.path) as watcher:
            try:
                eventually(lambda: query(store, scores) == [(True, True, False)])
                change("DELETE FROM refunds")
                eventually(lambda: query(store, scores) == [(False, True, True)])
            finally:
                watcher.terminate()
        assert watcher.returncode == 0
    assert query(store, "SELECT effect FROM outcomes") == [("reversed",)]
