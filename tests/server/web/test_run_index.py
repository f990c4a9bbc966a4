"""The index takes short cuts, and must say what the SQL views say."""

import random
import shutil

import pyarrow as pa
import pytest

from spangate.app import operations
from spangate.core import clock
from spangate.server.web import last_outcomes, run_index
from spangate.server.web.background_cache import Cached
from spangate.server.web.filters import Filters
from spangate.server.web.run_index import RunIndex
from spangate.store.schemas import OUTCOMES, RUNS
from spangate.store.store import Store
from tests.released import stored
from tests.support.pipeline import contract, ingest, query, report, score
from tests.support.spans import SECOND, START, Trace, merged


def every_run(store):
    return pa.concat_tables([RUNS.empty_table(), *map(store["runs"].read, store["runs"].snapshot().files)])


@pytest.mark.parametrize("seed", range(3))
def test_each_runs_last_outcome_is_the_one_that_the_views_match(store, seed):
    chance = random.Random(seed)
    traces = [
        Trace(
            f"r{chance.randrange(60)}",
            chance.choice(["v1", "v2", None]),
            {"eval.key.order": str(n % 30)},
            start=START + n * 7200 * SECOND,
        )
        for n in range(40)
    ]
    ingest(store, merged(trace.finished() for trace in traces))
    operations.refresh(store)
    runs = every_run(store)
    names = [*runs["run_id"].to_pylist(), *(f"r{n}" for n in range(70)), "r1~0", None, None, None]
    distinct = [
        {
            "outcome_id": str(n),
            "run_id": (name := chance.choice(names)),
            "key": None if name else {"order": str(chance.randrange(35))},
            "check_name": "goal_state",
            "passed": chance.random() < 0.5,
            "observed_at": chance.choice([None, None, START // 1000 + chance.randrange(80) * 3600 * 10**6]),
            "for_release": chance.choice([None, None, "v1", "v2"]),
        }
        for n in range(150)
    ]
    sent = [*distinct, *chance.sample(distinct, 30)]
    rows = [row | {"received_at": clock.now_us() + n * 1000} for n, row in enumerate(sent)]
    store["outcomes"].append(pa.Table.from_pylist(rows, OUTCOMES))

    latest, stray = last_outcomes.of_runs(store, last_outcomes.described(runs))
    matched = dict(query(store, "SELECT run_id, epoch_us(max(received_at)) FROM outcome_history GROUP BY 1"))
    assert latest.tolist() == [matched.pop(run_id, 0) for run_id in runs["run_id"].to_pylist()]
    assert stray == max(matched.values())


def test_the_rows_are_those_of_the_scores_view_and_come_newest_first(store):
    traces = [Trace(f"r{n}", f"v{n % 3}", start=START + n // 4 * SECOND) for n in range(18)]
    for trace in traces[::2]:
        trace.tool("delete")
    ingest(store, merged(trace.finished() for trace in traces))
    report(store, *({"run_id": f"r{n}", "passed": n % 5 > 0} for n in range(15)))
    for name, tool, releases in (("a", "other", ["v0", "v1"]), ("b", "delete", ["v1"]), ("a", "delete", ["v0"])):
        rules = contract(contract=name, rules=[{"id": "no", "forbid_tools": [tool]}], outcome={"require": "goal_state"})
        score(store, rules, brief=True, selection={"releases": releases})
    expected = query(
        store,
        """
        SELECT run_id, contract, passed IS true, (run_id, contract) IN (SELECT (run_id, contract) FROM findings)
        FROM runs LEFT JOIN scores USING (run_id)
        ORDER BY start_time DESC, run_id, contract
        """,
    )
    index = RunIndex(store)
    listed = [row for skipped in range(0, 30, 5) for row in index.newest(index.sample(), skipped, 5)]
    found = [(row["run_id"], row["contract"], row["state"] == "passed", bool(row["violated"])) for row in listed]
    assert found == [(*row[:3], bool(row[3])) for row in expected]
    assert (len(found), index.count_runs(index.sample()), index.rules) == (
        24,
        18,
        {name: {"no": "error"} for name in "ab"},
    )


@pytest.mark.parametrize("release", sorted(stored.STORES.iterdir()), ids=lambda path: path.name)
def test_files_that_lack_later_columns_are_indexed(release, tmp_path):
    shutil.copytree(release / "store", tmp_path / "store")
    store = Store(tmp_path / "store")
    index = RunIndex(store)
    assert index.count_runs(Filters(label=["user_id=nobody\\"]).applied(index.sample())) == 0
    assert index.count_runs(index.sample()) == len(every_run(store)) > 0


def test_a_page_waits_for_the_next_index_if_the_files_of_an_old_one_are_gone(store, monkeypatch):
    ingest(store, Trace("r").finished())
    operations.refresh(store)
    old = Cached(RunIndex(store), clock.now(), current=False)
    names = list(store["runs"].snapshot().files)
    store["runs"].commit([], names)
    for name in names:
        store["runs"].delete(name)
    monkeypatch.setattr(run_index, "get", lambda _: old)
    assert run_index.reading(None, lambda index: Filters(task="t").applied(index.sample())) is None
