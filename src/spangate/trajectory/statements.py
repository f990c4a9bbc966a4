"""Run SQL over a table in memory, with the JSON and message macros.

Binding a query that uses the macros takes far longer than running it on a few rows, so each is prepared once.
"""

import threading
from functools import cache

import polars as pl
import pyarrow as pa

from spangate.core import duck, prepared
from spangate.trajectory import dialects

_connecting = threading.Lock()


def query(select: str, rows: pl.DataFrame | pa.Table) -> pl.DataFrame:
    """Run `select` over `rows`, which it knows as `input`. The order of the rows is kept. Any thread may call this."""
    table = rows.to_arrow(compat_level=pl.CompatLevel.newest()) if isinstance(rows, pl.DataFrame) else rows
    return pl.DataFrame(prepared.run(select, {"input": table}, _session))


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
