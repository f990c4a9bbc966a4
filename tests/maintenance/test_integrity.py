from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pyarrow.parquet as pq
import pytest

from spangate.errors import SpangateError
from spangate.maintenance import inspection, rebuilding
from spangate.scoring import batch
from spangate.store import compaction, parts
from spangate.store.store import Store
from spangate.store.table import Table
from spangate.trajectory import builder
from tests.support.pipeline import contract, gate, ingest, query, score
from tests.support.spans import Trace, merged
from tests.support.upkeep import crashes_at

CONTRACT = contract(rules=[{"id": "no-deletes", "severity": "blocker", "forbid_tools": "delete"}])


def run(run_id, tool="lookup"):
    trace = Trace(run_id)
    trace.tool(tool, {})
    return trace.finished()


def fill(store):
    ingest(store, merged([run("a"), run("b")]))
    ingest(store, run("c", "delete"))
    score(store, CONTRACT)
    gate(store, CONTRACT)


@pytest.fixture
def filled(prefilled):
    return prefilled(fill)


def first_file(store, table):
    return store.path / table / min(store[table].snapshot().files)


def problems(store):
    return [(found["table"], found["problem"], found["fix"]) for found in inspection.check(store)["problems"]]


def unsealed(path):
    return pq.read_table(path).replace_schema_metadata()


DAMAGE = {
    "checksum": lambda path: path.write_bytes(path.read_bytes().replace(b"PAR1", b"PAR2", 1)),
    "is missing": lambda path: path.unlink(),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-20]),
    "the table lists": lambda path: pq.write_table(unsealed(path).take([0] * 9), path),
    "lacks the column": lambda path: pq.write_table(unsealed(path).drop_columns("run_id"), path),
}


@pytest.mark.parametrize("table", ["runs", "steps", "findings"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_derived_file_is_named_and_rebuilt(filled, table, damage):
    before = gate(filled, CONTRACT)
    DAMAGE[damage](first_file(filled, table))
    ((where, problem, fix),) = problems(filled)
    assert (where, damage in problem, "rebuild" in fix) == (table, True, True)
    assert rebuilding.rebuild(Store(filled.path))["dropped_scorings"] == (table == "findings")
    assert problems(filled) == []
    assert gate(filled, CONTRACT) == before


def test_damaged_spans_stop_a_rebuild_and_leave_the_runs(filled):
    DAMAGE["cut short"](first_file(filled, "spans"))
    (filled.log_folder / "a.damaged").touch()
    assert [(table, "rebuild" in fix) for table, _, fix in problems(filled)] == [("spans", False), ("log", False)]
    with pytest.raises(SpangateError, match="stay as they were"):
        rebuilding.rebuild(Store(filled.path))
    assert gate(filled, CONTRACT)["runs"] == 3


def test_a_damaged_delta_log_is_named(filled):
    max((filled.path / "spans" / "_delta_log").glob("*.json")).write_text("{rot")
    assert [(table, "backup" in fix) for table, _, fix in problems(Store(filled.path))] == [("spans", True)]


def test_a_run_in_two_parts_and_a_part_without_steps_are_found(filled):
    name = first_file(filled, "runs").name
    filled["runs"].commit([parts.write(filled, filled["runs"].stream(name), filled["steps"].stream(name))])
    assert "steps does not" in problems(filled)[0][1]
    parts.align_steps(filled)
    assert f"is also in {name}" in problems(filled)[0][1]
    rebuilding.rebuild(filled)
    assert problems(filled) == []


def test_a_reader_sees_every_run_at_every_moment_of_a_rebuild(filled, monkeypatch):
    monkeypatch.setattr(builder, "PASS_BYTES", 1)
    reader, seen = Store(filled.path), []

    def then_read(method):
        def wrapped(*arguments, **options):
            result = method(*arguments, **options)
            scored = batch.assess(reader, CONTRACT).scored
            seen.append((scored.runs.num_rows, scored.findings.num_rows))
            return result

        return wrapped

    with monkeypatch.context() as patch:
        for name in ("write", "commit"):
            patch.setattr(Table, name, then_read(getattr(Table, name)))
        rebuilding.rebuild(filled)
    assert len(seen) > 4
    assert set(seen) == {(3, 1)}
    for number in count():
        if not crashes_at(number, lambda: rebuilding.rebuild(filled)):
            break
        assert gate(filled, CONTRACT)["runs"] == 3


def test_compaction_never_disturbs_a_concurrent_reader(store):
    for number in range(8):
        ingest(store, run(f"r{number}"))

    def churn():
        own = Store(store.path)
        for number in range(8, 24):
            compaction.compact(own)
            compaction.vacuum(own)
            ingest(own, run(f"r{number}"))

    counts = "SELECT count(*), count(DISTINCT run_id), (SELECT count(*) FROM steps) FROM runs"
    with ThreadPoolExecutor(1) as pool:
        churning, seen = pool.submit(churn), [8]
        while not churning.done():
            ((rows, runs, steps),) = query(store, counts)
            assert rows == runs == steps >= seen[-1]
            seen.append(runs)
        churning.result()
    assert len(seen) > 1
    assert len(store["runs"].snapshot().files) < 8
