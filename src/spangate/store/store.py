"""A store: a folder of Delta tables, a write-ahead log and a format version."""

import json
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from spangate.errors import SpangateError
from spangate.redact.redactor import Redactor
from spangate.redact.settings import RedactionSettings
from spangate.store import disk, log, secret
from spangate.store.lookup import Lookup
from spangate.store.schemas import FORMAT_VERSION, TABLES
from spangate.store.table import Table

_MARKER = "spangate.json"
_WAIT_FOR_SERVER_S = 3.0


class Store:
    """Opens the store at `location`, and creates it if there is none."""

    def __init__(self, location: str | os.PathLike[str], redaction: RedactionSettings | None = None) -> None:
        if "://" in str(location):
            raise SpangateError(f"{location}: a store must be a local folder")
        self.path = Path(location).expanduser().resolve()
        self._redaction = redaction or RedactionSettings()
        self.log_folder = self.path / "log"
        self.tables = {name: Table(self.path / name, schema) for name, schema in TABLES.items()}
        self._lookups: dict[tuple[str, str], Lookup] = {}
        if not (self.path / _MARKER).exists():
            self._create()
        self._check_format()

    def __getitem__(self, name: str) -> Table:
        return self.tables[name]

    @property
    def writable(self) -> bool:
        return os.access(self.path, os.W_OK)

    @cached_property
    def redactor(self) -> Redactor:
        """Everything from outside passes through this before it is written, to the log or to a table."""
        supplied = self._redaction.key
        return Redactor(self._redaction, secret.resolve(self.path, (supplied and supplied.get_secret_value()) or None))

    def lookup(self, table: str, column: str) -> Lookup:
        return self._lookups.setdefault((table, column), Lookup(self[table], column))

    def lock(self, name: str) -> AbstractContextManager[None]:
        return disk.locked(self.path / f".{name}.lock")

    def note(self, name: str) -> bytes | None:
        """A small file beside the tables, or None if there is none."""
        try:
            return (self.path / name).read_bytes()
        except FileNotFoundError:
            return None

    def write_note(self, name: str, data: bytes) -> None:
        disk.write_atomically(self.path / name, data)

    def append(self, rows: Mapping[str, Sequence[pa.Table]]) -> None:
        for name, pieces in rows.items():
            self[name].commit([self[name].write(pieces)])

    def absorb_log(self) -> None:
        """See that everything acknowledged so far is in the tables.

        Repeated rows count once, so it is safe to store a segment that its writer also stored.
        """
        deadline = time.monotonic() + _WAIT_FOR_SERVER_S
        for path in sorted(self.log_folder.glob("*.log")):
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
                self.append(rows)
                if abandoned and damaged:
                    log.set_aside(path)
                elif abandoned:
                    path.unlink()
        return True

    def _create(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        ours = {*TABLES, _MARKER, self.log_folder.name, "lost+found"}
        if foreign := sorted(p.name for p in self.path.iterdir() if p.name not in ours and p.name[0] != "."):
            if (self.path / _MARKER).exists():
                return
            raise SpangateError(
                f"{self.path} is not a spangate store, and holds other files ({foreign[0]}); "
                "name a store or an empty folder"
            )
        with self.lock("create"):
            if (self.path / _MARKER).exists():
                return
            self.log_folder.mkdir(exist_ok=True)
            for table in self.tables.values():
                table.create()
            disk.write_atomically(self.path / _MARKER, json.dumps({"format": FORMAT_VERSION}).encode())
            disk.sync(self.path.parent)

    def _check_format(self) -> None:
        marker = self.path / _MARKER
        try:
            version = json.loads(marker.read_bytes())["format"]
        except (ValueError, KeyError, TypeError):
            raise SpangateError(f"{marker} is damaged: it should name the store's format") from None
        if version != FORMAT_VERSION:
            raise SpangateError(
                f"{self.path} has store format {version}, and this spangate reads format {FORMAT_VERSION}; "
                "upgrade spangate"
            )
