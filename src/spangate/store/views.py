"""DuckDB views over one snapshot of the store. They hold no lock."""

import re
from collections.abc import Mapping

import pyarrow as pa

from spangate.core import duck
from spangate.store.store import Store

_SCRIPTS = ("outcomes.sql", "views.sql")


def attach(db: duck.Connection, store: Store, query: str | None = None) -> None:
    """Define, or redefine, the public tables as the store is now: all, or at least those that `query` reads."""
    store.check_format()
    needed = _needed_by(query, store)
    # Findings are committed before their scores, so listing scores first never shows a score without them.
    files = {"scores": store["scores"].snapshot().files}
    files |= {name: table.snapshot().files for name, table in store.tables.items() if name != "scores"}
    listed = files["steps"]
    files["steps"] = {name: listed.get(name) or store["steps"].describe(name) for name in files["runs"]}
    for name, table in store.tables.items():
        if f"stored_{name}" not in needed:
            continue
        if files[name]:
            sizes = {file.name: file.size for file in files[name].values()}
            source = table.folder.scan(db, f"files_of_{name}", sizes, table.schema, table.verifier)
            db.execute(f"CREATE OR REPLACE VIEW stored_{name} AS FROM {source}")
        else:
            create_empty(db, f"stored_{name}", table.schema)
    for name, definition in _definitions().items():
        if name in needed:
            db.execute(f"CREATE OR REPLACE VIEW {name} {definition}")


def over(store: Store, rows: Mapping[str, pa.Table], query: str | None = None) -> duck.Connection:
    """A session in which the public tables, or at least those that `query` reads, hold only these stored rows."""
    db, needed = duck.scratch(), _needed_by(query, store)
    for name, table in store.tables.items():
        if f"stored_{name}" in needed:
            db.register(f"stored_{name}", rows.get(name, table.schema.empty_table()))
    for name, definition in _definitions().items():
        if name in needed:
            db.execute(f"CREATE TEMP VIEW {name} {definition}")
    return db


def define_pseudonym(db: duck.Connection, store: Store) -> None:
    """A Python function and not a macro, whose definition would show the key."""
    db.create_function("pseudonym", lambda value: store.redactor.pseudonym(value), ["VARCHAR"], "VARCHAR")


def over_outcomes(query: str) -> str:
    """A query that reads the views of outcomes.sql, made to need only `stored_outcomes` and `stored_runs`."""
    names = ("stored_matched_outcomes", "stored_counted_outcomes")
    ctes = (f"{name} AS ({_definitions()[name].strip().removeprefix('AS').removesuffix(';')})" for name in names)
    return f"WITH {', '.join(ctes)} FROM ({query})"


def create_empty(db: duck.Connection, name: str, schema: pa.Schema) -> None:
    columns = (f"NULL::{type_} AS {duck.identifier(column)}" for column, type_ in duck.column_types(schema).items())
    db.execute(f"CREATE OR REPLACE VIEW {name} AS SELECT {', '.join(columns)} WHERE false")


def _definitions() -> dict[str, str]:
    """Each view's SQL after its name. A view comes after those that it reads."""
    text = re.sub(r"(?m)^\s*--.*", "", "\n".join(duck.load(__package__, script) for script in _SCRIPTS))
    return dict(view.split(maxsplit=1) for view in text.split("CREATE OR REPLACE VIEW")[1:])


def _needed_by(query: str | None, store: Store) -> set[str]:
    """Defining every view takes longer than most queries. A mistyped name gets all, so that DuckDB can suggest one."""
    every = {*_definitions(), *(f"stored_{name}" for name in store.tables)}
    if query is None or (read := duck.tables_read(query)) is None or not read <= every:
        return every
    # By its words, since a query's CTE may have the name of a view that it also reads.
    needed = read | every.intersection(re.findall(r"\w+", query.lower()))
    for name, definition in reversed(_definitions().items()):
        if name in needed:
            needed.update(re.findall(r"\bstored_\w+", definition))
    return needed
