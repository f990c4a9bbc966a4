"""A folder on a local disk."""

import glob
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Self

import pyarrow as pa

from spangate.core import duck, threads
from spangate.store import disk
from spangate.store.folder import ScanChecks


class LocalFolder:
    delta_options = None
    is_remote = False

    def __init__(self, path: Path) -> None:
        self.path = path
        self.location = str(path)

    @property
    def writable(self) -> bool:
        return os.access(self.path, os.W_OK)

    def child(self, name: str) -> Self:
        return type(self)(self.path / name)

    def create(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        disk.sync(self.path.parent)

    def names(self) -> list[str]:
        return [path.name for path in self.path.iterdir()]

    def names_after(self, name: str) -> list[str]:
        return [other for other in os.listdir(self.path) if other > name] if self.path.is_dir() else []  # noqa: PTH208

    def files(self, suffix: str) -> dict[str, float]:
        found = {path.name: self.modified(path.name) for path in self.path.glob(f"*{suffix}")}
        return {name: written for name, written in found.items() if written is not None}

    def modified(self, name: str) -> float | None:
        try:
            return (self.path / name).stat().st_mtime
        except (FileNotFoundError, NotADirectoryError):
            return None

    def size(self, name: str) -> int:
        return (self.path / name).stat().st_size

    def read(self, name: str) -> bytes | None:
        try:
            return (self.path / name).read_bytes()
        except FileNotFoundError:
            return None

    def read_all(self, names: Sequence[str]) -> list[bytes | None]:
        return list(map(self.read, names))

    def write(self, name: str, data: bytes) -> None:
        disk.write_atomically(self.path / name, data)

    def write_new(self, name: str, data: bytes) -> bool:
        return disk.write_new(self.path / name, data)

    def source(self, name: str) -> Path:
        return self.path / name

    def forget(self, name: str) -> None:
        """Nothing is cached."""

    @contextmanager
    def sink(self, name: str) -> Iterator[Path]:
        try:
            yield self.path / name
            disk.sync(self.path / name)
        except BaseException:
            self.delete(name)
            raise

    def delete(self, name: str) -> None:
        (self.path / name).unlink(missing_ok=True)

    def sync(self, *names: str) -> None:
        disk.sync(*(path for name in names if (path := self.path / name).exists()), self.path)

    def lock(self, name: str) -> AbstractContextManager[None]:
        return disk.locked(self.path / f".{name}.lock")

    def committing(self) -> AbstractContextManager[None]:
        return disk.locked(self.path / "_lock")

    def scan(
        self, db: duck.Connection, alias: str, sizes: Mapping[str, int], schema: pa.Schema, checks: ScanChecks
    ) -> str:
        list(threads.mapped(checks.before_scan, list(sizes)))
        paths = (duck.literal(glob.escape(str(self.path / name))) for name in sorted(sizes))
        return f"read_parquet([{', '.join(paths)}], hive_partitioning = false, schema = {_columns(schema)})"


def _columns(schema: pa.Schema) -> str:
    """DuckDB matches these to each file's columns by name. `union_by_name` would open every file for every query."""
    columns = (
        f"{duck.literal(name)}: {{name: {duck.literal(name)}, type: {duck.literal(type_)}, default_value: NULL}}"
        for name, type_ in duck.column_types(schema).items()
    )
    return f"MAP {{{', '.join(columns)}}}"
