import json

import polars as pl
import pyarrow as pa
import pytest
from deltalake import DeltaTable

import spangate
from spangate.store import compaction, log
from spangate.store.store import Store
from spangate.store.table import File
from spangate.store.writer import Writer
from tests.support.pipeline import cli, decode, ingest, query
from tests.support.spans import Trace

COLUMNS = {
    "spans": "trace_id span_id parent_span_id name start_time end_time attributes resource events",
    "runs": "run_id conversation_id user_id agent release environment task_id task_family trial cohort labels "
    "start_time duration_s model_calls tool_calls tool_errors input_tokens output_tokens cost_usd "
    "final_answer evidence",
    "steps": "run_id step kind name arguments result status error_type start_time end_time trace_id span_id",
    "outcomes": "run_id check_name passed observed_at effect expected observed",
    "outcome_history": "run_id check_name passed observed_at effect expected observed",
    "findings": "contract contract_hash run_id rule_id verdict step span_id reason",
    "scores": "contract contract_hash run_id verified claimed false_success passed",
}


def refund(run_id=None):
    trace = Trace(run_id)
    trace.tool("refund", {"order_id": "A-1"})
    return trace.finished()


def test_an_empty_store_has_every_table_and_column(tmp_path):
    with spangate.open(tmp_path / "new") as reader:
        for name, columns in COLUMNS.items():
            frame = reader.table(name)
            assert frame.is_empty()
            assert set(columns.split()) <= set(frame.columns)


@pytest.mark.parametrize(
    "command", [["sql", "SELECT 1"], ["show", "r"], ["doctor"], ["canary", "list"], ["receivers", "list"]]
)
def test_a_reading_command_names_a_missing_store_and_creates_none(tmp_path, command):
    typo = tmp_path / "typo"
    assert f"no store at {typo}" in " ".join(cli(*command, "--store", typo, expect=2).stderr.split())
    assert not typo.exists()


def test_a_reader_gives_frames_and_keeps_its_snapshot_until_refreshed(tmp_path):
    store = Store(tmp_path / "it's a [store]*" / "x=1")
    ingest(store, refund("a"))
    with spangate.open(store.path) as reader:
        ingest(store, refund("b"))
        assert reader.table("runs")["run_id"].to_list() == ["a"]
        reader.refresh()
        found = reader.sql("SELECT arguments->>'order_id' AS id FROM steps WHERE run_id = ?", ["b"])
        assert found.to_dicts() == [{"id": "A-1"}]
        assert reader.table("spans").height == 4


def test_other_delta_readers_see_the_same_runs_and_steps(store):
    trace = Trace("r")
    first, second, root = trace.tool("a"), trace.tool("b"), trace.root()
    for span in (second, root, first):
        ingest(store, trace.request([span]))
    assert pl.read_delta(store.path / "runs")["run_id"].to_list() == ["r"]
    assert pl.read_delta(store.path / "steps").sort("step")["name"].to_list() == ["a", "b"]


def test_delta_rs_reads_every_commit_and_marks_outlive_the_commits_that_a_checkpoint_covers(store, monkeypatch):
    monkeypatch.setattr("spangate.store.table._CHECKPOINT_EVERY", 4)
    table = store["spans"]
    table.commit([], marks={"early": 7, "both": 1})
    for _ in range(3):
        table.append(decode(refund()))
    table.commit([], [min(table.snapshot().files)], marks={"both": 2})
    for version in range(3):
        (store.path / "spans" / "_delta_log" / f"{version:020}.json").unlink()
    reopened = Store(store.path)["spans"]
    assert reopened.snapshot() == table.snapshot()
    assert reopened.marks("early", "both", "never") == {"early": 7, "both": 2, "never": 0}
    table.commit([], marks={"early": 8})
    assert reopened.mark("early") == 8
    assert pl.read_delta(store.path / "spans").height == 4
    (store.path / "spans" / "_delta_log" / "_last_checkpoint").write_bytes(b"")
    assert Store(store.path)["spans"].snapshot() == table.snapshot()


def test_a_file_knows_its_size_in_memory_however_well_it_compresses(store):
    trace = Trace("r")
    for _ in range(50):
        trace.tool("read", {"text": "word " * 4000})
    rows = decode(trace.finished())
    file = store["spans"].write([rows])
    store["spans"].commit([file])
    reopened = Store(store.path)
    assert reopened["spans"].decoded_bytes(file.name) == rows.nbytes > 20 * file.size
    own, other = reopened.lookup("spans", "trace_id").sizes(pa.array([rows["trace_id"][0].as_py(), "other"]))
    assert (own, other) == (pytest.approx(rows.nbytes, rel=0.2), 0)


@pytest.mark.parametrize("damage", [None, b"{", b"[1]", b""])
def test_a_short_log_with_a_lost_or_damaged_commit_is_not_read_as_a_shorter_one(store, damage):
    for _ in range(3):
        store["spans"].append(decode(refund()))
    snapshot, delta = Store(store.path)["spans"].snapshot(), DeltaTable(store.path / "spans")
    listed = pa.table(delta.get_add_actions()).select(["path", "num_records", "size_bytes"]).to_pylist()
    assert snapshot.version == delta.version()
    assert snapshot.files == {row["path"]: File(*row.values()) for row in listed}
    commit = store.path / "spans" / "_delta_log" / f"{2:020}.json"
    commit.unlink() if damage is None else commit.write_bytes(damage)
    with pytest.raises(spangate.SpangateError, match="json is damaged"):
        Store(store.path)["spans"].snapshot()


