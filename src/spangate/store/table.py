"""One Delta table: immutable Parquet files, and a log of commits that says which of them count."""

import threading
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson
import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, Transaction
from deltalake.exceptions import DeltaError
from deltalake.transaction import AddAction, RemoveAction

from spangate.errors import UnavailableError
from spangate.store import disk, parquet


@dataclass(frozen=True)
class File:
    name: str
    rows: int
    size: int


@dataclass(frozen=True)
class Snapshot:
    version: int
    files: dict[str, File]


def new_file_name() -> str:
    """Unique, and sorted by age."""
    return f"{time.time_ns():x}-{uuid.uuid4().hex[:8]}.parquet"


class Table:
    def __init__(self, path: Path, schema: pa.Schema) -> None:
        self.path = path
        self.schema = schema
        self._log = path / "_delta_log"
        self._guard = threading.RLock()
        self._delta: DeltaTable | None = None
        self._snapshot = Snapshot(-1, {})

    def create(self) -> None:
        DeltaTable.create(self.path, self.schema, mode="ignore")
        disk.sync(self._commit_file(0), self._log, self.path)

    def snapshot(self) -> Snapshot:
        with self._guard:
            if self._snapshot.version < 0:
                self._snapshot = self._load()
            while (actions := self._actions(self._snapshot.version + 1)) is not None:
                self._snapshot = _apply(self._snapshot, actions)
            if not self._commit_file(self._snapshot.version).exists():
                self._snapshot = self._load()
            return self._snapshot

    def mark(self, name: str) -> int:
        """The number that a commit last recorded under `name`, or 0."""
        with self._guard:
            return self._current().transaction_version(name) or 0

    def added_since(self, version: int) -> Iterator[tuple[int, list[File]]]:
        """The files of new rows in each later commit, with the version that they bring a reader up to."""
        latest = self.snapshot()
        for later in range(version + 1, latest.version + 1):
            actions = self._actions(later)
            added = [_file(a["add"]) for a in actions or () if "add" in a and a["add"]["dataChange"]]
            if actions is None or any(file.name not in latest.files for file in added):
                # The log was cleaned up, or these rows were merged into other files, so any file may be new.
                yield from ((version, [file]) for file in latest.files.values())
                yield latest.version, []
                return
            yield later, added

    def removed_since(self, moment: float) -> set[str]:
        """The files that commits made after `moment`, in seconds since the epoch, took out."""
        removed: set[str] = set()
        for version in range(self.snapshot().version, 0, -1):
            actions = self._actions(version)
            if actions is None or self._commit_file(version).stat().st_mtime < moment:
                break
            removed |= {action["remove"]["path"] for action in actions if "remove" in action}
        return removed

    def read(self, name: str, columns: Sequence[str] | None = None, groups: Sequence[int] | None = None) -> pa.Table:
        return parquet.read(self.path / name, self.schema, groups, columns)

    def stream(self, name: str, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """A row group at a time."""
        for group in range(len(self.group_sizes(name))):
            yield self.read(name, columns, [group])

    def group_sizes(self, name: str) -> list[int]:
        return parquet.group_sizes(self.path / name)

    def on_disk(self) -> dict[str, float]:
        """Every data file, whether it counts or not, and when it was written."""
        return {path.name: path.stat().st_mtime for path in self.path.glob("*.parquet")}

    def delete(self, name: str) -> None:
        (self.path / name).unlink(missing_ok=True)

    def sync(self) -> None:
        """See that the files written so far can be found after a crash."""
        disk.sync(self.path)

    def write(self, pieces: Iterable[pa.Table], name: str | None = None) -> File:
        """Write a file, which counts for nothing until it is committed."""
        name = name or new_file_name()
        rows = parquet.write(self.path / name, self.schema, pieces)
        return File(name, rows, (self.path / name).stat().st_size)

    def describe(self, name: str) -> File:
        return File(name, sum(self.group_sizes(name)), (self.path / name).stat().st_size)

    def append(self, rows: pa.Table) -> None:
        if rows.num_rows:
            self.commit([self.write([rows])])

    def commit(
        self,
        add: Sequence[File],
        remove: Iterable[str] = (),
        *,
        marks: Mapping[str, int] | None = None,
        rearranges: bool = False,
    ) -> None:
        """Atomic, and on disk when it returns. `rearranges` says that the rows stay the same."""
        now_ms = time.time_ns() // 1_000_000
        actions: list[AddAction | RemoveAction] = [
            AddAction(f.name, f.size, {}, now_ms, not rearranges, f'{{"numRecords":{f.rows}}}') for f in add
        ]
        actions += [RemoveAction(name, not rearranges, now_ms) for name in remove]
        transactions = [Transaction(name, number) for name, number in (marks or {}).items()]
        self.sync()
        with disk.locked(self.path / "_lock"), self._guard:
            try:
                delta = self._current()
                version = delta.version() + 1
                delta.create_write_transaction(
                    actions,
                    "append",
                    self.schema,
                    commit_properties=CommitProperties(app_transactions=transactions),
                )
            except DeltaError as error:
                raise UnavailableError(f"cannot commit to {self.path}: {error}") from error
            # delta-rs does not sync a local commit or its checkpoint.
            checkpoint = self._log / f"{version:020}.checkpoint.parquet"
            written = [checkpoint, self._log / "_last_checkpoint"] if checkpoint.exists() else []
            disk.sync(self._commit_file(version), *written, self._log)

    def _current(self) -> DeltaTable:
        if self._delta is None:
            self._delta = DeltaTable(self.path)
        elif self._delta.version() != self.snapshot().version:
            self._delta.update_incremental()
        return self._delta

    def _load(self) -> Snapshot:
        self._delta = DeltaTable(self.path)
        listed = pa.table(self._delta.get_add_actions()).select(["path", "num_records", "size_bytes"])
        files = [File(*row.values()) for row in listed.to_pylist()]
        return Snapshot(self._delta.version(), {file.name: file for file in files})

    def _commit_file(self, version: int) -> Path:
        return self._log / f"{version:020}.json"

    def _actions(self, version: int) -> list[dict[str, Any]] | None:
        try:
            return [orjson.loads(line) for line in self._commit_file(version).read_bytes().splitlines()]
        except FileNotFoundError:
            return None


def _file(add: Mapping[str, Any]) -> File:
    return File(add["path"], orjson.loads(add["stats"])["numRecords"], add["size"])


def _apply(snapshot: Snapshot, actions: list[dict[str, Any]]) -> Snapshot:
    removed = {action["remove"]["path"] for action in actions if "remove" in action}
    files = {name: file for name, file in snapshot.files.items() if name not in removed}
    files |= {action["add"]["path"]: _file(action["add"]) for action in actions if "add" in action}
    return Snapshot(snapshot.version + 1, files)
