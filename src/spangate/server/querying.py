"""SQL from the network: one read-only statement over the store's tables, within limits."""

import duckdb
import pyarrow as pa

from spangate.app import operations
from spangate.core import duck, pivots
from spangate.errors import MalformedError, TooLargeError
from spangate.store.store import Store

MAX_SECONDS = 60
MAX_RESULT_BYTES = 256 << 20


def run(store: Store, query: str, parameters: object = None) -> pa.Table:
    with operations.connect(store, query) as db:
        return run_on(db, store, query, MAX_SECONDS, MAX_RESULT_BYTES, parameters=parameters)


def run_on(
    db: duck.Connection,
    store: Store,
    query: str,
    seconds: float,
    most_bytes: int,
    most_rows: int | None = None,
    parameters: object = None,
) -> pa.Table:
    """`db` has the store's views, and is confined to them from here on. Rows past `most_rows` are left out."""
    duck.confine(db, [table.folder.location for table in store.tables.values() if store.is_local])
    try:
        duck.check_reads_only(pivots.with_values_listed(query))
        with duck.deadline(db, seconds):
            rows = duck.stream(db, query, most_rows, parameters)
            batches, size = [], 0
            for batch in rows:
                batches.append(batch)
                if (size := size + batch.nbytes) > most_bytes:
                    raise TooLargeError(f"the result is larger than {most_bytes >> 20} MiB; ask for less")
    except (duckdb.Error, ValueError, OSError) as error:
        slow = isinstance(error, duckdb.InterruptException) or str(error).startswith("INTERRUPT")
        raise MalformedError(f"the query ran for more than {seconds:g} seconds" if slow else str(error)) from None
    return pa.Table.from_batches(batches, rows.schema)