def test_a_newer_format_is_refused_by_name(store):
    (store.path / "spangate.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(spangate.SpangateError, match="format 99"):
        Store(store.path)


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(spangate.SpangateError, match="not a spangate store"):
        Store(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def abandoned_log(store, records):
    """The bytes of a segment with that many records, and where each ends."""
    segment, ends = log.Segment(store.log_folder), []
    for number in range(records):
        segment.append({"spans": decode(refund(f"r{number}"))})
        ends.append(segment.path.stat().st_size)
    data = segment.path.read_bytes()
    segment.remove()
    return data, ends


@pytest.mark.parametrize("kept_of_last", [0, 3, 8, 500])
def test_a_torn_tail_costs_only_the_unacknowledged_record(store, kept_of_last):
    first, _ = abandoned_log(store, 1)
    data, ends = abandoned_log(store, 2)
    (store.log_folder / "a.log").write_bytes(first + data[ends[0] :][:kept_of_last])
    assert query(store, "SELECT run_id FROM runs") == [("r0",)]
    assert not list(store.log_folder.iterdir())


def test_a_damaged_record_spares_the_others_and_its_file_is_kept(store):
    data, ends = abandoned_log(store, 3)
    (store.log_folder / "a.log").write_bytes(data[: ends[0] + 99] + b"rot" + data[ends[0] + 102 :])
    assert query(store, "SELECT run_id FROM runs ORDER BY 1") == [("r0",), ("r2",)]
    assert [path.name for path in store.log_folder.iterdir()] == ["a.damaged"]


@pytest.mark.parametrize("junk", ["01000000000000ffff", "04000000ffffffffffffffff"])
def test_junk_that_matches_its_own_checksum_is_a_damaged_record(store, junk):
    data, ends = abandoned_log(store, 2)
    (store.log_folder / "a.log").write_bytes(data[: ends[0]] + bytes.fromhex(junk) + data[ends[0] :])
    assert query(store, "SELECT run_id FROM runs ORDER BY 1") == [("r0",), ("r1",)]
    assert [path.name for path in store.log_folder.iterdir()] == ["a.damaged"]


def test_a_reader_does_not_depend_on_a_stalled_server(store):
    writer = Writer(store)
    writer.append({"spans": decode(refund())})
    assert query(store, "SELECT count(*) FROM spans") == [(2,)]
    writer.commit()
    assert query(store, "SELECT count(*) FROM spans") == [(2,)]


def test_large_spans_are_stored_beside_the_others_of_their_trace_in_the_order_that_they_came(store):
    first, second = Trace(), Trace()
    sent = [
        (trace, trace.tool(name, result="x" * 5000)) for trace, name in zip([first, second] * 2, "abcd", strict=True)
    ]
    store.append({"spans": [decode(trace.request([span])) for trace, span in sent]})
    (file,) = store["spans"].snapshot().files
    assert [name[-1] for name in store["spans"].read(file)["name"].to_pylist()] == list("acbd")


def test_a_lookup_that_failed_finds_every_file_afterwards(store):
    labels, index = store["labels"], store.lookup("labels", "run_id")
    for _ in range(3):
        labels.append(pa.Table.from_pylist([{"run_id": "r"}], labels.schema))
    for name in labels.snapshot().files:
        (path := store.path / "labels" / name).rename(store.path / "away")
        with pytest.raises(spangate.SpangateError, match="it is missing"):
            index.rows(["r"])
        (store.path / "away").rename(path)
    assert index.rows(["r"]).num_rows == 3


def test_a_merge_is_bounded_by_decoded_bytes(store, monkeypatch):
    monkeypatch.setattr(compaction, "_MERGED_BYTES", 900_000)
    monkeypatch.setattr(compaction, "_ENOUGH_BYTES", 300_000)
    for size in [200_000] * 9 + [400_000]:
        store["labels"].append(pa.Table.from_pylist([{"note": "x" * size}], store["labels"].schema))
    compaction.compact(store)
    assert sorted(file.rows for file in store["labels"].snapshot().files.values()) == [1, 1, 4, 4]


def test_compaction_drops_repeats_and_disturbs_no_reader(store):
    requests = [refund(f"r{number}") for number in range(9)]
    for request in [*requests, requests[0]]:
        ingest(store, request)
    everything = "SELECT (SELECT count(*) FROM spans), list(run_id ORDER BY run_id) FROM steps"
    with spangate.open(store.path) as reader:
        before = reader.sql(everything).rows()
        compaction.compact(store)
        compaction.vacuum(store)
        assert reader.sql(everything).rows() == before
    compaction.vacuum(store, keep_s=0)
    assert query(store, everything) == before
    assert [len(list((store.path / name).glob("*.parquet"))) for name in ("spans", "runs", "steps")] == [
        1,
        1,
        1,
    ]
    assert pl.read_delta(store.path / "spans").height == 18
