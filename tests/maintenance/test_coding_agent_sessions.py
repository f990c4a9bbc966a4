"""Log records with no trace id are kept, erased and shown with the run that they became."""

import time

import pytest

from spangate.maintenance import erasure, inspection, rebuilding
from spangate.server.web import reports
from tests.support.coding_agents import ClaudeCode, Codex, GeminiCli
from tests.support.pipeline import contract, query
from tests.support.spans import SECOND
from tests.support.upkeep import column, files_with, later, pruner
from tests.trajectory.test_coding_agents import send, two_prompts


@pytest.fixture(autouse=True)
def _no_pause(monkeypatch):
    monkeypatch.setattr(erasure, "PAUSE_S", 0)


def test_one_prompt_is_erased_and_the_rest_of_its_session_stays(store):
    requests = [*two_prompts(Codex()).requests(spans=False), *two_prompts(ClaudeCode()).requests()]
    requests += two_prompts(GeminiCli()).requests()
    send(store, requests)
    send(store, requests[::2])
    going = column(store, "SELECT run_id FROM runs WHERE tool_calls > 0")
    for run_id, traces in query(store, "SELECT run_id, trace_ids FROM runs"):
        shown = {span["span_id"] for span in reports._read_spans(store, tuple(traces))}
        cited = query(store, "SELECT span_id FROM steps WHERE run_id = ? AND status <> 'blocked'", run_id)
        assert {span_id for (span_id,) in cited} <= shown
    assert erasure.erase(store, going, None)["remaining_files"] == []
    assert files_with(store, "Fix the build", "make clean", "Fixed.") == []
    rebuilding.rebuild(store)
    assert query(store, "SELECT final_answer, evidence FROM runs") == [("Welcome.", "complete")] * 3
    assert inspection.check(store)["ok"]


def test_records_expire_with_their_run_and_are_never_sampled_apart_from_their_session(store):
    start = time.time_ns() - 3600 * SECOND
    kept = two_prompts(Codex(start=start, resource={"eval.retention.class": "audit"}))
    traced = ClaudeCode(start=start).prompt("Hello").model("Hi.").done()
    both = ClaudeCode(start=start).prompt("Hello").model("Hi.").done()
    send(store, [*kept.requests(spans=False), *traced.requests(logs=False), *both.requests()])
    rules = contract(rules=[{"id": "no-deletes", "forbid_tools": "delete"}])
    pruner(store, sampling={"keep_share": 0}).prune([rules], later(1))
    assert column(store, "SELECT conversation_id FROM runs WHERE sampled_at IS NOT NULL") == [traced.id]
    retention = {"max_age": "7d", "classes": {"audit": "90d"}}
    pruner(store, retention).prune([], later(30))
    assert query(store, "SELECT (SELECT count(*) FROM runs), count(*) FROM logs") == [(2, len(kept.logs))]
    pruner(store, retention).prune([], later(100))
    assert query(store, "SELECT (SELECT count(*) FROM runs), count(*) FROM logs") == [(0, 0)]
