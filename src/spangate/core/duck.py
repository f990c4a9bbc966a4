"""DuckDB connections that stay on this machine, and the SQL files that ship with each package."""

import json
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.resources import files
from typing import Any

import duckdb
import pyarrow as pa

Connection = duckdb.DuckDBPyConnection

_PARAMETER = re.compile(r"\$(value_\d+)")
_BATCH_ROWS = 8192
_PURE_TABLE_FUNCTIONS = {"range", "generate_series", "unnest", "json_each", "json_tree", "repeat"}
# A WITH clause can also hold a COPY, an INSERT, an UPDATE or a DELETE.
_READING_QUERIES = {"SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE", "CTE_NODE"}
_guard = threading.Lock()
_CONFIG: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    # These threads overlap reads of remote files, which Arrow does for us. Each database would start eight.
    "async_threads": 0,
    # DuckDB guesses that Arrow tables are tiny, and would then compare every pair of rows in an ASOF join.
    "asof_loop_join_threshold": 0,
}


def connect() -> Connection:
    """An in-memory database in UTC that never downloads an extension."""
    db = duckdb.connect(config=_CONFIG)
    db.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false")
    return db


def sandbox(adjustable: Sequence[str] = ()) -> Connection:
    """As `connect`, for SQL that users wrote: it sees only what is registered, and no file.

    Only the `adjustable` settings can change.
    """
    db = connect()
    db.execute(f"SET allowed_configs = [{', '.join(map(literal, adjustable))}]")
    confine(db, [])
    return db


def confine(db: Connection, folders: list[str]) -> None:
    """From now on the database reaches no file outside `folders`, and no setting can change."""
    db.execute(f"SET allowed_directories = [{', '.join(map(literal, folders))}]; SET temp_directory = ''")
    db.execute("SET enable_external_access = false; SET lock_configuration = true")


def check_reads_only(query: str) -> None:
    """Raises ValueError unless the text is one SELECT that calls no table function with an effect."""
    _nodes_of_select(query)


def tables_read(query: str) -> set[str] | None:
    """The tables that a SELECT names, less its own CTEs. None for any other text, and if it may read the catalog."""
    try:
        nodes = _nodes_of_select(query)
    except (ValueError, duckdb.Error):
        return None
    if any(node.get("type") == "SHOW_REF" for node in nodes):
        return None
    own = {each["key"].lower() for node in nodes for each in node.get("cte_map", {}).get("map", ())}
    return {node["table_name"].lower() for node in nodes if node.get("type") == "BASE_TABLE"} - own


def _nodes_of_select(query: str) -> list[dict[str, Any]]:
    db = scratch()
    statements = db.extract_statements(query)
    if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
        raise ValueError("should be one SELECT statement")
    (tree,) = db.execute("SELECT json_serialize_sql(?)", [statements[0].query]).fetchall()[0]
    nodes = list(_nodes(json.loads(tree)))
    if nodes[0].get("error") is True:
        raise ValueError(nodes[0]["error_message"])
    if writing := {node["type"] for node in nodes if "cte_map" in node} - _READING_QUERIES:
        raise ValueError(f"may only read, and holds a {min(writing).partition('_')[0]} statement")
    calls = (node["function"] for node in nodes if node.get("type") == "TABLE_FUNCTION")
    if unknown := {str(call.get("function_name")).lower() for call in calls} - _PURE_TABLE_FUNCTIONS:
        raise ValueError(f"may read only the tables, and calls {min(unknown)}")
    return nodes


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
        tree = list(tree.values())
    for item in tree if isinstance(tree, list) else ():
        yield from _nodes(item)


@contextmanager
def deadline(db: Connection, seconds: float) -> Iterator[None]:
    """Interrupts a query that is still running after `seconds`."""
    timer = threading.Timer(seconds, db.interrupt)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def scratch() -> Connection:
    """A cheap session in one shared sandbox. What it registers, and its TEMP objects, are its own."""
    with _guard:
        return _shared().cursor()


@cache
def _shared() -> Connection:
    return sandbox(adjustable=["enable_optimizer"])


@cache
def column_types(schema: pa.Schema) -> dict[str, str]:
    """The SQL type of each column."""
    with scratch() as db:
        return dict(zip(schema.names, map(str, db.from_arrow(schema.empty_table()).types), strict=True))


def fetch(db: Connection, query: str, parameters: "Parameters | None" = None) -> pa.Table:
    return db.sql(query, params=parameters.used_by(query) if parameters else None).to_arrow_table()


def execute(db: Connection, statement: str, parameters: "Parameters") -> None:
    db.execute(statement, parameters.used_by(statement))


def fetch_small(db: Connection, query: str, parameters: "Parameters | None" = None) -> pa.Table:
    """As `fetch`, for a long query with a small result. `fetch` binds its query twice; this copies the rows instead."""
    execute(db, f"CREATE OR REPLACE TEMP TABLE fetched AS {query}", parameters or Parameters())
    return fetch(db, "FROM fetched")


def stream(db: Connection, query: str, most_rows: int | None = None, parameters: object = None) -> pa.RecordBatchReader:
    """The rows of a user's query, a batch at a time. A statement that returns none gives no columns."""
    relation = db.sql(query, params=parameters)
    if relation is None:
        return pa.table({}).to_reader()
    return (relation if most_rows is None else relation.limit(most_rows)).to_arrow_reader(_BATCH_ROWS)


def first_line(error: duckdb.Error) -> str:
    """DuckDB's message without its echo of the query."""
    return " ".join(str(error).split("\n\nLINE ")[0].split())[:400]


@cache
def load(package: str | None, name: str) -> str:
    return files(str(package)).joinpath(name).read_text(encoding="utf-8")


def literal(text: str) -> str:
    """For the few places, such as a view's definition, where DuckDB takes no parameter."""
    quoted = "'" + text.replace("'", "''") + "'"
    return "(" + quoted.replace("\0", "' || chr(0) || '") + ")" if "\0" in text else quoted


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class Parameters(dict[str, object]):
    """Collects the values of a query while its text is put together."""

    def bind(self, value: object) -> str:
        name = f"value_{len(self)}"
        self[name] = value
        return f"${name}"

    def used_by(self, query: str) -> dict[str, object]:
        """DuckDB refuses a parameter that the query does not name."""
        return {name: self[name] for name in _PARAMETER.findall(query) if name in self}
