"""Read facts from spans, whatever their dialect, in one query."""

import re
import threading
from collections.abc import Iterable
from functools import cache

import numpy as np
import polars as pl
import pyarrow as pa

from spangate.core import duck
from spangate.trajectory import dialects
from spangate.trajectory.columns import Columns
from spangate.trajectory.dialects.dialect import FACTS, PARTS
from spangate.trajectory.dialects.registry import DIALECTS

_REFERENCE = re.compile(r"\{([A-Za-z_][\w.:*-]*)\}")
_LIST_TYPES = {
    "messages:": PARTS,
    "under:": "STRUCT(key VARCHAR, value VARCHAR)[]",
    "events:": "STRUCT(name VARCHAR, body VARCHAR, attributes MAP(VARCHAR, VARCHAR))[]",
}
_local = threading.local()


def connection() -> duck.Connection:
    """This thread's connection, with the JSON and message macros."""
    if not hasattr(_local, "db"):
        _local.db = duck.connect()
        _local.db.execute("SET threads = 1")
        _local.db.execute(duck.load(__package__, "json.sql"))
        _local.db.execute(duck.load(dialects.__name__, "messages.sql"))
        _local.db.execute(duck.load(dialects.__name__, "python.sql"))
    db: duck.Connection = _local.db
    return db


def query(select: str, rows: pl.DataFrame | pa.Table) -> pl.DataFrame:
    """Run `select` over `rows`, which it knows as `input`. The order of the rows is kept."""
    db = connection()
    db.register(
        "input", rows.to_arrow(compat_level=pl.CompatLevel.newest()) if isinstance(rows, pl.DataFrame) else rows
    )
    try:
        return pl.DataFrame(db.sql(select).to_arrow_table())
    finally:
        db.unregister("input")


def read(columns: Columns, facts: Iterable[str], rows: np.ndarray) -> pl.DataFrame:
    """One row for each of `rows`, with its number as `row` and a column a fact.

    Only expressions whose attributes occur are compiled, so an unused dialect costs nothing.
    """
    inputs: dict[str, pa.Array] = {}

    @cache
    def column(name: str) -> str | None:
        values = columns.get(name, rows) if len(rows) else None
        if values is None:
            return None
        inputs[f"c{len(inputs)}"] = values
        return f"c{len(inputs) - 1}"

    selected, compiled = [], 0
    for fact in facts:
        options = []
        for needed, expression in _expressions(fact):
            if all(map(column, needed)):
                text = _REFERENCE.sub(lambda match: column(match[1]) or _absent(match[1]), expression)
                present = " AND ".join(f"{column(name)} IS NOT NULL" for name in needed) or "true"
                options.append(f"CASE WHEN {present} THEN {_as_fact(fact, text)} END")
        compiled += len(options)
        selected.append(f"coalesce({', '.join(options) or 'NULL'})::{FACTS[fact]} AS {fact}")
    select = f"SELECT row, {', '.join(selected)} FROM input"
    if not compiled:
        return _no_rows(select).clear(len(rows)).with_columns(row=pl.Series(rows, dtype=pl.Int64))
    return query(select, pa.table({"row": rows, **inputs}))


@cache
def _expressions(fact: str) -> list[tuple[list[str], str]]:
    """Every dialect's expressions for a fact, each after the attributes that a span must have for it."""
    return [
        (list(dict.fromkeys(filter(None, [dialect.marker, *_REFERENCE.findall(expression)[:1]]))), expression)
        for dialect in DIALECTS
        for expression in dialect.expressions(fact)
    ]


@cache
def _no_rows(select: str) -> pl.DataFrame:
    """The columns of a query in which every fact is NULL, so that it is run only once."""
    return query(select, pl.DataFrame(schema={"row": pl.Int64}))


def _absent(name: str) -> str:
    """A NULL of the type that the column would have, so that the expression around it still binds."""
    form, colon, _ = name.partition(":")
    return f"NULL::{_LIST_TYPES.get(form + colon, 'VARCHAR')}"


def _as_fact(fact: str, expression: str) -> str:
    """A value that cannot be read is NULL: no span may stop the others from being read."""
    value = f"try(({expression})::{FACTS[fact]})"
    return f"nullif({value}, '')" if FACTS[fact] == "VARCHAR" and fact != "result" else value
