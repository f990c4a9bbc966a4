"""Commands on a disk that is really full: a small tmpfs, in a namespace of the test's own."""

import json
import os
import random
import shutil
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from spangate.app import operations
from spangate.core import clock
from spangate.errors import UnavailableError
from spangate.server import child
from spangate.store import compaction, log, room
from spangate.store.store import Store
from spangate.store.writer import Writer
from tests.support.pipeline import cli, cli_json, contract, decode, eventually, gate, ingest, post
from tests.support.spans import Trace
from tests.support.upkeep import DAY, files_with

CONTRACT = {"rules": [{"id": "no_delete", "severity": "blocker", "forbid_tools": ["delete"]}]}
OLD, RECENT = 80, 8


def run(name, days_old=0, tool="lookup"):
    trace = Trace(name, start=(clock.now_us() - days_old * DAY) * 1000)
    trace.tool(tool, {"words": " ".join(map(str, random.Random(name).choices(range(10**6), k=1500)))}, at=(0, 0.001))
    trace.root(at=(0, 0.002))
    return trace.request()


def fill(disk):
    with (disk / "filler").open("ab", buffering=0) as file, suppress(OSError):
        while True:
            file.write(bytes(4096))
    assert shutil.disk_usage(disk).free == 0


def stored_bytes(store):
    return sum(path.stat().st_size for path in store.path.rglob("*.parquet"))


def scenario(disk, served):
    store = Store(disk / "store")
    at = ["--store", store.path]

    def runs():
        return {row["run_id"] for row in cli_json("sql", "SELECT run_id FROM runs", *at)}

    for batch in range(RECENT):
        ingest(store, run(f"recent-{batch}"), *(run(f"old-{batch}-{n}", 40) for n in range(OLD // RECENT)))
    if served:
        # Without replaced files, the reserve is all the room there is.
        compaction.vacuum(store, 0)
    else:
        compaction.compact(store)
    assert gate(store, contract(**CONTRACT))["decision"] == "pass"
    kept = {f"recent-{n}" for n in range(RECENT)} | {"logged"}

    with ExitStack() as stack:
        if served:
            server = stack.enter_context(child.running(store.path))
            # The log has room for the request, and the tables have none.
            with store["spans"].folder.committing():
                assert post(server, run("first")).status_code == 200
                eventually(lambda: store["spans"].on_disk().keys() - store["spans"].snapshot().files.keys())
                assert post(server, run("logged", tool="delete")).status_code == 200
                fill(disk)
            kept.add("first")
            assert post(server, run("refused")).status_code == 503
        else:
            store.append({"spans": [decode(run("unbuilt"))]})
            kept.add("unbuilt")
            segment = log.Segment(store.log_folder)
            segment.append({"spans": decode(run("logged", tool="delete"))})
            shutil.copy(segment.path, store.log_folder / "left.log")
            segment.remove()
            fill(disk)

        assert "disk is full" in cli("sql", "SELECT count(*) FROM runs", *at).stderr
        cli("store", "size", *at)
        os.environ |= {"SPANGATE_RETENTION_MAX_AGE": "30d", "SPANGATE_RETENTION_AGE_FROM": "start"}
        assert cli_json("store", "prune", "--dry-run", *at)["expired_runs"] == OLD
        cli("store", "check", *at)
        lenient = contract(**CONTRACT, accept=[{"id": "unread", "because": "It is often read-only."}])
        report = gate(store, lenient)
        assert (report["decision"], report["gates"][-1]["id"]) == ("inconclusive", "disk_full")
        operations.score(store, operations.ScoreRequest(contract=lenient))

        fill(disk)
        assert cli_json("store", "erase", "recent-0", *at)["remaining_files"] == []
        kept.remove("recent-0")
        assert files_with(store, "recent-0") == []

        fill(disk)
        before = stored_bytes(store)
        assert cli_json("store", "prune", *at)["expired_runs"] == OLD
        assert stored_bytes(store) < before / 2
        assert shutil.disk_usage(disk).free > before / 4
        assert (store.path / ".reserve").stat().st_size > 0

        if served:
            assert post(server, run("after")).status_code == 200
            kept.add("after")
        assert runs() == kept
        assert gate(store, contract(**CONTRACT))["decision"] == "fail"
        cli("store", "check", *at)


@pytest.mark.external
@pytest.mark.parametrize("served", [False, True])
def test_a_full_disk_can_be_read_erased_from_and_pruned(tmp_path, served):
    mounting = 'mount -t tmpfs -o size=24m tmpfs "$1" && exec "$0" -m tests.maintenance.test_full_disk "$@"'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", mounting, sys.executable, tmp_path]
    done = subprocess.run(
        [*command, json.dumps(served)],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert done.returncode == 0, done.stderr


def test_a_server_takes_nothing_new_while_the_reserve_is_lent(store):
    writer, rows = Writer(store), {"spans": decode(run("r"))}
    with room.reserve_lent(store.path, lambda: 0):
        with pytest.raises(UnavailableError, match="room is being made"):
            writer.append(rows)
        store.append({"spans": [rows["spans"]]})
        assert not (store.path / ".reserve").exists()
    assert (store.path / ".reserve").exists()
    writer.append(rows)
    writer.commit()


if __name__ == "__main__":
    scenario(Path(sys.argv[1]), json.loads(sys.argv[2]))
