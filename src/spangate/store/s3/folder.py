"""A prefix in a bucket, as a folder."""

import copy
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from typing import Self

import pyarrow as pa
import pyarrow.dataset as ds
from deltalake.fs import DeltaStorageHandler
from pyarrow.fs import PyFileSystem

from spangate.core import duck
from spangate.errors import SpangateError
from spangate.store.folder import ScanChecks
from spangate.store.s3 import scanning
from spangate.store.s3.bucket import Bucket
from spangate.store.s3.lease import Lease
from spangate.store.s3.reading import Tails
from spangate.store.s3.settings import S3Settings

# Only characters that the two clients, and other readers, spell the same way in a URL and in a key.
_URL = re.compile(r"s3://([A-Za-z0-9][\w.-]*)((?:/(?!\.\.?(?:/|$))[\w.=-]+)*)/?", re.ASCII)
_READS_AT_ONCE = 16


class _CheckedFiles(DeltaStorageHandler):
    checks: ScanChecks

    def open_input_file(self, path: str) -> pa.NativeFile:
        return self.checks.during_scan(path, partial(super().open_input_file, path))


class S3Folder:
    is_remote = True

    def __init__(self, url: str, settings: S3Settings) -> None:
        if not (parsed := _URL.fullmatch(url)):
            raise SpangateError(f"{url}: write s3://BUCKET/PREFIX, with only letters, digits and . _ - = in each part")
        self._bucket = Bucket(parsed[1], settings)
        self._prefix = parsed[2].removeprefix("/")
        self._tails = Tails(self._bucket)
        self._leases: dict[str, Lease] = {}
        self.delta_options: dict[str, str] = self._bucket.delta_options
        self.writable = not settings.read_only

    @property
    def location(self) -> str:
        return f"s3://{self._bucket.name}/{self._prefix}".removesuffix("/")

    def child(self, name: str) -> Self:
        child = copy.copy(self)
        child._prefix = self._key(name)
        return child

    def create(self) -> None:
        """An object store that ignores the conditions would let two commits overwrite each other unseen."""
        key = self._key(f".probe-{uuid.uuid4().hex}")
        self._bucket.put(key, b"first")
        ignored = self._bucket.swap(key, b"second", None) or self._bucket.swap(key, b"third", f'"{"0" * 32}"')
        self._bucket.delete(key)
        if ignored:
            raise SpangateError(
                f"{self._bucket.settings.endpoint} ignores If-None-Match or If-Match on PUT, which a store needs"
            )

    def names(self) -> list[str]:
        objects, prefixes = self._bucket.listing(self._prefix)
        return [*objects, *prefixes]

    def names_after(self, name: str) -> list[str]:
        return [key.removeprefix(self._key("")) for key in self._bucket.keys_after(self._prefix, self._key(name))]

    def files(self, suffix: str) -> dict[str, float]:
        objects, _ = self._bucket.listing(self._prefix)
        return {name: written for name, written in objects.items() if name.endswith(suffix)}

    def modified(self, name: str) -> float | None:
        try:
            return self._bucket.modified(self._key(name))
        except FileNotFoundError:
            return None

    def size(self, name: str) -> int:
        return self._tails.size(self._key(name))

    def read(self, name: str) -> bytes | None:
        try:
            return self._bucket.get(self._key(name))[0]
        except FileNotFoundError:
            return None

    def read_all(self, names: Sequence[str]) -> list[bytes | None]:
        with ThreadPoolExecutor(_READS_AT_ONCE) as threads:
            return list(threads.map(self.read, names))

    def write(self, name: str, data: bytes) -> None:
        self._bucket.put(self._key(name), data)

    def write_new(self, name: str, data: bytes) -> bool:
        """When a reply is lost, the client sends the write again and is refused because of its own."""
        return self._bucket.swap(self._key(name), data, None) is not None or self.read(name) == data

    def source(self, name: str) -> pa.NativeFile:
        return self._tails.open(self._key(name))

    def forget(self, name: str) -> None:
        self._tails.forget(self._key(name))

    @contextmanager
    def sink(self, name: str) -> Iterator[pa.NativeFile]:
        buffer = pa.BufferOutputStream()
        yield buffer
        data = buffer.getvalue().to_pybytes()
        self.write(name, data)
        self._tails.keep(self._key(name), data)

    def delete(self, name: str) -> None:
        self.forget(name)
        with suppress(FileNotFoundError):
            self._bucket.delete(self._key(name))

    def sync(self, *names: str) -> None:
        """An object is durable once its PUT is answered."""

    def lock(self, name: str) -> AbstractContextManager[None]:
        key = self._key(f".{name}.lock")
        return self._leases.setdefault(key, Lease(self._bucket, key)).held()

    def committing(self) -> AbstractContextManager[None]:
        if not self.writable:
            raise SpangateError(f"{self.location} cannot be written while s3.read_only is set")
        return nullcontext()

    def scan(
        self, db: duck.Connection, alias: str, sizes: Mapping[str, int], schema: pa.Schema, checks: ScanChecks
    ) -> str:
        """Through Arrow, so DuckDB needs no extension, and a user's SQL finds no key and no network there."""
        handler = _CheckedFiles(self.location, self.delta_options, dict(sizes))
        handler.checks = checks
        files = PyFileSystem(handler)
        parquet = ds.ParquetFileFormat()
        fragments = [parquet.make_fragment(name, files) for name in sorted(sizes)]
        db.register(alias, scanning.Dataset(fragments, schema, parquet, files))
        return alias

    def _key(self, name: str) -> str:
        return f"{self._prefix}/{name}".removeprefix("/")
