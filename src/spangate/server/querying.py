"""SQL from the network: one read-only statement over the store's tables, within limits."""

import duckdb
import pyarrow as pa

from spangate import duck, operations
from spangate.errors import MalformedError, TooLargeError
from spangate.store.store import Store

MAX_SECONDS = 60
MAX_RESULT_BYTES = 256 << 20


def run(store: Store, query: str) -> pa.Table:
    with operations.connect(store) as db:
        duck.confine(db, [table.folder.location for table in store.tables.values() if store.is_local])
        try:
            duck.check_reads_only(query)
            with duck.deadline(db, MAX_SECONDS):
                rows = duck.stream(db, query)
                batches, size = [], 0
                for batch in rows:
                    batches.append(batch)
                    if (size := size + batch.nbytes) > MAX_RESULT_BYTES:
                        raise TooLargeError(f"the result is larger than {MAX_RESULT_BYTES >> 20} MiB; ask for less")
        except (duckdb.Error, ValueError, OSError) as error:
            raise MalformedError(str(error)) from None
        return pa.Table.from_batches(batches, rows.schema)
