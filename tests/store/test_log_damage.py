"""A damaged log loses as little as it can, and never silently. A torn tail is no damage."""

import io
import random
from itertools import pairwise

import pyarrow as pa
import pytest

from spangate.app.canary_service import CanaryService
from spangate.core import clock
from spangate.maintenance import backup, erasure, inspection, restoring
from spangate.store import log, losses
from spangate.store.damage import DamagedError
from spangate.store.local_folder import LocalFolder
from spangate.store.store import Store
from tests.support.pipeline import cli, contract, decode, gate, ingest, query
from tests.support.spans import Trace
from tests.support.stepped import controlled_clock
from tests.support.upkeep import declare

RECORDS = 4
HEAD = 32
RULES = [{"id": "no_delete", "severity": "blocker", "forbid_tools": ["delete"]}]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """The file after each number of appends."""
    segment = log.Segment(tmp_path_factory.mktemp("log"))
    states = [segment.path.read_bytes()]
    for number in range(RECORDS):
        # The integers hold what looks like the start and the end of a stream.
        rows = {"n": [number] * 25, "decoy": [0xFFFFFFFF] * 25, "text": [f"row {n} of {number}" for n in range(25)]}
        segment.append({"t": pa.table(rows)})
        states.append(segment.path.read_bytes())
    segment.remove()
    return states


def read(data):
    found = log.read_segment(io.BytesIO(bytes(data)))
    return [rows["n"][0].as_py() for rows in found.rows.get("t", [])], found.lost_bytes > 0


def layout(written, has_head):
    """A whole file, as this version or an earlier one writes it, and where each record lies."""
    cut = 0 if has_head else HEAD
    return written[-1][cut:], list(pairwise(len(state) - cut for state in written))


@pytest.mark.parametrize("has_head", [True, False])
def test_a_flip_in_any_byte_costs_at_most_its_record_and_is_never_silent(written, has_head):
    (whole, records), chance = layout(written, has_head), random.Random(1)
    for at in range(len(whole)):
        data = bytearray(whole)
        data[at] ^= 1 << chance.randrange(8)
        # The first four bytes are the length, which can be worked out again.
        hit = [n for n, (start, end) in enumerate(records) if start + 4 <= at < end]
        assert read(data) == ([n for n in range(RECORDS) if n not in hit], bool(hit)), at


def test_any_mix_of_flips_zeroed_sectors_and_cuts_spares_the_other_records_and_is_never_silent(written):
    (whole, records), chance = layout(written, True), random.Random(2)
    for _ in range(1000):
        data = bytearray(whole)
        for _ in range(chance.randint(1, 3)):
            at, kind = chance.randrange(len(data)), chance.choice(["flip", "zero", "cut"])
            if kind == "flip":
                data[at] ^= chance.randrange(1, 256)
            elif kind == "zero":
                size = chance.choice([512, 4096])
                sector = slice(at - at % size, at - at % size + size)
                data[sector] = bytes(len(data[sector]))
            else:
                del data[max(at, 512) :]
        kept, lost = read(data)
        assert {n for n, (start, end) in enumerate(records) if data[start:end] == whole[start:end]} <= set(kept)
        # Without its head, a file that is also cut or zeroed at its end looks torn.
        if data[:HEAD] == whole[:HEAD] or (data[-8:] == whole[-8:] and len(data) == len(whole)):
            assert lost == (kept != list(range(RECORDS)))


def test_a_file_of_zeros_is_a_loss(written):
    assert read(bytes(len(written[-1]))) == ([], True)


@pytest.mark.parametrize("has_head", [True, False])
@pytest.mark.parametrize("acknowledged", [1, 3])
def test_a_torn_tail_is_no_loss(written, has_head, acknowledged):
    before = written[acknowledged][0 if has_head else HEAD :]
    tail = written[acknowledged + 1][len(written[acknowledged]) :]
    for kept in [*range(32), *range(32, len(tail) - 8, 7)]:
        for filler in (b"", bytes(len(tail) - kept)):
            assert read(before + tail[:kept] + filler) == (list(range(acknowledged)), False), kept


def test_noise_after_what_was_synced_is_no_loss(written):
    assert read(written[2] + random.Random(3).randbytes(300)) == ([0, 1], False)


def test_damage_is_found_in_a_record_that_the_head_does_not_cover_yet(written):
    data = bytearray(written[3] + written[4][len(written[3]) :])
    data[-100] ^= 1
    assert read(data) == ([0, 1, 2], True)


