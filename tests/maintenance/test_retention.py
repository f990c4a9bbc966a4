import shutil
from itertools import count

import pytest

from spangate.app import settings
from spangate.canary.registry import Registry
from spangate.core import clock
from spangate.errors import SpangateError
from spangate.maintenance import inspection, rebuilding
from spangate.store import compaction
from spangate.store.store import Store
from spangate.store.table import Table
from tests.support.pipeline import contract, gate, ingest, query, report, score
from tests.support.spans import SECOND, START, Trace, merged
from tests.support.upkeep import column, crashes_at, declare, files_with, later, pruner

CONTRACT = contract(rules=[{"id": "no-deletes", "forbid_tools": "delete"}], outcome={"require": "goal_state"})
MONTH = {"max_age": "30d", "classes": {"brief": "1d", "legal": "forever"}}


def run(run_id, retention_class=None, tool="delete", more=None, **options):
    trace = Trace(run_id, attributes={"eval.retention.class": retention_class} | (more or {}), **options)
    trace.tool(tool, {})
    return trace.finished()


def runs(store):
    return column(store, "SELECT run_id FROM runs")


def test_runs_go_by_their_class_with_all_that_is_stored_about_them(store):
    classes = {"run-brief": "brief", "run-plain": None, "run-odd": "unlisted", "run-legal": "legal"}
    ingest(store, merged(run(*pair) for pair in classes.items()))
    report(store, *({"run_id": name, "passed": True} for name in classes))
    score(store, CONTRACT)
    assert pruner(store).prune([], later(999))["expired_runs"] == 0
    assert pruner(store, MONTH, dry_run=True).prune([], later(31))["expired_runs"] == 3
    rounds = pruner(store, MONTH)
    assert [rounds.prune([], later(days))["expired_runs"] for days in (0.5, 2, 31, 9999)] == [0, 1, 2, 0]
    compaction.vacuum(store, keep_s=0)
    assert files_with(store, "run-brief", "run-plain", "run-odd") == []
    card = score(store, CONTRACT)["releases"]["v1"]
    assert (card["runs"], card["verified_completion"]["count"], card["lost_runs"]["count"]) == (1, 1, 0)
    assert inspection.check(store)["ok"]
    assert rebuilding.rebuild(store)["runs"] == 1


