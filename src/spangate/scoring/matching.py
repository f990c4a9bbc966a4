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


def keyed_like(store: Store, runs: pa.Table) -> pa.Table:
    """The stored outcomes that share a key with any of `runs`."""
    return store.lookup("outcomes", "key").rows(lookup.keys_of(runs["keys"])[0])


def candidates(store: Store, outcomes: pa.Table) -> pa.Table:
    """The runs that share a key with any of `outcomes`."""
    return store.lookup("runs", "keys").rows(lookup.keys_of(outcomes["key"])[0], _KEYED_RUN)


def _resolve(store: Store, stored: pa.Table) -> pa.Table:
    db = duck.scratch()
    db.register("stored_outcomes", stored)
    db.register("runs", candidates(store, stored))
    views.define_outcomes(db)
    columns = "run_id, key::VARCHAR AS key, check_name, passed, observed_at, received_at, effect, for_release"
    return duck.fetch(db, f"SELECT {columns} FROM outcomes")
