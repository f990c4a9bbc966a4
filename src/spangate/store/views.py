"""DuckDB views over one snapshot of the store. They hold no lock."""

from collections.abc import Mapping

import pyarrow as pa

from spangate.core import duck
from spangate.store.store import Store

_SCRIPTS = ("outcomes.sql", "views.sql")


def attach(db: duck.Connection, store: Store) -> None:
    """Define, or redefine, the public tables as the store is now."""
    store.check_format()
    # Findings are committed before their scores, so listing scores first never shows a score without them.
    files = {"scores": store["scores"].snapshot().files}
    files |= {name: table.snapshot().files for name, table in store.tables.items() if name != "scores"}
    listed = files["steps"]
    files["steps"] = {name: listed.get(name) or store["steps"].describe(name) for name in files["runs"]}
    for name, table in store.tables.items():
        if files[name]:
            sizes = {file.name: file.size for file in files[name].values()}
            source = table.folder.scan(db, f"files_of_{name}", sizes, table.schema)
            db.execute(f"CREATE OR REPLACE VIEW stored_{name} AS FROM {source}")
        else:
            create_empty(db, f"stored_{name}", table.schema)
    for script in _SCRIPTS:
        db.execute(duck.load(__package__, script))


def over(store: Store, rows: Mapping[str, pa.Table]) -> duck.Connection:
    """A session in which the public tables hold only these stored rows."""
    db = duck.scratch()
    for name, table in store.tables.items():
        db.register(f"stored_{name}", rows.get(name, table.schema.empty_table()))
    for script in _SCRIPTS:
        db.execute(duck.load(__package__, script).replace("OR REPLACE VIEW", "TEMP VIEW"))
    return db


def define_pseudonym(db: duck.Connection, store: Store) -> None:
    """A Python function and not a macro, whose definition would show the key."""
    db.create_function("pseudonym", lambda value: store.redactor.pseudonym(value), ["VARCHAR"], "VARCHAR")


def define_outcomes(db: duck.Connection) -> None:
    """Define the views of outcomes.sql for this session alone, over its stored outcomes and runs."""
    db.execute(duck.load(__package__, "outcomes.sql").replace("OR REPLACE VIEW", "TEMP VIEW"))


def create_empty(db: duck.Connection, name: str, schema: pa.Schema) -> None:
    columns = (f"NULL::{type_} AS {duck.identifier(column)}" for column, type_ in duck.column_types(schema).items())
    db.execute(f"CREATE OR REPLACE VIEW {name} AS SELECT {', '.join(columns)} WHERE false")
