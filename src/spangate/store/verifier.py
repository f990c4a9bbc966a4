"""Open a table's files so that damage is an error that names the file, and remember what was found."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import pyarrow as pa
from cachetools import TTLCache

from spangate.store import checksums, damage
from spangate.store.damage import DamagedError
from spangate.store.folder import Folder, Handle
from spangate.store.parquet import WrongColumnsError

# DuckDB reads local files by itself. One that was found sound is taken to stay so for this long, unless it is written.
_TRUSTED_S, _MOST_TRUSTED = 600, 200_000


class Verifier:
    def __init__(self, folder: Folder, is_listed: Callable[[str], bool]) -> None:
        """A file that is gone is damage only if it `is_listed`, since replaced and erased files are deleted."""
        self._folder, self._is_listed = folder, is_listed
        self._fix = damage.REBUILD if folder.location.rpartition("/")[2] in damage.DERIVED else damage.RESTORE
        self._guard = threading.Lock()
        self._trusted: TTLCache[tuple[str, float | None], bool] = TTLCache(_MOST_TRUSTED, _TRUSTED_S)
        # What this process has met and not seen repaired, by the file's path within the table.
        self.found: dict[str, DamagedError] = {}
        # The files that `verify` found to have no checksums.
        self.unsealed: set[str] = set()

    @contextmanager
    def reading(self, name: str) -> Iterator[pa.NativeFile]:
        with self._naming(name):
            yield checksums.checked(self._folder.source(name), name)

    def verify(self, name: str, data: bytes | None = None) -> bool:
        """Check all of a file, or the `data` that was read from it. Returns whether it has checksums."""
        with self._naming(name):
            is_sealed = checksums.verify(self._folder.source(name) if data is None else pa.BufferReader(data), name)
        if not is_sealed:
            self.unsealed.add(name)
        return is_sealed

    def before_scan(self, name: str) -> None:
        key = name, self._folder.modified(name)
        with self._guard:
            if key in self._trusted:
                return
        self.verify(name)
        with self._guard:
            self._trusted[key] = True

    def during_scan(self, name: str, source: Callable[[], Handle]) -> pa.NativeFile:
        with self._naming(name):
            return checksums.checked(source(), name, naming=lambda: self._naming(name))

    def damaged(self, file: str, problem: str) -> DamagedError:
        self.found[file] = DamagedError(self._folder.location, file, problem, self._fix)
        return DamagedError(self._folder.location, file, problem, self._fix)

    @contextmanager
    def _naming(self, name: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            if not self._is_listed(name):
                raise
            raise self.damaged(name, "it is missing") from None
        except (checksums.ChecksumError, WrongColumnsError, pa.ArrowInvalid, OSError) as error:
            # Arrow's complaints about a file's bytes have no number, unlike those of the system.
            if isinstance(error, OSError) and error.errno:
                raise
            self._folder.forget(name)
            raise self.damaged(name, damage.cause_of(error)) from None
