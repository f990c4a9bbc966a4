"""Run SQL over a table in memory, with the JSON and message macros.

Binding a query that uses the macros takes far longer than running it on a few rows, so each is prepared once.
"""

import threading
import warnings
from functools import cache, lru_cache

import polars as pl
import pyarrow as pa

from spangate.core import duck
from spangate.trajectory import dialects

_MOST_PREPARED = 256
_connecting = threading.Lock()
# DuckDB recommends `sql` over `execute`. For a prepared statement it makes the same copy, and takes a millisecond more.
warnings.filterwarnings("ignore", "Arrow output on a DB-API result", module=__name__)


def query(select: str, rows: pl.DataFrame | pa.Table) -> pl.DataFrame:
    """Run `select` over `rows`, which it knows as `input`. The order of the rows is kept. Any thread may call this."""
    table = rows.to_arrow(compat_level=pl.CompatLevel.newest()) if isinstance(rows, pl.DataFrame) else rows
    idle = _idle(select, table.schema.serialize().to_pybytes())
    try:
        statement = idle.pop()
    except IndexError:
        statement = _Statement(select, table.schema)
    found = statement.run(table)
    idle.append(statement)
    return pl.DataFrame(found)


@lru_cache(maxsize=_MOST_PREPARED)
def _idle(select: str, schema: bytes) -> list["_Statement"]:
    """The prepared copies of a query that no thread is running."""
    return []


class _Input:
    """An Arrow stream whose rows can be replaced. Registering another table would make DuckDB bind again."""

    def __init__(self, schema: pa.Schema) -> None:
        self.rows = schema.empty_table()

    def __arrow_c_schema__(self) -> object:
        return self.rows.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.rows.__arrow_c_stream__(requested_schema)


class _Statement:
    """A prepared query, in a session of its own so that it has its own `input`."""

    def __init__(self, select: str, schema: pa.Schema) -> None:
        with _connecting:
            self._db = _database().cursor()
        self._input = _Input(schema)
        self._db.register("input", self._input)
        # With the optimizer on, DuckDB plans a prepared statement again each time that it runs.
        self._db.execute(f"PRAGMA disable_optimizer; PREPARE statement AS {select}")
        (self._execute,) = self._db.extract_statements("EXECUTE statement")

    def run(self, rows: pa.Table) -> pa.Table:
        empty, self._input.rows = self._input.rows, rows
        try:
            return self._db.execute(self._execute).to_arrow_table()
        finally:
            self._input.rows = empty


@cache
def _database() -> duck.Connection:
    db = duck.connect()
    db.execute("SET threads = 1")
    db.execute(duck.load(__package__, "json.sql"))
    db.execute(duck.load(dialects.__name__, "messages.sql"))
    db.execute(duck.load(dialects.__name__, "python.sql"))
    return db
