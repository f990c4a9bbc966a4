import random

import pytest

from spangate.core import clock
from spangate.store import compaction, parquet, serving
from spangate.store.store import Store
from spangate.trajectory import backlog, builder, replacing
from spangate.trajectory.build_config import BuildConfig
from tests.support.pipeline import decode, query, trajectories
from tests.support.spans import Trace

LARGE = "word " * 300_000


@pytest.fixture
def patient(monkeypatch):
    """Every open run waits as long as it can, however small."""
    monkeypatch.setattr(backlog, "_REBUILD_RATE", 1)


def send(store, trace, *spans):
    store["spans"].append(decode(trace.request(spans)))


def build_due(store, **options):
    return sorted(run for built in builder.build_due(store, **options) for run in built.runs["run_id"].to_pylist())


def stored(store):
    runs = (run for name in store["runs"].snapshot().files for run in store["runs"].read(name).to_pylist())
    return {run["run_id"]: run for run in runs}


def opened(store, run_id, result=None):
    trace = Trace(resource={"eval.run.id": run_id})
    send(store, trace, trace.tool("read", result=result))
    return trace


def test_an_open_run_waits_for_its_root_span_and_is_built_once(store, patient):
    before = clock.now_us()
    trace = opened(store, "r")
    for _ in range(3):
        assert build_due(store) == []
        send(store, trace, trace.tool("read"))
    assert store["runs"].snapshot().version == 0
    waiting = builder.deferred(store)
    assert waiting.traces == 1
    assert before <= waiting.since < clock.now_us() < waiting.next_due
    send(store, trace, trace.root())
    (built,) = builder.build_due(store)
    assert built.runs.to_pylist() == list(stored(store).values())
    assert (built.version, built.steps.num_rows) == (store["runs"].snapshot().version, 4)
    assert [part.name for part in built.parts] == list(store["runs"].snapshot().files)
    assert builder.deferred(store) == (0, None, None)
    assert store["runs"].mark("spans") == store["spans"].snapshot().version


def test_a_quiet_server_builds_a_small_open_run_at_once_and_a_large_one_after_a_wait(store, monkeypatch):
    opened(store, "small")
    opened(store, "large", LARGE)
    assert build_due(store) == ["small"]
    monkeypatch.setattr(clock, "now_us", lambda: builder.deferred(store).next_due)
    assert build_due(store) == ["large"]


def test_a_run_is_due_when_it_is_urgent_or_has_waited_since_before_a_time(store, patient):
    first, _ = opened(store, "first"), opened(store, "second")
    between = clock.now_us()
    opened(store, "third")
    assert build_due(store, urgent=[first.trace_id.hex()]) == ["first"]
    assert build_due(store, deferred_before=between) == ["second"]
    assert builder.deferred(store).since >= between


def test_a_run_that_doubles_is_due_but_not_one_that_gains_a_few_spans(store, patient, monkeypatch):
    monkeypatch.setattr(backlog, "_GROWTH_BYTES", 1 << 20)
    trace = opened(store, "r", LARGE)
    assert build_due(store) == []
    send(store, trace, *(trace.tool("read") for _ in range(5)))
    assert build_due(store) == []
    send(store, trace, trace.tool("read", result=LARGE))
    assert build_due(store) == ["r"]


def test_a_busy_server_does_not_defer_a_late_span_or_an_agent_with_a_remote_parent(store):
    late, served, calling = opened(store, "late"), Trace("served"), Trace("calling")
    send(store, late, late.root())
    assert build_due(store) == ["late"]
    store["spans"].append(decode(*(t.request([t.tool("read", result="x" * 9000)]) for t in map(Trace, "r" * 100))))
    send(store, late, late.tool("delete"))
    send(store, served, served.tool("read"), served.root(parent=b"upstream", flags=0x300))
    send(store, calling, calling.tool("read"), calling.span("GET /orders", parent=b"a client", flags=0x300))
    assert build_due(store) == ["late", "served"]
    assert builder.deferred(store).traces == 101


def test_another_process_sees_deferred_runs_and_leaves_finished_ones_alone(store, patient):
    opened(store, "open")
    done, late = opened(store, "done"), opened(store, "late")
    send(store, done, done.root())
    send(store, late, late.root())
    assert build_due(store) == ["done", "late"]
    send(store, late, late.tool("delete"))
    assert build_due(store) == []
    revision = stored(store)["done"]["revision"]
    assert query(store, "SELECT run_id, tool_calls FROM runs ORDER BY 1") == [("done", 1), ("late", 2), ("open", 1)]
    assert stored(store)["done"]["revision"] == revision
    assert (build_due(store), builder.deferred(store).traces) == ([], 0)


def test_a_reader_that_cannot_write_waits_for_the_server_to_build(store, patient, monkeypatch):
    serving.announce(store)
    opened(store, "open")
    assert build_due(store) == []
    monkeypatch.setattr(Store, "writable", False)
    monkeypatch.setattr("time.sleep", lambda _: build_due(store, deferred_before=clock.now_us()))
    assert query(store, "SELECT run_id FROM runs") == [("open",)]


