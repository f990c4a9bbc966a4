"""Find the outcomes that count for some runs, without reading those of all the others."""

from collections.abc import Sequence

import polars as pl
import pyarrow as pa

from spangate.core import prepared
from spangate.ingest.otlp.schema import TEXT, TIME
from spangate.store import lookup, views
from spangate.store.schemas import OUTCOMES
from spangate.store.store import Store
from spangate.trajectory import executions

# What store/outcomes.sql reads of a run and of an outcome.
RUN_COLUMNS = [
    *("run_id", "given_run_id", "trace_ids", "keys", "release", "releases"),
    *("start_time", "end_time", "last_received_at", "restarted_at", "clock_problem", "evidence", "task_id"),
]
OUTCOME_COLUMNS = [name for name in OUTCOMES.names if name not in ("expected", "observed")]
_COUNTED = pa.schema(
    [
        *((name, TEXT) for name in ("run_id", "key", "check_name", "effect", "for_release", "source")),
        *((name, TEXT) for name in ("given_run_id", "nearest_run", "nearest_release")),
        *((name, TIME) for name in ("observed_at", "received_at")),
        ("passed", pa.bool_()),
    ]
)


def counted(stored: pa.Table, runs: pa.Table, also: Sequence[str] = ()) -> pa.Table:
    """Of some stored outcomes, the one that counts for each run and check. `also` names more of their columns."""
    schema = pa.schema([*_COUNTED, *map(stored.schema.field, also)])
    if stored.num_rows == 0:
        return schema.empty_table()
    columns = ", ".join("key::VARCHAR AS key" if name == "key" else name for name in schema.names)
    query = views.over_outcomes(f"SELECT {columns} FROM stored_counted_outcomes")
    return prepared.fetch(query, stored_outcomes=stored, stored_runs=runs)


def outcomes_of(store: Store, runs: pa.Table) -> pa.Table:
    """The outcomes that count for `runs`. It may hold some of other runs, which are not to be relied on."""
    if runs.num_rows == 0 or not store["outcomes"].snapshot().files:
        return _COUNTED.empty_table()
    stored = stored_for(store, runs)
    return counted(stored, candidates(store, stored)) if stored.num_rows else _COUNTED.empty_table()


def unmatched(store: Store, stored: pa.Table, only_lost: bool = False) -> pa.Table:
    """Those of some stored outcomes that belong to no run.

    `only_lost` leaves out a pass that came too early for a run with its id. That run is unknown, and none is missing.
    """
    if stored.num_rows == 0:
        return stored
    related = store.lookup("outcomes", "run_id").rows(stored["run_id"])
    rejected = "run_id IS NULL AND NOT (succeeded AND given_run_id IS NOT NULL)" if only_lost else "run_id IS NULL"
    query = f"SELECT outcome_id FROM stored_matched_outcomes WHERE nearest_run IS NULL OR {rejected}"
    found = fetch(store, query, pa.concat_tables([stored, related]))[0]
    return lookup.having(stored, "outcome_id", found)


def stored_for(store: Store, runs: pa.Table) -> pa.Table:
    """The stored outcomes that name any of `runs`, or share a key with one."""
    names = pl.concat([executions.possible_names(runs), pl.Series(runs["given_run_id"])])
    by_id = store.lookup("outcomes", "run_id").rows(names.to_arrow().cast(pa.string()))
    return pa.concat_tables([by_id, keyed_like(store, runs)])


def keyed_like(store: Store, runs: pa.Table) -> pa.Table:
    """The stored outcomes that share a key with any of `runs`."""
    return store.lookup("outcomes", "key").rows(lookup.keys_of(runs["keys"])[0])


def rivals(store: Store, runs: pa.Table) -> pa.ChunkedArray:
    """The ids of the runs that share a keyed outcome with any of `runs`."""
    keyed = keyed_like(store, runs)
    return (candidates(store, keyed) if keyed.num_rows else keyed)["run_id"]


def candidates(store: Store, outcomes: pa.Table) -> pa.Table:
    """The runs that share an id or a key with any of `outcomes`."""
    keyed = store.lookup("runs", "keys").rows(lookup.keys_of(outcomes["key"])[0], RUN_COLUMNS)
    return _with_others(namesakes(store, outcomes["run_id"], RUN_COLUMNS), keyed)


def namesakes(store: Store, names: lookup.Keys, columns: list[str]) -> pa.Table:
    """Every execution of the run ids in `names`. `columns` must include `run_id` and `given_run_id`."""
    ids = executions.given_ids(pl.Series(lookup.distinct(names))).to_arrow().cast(pa.string())
    found = store.lookup("runs", "given_run_id").rows(ids, columns)
    # The runs of an older store have no given_run_id until they are rebuilt, which a reader cannot do.
    rest = ids.filter(~lookup.among(pa.table({"id": ids}), "id", found["given_run_id"]))
    return _with_others(found, store.lookup("runs", "run_id").rows(rest, columns))


def fetch(store: Store, query: str, stored: pa.Table, **more: pa.Table) -> pa.Table:
    """Query the views of store/outcomes.sql, over some stored outcomes and the runs that they could mean."""
    runs = candidates(store, stored)
    return prepared.fetch(views.over_outcomes(query), stored_outcomes=stored, stored_runs=runs, **more)


def _with_others(runs: pa.Table, more: pa.Table) -> pa.Table:
    return pa.concat_tables([runs, more.filter(~lookup.among(more, "run_id", runs["run_id"]))])
