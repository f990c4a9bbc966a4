"""Rows from a SQLite file."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from spangate.contract.checks import Sqlite, StateCheck
from spangate.verify.source import BYTE_LIMIT, ROW_LIMIT, Keys, Reader, Row, SourceError, UnreachableError, named

_READS = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
_REFUSED = "the query may only read; write one SELECT"


def _authorize(action: int, table: str | None, *_: str | None) -> int:
    """A read-only file still allows ATTACH and VACUUM INTO, which create others."""
    # SQLite asks for this while it sets up json_each; the read-only mode stops a real update.
    declares = action == sqlite3.SQLITE_UPDATE and table == "sqlite_master"
    return sqlite3.SQLITE_OK if action in _READS or declares else sqlite3.SQLITE_DENY


@contextmanager
def reader(source: Sqlite, check: StateCheck, folder: Path) -> Iterator[Reader]:
    path = (folder / source.path).resolve()
    try:
        db = sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, timeout=check.timeout, isolation_level=None)
    except sqlite3.Error as error:
        raise UnreachableError(f"{path}: {error}") from None

    def read(keys: Keys) -> list[Row]:
        deadline = time.monotonic() + check.timeout
        db.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
        try:
            with closing(db.execute(source.query, dict(keys))) as cursor:
                return named([column[0] for column in cursor.description or ()], cursor.fetchmany(ROW_LIMIT))
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", None)
            if code == sqlite3.SQLITE_BUSY:
                raise UnreachableError(f"{path} stayed locked for {check.timeout:g}s") from None
            if code == sqlite3.SQLITE_INTERRUPT:
                raise SourceError(f"the query took more than {check.timeout:g}s") from None
            raise SourceError(_REFUSED if code == sqlite3.SQLITE_AUTH else f"SQLite: {error}") from None

    with closing(db):
        db.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, BYTE_LIMIT)
        db.set_authorizer(_authorize)
        yield read
