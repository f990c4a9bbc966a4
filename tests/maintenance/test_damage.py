"""A damaged file gives the right answer, or an error that names it."""

import io
import re

import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

from benchmarks.faults import flips
from spangate.errors import SpangateError
from spangate.maintenance import inspection
from spangate.store import commits, compaction, receivers, table
from spangate.store.damage import DamagedError
from spangate.store.store import Store
from spangate.store.writer import Writer
from spangate.trajectory import builder
from spangate.trajectory.build_config import BuildConfig
from tests.maintenance.test_integrity import CONTRACT, fill, run
from tests.support.pipeline import cli, cli_json, gate, ingest, query, report
from tests.support.places import PLACES, Place


@pytest.fixture(params=PLACES)
def place(request):
    return Place(request)


@pytest.fixture
def filled(prefilled):
    return prefilled(fill)


def flip(folder, name, at=None):
    """Returns what the file held."""
    data = bytearray(sound := folder.read(name))
    data[20 if at is None else data.index(at)] ^= 1
    folder.write(name, bytes(data))
    return sound


def newest(store, name):
    return max(store[name].snapshot().files)


def test_damaged_steps_are_derived_again_or_named_where_the_store_is_read_only(place):
    fill(store := place.open())
    flip(store["steps"].folder, name := newest(store, "steps"))
    for result in store.results.folder.files(""):
        flip(store.results.folder, result)
    assert [(found["table"], found["file"]) for found in inspection.check(place.open())["problems"]] == [
        ("steps", name)
    ]
    with place.read_only():
        with pytest.raises(DamagedError, match=f"steps/{name} is damaged.*store rebuild"):
            gate(place.open(), CONTRACT)
        with pytest.raises(Exception, match=f"steps/{name} is damaged"):
            query(place.open(), "SELECT name FROM steps")
    assert gate(place.open(), CONTRACT)["decision"] == "fail"
    assert inspection.check(place.open())["ok"]


def test_damaged_outcomes_are_an_error_until_they_are_restored(place):
    fill(store := place.open())
    report(store, {"run_id": "a", "passed": False})
    sound = flip(store["outcomes"].folder, name := newest(store, "outcomes"))
    reader = place.open()
    with pytest.raises(DamagedError, match=f"outcomes/{name} is damaged.*backup"):
        gate(reader, CONTRACT)
    store["outcomes"].folder.write(name, sound)
    assert gate(reader, CONTRACT)["decision"] == "fail"


def test_without_a_backup_a_damaged_file_is_given_up_only_on_request_and_its_runs_are_named(store):
    ingest(store, run("kept"))
    ingest(store, run("lost"))
    flip(store["spans"].folder, name := newest(store, "spans"))
    assert name in cli("store", "rebuild", "--store", store.path, expect=2).stderr
    accepted = cli_json("store", "rebuild", "--accept-loss", "--store", store.path)
    assert (accepted["lost_files"], accepted["lost_runs"]) == ([f"spans/{name}"], ["lost"])
    assert query(store, "SELECT run_id FROM runs") == [("kept",)]
    assert inspection.check(store)["ok"]


def test_a_flip_in_a_receivers_watermark_is_an_error(store, tmp_path):
    own = Store(store.path, log_dir=tmp_path / "log")
    (receiver := receivers.Receiver(own)).commit(Writer(own))
    assert [each.name for each in receivers.listed(store)] == [receiver.name]
    flip(store.folder.child(receivers.FOLDER), f"{receiver.name}.json", b"%d" % receiver.missed_until)
    with pytest.raises(SpangateError, match=f"{receiver.name}.json is damaged"):
        receivers.listed(store)
    receiver.leave(Writer(own))