def test_an_unsynced_write_that_lacks_a_sector_is_no_loss(written):
    data = bytearray(written[3] + written[4][len(written[3]) :])
    at = -(-len(written[3]) // 512) * 512
    data[at : at + 512] = bytes(512)
    assert read(data) == ([0, 1, 2], False)


def run(name, release="v1", tool="lookup"):
    trace = Trace(name, release, start=clock.now_us() * 1000)
    trace.tool(tool, at=(0, 0.001))
    trace.root(at=(0, 0.002))
    return trace.request()


def lose_a_violation(folder, flipped=-200):
    segment = log.Segment(folder)
    for request in (run("good"), run("other"), run("bad", tool="delete")):
        start = segment.path.stat().st_size
        segment.append({"spans": decode(request)})
    data = bytearray(segment.path.read_bytes())
    segment.remove()
    data[start + flipped if flipped >= 0 else flipped] ^= 1
    (folder / "a.log").write_bytes(data)


def verdict(store, release="v1", **keys):
    report = gate(store, contract(rules=RULES, **keys), release)
    return report["decision"], [each["id"] for each in report["gates"] if each["decision"] == "inconclusive"]


DOUBTED = ("inconclusive", ["damaged_log:a"])


def test_a_wrong_length_loses_nothing(store):
    lose_a_violation(store.log_folder, flipped=3)
    assert verdict(store) == ("fail", [])
    assert not store.log_files("*")


def test_a_loss_is_a_doubt_that_outlives_an_erasure_until_it_is_dismissed(store):
    lose_a_violation(store.log_folder)
    assert verdict(store) == DOUBTED
    reason = gate(store, contract(rules=RULES))["gates"][-1]["reason"]
    assert str(store.log_folder / "a.damaged") in reason
    assert "spangate store dismiss a" in reason
    assert verdict(store, accept=[{"id": "damaged_log:a", "because": "Sent again."}]) == ("pass", [])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(erasure, "PAUSE_S", 0)
        erasure.erase(store, ["other"], None)
    assert not store.log_files("*")
    assert verdict(store) == DOUBTED
    assert [problem["file"] for problem in inspection.check(store)["problems"]] == ["a.damaged"]

    assert "no damaged log 'b'" in cli("store", "dismiss", "b", "--store", store.path, expect=2).stderr
    cli("store", "dismiss", "a.damaged", "--store", store.path)
    assert verdict(store) == ("pass", [])
    assert inspection.check(store)["ok"]


def test_a_loss_holds_the_canary_of_its_time_and_spares_later_releases(store):
    loaded = contract(rules=RULES)

    def holds(name):
        return "damaged_log:a" in [each["id"] for each in CanaryService(store).status(name)["reasons"]]

    with controlled_clock() as time:
        declare(store, loaded, name="then", since=clock.now())
        lose_a_violation(store.log_folder)
        assert holds("then")
        time.advance(7200)
        CanaryService(store).close("then")
        declare(store, loaded, "v2", name="later", since=clock.now())
        ingest(store, run("new", "v2"))
        assert not holds("later")
        assert verdict(store, "v2") == ("pass", [])
        assert verdict(store) == DOUBTED


def test_a_loss_in_a_receivers_own_log_reaches_a_reader_that_cannot_write(store, tmp_path, monkeypatch):
    (own := tmp_path / "own").mkdir()
    lose_a_violation(own)
    Store(store.path, log_dir=own).absorb_log()
    assert query(store, "SELECT count(*) FROM runs") == [(2,)]
    with monkeypatch.context() as patch:
        patch.setattr(LocalFolder, "writable", False)
        assert verdict(Store(store.path)) == DOUBTED
    cli("store", "dismiss", "a", "--store", store.path)
    Store(store.path, log_dir=own).absorb_log()
    assert verdict(store) == ("pass", [])


def test_a_flip_in_the_list_of_losses_is_an_error_that_names_it(store):
    lose_a_violation(store.log_folder)
    store.absorb_log()
    (store.log_folder / "a.damaged").unlink()
    whole, chance = store.note(losses.NAME), random.Random(4)
    for at in range(len(whole)):
        data = bytearray(whole)
        data[at] ^= 1 << chance.randrange(8)
        (store.path / losses.NAME).write_bytes(data)
        with pytest.raises(DamagedError, match=losses.NAME):
            store.losses()
    with pytest.raises(DamagedError, match=losses.NAME):
        verdict(store)
    assert [problem["file"] for problem in inspection.check(store)["problems"]] == [losses.NAME]


def test_a_loss_survives_a_backup_during_which_it_is_found(store, tmp_path, monkeypatch):
    lose_a_violation(store.log_folder)
    listed = {pattern: store.log_files(pattern) for pattern in ("*.log", "*.damaged")}

    def list_too_early(pattern):
        Store(store.path).absorb_log()
        return listed[pattern]

    monkeypatch.setattr(store, "log_files", list_too_early)
    backup.back_up(store, LocalFolder(tmp_path / "backup"))
    restoring.restore(LocalFolder(tmp_path / "backup"), LocalFolder(tmp_path / "restored"), store.s3)
    assert verdict(Store(tmp_path / "restored")) == DOUBTED


def test_a_file_that_an_earlier_version_set_aside_is_a_doubt_too(store):
    ingest(store, run("good"))
    (store.log_folder / "a.damaged").touch()
    assert verdict(store) == DOUBTED
    (store.log_folder / "a.damaged").unlink()
    assert verdict(store) == DOUBTED
