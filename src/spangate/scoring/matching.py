"""Find the outcomes that count for some runs, without reading those of all the others."""

import pyarrow as pa

from spangate import duck
from spangate.store import lookup, views
from spangate.store.store import Store

_KEYED_RUN = ["run_id", "keys", "start_time"]


def all_outcomes(store: Store) -> pa.Table:
    table = store["outcomes"]
    return _resolve(store, pa.concat_tables([table.schema.empty_table(), *map(table.read, table.snapshot().files)]))


def outcomes_of(store: Store, runs: pa.Table) -> pa.Table:
    by_id = store.lookup("outcomes", "run_id").rows(runs["run_id"])
    return _resolve(store, pa.concat_tables([by_id, keyed_like(store, runs)]))


def unmatched(store: Store, stored: pa.Table) -> pa.Table:
    """Those of some stored outcomes that belong to no run."""
    if stored.num_rows == 0:
        return stored
    db = _with_outcomes(store, stored)
    db.register("known", store.lookup("runs", "run_id").rows(stored["run_id"], ["run_id"]))
    matched = "SELECT outcome_id FROM outcome_history WHERE run_id IN (FROM known UNION SELECT run_id FROM runs)"
    return lookup.having(
        stored, "outcome_id", duck.fetch(db, f"SELECT outcome_id FROM stored_outcomes EXCEPT {matched}")[0]
    )


def keyed_like(store: Store, runs: pa.Table) -> pa.Table:
    """The stored outcomes that share a key with any of `runs`."""
    return store.lookup("outcomes", "key").rows(lookup.keys_of(runs["keys"])[0])


def candidates(store: Store, outcomes: pa.Table) -> pa.Table:
    """The runs that share a key with any of `outcomes`."""
    return store.lookup("runs", "keys").rows(lookup.keys_of(outcomes["key"])[0], _KEYED_RUN)


def _with_outcomes(store: Store, stored: pa.Table) -> duck.Connection:
    db = duck.scratch()
    db.register("stored_outcomes", stored)
    db.register("runs", candidates(store, stored))
    views.define_outcomes(db)
    return db


def _resolve(store: Store, stored: pa.Table) -> pa.Table:
    columns = "run_id, key::VARCHAR AS key, check_name, passed, observed_at, received_at, effect, for_release"
    return duck.fetch(_with_outcomes(store, stored), f"SELECT {columns} FROM outcomes")
