"""A store that was made with fewer tables and columns. Each test makes the earlier spangate by taking some away."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import polars as pl
import pyarrow as pa
import pytest
from deltalake import DeltaTable

from spangate.core import duck
from spangate.errors import SpangateError
from spangate.maintenance import inspection
from spangate.store import compaction, log, marker, parquet, schemas, views
from spangate.store import store as store_module
from spangate.store.store import Store
from spangate.store.table import Table
from tests.support.places import PLACES, Place

TEXT, INT = pa.string(), pa.int64()
EARLIER = pa.schema([("run_id", TEXT), ("items", pa.list_(pa.struct([("a", INT), ("c", TEXT)])))])
LATER = pa.schema(
    [
        ("run_id", TEXT),
        ("tags", pa.map_(TEXT, TEXT)),
        ("items", pa.list_(pa.struct([("a", INT), ("b", TEXT), ("c", TEXT)]))),
        ("it's", pa.timestamp("us", "UTC")),
        ("release", TEXT),
    ]
)
OLD = {"run_id": "old", "items": [{"a": 1, "c": "c"}]}
OLD_AS_READ = {"run_id": "old", "tags": None, "items": [{"a": 1, "b": None, "c": "c"}], "it's": None, "release": None}
NEW = {"run_id": "new", "tags": [("k", "v")], "items": [{"a": 2, "b": "b", "c": "c"}], "it's": None, "release": "v2"}


@contextmanager
def spangate_with(**tables):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(store_module, "TABLES", schemas.TABLES | tables)
        yield


def earlier(place):
    with spangate_with(notes=EARLIER):
        return place.open()


def later(place):
    with spangate_with(notes=LATER, added=LATER):
        return place.open()


def append(table, row):
    table.append(pa.Table.from_pylist([row], table.schema))


def select(store, query):
    with duck.connect() as db:
        views.attach(db, store)
        return duck.fetch(db, query).to_pylist()


def stored(table):
    return [row for name in sorted(table.snapshot().files) for row in table.read(name).to_pylist()]


@pytest.fixture(params=PLACES)
def place(request):
    """Holds a store of the earlier spangate, with one row."""
    place = Place(request)
    append(earlier(place)["notes"], OLD)
    return place


local_only = pytest.mark.parametrize("place", PLACES[:1], indirect=True)


def test_old_and_new_files_read_alike_by_every_path(place):
    store = later(place)
    notes = store["notes"]
    (old_file,) = notes.snapshot().files
    append(notes, NEW)
    append(store["added"], NEW)

    assert stored(notes) == [OLD_AS_READ, NEW]
    assert notes.read(old_file, ["release"]).to_pylist() == [{"release": None}]
    assert notes.read(old_file, ["release", "run_id"]).column_names == ["release", "run_id"]
    assert store.lookup("notes", "run_id").rows(["old", "new"]).to_pylist() == [OLD_AS_READ, NEW]
    assert store.lookup("notes", "tags").rows(["k=v"]).to_pylist() == [NEW]
    assert select(store, "FROM stored_notes ORDER BY run_id DESC") == [OLD_AS_READ, NEW]
    assert select(store, "FROM stored_added") == [NEW]
    for condition, run_id in (("release IS NULL", "old"), ("release = 'v2'", "new"), ("items[1].b IS NULL", "old")):
        assert select(store, f"SELECT run_id FROM stored_notes WHERE {condition}") == [{"run_id": run_id}]
    assert inspection.check(store)["problems"] == []

    other_reader = DeltaTable(notes.folder.location, storage_options=notes.folder.delta_options)
    assert other_reader.to_pyarrow_dataset().to_table().sort_by("run_id").to_pylist() == [NEW, OLD_AS_READ]
    if place.is_local:
        assert pl.read_delta(notes.folder.location).sort("run_id")["release"].to_list() == ["v2", None]
    assert set(parquet.leaves(pa.schema(other_reader.schema().to_arrow()))) == set(parquet.leaves(LATER))

    for _ in range(6):
        append(notes, NEW)
    compaction.compact(store)
    assert len(notes.snapshot().files) == 1
    assert stored(notes) == [OLD_AS_READ, *[NEW] * 7]


def test_a_read_only_store_is_read_as_if_upgraded_and_follows_an_upgrade(place):
    with place.read_only():
        reader = later(place)
        assert stored(reader["notes"]) == select(reader, "FROM stored_notes") == [OLD_AS_READ]
        assert stored(reader["added"]) == select(reader, "FROM stored_added") == []
        assert reader["added"].mark("anything") == 0
        assert reader.lookup("added", "run_id").rows(["old"]).num_rows == 0
        assert inspection.check(reader)["problems"] == []
        assert inspection.size(reader)["tables"]["added"]["rows"] == 0
    append(later(place)["added"], NEW)
    assert stored(reader["added"]) == [NEW]


def test_processes_upgrade_once_beside_a_writer_of_the_earlier_spangate(place):
    receiver = earlier(place)
    with spangate_with(notes=LATER, added=LATER), ThreadPoolExecutor(4) as pool:
        writing = pool.submit(lambda: [append(receiver["notes"], OLD) for _ in range(4)])
        list(pool.map(lambda _: append(place.open()["added"], NEW), range(3)))
        writing.result()
    store = later(place)
    assert (stored(store["notes"]), stored(store["added"])) == ([OLD_AS_READ] * 5, [NEW] * 3)
    # One commit for each row, and one for the columns.
    assert (store["notes"].snapshot().version, store["added"].snapshot().version) == (6, 3)


def test_the_earlier_spangate_refuses_an_upgraded_store_even_if_it_has_it_open(place):
    running = earlier(place)
    append(later(place)["notes"], NEW)
    for work in (lambda: earlier(place), lambda: compaction.compact(running), lambda: select(running, "SELECT 1")):
        with pytest.raises(SpangateError, match=r"has the column notes\.it's, .* upgrade spangate"):
            work()
    with pytest.raises(SpangateError, match="has the column it's"):
        stored(running["notes"])
    with pytest.raises(SpangateError, match="has the table notes"):
        place.open()


@local_only
@pytest.mark.parametrize("step", [(Table, "create"), (Table, "add_columns"), (marker.Marker, "write")])
def test_an_upgrade_that_was_cut_short_suits_both_and_is_finished(place, step):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(*step, lambda *_: 1 / 0)
        later(place)
    append(earlier(place)["notes"], OLD)
    store = later(place)
    append(store["added"], NEW)
    assert (stored(store["notes"]), stored(store["added"])) == ([OLD_AS_READ] * 2, [NEW])


@local_only
def test_an_earlier_log_is_absorbed(place):
    segment = log.Segment(earlier(place).log_folder)
    segment.append({"notes": pa.Table.from_pylist([OLD], EARLIER)})
    # A copy has no writer's lock on it.
    segment.path.with_name("left.log").write_bytes(segment.path.read_bytes())
    segment.remove()
    store = later(place)
    store.absorb_log()
    assert stored(store["notes"]) == [OLD_AS_READ] * 2


@local_only
def test_an_upgrade_does_not_replace_a_lost_table_with_an_empty_one(place):
    path = earlier(place).path
    (path / "notes").rename(path.parent / "moved")
    with pytest.raises(SpangateError, match=r"cannot read .*notes"):
        later(place)
    with place.read_only():
        assert [problem["table"] for problem in inspection.check(later(place))["problems"]] == ["notes"]


def test_a_file_of_another_table_is_not_read_as_nulls(store):
    append(store["gaps"], {"conversation_id": "c"})
    append(store["labels"], {"run_id": "r"})
    (gaps,), (labels,) = (store[name].snapshot().files for name in ("gaps", "labels"))
    store["gaps"].write(store["gaps"].stream(gaps), labels)
    (store.path / "gaps" / labels).replace(store.path / "labels" / labels)
    with pytest.raises(SpangateError, match="has the column conversation_id"):
        store["labels"].read(labels, ["run_id"])
    assert inspection.check(store)["problems"][-1]["problem"].startswith("a file has the column")


@pytest.mark.parametrize(
    "document", [[], {"format": 2}, {"format": 2, "columns": []}, {"format": 2, "columns": {"a": 1}}]
)
def test_a_damaged_marker_is_named(tmp_path, document):
    (tmp_path / marker.NAME).write_text(json.dumps(document))
    with pytest.raises(SpangateError, match=r"spangate\.json is damaged"):
        Store(tmp_path)