@pytest.mark.parametrize("name", ["runs", "steps", "findings"])
def test_a_damaged_commit_of_a_derived_table_is_replaced(filled, name):
    before = gate(filled, CONTRACT)
    flip(filled[name].folder, f"_delta_log/{commits.name_of(1)}", b"parquet")
    assert not inspection.check(Store(filled.path))["ok"]
    cli("store", "rebuild", "--store", filled.path) if name == "findings" else query(filled, "FROM steps")
    # This one read the commit while it was sound.
    for store in (Store(filled.path), filled):
        assert gate(store, CONTRACT) == before
        assert inspection.check(store)["ok"]
    assert DeltaTable(filled.path / name).to_pyarrow_dataset().to_table().num_rows == (1 if name == "findings" else 3)


def test_sql_does_not_answer_from_dropped_findings_and_a_gate_records_them_again(filled):
    flip(filled["scores"].folder, newest(filled, "scores"))
    with pytest.raises(DamagedError, match="store rebuild"):
        query(filled, "FROM findings")
    assert gate(Store(filled.path), CONTRACT)["decision"] == "fail"
    assert query(filled, "SELECT run_id FROM findings") == [("c",)]


def test_compaction_merges_around_a_damaged_file_and_never_copies_it(store):
    for number in range(9):
        report(store, {"run_id": f"r{number}", "passed": False})
    flip(store["outcomes"].folder, name := min(store["outcomes"].snapshot().files))
    for _ in range(2):
        with pytest.raises(DamagedError, match=name):
            compaction.compact(store)
    assert len(files := store["outcomes"].snapshot().files) == 2
    assert name in files


def test_a_checkpoint_that_decodes_wrongly_is_passed_over_and_written_again(store, monkeypatch):
    monkeypatch.setattr(table, "_CHECKPOINT_EVERY", 4)
    for number in range(4):
        report(store, {"run_id": f"r{number}", "passed": False})
    checkpoint, listed = store.path / "outcomes/_delta_log" / commits.checkpoint_name(3), store["outcomes"].snapshot()
    assert inspection.check(Store(store.path))["ok"]
    rows = pq.read_table(checkpoint)
    pq.write_table(rows.filter(rows["add"].is_null()), checkpoint)
    assert Store(store.path)["outcomes"].snapshot() == listed
    assert [found["file"] for found in inspection.check(store)["problems"]] == [f"_delta_log/{checkpoint.name}"]
    compaction.vacuum(store)
    assert inspection.check(store)["ok"]
    assert DeltaTable(store.path / "outcomes").to_pyarrow_dataset().to_table().num_rows == 4
    pq.write_table(rows.filter(rows["add"].is_null()), checkpoint)
    checkpoint.with_name(commits.name_of(1)).unlink()
    with pytest.raises(DamagedError, match=re.escape(checkpoint.name)):
        Store(store.path)["outcomes"].snapshot()


def test_a_damaged_recipe_or_marker_is_named_and_the_fix_works(filled):
    builder.adopt(filled, BuildConfig(prices={"large": {"input": 3, "output": 15}}))
    flip(filled.folder, "recipe.json", b"3.0")
    with pytest.raises(DamagedError, match=r"recipe\.json"):
        gate(filled, CONTRACT)
    filled.folder.delete("recipe.json")
    flip(filled.folder, "spangate.json", b"run_id")
    with pytest.raises(DamagedError, match=r'spangate\.json.*write \{"format": 1\}'):
        Store(filled.path)
    filled.folder.write("spangate.json", b'{"format": 1}')
    assert gate(Store(filled.path), CONTRACT)["decision"] == "fail"


def test_files_without_checksums_are_counted_and_given_them(store):
    ingest(store, run("a"))
    for name in ("spans", "steps"):
        rows = store[name].read(file := newest(store, name))
        pq.write_table(rows.replace_schema_metadata(), sink := io.BytesIO())
        store[name].folder.write(file, sink.getvalue())
    assert "2 files have no checksum" in cli("store", "check", "--store", store.path).stdout
    cli("store", "compact", "--add-checksums", "--store", store.path)
    assert inspection.check(store)["without_checksum"] == 0
    assert query(store, "SELECT run_id, name FROM steps") == [("a", "lookup")]


def test_seeded_flips_across_a_store_give_the_right_answer_or_an_error(tmp_path):
    assert {flip.result for flip in flips.flips(tmp_path, 6)} == {"right", "error"}
