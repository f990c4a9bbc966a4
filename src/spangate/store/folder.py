"""Where a store's files are: all that the tables and notes ask of a disk or an object store."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol, Self, TypeAlias

import pyarrow as pa

from spangate.core import duck

# What pyarrow can read Parquet from, or write it to.
Handle: TypeAlias = Path | pa.NativeFile


class ScanChecks(Protocol):
    """A scan puts each file through one of these."""

    def before_scan(self, name: str) -> None:
        """Reads all of the file."""

    def during_scan(self, name: str, source: Callable[[], Handle]) -> pa.NativeFile:
        """Checks only what is read from the file that it returns."""


class Folder(Protocol):
    """A file that is missing raises FileNotFoundError, unless the method can return None."""

    @property
    def location(self) -> str: ...

    @property
    def delta_options(self) -> dict[str, str] | None: ...

    @property
    def writable(self) -> bool: ...

    @property
    def is_remote(self) -> bool: ...

    def child(self, name: str) -> Self: ...

    def create(self) -> None:
        """Make the folder if it is missing, or say why it cannot hold a store."""

    def names(self) -> list[str]:
        """Of its files and folders."""

    def names_after(self, name: str) -> list[str]:
        """Of the files that sort after `name`, in a folder that may be missing."""

    def files(self, suffix: str) -> dict[str, float]:
        """The files whose names end so, and when each was written."""

    def modified(self, name: str) -> float | None: ...

    def size(self, name: str) -> int: ...

    def read(self, name: str) -> bytes | None: ...

    def read_all(self, names: Sequence[str]) -> list[bytes | None]: ...

    def write(self, name: str, data: bytes) -> None:
        """Replace a small file, atomically and durably."""

    def write_new(self, name: str, data: bytes) -> bool:
        """As `write`, unless the file exists. Returns whether it now holds `data`, which must be unique."""

    def source(self, name: str) -> Handle:
        """For reading a file that never changes."""

    def forget(self, name: str) -> None:
        """Drop what is cached of a file, so that a restored copy is seen."""

    def sink(self, name: str) -> AbstractContextManager[Handle]:
        """For writing a file that never changes. An error leaves no file."""

    def delete(self, name: str) -> None: ...

    def sync(self, *names: str) -> None:
        """Make durable those of these files that exist, and then the folder's list of files."""

    def lock(self, name: str) -> AbstractContextManager[None]:
        """Others wait their turn. On an object store it can be lost without notice; see `Table.fenced`."""

    def committing(self) -> AbstractContextManager[None]:
        """Held around a commit, where that is cheaper than racing for it."""

    def scan(
        self, db: duck.Connection, alias: str, sizes: Mapping[str, int], schema: pa.Schema, checks: ScanChecks
    ) -> str:
        """SQL that reads these Parquet files, with NULL for what one lacks. It may register them under `alias`."""
