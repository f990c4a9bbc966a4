import json
import shutil
import stat

import pytest
from deltalake import DeltaTable

from spangate.errors import SpangateError
from spangate.maintenance import backup, erasure, inspection, manifest, restoring
from spangate.store import compaction, serving, table
from spangate.store.local_folder import LocalFolder
from spangate.store.store import Store, folder_at
from spangate.store.writer import Writer
from tests.support import canaries, stepped
from tests.support.pipeline import cli, cli_json, decode, ingest, report
from tests.support.upkeep import CrashError, column, files_with


@pytest.fixture
def place(tmp_path):
    return LocalFolder(tmp_path / "backup")


@pytest.fixture
def target(tmp_path):
    return LocalFolder(tmp_path / "restored")


def add_run(store):
    (trace,), request = canaries.traffic("v1", 1)
    ingest(store, request)
    return trace


def acknowledge_run(store):
    """It is only in the log, for as long as the writer is kept."""
    (trace,), request = canaries.traffic("v1", 1)
    writer = Writer(store)
    writer.append({"spans": decode(request)})
    return trace, writer


def restored(place, target):
    restoring.restore(place, target, None)
    store = Store(target.location, create=False)
    assert inspection.check(store)["problems"] == []
    return store


def runs(store):
    return column(store, "SELECT run_id FROM runs")


def ids(*traces):
    return sorted(trace.run_id for trace in traces)


def before_call(monkeypatch, owner, name, work):
    """Do `work` once, just before the method is first called."""
    real, waiting = getattr(owner, name), [work]

    def patched(*arguments):
        if waiting:
            waiting.pop()()
        return real(*arguments)

    monkeypatch.setattr(manifest, "COPIES_AT_ONCE", 1)
    monkeypatch.setattr(owner, name, patched)


def crash():
    raise CrashError


def test_a_served_store_comes_back_with_its_log_key_and_canaries(store, tmp_path, place, target):
    with stepped.running(store.path, canaries.write_contract(tmp_path / "refund.yaml")) as server:
        canaries.declare(server, "bad", "v2")
        sent = canaries.send(server, "v2", 1, tool="delete")
        canaries.reaches(server, "bad", "abort")
        sent += canaries.send(server, "v1", 1)
        assert store.log_files("*.log")
        store.write_note("webhook-0.json", b'{"seen": 2, "owed": [1]}')
        assert cli_json("store", "backup", place.path, "--store", store.path)["has_key"]
    done = cli("store", "restore", place.path, "--store", target.path)
    assert "up to 1 webhook" in done.stderr
    copy = Store(target.path)
    assert (runs(copy), column(copy, "SELECT run_id FROM outcomes")) == (ids(*sent), ids(*sent))
    assert cli_json("canary", "list", "--store", target.path)[0]["decision"] == "abort"
    assert copy.note("redaction.key") == store.note("redaction.key")
    assert {stat.S_IMODE((each.path / "redaction.key").stat().st_mode) for each in (place, target)} == {0o600}
    assert "no store" in cli("store", "size", "--store", place.path, expect=2).stderr


def test_a_later_backup_copies_what_is_new_and_drops_what_was_erased(store, place, target, monkeypatch):
    monkeypatch.setattr(table, "_CHECKPOINT_EVERY", 2)
    monkeypatch.setattr(erasure, "PAUSE_S", 0)
    erased, kept = add_run(store), add_run(store)
    assert backup.back_up(store, place)["copied_files"] > 0
    assert backup.back_up(store, place)["copied_files"] == 0
    old = {path.name for path in (place.path / "files").iterdir()}

    def meanwhile():
        erasure.erase(store, [erased.run_id], None)
        compaction.vacuum(store, keep_s=0)

    late = add_run(store)
    before_call(monkeypatch, backup._Copier, "data_file", meanwhile)
    made = backup.back_up(store, place)
    assert 0 < made["copied_files"] < made["files"]
    assert old - {path.name for path in (place.path / "files").iterdir()}
    copy = restored(place, target)
    assert (runs(copy), files_with(copy, erased.trace_id.hex())) == (ids(kept, late), [])
    assert DeltaTable(target.path / "runs").count() == 2


def test_commits_between_the_snapshots_of_two_tables_are_in_both(store, place, target, monkeypatch):
    sent, other = [add_run(store)], Store(store.path)
    monkeypatch.setattr(backup.rebuilding, "ensure_one_age", lambda store: None)

    def meanwhile():
        sent.append(add_run(other))
        report(other, {"run_id": sent[-1].run_id, "passed": True})

    before_call(monkeypatch, store["outcomes"], "snapshot", meanwhile)
    before_call(monkeypatch, backup._Copier, "data_file", lambda: add_run(other))
    backup.back_up(store, place)
    assert runs(restored(place, target)) == ids(*sent)


