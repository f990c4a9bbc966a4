"""A store that a released commit made opens whole: in a folder and on S3, writable and read-only."""

import json
import re
import shutil
from collections import Counter

import pyarrow.parquet as pq
import pytest

import spangate
from spangate.app import operations
from spangate.server import child
from spangate.store import compaction, log, marker
from spangate.store.local_folder import LocalFolder
from tests.released import stored
from tests.support.pages import page
from tests.support.pipeline import cli, cli_json, eventually, ingest, query, report
from tests.support.places import PLACES, Place
from tests.support.spans import Trace

ONLY_IN_THE_LOG = "v3-0"
# Empty this when READER_VERSION is raised.
BUILT_BY_TODAYS_READER = {"c1ac613"}


@pytest.fixture(params=sorted(stored.STORES.iterdir()), ids=lambda path: path.name)
def release(request):
    return request.param


@pytest.fixture(params=PLACES)
def place(request, release, monkeypatch):
    """Holds a copy of the store, which commands then use."""
    place = Place(request)
    stored.copy(release, place.folder)
    shutil.copy(release / "rules.yaml", "rules.yaml")
    monkeypatch.setenv("SPANGATE_STORE", place.location)
    if not place.is_local:
        monkeypatch.setenv("SPANGATE_REDACTION_KEY", (release / "store" / "redaction.key").read_text())
    return place


def absorb_on_s3(place, release, tmp_path):
    """There the log is on a receiver's own disk. In a folder, any command absorbs it."""
    if not place.is_local:
        operations.open_store(place.location, shutil.copytree(release / "store" / "log", tmp_path / "log")).absorb_log()


def assert_views_hold(place, expected):
    """Later columns are allowed."""
    with spangate.open(place.location) as reader:
        for view, rows in expected.items():
            columns = ", ".join(f'"{name}"' for name in rows[0])
            found = reader.sql(f"SELECT to_json(t) AS json FROM (SELECT {columns} FROM {view}) AS t")["json"]
            assert Counter(json.dumps(json.loads(row)) for row in found) == Counter(map(json.dumps, rows)), view


def assert_files_read_as_written(place, release):
    store = place.open()
    for folder in (release / "store").glob("*/_delta_log"):
        table = store[folder.parent.name]
        for name in table.snapshot().files:
            written = pq.ParquetFile(folder.parent / name).read()
            read = table.read(name).select(written.column_names).cast(written.schema)
            assert read.to_pylist() == written.to_pylist()
        assert table.snapshot().files


def assert_decisions_stand(violating_releases, doubts=(), warnings=()):
    rules = ("--rules", "rules.yaml")
    sound = cli_json("gate", *rules, "--release", "v1", expect=3 if doubts else 0)
    against = [gate["id"] for gate in sound["gates"] if gate["decision"] != "pass"]
    assert (sound["runs"], against, [each["id"] for each in sound["warnings"]]) == (8, list(doubts), list(warnings))
    for name in violating_releases:
        gates = cli_json("gate", *rules, "--release", name, expect=1)["gates"]
        assert [gate["example_runs"] for gate in gates if gate["id"] == "no-deletes"] == [[f"{name}-0"]]
    sampled = cli_json("score", *rules, "--release", "v0", "--brief")["releases"]["v0"]
    assert (sampled["runs"], sampled["verified_completion"]["count"], sampled["pass_rate"]["count"]) == (3, 3, 3)
    still_open, aborted = (cli_json("canary", "status", name) for name in ("open", "aborted"))
    assert (still_open["decision"], still_open["weight"], still_open["runs"]) == ("hold", 0.25, 1)
    assert (aborted["decision"], aborted["reasons"][0]["example_runs"]) == ("abort", ["v5-0"])
    assert cli_json("store", "check")["problems"] == []


def test_a_writable_store_opens_whole(place, release, tmp_path):
    assert_files_read_as_written(place, release)
    absorb_on_s3(place, release, tmp_path)
    assert_views_hold(place, stored.views(release))
    assert not list(tmp_path.rglob("*.log"))
    assert cli_json("store", "size")["format"] == marker.FORMAT_VERSION
    assert_decisions_stand(["v2", "v3"])


def test_a_read_only_store_opens_whole_but_for_its_log(place, release):
    committed = {
        view: [row for row in rows if ONLY_IN_THE_LOG not in json.dumps(row) and '"v3"' not in json.dumps(row)]
        for view, rows in stored.views(release).items()
    }
    with place.read_only():
        assert_files_read_as_written(place, release)
        assert_views_hold(place, committed)
        # A log that cannot be absorbed may hold a violation. On S3 the store has no log.
        stale = ["stale_runs"] if release.name not in BUILT_BY_TODAYS_READER else []
        assert_decisions_stand(["v2"], doubts=["unread"] if place.is_local else [], warnings=stale)
    assert place.folder.read(marker.NAME) == (release / "store" / marker.NAME).read_bytes()


def test_it_takes_new_rows_and_keeps_the_old_through_a_rebuild_and_a_merge(place, release, tmp_path, monkeypatch):
    absorb_on_s3(place, release, tmp_path)
    store = place.open()
    runs = query(store, "FROM runs ORDER BY run_id")
    ingest(store, Trace("new", "v6").finished())
    report(store, {"run_id": "new", "passed": True})
    assert cli_json("store", "rebuild")["runs"] == len(runs) + 1
    # A difference means that runs gained a column, and READER_VERSION was not raised.
    assert query(store, "FROM runs WHERE run_id != 'new' ORDER BY run_id") == runs

    monkeypatch.setattr(compaction, "_TIERS", ((4 << 20, 2, 64),))
    merged = cli_json("store", "compact")
    assert merged["files_after"] < merged["files_before"]
    assert query(store, "SELECT passed FROM outcomes WHERE run_id = 'new'") == [(True,)]
    cli("store", "erase", "new")
    assert_views_hold(place, stored.views(release))
    assert len(query(store, "FROM runs WHERE sampled_at IS NOT NULL")) == 3


def test_a_server_starts_on_it_and_shows_its_pages(release, tmp_path):
    stored.copy(release, LocalFolder(tmp_path / "store"))
    shown = {
        "/": "aborted",
        "/runs/v0-2": "refund",
        "/runs/v2-0": "delete is a forbidden tool",
        "/releases/v2": "no-deletes",
        "/canaries/aborted": "v5-0",
        "/canaries/open": "pass_rate",
    }
    with child.running(tmp_path / "store", "--rules", release / "rules.yaml") as server:
        # The server derives the log's runs in the background.
        eventually(lambda: ONLY_IN_THE_LOG in page(server, "/runs").text)
        for address, words in shown.items():
            assert words in page(server, address).one("main").text, address
        assert server.client.get("/readyz").json()["failing_jobs"] == []


def test_it_names_no_path_and_no_host(release):
    for path in filter(lambda path: path.is_file(), release.rglob("*")):
        text = path.read_bytes().decode("latin-1")
        if path.suffix == ".parquet":
            text = str(pq.ParquetFile(path).read().to_pylist()) + str(pq.read_metadata(path).metadata)
        elif path.suffix == ".log":
            with path.open("rb") as file:
                text = str([rows.to_pylist() for pieces in log.read_segment(file)[0].values() for rows in pieces])
        assert not re.findall(
            r"\w+://|/(?:tmp|home|root|work|var|Users)/|localhost|host\.name|\d+(?:\.\d+){3}", text
        ), path
