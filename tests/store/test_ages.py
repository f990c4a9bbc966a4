import json
import shutil
from collections import Counter

import pytest

from benchmarks.faults import mixed_ages
from spangate.canary.registry import Registry
from spangate.errors import MixedAgesError
from spangate.store import ages, table
from spangate.store.store import Store
from tests.support import canaries, stepped
from tests.support.pipeline import cli, cli_json, contract, decode, ingest
from tests.support.upkeep import column, declare


def put_back_later(store, tmp_path, name):
    """Copy a table now. The function that it returns puts the copy in its place, and opens the store anew."""
    copy = shutil.copytree(store.path / name, tmp_path / f"old-{name}")

    def put_back():
        shutil.rmtree(store.path / name)
        copy.rename(store.path / name)
        return Store(store.path)

    return put_back


def test_older_spans_are_found_however_far_they_catch_up_and_no_run_goes_unnamed(store, tmp_path, monkeypatch):
    monkeypatch.setattr(table, "_CHECKPOINT_EVERY", 3)
    rules = canaries.write_contract(tmp_path / "refund.yaml")
    ingest(store, canaries.traffic("v1", 1)[1])
    put_back = put_back_later(store, tmp_path, "spans")
    (bad,), request = canaries.traffic("v1", 1, tool="delete")
    ingest(store, request)
    store = put_back()
    for _ in range(3):
        store["spans"].append(decode(canaries.traffic("v1", 1)[1]))
        # Later commits of the tables that saw the loss must not wipe out what they saw.
        store["runs"].commit([])
        store["steps"].commit([])

    at = ("--store", store.path)
    for command in (("gate", "--rules", rules, "--release", "v1"), ("store", "rebuild"), ("store", "prune")):
        assert "spans is older than runs, steps" in cli(*command, *at, expect=2).stderr
    with pytest.raises(MixedAgesError), stepped.running(store.path, rules):
        pass
    (problem,) = cli_json("store", "check", *at, expect=1)["problems"]
    assert (problem["table"], problem["fix"]) == ("spans", ages.FIX)
    assert column(store, "SELECT run_id FROM steps WHERE name = 'delete'") == [bad.run_id]

    accepted = cli_json("store", "rebuild", "--accept-loss", *at)
    assert (accepted["runs"], accepted["lost_tables"], accepted["lost_runs"]) == (4, ["spans"], [bad.run_id])
    assert cli_json("store", "check", *at)["problems"] == []


def test_older_runs_are_derived_again(store, tmp_path):
    put_back = put_back_later(store, tmp_path, "runs")
    (trace,), request = canaries.traffic("v1", 1)
    ingest(store, request)
    store = put_back()
    assert [each.table for each in ages.behind(store.tables)] == ["runs"]
    assert column(store, "SELECT run_id FROM runs") == [trace.run_id]
    assert ages.behind(store.tables) == []


def test_older_canary_events_are_refused(store, tmp_path):
    put_back = put_back_later(store, tmp_path, "canary_events")
    declare(store, contract())
    Store(store.path)["spans"].commit([])
    with pytest.raises(MixedAgesError, match="canary_events is older than spans"):
        Registry(put_back()).all()


def test_commits_of_an_earlier_spangate_are_compared_by_their_marks(store, tmp_path):
    put_back = put_back_later(store, tmp_path, "spans")
    ingest(store, canaries.traffic("v1", 1)[1])
    for path in store.path.glob("*/_delta_log/*.json"):
        actions = [json.loads(line) for line in path.read_text().splitlines()]
        actions[0]["commitInfo"] = {}
        path.write_text("\n".join(map(json.dumps, actions)))
    assert ages.behind(put_back().tables) == [ages.Behind("spans", 1, ("runs",))]


def test_mixed_copies_give_the_right_answer_or_an_error(tmp_path):
    tally = Counter(mixed_ages.try_copies(tmp_path, 6, seed=1))
    assert tally["wrong"] == 0
    assert min(tally["mended"], tally["refused"]) > 0