def test_a_run_whose_clock_is_wrong_ages_from_its_arrival(store):
    ingest(store, run("in 1970", start=START // 10**6))
    rounds = pruner(store, MONTH | {"age_from": "start"})
    assert [rounds.prune([], later(days))["expired_runs"] for days in (1, 31)] == [0, 1]


def test_age_can_count_from_the_start(store):
    ingest(store, run("old"), run("new", start=clock.now_us() * 1000))
    assert pruner(store, MONTH).prune([])["expired_runs"] == 0
    pruner(store, MONTH | {"age_from": "start"}).prune([])
    assert runs(store) == ["new"]


def test_a_sampled_run_expires_too(store):
    ingest(store, run("r", tool="lookup"))
    report(store, {"run_id": "r", "passed": True})
    rounds = pruner(store, MONTH, {"keep_share": 0})
    assert rounds.prune([CONTRACT], later(1))["sampled_runs"] == 1
    assert rounds.prune([CONTRACT], later(31))["expired_runs"] == 1
    assert rebuilding.rebuild(store)["runs"] == 0


def test_spans_and_outcomes_of_no_run_go_by_the_default_age(store):
    stray = Trace()
    stray.span("GET /health", parent=b"")
    ingest(store, merged([stray.request(), run("kept", "legal")]))
    report(store, {"run_id": "kept", "passed": True}, {"run_id": "never-came", "passed": True})
    rounds = pruner(store, MONTH)
    assert not any(rounds.prune([], later(29)).values())
    assert {k: n for k, n in rounds.prune([], later(31)).items() if n} == {"stray_spans": 1, "stray_outcomes": 1}
    assert column(store, "SELECT name FROM spans") == ["execute_tool delete", "invoke_agent"]
    assert column(store, "SELECT run_id FROM outcomes") == ["kept"]


def test_a_keyed_outcome_does_not_pass_to_an_earlier_run_even_after_a_crash(store):
    key = {"eval.key.ticket": "T-7"}
    ingest(store, run("earlier", "legal", more=key), run("later", "brief", more=key, start=START + 60 * SECOND))
    times = {False: START + 30 * SECOND, True: START + 90 * SECOND}
    for passed, time in times.items():
        report(store, {"key": {"ticket": "T-7"}, "passed": passed, "observed_at": clock.moment(time // 1000)})
    for number in count():
        copy = Store(shutil.copytree(store.path, store.path.with_name(f"copy-{number}")))
        crashed = crashes_at(number, lambda copy=copy: pruner(copy, MONTH).prune([], later(2)))
        assert query(copy, "SELECT passed FROM outcomes WHERE run_id IS DISTINCT FROM 'later'") == [(False,)]
        pruner(copy, MONTH).prune([], later(2))
        assert (runs(copy), query(copy, "SELECT count(*) FROM spans")) == (["earlier"], [(2,)])
        if not crashed:
            break
    assert number >= 3


def test_an_open_canary_keeps_its_evidence(store):
    ingest(store, run("watched"), run("other", release="v0"))
    report(store, {"run_id": "lost", "passed": False})
    declare(store, CONTRACT)
    rounds = pruner(store, MONTH)
    assert {k: n for k, n in rounds.prune([], later(31)).items() if n} == {"expired_runs": 1, "held_runs": 1}
    assert (runs(store), column(store, "SELECT run_id FROM outcomes")) == (["watched"], ["lost"])
    Registry(store).close("canary")
    rounds.prune([], later(32))
    assert (runs(store), column(store, "SELECT run_id FROM outcomes")) == ([], [])


def test_a_removed_run_leaves_its_conversation_unknown_and_not_in_violation(store):
    rule = {"tool": "refund", "earlier": "lookup", "scope": "conversation"}
    looking = contract(rules=[{"id": "first", "severity": "blocker", "require_before": rule}])
    talk = {"gen_ai.conversation.id": "talk-1"}
    ingest(
        store, run("a", "brief", "lookup", talk, release="v0"), run("b", None, "refund", talk, start=START + 9 * SECOND)
    )
    declare(store, looking)
    pruner(store, MONTH).prune([], later(2))
    assert gate(store, looking)["decision"] == "pass"
    Registry(store).close("canary")
    pruner(store, MONTH).prune([], later(2))
    assert (runs(store), gate(store, looking)["decision"]) == (["b"], "inconclusive")
    pruner(store, MONTH).prune([], later(31))
    compaction.vacuum(store, keep_s=0)
    assert files_with(store, "talk-1") == []


def test_runs_that_share_a_trace_go_together(store):
    trace = Trace()
    for name, kind in (("a", "brief"), ("b", None)):
        named = {"gen_ai.operation.name": "invoke_agent", "eval.run.id": name, "eval.retention.class": kind}
        trace.tool("lookup", parent=trace.span("invoke_agent", named, parent=b""))
    ingest(store, trace.request())
    assert pruner(store, MONTH).prune([], later(2))["held_runs"] == 1
    assert query(store, "SELECT count(*) FROM spans") == [(4,)]
    assert pruner(store, MONTH).prune([], later(31))["expired_runs"] == 2


def test_superseded_scorings_go_and_a_canarys_stay(store):
    ingest(store, run("r"))
    drafts = [contract(version=str(n), rules=[{"id": f"rule-{n}", "forbid_tools": "delete"}]) for n in range(2)]
    declare(store, CONTRACT)
    for scored in (CONTRACT, drafts[1], CONTRACT, *drafts, contract(contract="another")):
        score(store, scored)
    current = query(store, "FROM findings"), query(store, "FROM scores ORDER BY contract")
    assert pruner(store, dry_run=True).prune([])["superseded_scores"] == 3
    assert pruner(store).prune([])["superseded_scores"] == 3
    assert (query(store, "FROM findings"), query(store, "FROM scores ORDER BY contract")) == current
    assert column(store, "SELECT rule_id FROM stored_findings") == ["no-deletes", "rule-1"]


def test_a_round_with_nothing_due_reads_no_file(store, monkeypatch):
    ingest(store, run("kept", "legal"), run("gone"))
    score(store, CONTRACT)
    rounds = pruner(store, MONTH, {"keep_share": 0}, resumes=True)
    for _ in range(2):
        rounds.prune([CONTRACT], later(31))
    read = []
    monkeypatch.setattr(Table, "read", lambda *arguments: read.append(arguments))
    rounds.prune([CONTRACT], later(32))
    assert (read, store["runs"].snapshot().files != {}) == ([], True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[retention]\nmax_age = 30", "needs a unit"),
        ('[retention.classes]\naudit = "a year"', "not a duration"),
        ("[sampling]\nkeep_share = 5", "not a rate"),
        ('[sampling]\nkeep_where = "cots_usd > 1"', "cots_usd"),
    ],
)
def test_bad_settings_are_refused(tmp_path, text, cause):
    (tmp_path / "spangate.toml").write_text(text)
    with pytest.raises(SpangateError, match=cause):
        settings.load({})


def test_settings_come_from_the_environment_too():
    chosen = settings.load({"SPANGATE_SAMPLING_KEEP_SHARE": "0.1", "SPANGATE_RETENTION_CLASSES": '{ a = "1h" }'})
    assert (chosen.sampling.keep_share, chosen.retention.classes) == (0.1, {"a": 3600})
