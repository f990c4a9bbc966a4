"""A server derives damaged runs again, and decides nothing over other damage until it is mended."""

import pytest

from spangate.store.store import Store
from tests.maintenance.test_damage import flip, newest
from tests.support import stepped
from tests.support.canaries import declare, status, traffic, write_contract
from tests.support.pipeline import ingest, report

POLICY = {"max_run_time": "1s", "settle": "1s", "exposure": {"min_runs": 30}}


@pytest.fixture
def rules(tmp_path, store):
    """A canary was declared, and the server has stopped."""
    rules = write_contract(
        tmp_path / "c.yaml", canary=POLICY | {"abort_on": [{"metric": "verified_completion", "min": 0.5}]}
    )
    with stepped.controlled_clock():
        with stepped.running(store.path, rules) as server:
            declare(server, "c", "v2")
        yield rules


def add_runs(store, runs=10, passed=True, **options):
    traces, request = traffic("v2", runs, **options)
    ingest(store, request)
    report(store, *({"run_id": trace.run_id, "passed": passed} for trace in traces))


def after_rounds(server, rounds=3):
    for _ in range(rounds):
        server.clock.advance(5)
        server.service.step()
    return status(server, "c")


@pytest.mark.parametrize(("table", "file"), [("steps", None), ("runs", "_delta_log/00000000000000000001.json")])
def test_a_violation_in_damaged_runs_still_aborts(store, rules, table, file):
    add_runs(store, tool="delete")
    flip(store[table].folder, file or newest(store, table), b"parquet" if file else None)
    with stepped.running(store.path, rules) as server:
        assert after_rounds(server)["reasons"][0]["id"] == "no-deletes"
        assert server.service.failing_jobs == []


def test_a_canary_holds_on_damaged_outcomes_and_counts_them_once_they_are_restored(store, rules):
    add_runs(store)
    with stepped.running(store.path, rules) as server:
        assert after_rounds(server, 1)["runs"] == 10
        add_runs(Store(store.path), runs=40, passed=False)
        sound = flip(store["outcomes"].folder, name := newest(store, "outcomes"))
        held = after_rounds(server)
        assert (held["decision"], held["reasons"][0]["id"]) == ("hold", "damaged")
        assert f"outcomes/{name} is damaged" in held["reasons"][0]["reason"]
        store["outcomes"].folder.write(name, sound)
        assert after_rounds(server)["decision"] == "abort"
        assert server.service.failing_jobs == []
