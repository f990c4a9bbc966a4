"""Queries over Arrow tables that are planned once. Planning a long one takes far longer than running it on few rows.

With its optimizer on, DuckDB plans a prepared statement again each time that it runs. So these are not optimized.
"""

import warnings
from collections.abc import Callable, Mapping
from functools import lru_cache

import pyarrow as pa

from spangate.core import duck

Connect = Callable[[], duck.Connection]

_MOST_PREPARED = 256
# With more rows than this, optimizing joins saves more than planning costs.
_FEW_ROWS = 2000
# DuckDB recommends `sql` over `execute`. For a prepared statement it makes the same copy, and takes a millisecond more.
warnings.filterwarnings("ignore", "Arrow output on a DB-API result", module=__name__)


def fetch(select: str, **inputs: pa.Table) -> pa.Table:
    """Run a query that has joins over the named tables, in whichever way is faster for their size."""
    if sum(rows.num_rows for rows in inputs.values()) <= _FEW_ROWS:
        return run(select, inputs, duck.scratch)
    with duck.scratch() as db:
        for name, rows in inputs.items():
            db.register(name, rows)
        return duck.fetch(db, select)


def run(select: str, inputs: Mapping[str, pa.Table], connect: Connect) -> pa.Table:
    """`connect` gives a new session. Any thread may call this."""
    idle = _idle(select, connect, *((name, rows.schema.serialize().to_pybytes()) for name, rows in inputs.items()))
    try:
        statement = idle.pop()
    except IndexError:
        statement = _Statement(select, inputs, connect())
    found = statement.run(inputs)
    idle.append(statement)
    return found


@lru_cache(maxsize=_MOST_PREPARED)
def _idle(*key: object) -> list["_Statement"]:
    """The prepared copies of a query that no thread is running."""
    return []


class _Input:
    """An Arrow stream whose rows can be replaced. Registering another table would make DuckDB bind again."""

    def __init__(self, schema: pa.Schema) -> None:
        self.rows = self.empty = schema.empty_table()

    def __arrow_c_schema__(self) -> object:
        return self.rows.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.rows.__arrow_c_stream__(requested_schema)


class _Statement:
    """A prepared query, in a session of its own so that it has its own inputs."""

    def __init__(self, select: str, inputs: Mapping[str, pa.Table], db: duck.Connection) -> None:
        self._db, self._inputs = db, {name: _Input(rows.schema) for name, rows in inputs.items()}
        for name, stream in self._inputs.items():
            db.register(name, stream)
        db.execute(f"PRAGMA disable_optimizer; PREPARE statement AS {select}")
        (self._execute,) = db.extract_statements("EXECUTE statement")

    def run(self, inputs: Mapping[str, pa.Table]) -> pa.Table:
        for name, stream in self._inputs.items():
            stream.rows = inputs[name]
        try:
            return self._db.execute(self._execute).to_arrow_table()
        finally:
            for stream in self._inputs.values():
                stream.rows = stream.empty
