"""Find the outcomes that count for some runs, without reading those of all the others."""

import polars as pl
import pyarrow as pa

from spangate.core import duck
from spangate.store import lookup, views
from spangate.store.schemas import OUTCOMES
from spangate.store.store import Store
from spangate.trajectory import executions

# What store/outcomes.sql reads of a run.
_COLUMNS = [
    *("run_id", "given_run_id", "trace_ids", "keys", "release", "releases"),
    *("start_time", "end_time", "last_received_at", "restarted_at", "clock_problem", "evidence", "task_id"),
]
_COUNTED = """
    SELECT
        run_id, key::VARCHAR AS key, check_name, passed, observed_at, received_at, effect, for_release, source,
        given_run_id, nearest_run, nearest_release
    FROM stored_counted_outcomes
"""


def all_outcomes(store: Store) -> pa.Table:
    def whole(name: str, columns: list[str]) -> pa.Table:
        table = store[name]
        pieces = (table.read(file, columns) for file in table.snapshot().files)
        return pa.concat_tables([table.schema.empty_table().select(columns), *pieces])

    return duck.fetch(_session(whole("outcomes", OUTCOMES.names), whole("runs", _COLUMNS)), _COUNTED)


def outcomes_of(store: Store, runs: pa.Table) -> pa.Table:
    """The outcomes that count for `runs`. It may hold some of other runs, which are not to be relied on."""
    return duck.fetch(session(store, stored_for(store, runs)), _COUNTED)


def unmatched(store: Store, stored: pa.Table, only_lost: bool = False) -> pa.Table:
    """Those of some stored outcomes that belong to no run.

    `only_lost` leaves out a pass that came too early for a run with its id. That run is unknown, and none is missing.
    """
    if stored.num_rows == 0:
        return stored
    related = store.lookup("outcomes", "run_id").rows(stored["run_id"])
    db = session(store, pa.concat_tables([stored, related]))
    rejected = "run_id IS NULL AND NOT (succeeded AND given_run_id IS NOT NULL)" if only_lost else "run_id IS NULL"
    found = duck.fetch(db, f"SELECT outcome_id FROM stored_matched_outcomes WHERE nearest_run IS NULL OR {rejected}")[0]
    return lookup.having(stored, "outcome_id", found)


def stored_for(store: Store, runs: pa.Table) -> pa.Table:
    """The stored outcomes that name any of `runs`, or share a key with one."""
    names = pl.concat([executions.possible_names(runs), pl.Series(runs["given_run_id"])])
    by_id = store.lookup("outcomes", "run_id").rows(names.to_arrow().cast(pa.string()))
    return pa.concat_tables([by_id, keyed_like(store, runs)])


def keyed_like(store: Store, runs: pa.Table) -> pa.Table:
    """The stored outcomes that share a key with any of `runs`."""
    return store.lookup("outcomes", "key").rows(lookup.keys_of(runs["keys"])[0])


def candidates(store: Store, outcomes: pa.Table) -> pa.Table:
    """The runs that share an id or a key with any of `outcomes`."""
    keyed = store.lookup("runs", "keys").rows(lookup.keys_of(outcomes["key"])[0], _COLUMNS)
    return _with_others(namesakes(store, outcomes["run_id"], _COLUMNS), keyed)


def namesakes(store: Store, names: lookup.Keys, columns: list[str]) -> pa.Table:
    """Every execution of the run ids in `names`. `columns` must include `run_id` and `given_run_id`."""
    ids = executions.given_ids(pl.Series(lookup.distinct(names))).to_arrow().cast(pa.string())
    found = store.lookup("runs", "given_run_id").rows(ids, columns)
    # The runs of an older store have no given_run_id until they are rebuilt, which a reader cannot do.
    rest = ids.filter(~lookup.among(pa.table({"id": ids}), "id", found["given_run_id"]))
    return _with_others(found, store.lookup("runs", "run_id").rows(rest, columns))


def session(store: Store, stored: pa.Table) -> duck.Connection:
    """A session with the views of store/outcomes.sql, over some stored outcomes and the runs that they could mean."""
    return _session(stored, candidates(store, stored))


def _session(stored: pa.Table, runs: pa.Table) -> duck.Connection:
    db = duck.scratch()
    db.register("stored_outcomes", stored)
    db.register("stored_runs", runs)
    views.define_outcomes(db)
    return db


def _with_others(runs: pa.Table, more: pa.Table) -> pa.Table:
    return pa.concat_tables([runs, more.filter(~lookup.among(more, "run_id", runs["run_id"]))])
