"""`spangate.open`: a store as a DuckDB connection and as Polars frames, or a running server as Polars frames."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Self

from spangate.errors import SpangateError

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


class _ServerReader(Reader):
    """Each query runs on the server, and sees all that it has acknowledged."""

    def __init__(self, url: str) -> None:
        from spangate.app.remote_backend import RemoteBackend

        self._backend = RemoteBackend(url)
        # A wrong address or token fails here, as a wrong path does.
        self._backend.sql("SELECT 1")

    @property
    def connection(self) -> duckdb.DuckDBPyConnection:
        raise SpangateError("a server has no DuckDB connection to share; use sql() or table(), or open its store")

    def sql(self, query: str, parameters: Sequence[object] | Mapping[str, object] | None = None) -> pl.DataFrame:
        import polars as pl

        return pl.DataFrame(self._backend.sql(query, parameters).read_all())

    def table(self, name: str) -> pl.DataFrame:
        from spangate.core import duck

        return self.sql(f"FROM {duck.identifier(name)}")

    def refresh(self) -> None:
        """There is no snapshot to renew."""

    def close(self) -> None:
        self._backend.remote.__exit__()


def open(path: str | os.PathLike[str] | None = None) -> Reader:
    """Open the store at `path`, else at $SPANGATE_STORE, else at ./spangate-data. A server may be running.

    `path` may also be a server's address, such as http://127.0.0.1:4318. Its token is taken from $SPANGATE_TOKEN.
    """
    if isinstance(path, str) and path.startswith(("http://", "https://")):
        return _ServerReader(path)
    return Reader(path or os.environ.get("SPANGATE_STORE") or "spangate-data")
