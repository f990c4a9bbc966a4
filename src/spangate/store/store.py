"""A store: a folder or an S3 prefix of Delta tables, a local write-ahead log and a marker of its format."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pyarrow as pa

from spangate.core.lazy import cached_property
from spangate.errors import SpangateError, UnavailableError
from spangate.ingest.redact.redactor import Redactor
from spangate.ingest.redact.settings import RedactionSettings
from spangate.store import ages, checksums, disk, format_1, log, losses, marker, parquet, room, secret
from spangate.store.damage import DamagedError
from spangate.store.folder import Folder
from spangate.store.local_folder import LocalFolder
from spangate.store.lookup import Lookup
from spangate.store.result_cache import ResultCache
from spangate.store.s3.settings import S3Settings
from spangate.store.schemas import TABLES
from spangate.store.table import Table

_WAIT_FOR_SERVER_S = 3.0
# The tables whose rows only the holder of each lock may change.
_GUARDED = {"derive": ("runs", "steps"), "canaries": ("canary_events",)}


class Store:
    """Opens the store at `location`, and with `create` makes it if there is none. `log_dir` moves its log out of it.

    A store of an earlier spangate is upgraded if it is writable, and otherwise read as if it had been.
    """

    def __init__(
        self,
        location: str | os.PathLike[str],
        redaction: RedactionSettings | None = None,
        s3: S3Settings | None = None,
        *,
        log_dir: Path | None = None,
        create: bool = True,
    ) -> None:
        self.redaction, self.s3, self.log_dir = redaction or RedactionSettings(), s3 or S3Settings(), log_dir
        self.folder = folder_at(os.fspath(location), self.s3)
        self.location = self.folder.location
        self.is_local = isinstance(self.folder, LocalFolder)
        self.tables = {
            name: Table(self.folder.child(name), schema, format_1.COLUMNS.get(name, ()))
            for name, schema in TABLES.items()
        }
        witness = ages.Witness(self.tables)
        for table in self.tables.values():
            table.witness = witness
        self.results = ResultCache(self.folder)
        self._lookups: dict[tuple[str, str], Lookup] = {}
        self._damaged_notes: dict[str, DamagedError] = {}
        self._known = marker.Marker.of(TABLES)
        if self.folder.modified(marker.NAME) is None:
            if not create:
                raise SpangateError(f"there is no store at {self.location}; `spangate ingest` or `serve` makes one")
            self._create()
        found = marker.read(self.folder, self._known)
        if found != self._known and self.writable:
            self._upgrade()
            found = self._known
        self.format_version = found.version
        for name in self.tables.keys() - found.columns.keys():
            self[name].may_be_missing = True

    def __getitem__(self, name: str) -> Table:
        return self.tables[name]

    @property
    def writable(self) -> bool:
        return self.folder.writable

    @property
    def path(self) -> Path:
        if not isinstance(self.folder, LocalFolder):
            raise SpangateError(f"{self.location} is not a local folder")
        return self.folder.path

    @property
    def log_folder(self) -> Path:
        return self.log_dir or self.path / "log"

    @cached_property
    def redactor(self) -> Redactor:
        """Everything from outside passes through this before it is written, to the log or to a table."""
        supplied = self.redaction.key
        return Redactor(self.redaction, secret.resolve(self.folder, (supplied and supplied.get_secret_value()) or None))

    def lookup(self, table: str, column: str) -> Lookup:
        key = table, column
        return self._lookups.get(key) or self._lookups.setdefault(key, Lookup(self[table], column))

    def check_format(self) -> None:
        """Raises if a later spangate has upgraded the store since it was opened."""
        marker.read(self.folder, self._known)

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        """On S3 a holder can lose the lock without knowing. Its commits to what the lock guards then fail."""
        with self.folder.lock(name), ExitStack() as fences:
            self.check_format()
            for table in _GUARDED.get(name, ()):
                fences.enter_context(self[table].fenced())
            yield

    def note(self, name: str) -> bytes | None:
        """A small file beside the tables, or None if there is none."""
        return self.folder.read(name)

    def write_note(self, name: str, data: bytes) -> None:
        self.folder.write(name, data)

    def sealed_note(self, name: str, fix: str) -> bytes | None:
        """A JSON object that `write_sealed_note` wrote, or an earlier spangate without a checksum."""
        try:
            data = None if (note := self.note(name)) is None else checksums.unseal_json(note)
        except checksums.ChecksumError as error:
            self._damaged_notes[name] = DamagedError(self.location, name, str(error), fix)
            raise DamagedError(self.location, name, str(error), fix) from None
        self._damaged_notes.pop(name, None)
        return data

    def write_sealed_note(self, name: str, data: bytes) -> None:
        self.write_note(name, checksums.seal_json(data))

    def known_damage(self) -> list[DamagedError]:
        """What this process has met, and not seen repaired. It reads nothing."""
        places = (self._damaged_notes, *(table.verifier.found for table in self.tables.values()))
        return [error for found in places for error in found.copy().values()]

    def append(self, rows: Mapping[str, Sequence[pa.Table]]) -> None:
        for name, pieces in rows.items():
            self[name].append(*(parquet.grouped(pieces, "trace_id") if name == "spans" else pieces))
        if self.is_local:
            room.keep_reserve(self.path, self.span_bytes)

    @property
    def span_bytes(self) -> int:
        """On disk, with the log records."""
        return sum(file.size for name in ("spans", "logs") for file in self[name].snapshot().files.values())

    def losses(self) -> list[losses.Loss]:
        return losses.standing(self.folder, self.log_files("*.damaged"))

    def log_files(self, pattern: str) -> list[Path]:
        """In the logs within reach. Other machines' receivers have their own."""
        folders = {self.log_dir, self.path / "log" if self.is_local else None}
        return sorted(path for folder in folders if folder for path in folder.glob(pattern))

    def absorb_log(self) -> None:
        """See that everything acknowledged so far into a log within reach is in the tables.

        Repeated rows count once, so it is safe to store a segment that its writer also stored.
        """
        losses.record(self.folder, self.log_files("*.damaged"))
        deadline = time.monotonic() + _WAIT_FOR_SERVER_S
        for path in self.log_files("*.log"):
            while not self._absorb(path, overdue=time.monotonic() > deadline):
                time.sleep(0.02)

    def _absorb(self, path: Path, overdue: bool) -> bool:
        try:
            file = path.open("rb")
        except FileNotFoundError:
            return True
        with file:
            abandoned = disk.try_lock(file)
            if not abandoned and not overdue:
                return False
            if path.exists():
                rows, damaged = log.read_segment(file)
                # An earlier spangate may have written it.
                self.append({name: [parquet.conform(r, self[name].schema) for r in rows[name]] for name in rows})
                if abandoned and damaged:
                    losses.set_aside(self.folder, path)
                elif abandoned:
                    path.unlink()
                elif damaged:
                    raise UnavailableError(f"{path} is damaged; try again once its server has committed it from memory")
        return True

    def _create(self) -> None:
        self.folder.create()
        ours = {*TABLES, marker.NAME, "log", "receivers", "lost+found"}
        if foreign := sorted(name for name in self.folder.names() if name not in ours and name[0] != "."):
            if self.note(marker.NAME) is not None:
                return
            raise SpangateError(
                f"{self.location} is not a spangate store, and holds other files ({foreign[0]}); "
                "name a store or an empty folder"
            )
        with self.folder.lock("create"):
            if self.note(marker.NAME) is not None:
                return
            if self.is_local:
                (self.path / "log").mkdir(exist_ok=True)
            for table in self.tables.values():
                table.create()
            self._known.write(self.folder)

    def _upgrade(self) -> None:
        """Add the tables and columns that the store lacks. No data file changes.

        The marker goes last, so an upgrade that was cut short is done again, and until it is done no file has a
        new column. Under `derive`, no process that knows fewer columns is in the middle of rewriting files.
        """
        with self.folder.lock("derive"):
            found = marker.read(self.folder, self._known)
            for name, table in self.tables.items():
                if name not in found.columns:
                    table.create()
                if found.columns.get(name) != self._known.columns[name]:
                    table.add_columns()
            if found != self._known:
                self._known.write(self.folder)


def folder_at(location: str, s3: S3Settings) -> Folder:
    if location.startswith("s3://"):
        # Late, so that a local store does not wait for the imports.
        from spangate.store.s3.folder import S3Folder

        return S3Folder(location, s3)
    if "://" in location or location.startswith("s3:/"):
        raise SpangateError(f"{location}: a store must be a local folder or s3://BUCKET/PREFIX")
    return LocalFolder(Path(location).expanduser().resolve())