def test_deferral_survives_a_restart_and_a_failed_pass(store, patient, monkeypatch):
    opened(store, "open")
    done = opened(store, "done")
    assert build_due(store) == []
    send(store, done, done.root())
    with monkeypatch.context() as patch:
        patch.setattr(store["runs"], "commit", lambda *_, **__: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            build_due(store)
    assert build_due(store) == ["done"]
    restarted = Store(store.path)
    assert build_due(restarted) == []
    assert builder.deferred(restarted) == builder.deferred(store)
    assert build_due(restarted, deferred_before=clock.now_us()) == ["open"]


def test_spans_that_this_process_stored_are_not_read_back(store, monkeypatch):
    builder.keep_spans_in_memory(store)
    trace = opened(store, "r")
    send(store, trace, trace.root())
    with monkeypatch.context() as patch:
        patch.setattr(parquet, "read", None)
        assert build_due(store) == ["r"]
    assert not any(store["spans"].recent.read(name, None, None) for name in store["spans"].snapshot().files)


def test_a_pass_is_bounded_by_decoded_bytes_even_within_one_file(store, monkeypatch):
    monkeypatch.setattr(builder, "PASS_BYTES", 4 << 20)
    traces = [Trace(f"r{number}") for number in range(5)]
    for trace in traces:
        trace.tool("read", result=LARGE)
    store["spans"].append(decode(*(trace.finished() for trace in traces)))
    assert [built.runs.num_rows for built in builder.build_due(store)] == [2, 2, 1]


def test_a_pass_is_bounded_when_small_traces_join_large_stored_runs(store, monkeypatch):
    def turn(result):
        traces = [Trace(attributes={"gen_ai.conversation.id": f"c{n}"}, start=clock.now_us() * 1000) for n in range(3)]
        for trace in traces:
            trace.tool("read", result=result)
        store["spans"].append(decode(*(trace.finished() for trace in traces)))

    builder.adopt(store, BuildConfig(group_by="conversation"))
    turn(LARGE)
    builder.catch_up(store)
    turn("short")
    monkeypatch.setattr(builder, "PASS_BYTES", 2 << 20)
    assert [built.runs["tool_calls"].to_pylist() for built in builder.build_due(store)] == [[2], [2, 2]]


def test_a_long_run_of_many_traces_is_not_rewritten_for_each_new_one(store, monkeypatch):
    def turn(conversation, result="short"):
        trace = Trace(attributes={"gen_ai.conversation.id": conversation}, start=clock.now_us() * 1000)
        trace.tool("read", result=result)
        store["spans"].append(decode(trace.finished()))

    monkeypatch.setattr(replacing, "_LONG_BYTES", 1 << 20)
    builder.adopt(store, BuildConfig(group_by="conversation"))
    turn("long", LARGE * 4)
    assert build_due(store) == ["long"]
    turn("long")
    turn("other")
    assert build_due(store) == ["other"]
    between = clock.now_us()
    turn("long")
    assert (build_due(store), builder.deferred(store).traces) == ([], 2)
    assert build_due(store, deferred_before=between) == ["long"]
    assert stored(store)["long"]["tool_calls"] == 3
    turn("long")
    assert build_due(store) == []
    assert query(store, "SELECT run_id, tool_calls FROM runs ORDER BY 1") == [("long", 4), ("other", 1)]


@pytest.mark.parametrize("seed", range(2))
def test_any_mix_of_passes_restarts_and_upkeep_ends_in_the_runs_of_one_build(store, patient, monkeypatch, seed):
    rng, traces = random.Random(seed), [Trace(run_id) for run_id in ("a", "b", "shared", "shared", None)]
    monkeypatch.setattr(builder, "PASS_BYTES", rng.choice([1, 20_000, 1 << 20]))
    for number, trace in enumerate(traces):
        trace.clock = 10 * number
        for _ in range(3):
            trace.tool("read")
        if trace.run_id:
            trace.root()
    unsent = [(trace, span) for trace in traces for span in trace.spans]
    rng.shuffle(unsent)
    for trace, span in unsent:
        send(store, trace, span)
        match rng.randrange(8):
            case 0:
                store = Store(store.path)
                builder.keep_spans_in_memory(store)
            case 1:
                builder.catch_up(Store(store.path))
            case 2:
                compaction.compact(store)
                compaction.vacuum(store, keep_s=0)
            case 3 | 4 | 5:
                build_due(store)
    expected = trajectories(*(trace.request() for trace in traces)).runs.to_pylist()
    for config in (BuildConfig(), BuildConfig(prices={"other": {"input": 1, "output": 1}})):
        builder.adopt(store, config)
        builder.catch_up(store)
        varying = {"revision": None, "last_received_at": None}
        assert {id_: run | varying for id_, run in stored(store).items()} == {
            run["run_id"]: run | varying for run in expected
        }
