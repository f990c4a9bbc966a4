import os
import shutil
from itertools import count

import pyarrow as pa
import pytest

from spangate.canary.registry import Registry
from spangate.errors import SpangateError
from spangate.evidence.reason import Reason
from spangate.ingest.otlp.schema import LOGS
from spangate.maintenance import erasure, inspection, rebuilding
from spangate.scoring.selection import Selection
from spangate.store import log
from spangate.store.store import Store
from spangate.store.writer import Writer
from tests.support.pipeline import contract, decode, gate, ingest, query, report, score
from tests.support.spans import Trace, merged
from tests.support.upkeep import column, crashes_at, declare, files_with, later, pruner

CONTRACT = contract(
    rules=[{"id": "grounded", "severity": "blocker", "grounded": {"tool": "refund", "args": "order"}}],
    outcome={"require": "goal_state"},
)


@pytest.fixture(autouse=True)
def _no_pause(monkeypatch):
    monkeypatch.setattr(erasure, "PAUSE_S", 0)


def person(name, tool="refund"):
    trace = Trace(f"run-{name}", attributes={"user.id": f"user-{name}", "eval.key.ticket": f"ticket-{name}"})
    trace.tool(tool, {"order": f"order-{name}"})
    trace.model(f"Bye, {name}", hears=f"I am {name}")
    return trace


def test_no_file_holds_an_erased_run(store):
    alice, bobby = person("alice"), person("bobby")
    # Before its top span, the run is stored and scored under its trace id.
    ingest(store, merged([alice.request(), bobby.finished()]))
    score(store, CONTRACT)
    ingest(store, alice.request([alice.root()]))
    line = {"trace_id": alice.trace_id.hex(), "body": "alice called", "received_at": 1}
    store["logs"].append(pa.Table.from_pylist([line], LOGS))
    report(
        store, {"run_id": "run-alice", "passed": False, "observed": "alice"}, {"run_id": "run-bobby", "passed": True}
    )
    report(store, {"key": {"ticket": "ticket-alice"}, "check": "ledger", "passed": True})
    (cited,) = (r for r in gate(store, CONTRACT)["gates"] if "order-alice" in r["reason"])
    gate(store, CONTRACT, selection=Selection(where="run_id = 'run-alice'"))
    declare(store, CONTRACT)
    running = Registry(store)
    running.abort("canary", [Reason(**cited)])
    segment = log.Segment(store.log_folder)
    segment.append({"spans": decode(alice.request())})
    data = segment.path.read_bytes()
    segment.remove()
    (store.log_folder / "a.log").write_bytes(data)
    (store.log_folder / "b.damaged").write_bytes(data)
    words = ["alice", alice.trace_id.hex(), *(span.span_id.hex() for span in alice.spans)]
    holders = {path.split("/")[0] for path in files_with(store, *words)}
    assert holders == {*store.tables, "log", "results"} - {"sampled", "gaps", "verdicts", "labels"}

    chosen = Selection(where="user_id = 'user-alice'")
    assert erasure.erase(store, [], chosen, dry_run=True)["runs"] == ["run-alice"]
    assert column(store, "SELECT run_id FROM runs") == ["run-alice", "run-bobby"]
    assert erasure.erase(store, [], chosen)["remaining_files"] == []

    assert files_with(store, *words) == []
    assert column(store, "SELECT decision FROM decisions") == ["fail", "fail"]
    assert running.get("canary").decision == "abort"
    assert "alice" not in str(running.get("canary").to_json()) + str(running.events())
    assert [problem["file"] for problem in inspection.check(store)["problems"]] == ["b.damaged"]
    rebuilding.rebuild(store)
    card = score(store, CONTRACT)["releases"]["v1"]
    assert (card["runs"], card["verified_completion"]["count"], card["lost_runs"]["count"]) == (1, 1, 0)


def test_a_sampled_run_is_erased_by_its_trace_id(store):
    alice = person("alice", "lookup")
    ingest(store, alice.finished())
    report(store, {"run_id": "run-alice", "passed": True})
    assert pruner(store, sampling={"keep_share": 0}).prune([CONTRACT], later(1))["sampled_runs"] == 1
    assert erasure.erase(store, [alice.trace_id.hex().upper()], None)["runs"] == ["run-alice"]
    assert files_with(store, "alice") == []


def test_an_unknown_id_erases_nothing_and_a_lost_run_can_be_erased(store):
    ingest(store, person("alice").finished())
    report(store, {"run_id": "run-lost", "passed": True})
    with pytest.raises(SpangateError, match="no run, trace or outcome 'typo'"):
        erasure.erase(store, ["run-alice", "typo"], None)
    erasure.erase(store, ["run-lost"], None)
    assert (files_with(store, "run-lost"), column(store, "SELECT run_id FROM runs")) == ([], ["run-alice"])


def test_another_run_in_the_same_trace_must_be_named(store):
    trace = Trace()
    for name in "ab":
        trace.span("invoke_agent", {"gen_ai.operation.name": "invoke_agent", "eval.run.id": name}, parent=b"")
    ingest(store, trace.request())
    with pytest.raises(SpangateError, match="name 'b' too"):
        erasure.erase(store, ["a"], None)
    assert erasure.erase(store, ["a", "b"], None)["rows"]["spans"] == 2


def test_an_interrupted_erasure_is_finished_by_the_next(store):
    ingest(store, merged([person("alice").finished(), person("bobby").finished()]))
    gate(store, CONTRACT)
    for number in count():
        copy = Store(shutil.copytree(store.path, store.path.with_name(f"copy-{number}")))
        if not crashes_at(number, lambda copy=copy: erasure.erase(copy, ["run-alice"], None)):
            break
        erasure.erase(copy, [], None)
        assert (files_with(copy, "alice"), query(copy, "SELECT run_id FROM runs")) == ([], [("run-bobby",)])
    assert number >= 5


def test_a_file_that_may_yet_be_committed_is_reported_and_left(store):
    request = person("alice").finished()
    ingest(store, request)
    draft = store["spans"].write([decode(request)])
    assert erasure.erase(store, ["run-alice"], None)["remaining_files"] == [f"spans/{draft.name}"]
    os.utime(store.path / "spans" / draft.name, (0, 0))
    assert erasure.erase(store, [], None)["remaining_files"] == []
    assert files_with(store, "alice") == []


def test_a_stalled_server_stops_an_erasure(store, monkeypatch):
    monkeypatch.setattr("spangate.store.store._WAIT_FOR_SERVER_S", 0)
    writer = Writer(store)
    writer.append({"spans": decode(person("alice").finished())})
    with pytest.raises(SpangateError, match="has not committed"):
        erasure.erase(store, ["run-alice"], None)
    writer.commit()
    erasure.erase(store, ["run-alice"], None)
    assert files_with(store, "alice") == []
