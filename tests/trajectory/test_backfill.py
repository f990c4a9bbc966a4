import pickle

import pytest

from spangate.store.store import Store
from spangate.trajectory import backfill, builder
from tests.support.pipeline import decode, trajectories
from tests.support.spans import Trace


def run(store):
    """As Spark does it. Returns the ids of the runs that each partition built."""
    built = []

    def spread(partitions):
        for partition in pickle.loads(pickle.dumps(partitions)):
            written = list(backfill.write_partition(Store(store.path), partition))
            built.append(sorted(id_ for _, some in written for id_ in some.runs["run_id"].to_pylist()))
            yield from (file for file, _ in written)

    backfill.run(store, spread)
    return built


def rows(store, table, *ignored):
    found = (store[table].read(name).drop_columns(list(ignored)) for name in store["runs"].snapshot().files)
    return sorted((row for some in found for row in some.to_pylist()), key=lambda row: (row["run_id"], row.get("step")))


def assert_as_one_build(store, traces):
    expected, varying = trajectories(*(trace.request() for trace in traces)), ["revision", "last_received_at"]
    assert rows(store, "runs", *varying) == expected.runs.drop_columns(varying).sort_by("run_id").to_pylist()
    assert rows(store, "steps") == expected.steps.sort_by([("run_id", "ascending"), ("step", "ascending")]).to_pylist()
    assert builder.wait_until_built(store, 0)


def finished(run_id, start=0):
    trace = Trace(run_id, clock=start)
    trace.tool("read")
    trace.root(at=(start, start + 1))
    return trace


@pytest.fixture(autouse=True)
def a_partition_for_each_file(monkeypatch):
    monkeypatch.setattr(backfill, "_PASSES_A_PARTITION", 0)


def test_each_trace_is_built_by_one_partition_and_all_are_committed_together(store):
    first, second = finished("first"), finished("second")
    store["spans"].append(decode(first.request(first.spans[:1])))
    store["spans"].append(decode(first.request(first.spans[1:]), second.request()))
    assert run(store) == [["first"], ["second"]]
    assert_as_one_build(store, [first, second])
    assert {row["revision"] for row in rows(store, "runs")} == {store["runs"].snapshot().version} == {1}
    assert run(store) == []


def test_runs_that_cross_partitions_or_are_stored_already_are_built_again(store):
    old, resumed = finished("old"), finished("resumed")
    store["spans"].append(decode(old.request(), resumed.request()))
    builder.catch_up(store)
    late = old.tool("delete")
    new = [finished("shared"), finished("alone"), finished("shared", 5), finished("resumed", 5)]
    store["spans"].append(decode(new[0].request(), new[1].request()))
    store["spans"].append(decode(new[2].request(), new[3].request(), old.request([late])))
    run(store)
    assert_as_one_build(store, [old, resumed, *new])


def test_a_failed_task_commits_nothing(store):
    store["spans"].append(decode(finished("r").request()))
    with pytest.raises(ZeroDivisionError):
        backfill.run(store, lambda _: 1 / 0)
    assert store["runs"].snapshot().version == 0