def test_an_interrupted_backup_or_restore_is_never_taken_for_a_whole_one(store, place, target, monkeypatch):
    first = add_run(store)
    before_call(monkeypatch, backup.Manifest, "write", crash)
    with pytest.raises(CrashError):
        backup.back_up(store, place)
    with pytest.raises(SpangateError, match="not a whole backup"):
        restoring.verify(place)
    assert backup.back_up(store, place)["copied_files"] == 0

    add_run(store)
    before_call(monkeypatch, backup.Manifest, "write", crash)
    with pytest.raises(CrashError):
        backup.back_up(store, place)
    before_call(monkeypatch, Store, "absorb_log", crash)
    with pytest.raises(CrashError):
        restoring.restore(place, target, None)
    assert "not wholly restored" in cli("sql", "SELECT 1", "--store", target.path, expect=2).stderr
    assert runs(restored(place, target)) == ids(first)


def test_damage_to_a_backup_is_named(store, place, target):
    add_run(store)
    backup.back_up(store, place)
    files = json.loads(place.read("backup.json"))["files"]
    path = next(path for path in files if path.startswith("spans/") and path.endswith(".parquet"))
    damaged = place.path / "files" / files[path]["sha256"]
    damaged.write_bytes(b"X" + damaged.read_bytes()[1:])
    for options in (["--dry-run"], ["--store", target.path]):
        assert f"{path}, does not match" in cli("store", "restore", place.path, *options, expect=2).stderr
    assert target.read("spangate.json") is None
    damaged.unlink()
    assert backup.back_up(store, place)["copied_files"] == 1
    assert cli_json("store", "restore", place.path, "--dry-run")["files"] == len(files)

    whole = place.read("backup.json")
    for wrong in (whole[:-9], whole.replace(path.encode(), b"spans/other"), whole.replace(path.encode(), b"../out")):
        place.write("backup.json", wrong)
        with pytest.raises(SpangateError, match=r"backup\.json is damaged"):
            restoring.verify(place)


def test_damage_to_the_store_never_replaces_a_sound_backup(store, place, target, monkeypatch):
    monkeypatch.setattr(table, "_CHECKPOINT_EVERY", 2)
    trace = add_run(store)
    store.write_sealed_note("webhook-0.json", b'{"seen": 0, "owed": []}')
    backup.back_up(store, place)
    (checkpoint,) = (store.path / "spans/_delta_log").glob("*.parquet")
    for path in (checkpoint, store.path / "webhook-0.json", store.path / "redaction.key"):
        sound = path.read_bytes()
        path.write_bytes(sound[:-1] + bytes([sound[-1] ^ 1]))
        with pytest.raises(SpangateError, match=f"{path.name} is damaged"):
            backup.back_up(Store(store.path), place)
        (problem,) = inspection.check(Store(store.path))["problems"]
        assert problem["file"].endswith(path.name)
        path.write_bytes(sound)
    assert runs(restored(place, target)) == ids(trace)


def test_nothing_is_overwritten(store, tmp_path, place, target):
    add_run(store)
    backup.back_up(store, place)
    other = Store(target.path)
    add_run(other)
    for source, where, cause in [
        (other, place, "commits that .* lacks"),
        (store, target, "not a backup"),
        (store, store.folder.child("copy"), "must not hold each other"),
    ]:
        with pytest.raises(SpangateError, match=cause):
            backup.back_up(source, where)
    with pytest.raises(SpangateError, match="holds a store"):
        restoring.restore(place, target, None)
    serving.announce(other)
    for path in target.path.glob("[!.]*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    with pytest.raises(SpangateError, match="a server is running"):
        restoring.restore(place, target, None)


@pytest.mark.external
def test_from_a_folder_to_s3_and_back(tmp_path, url, target, monkeypatch):
    monkeypatch.delenv("SPANGATE_REDACTION_KEY")
    store = Store(tmp_path / "first")
    stored, (logged, _writer) = add_run(store), acknowledge_run(store)
    made = backup.back_up(store, folder_at(f"{url}-one", store.s3))
    assert not made["has_key"]
    assert "redaction key is not put on S3" in made["warnings"][0]
    assert "SPANGATE_REDACTION_KEY" in cli("store", "restore", f"{url}-one", "--store", url).stderr
    assert "holds a store" in cli("store", "restore", f"{url}-one", "--store", url, expect=2).stderr

    monkeypatch.setenv("SPANGATE_REDACTION_KEY", store.note("redaction.key").decode())
    on_s3 = Store(url, store.redaction.model_validate({"key": store.note("redaction.key").decode()}))
    later = add_run(on_s3)
    assert cli_json("store", "backup", f"{url}-one", "--store", url)["copied_files"] < made["files"]
    assert runs(restored(folder_at(f"{url}-one", store.s3), target)) == ids(stored, logged, later)
