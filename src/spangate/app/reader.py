"""`spangate.open`: a store as a DuckDB connection and as Polars frames."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    import duckdb
    import polars as pl


class Reader:
    """The store's tables as they were when it was opened or last refreshed. Use it within an hour of that."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        from spangate.app import operations

        # A program may start before the server that fills its store, so a missing one is made.
        self._store = operations.open_store(path, writes=True)
        self._connection = operations.connect(self._store)

    @property
    def connection(self) -> duckdb.DuckDBPyConnection:
        """An in-memory DuckDB database with a view for each table."""
        return self._connection

    def sql(self, query: str, parameters: Sequence[object] | Mapping[str, object] | None = None) -> pl.DataFrame:
        """The result of a query, with `?` or `$name` standing for each parameter."""
        frame: pl.DataFrame = self._connection.sql(query, params=parameters).pl()
        return frame

    def table(self, name: str) -> pl.DataFrame:
        """A whole table, such as `runs`, `steps` or `findings`."""
        frame: pl.DataFrame = self._connection.table(name).pl()
        return frame

    def refresh(self) -> None:
        """Take in what has been stored since."""
        from spangate.app import operations

        operations.attach(self._connection, self._store)

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def open(path: str | os.PathLike[str] | None = None) -> Reader:
    """Open the store at `path`, else at $SPANGATE_STORE, else at ./spangate-data. A server may be running."""
    return Reader(path or os.environ.get("SPANGATE_STORE") or "spangate-data")
