"""Run SQL over a table in memory, with the JSON and message macros.

Binding a query that uses the macros takes far longer than running it on a few rows, so each is prepared once.
"""

import threading
from functools import cache

import numpy as np
import polars as pl
import pyarrow as pa

from spangate.core import duck, prepared
from spangate.trajectory import dialects

_BATCH_BYTES, _FEW_ROWS = 2 << 20, 16
_connecting = threading.Lock()


def query(select: str, rows: pl.DataFrame | pa.Table) -> pl.DataFrame:
    """Run `select` over `rows`, which it knows as `input`. The order of the rows is kept. Any thread may call this."""
    table = rows.to_arrow(compat_level=pl.CompatLevel.newest()) if isinstance(rows, pl.DataFrame) else rows
    return pl.DataFrame(prepared.run(select, {"input": _in_small_batches(table)}, _session))


def _in_small_batches(table: pa.Table) -> pa.Table:
    """DuckDB holds several copies of the text of a batch, and takes up to 2,048 rows at once however long they are."""
    if table.num_rows <= _FEW_ROWS:
        return table
    size = sum(text_bytes(chunk) for column in table.columns for chunk in column.chunks)
    if size <= _BATCH_BYTES:
        return table
    return pa.Table.from_batches(table.to_batches(max(1, table.num_rows * _BATCH_BYTES // size)), table.schema)


def text_bytes(values: pa.Array) -> int:
    """Views share their buffers with other columns, so their own lengths are added up."""
    if pa.types.is_string_view(values.type):
        views = np.frombuffer(values.buffers()[1], np.int32).reshape(-1, 4)
        return int(views[values.offset : values.offset + len(values), 0].sum())
    if pa.types.is_struct(values.type):
        return sum(text_bytes(values.field(number)) for number in range(values.type.num_fields))
    return text_bytes(values.values) if hasattr(values, "values") else int(values.nbytes)


def _session() -> duck.Connection:
    with _connecting:
        return _database().cursor()


@cache
def _database() -> duck.Connection:
    db = duck.connect()
    db.execute("SET threads = 1")
    db.execute(duck.load(__package__, "json.sql"))
    db.execute(duck.load(dialects.__name__, "messages.sql"))
    db.execute(duck.load(dialects.__name__, "python.sql"))
    return db
