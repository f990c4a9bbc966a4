"""One Delta table: immutable Parquet files, and a log of commits that says which of them count."""

import random
import threading
import time
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import orjson
import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, PostCommitHookProperties, Schema, Transaction
from deltalake.exceptions import CommitFailedError, DeltaError
from deltalake.transaction import AddAction, RemoveAction

from spangate.errors import UnavailableError
from spangate.store import parquet
from spangate.store.folder import Folder

_CHECKPOINT_EVERY = 100
_SHORT_LOG = 20
# A reader that is further behind than this has to read every file again.
_CONFIGURATION = {"delta.logRetentionDuration": "interval 7 days"}
_HOOKS = PostCommitHookProperties(cleanup_expired_logs=False)
_COMMIT_ATTEMPTS = 40
_LONGEST_PAUSE_S = 0.5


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


class _Fence(threading.local):
    version: int | None = None


class Table:
    def __init__(self, folder: Folder, schema: pa.Schema, in_every_file: Collection[str] = ()) -> None:
        self.folder = folder
        self.schema = schema
        self._in_every_file = in_every_file
        # In a read-only store that is older than the table. It reads as empty until a writer creates it.
        self.may_be_missing = False
        self._log = folder.child("_delta_log")
        self._guard = threading.RLock()
        self._fence = _Fence()
        self._removals: dict[int, tuple[float, list[str]]] = {}
        self._delta: DeltaTable | None = None
        self._snapshot = Snapshot(-1, {})

    def create(self) -> None:
        with self._using_delta("create"):
            DeltaTable.create(
                self.folder.location,
                self.schema,
                mode="ignore",
                configuration=_CONFIGURATION,
                storage_options=self.folder.delta_options,
            )
        self._log.sync(_commit_file(0))
        self.sync()

    def add_columns(self) -> None:
        """Give the Delta schema the columns and nested fields that it lacks, for readers other than spangate."""
        fields = Schema.from_arrow(self.schema).fields

        def alter(delta: DeltaTable) -> None:
            delta.alter.add_columns(fields, commit_properties=_once(), post_commithook_properties=_HOOKS)

        with self._guard, self._using_delta("read"):
            stored = pa.schema(self._current().schema().to_arrow())
        if set(parquet.leaves(self.schema)) - set(parquet.leaves(stored)):
            self._commit(alter)

    def snapshot(self) -> Snapshot:
        with self._guard:
            if self._is_missing():
                return Snapshot(0, {})
            if self._snapshot.version < 0:
                self._snapshot = self._replay_short_log() or self._load()
            while (actions := self._actions(self._snapshot.version + 1)) is not None:
                self._snapshot = _apply(self._snapshot, actions)
            if self._log.modified(_commit_file(self._snapshot.version)) is None:
                self._snapshot = self._load()
            return self._snapshot

    def mark(self, name: str) -> int:
        """The number that a commit last recorded under `name`, or 0."""
        with self._guard, self._using_delta("read"):
            return 0 if self._is_missing() else self._current().transaction_version(name) or 0

    def added_since(self, version: int) -> Iterator[tuple[int, list[File]]]:
        """The files of new rows in each later commit, with the version that they bring a reader up to."""
        latest = self.snapshot()
        for later in range(version + 1, latest.version + 1):
            actions = self._actions(later)
            added = [_file(a["add"]) for a in actions or () if "add" in a and a["add"]["dataChange"]]
            merged = (file.name for file in added if file.name not in latest.files)
            if actions is None or any(self.folder.modified(name) is None for name in merged):
                # The log was cleaned up, or these rows are now only in other files, so any file may be new.
                yield from ((version, [file]) for file in latest.files.values())
                yield latest.version, []
                return
            yield later, added

    def removed_since(self, moment: float) -> set[str]:
        """The files that commits made after `moment`, in seconds since the epoch, took out."""
        recent = {}
        for version in range(self.snapshot().version, 0, -1):
            found = self._removals.get(version) or self._removal(version)
            if found is None or found[0] < moment:
                break
            recent[version] = found
        self._removals = recent
        return {name for _, names in recent.values() for name in names}

    def trim_log(self) -> None:
        """Delete the old commits that a checkpoint covers. It lists the whole log, so no commit waits for it."""
        with self._using_delta("clean"):
            self._open().cleanup_metadata()

    def read(self, name: str, columns: Sequence[str] | None = None, groups: Sequence[int] | None = None) -> pa.Table:
        return parquet.read(self.folder.source(name), self.schema, groups, columns, self._in_every_file)

    def stream(self, name: str, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """A row group at a time."""
        for group in range(len(self.group_sizes(name))):
            yield self.read(name, columns, [group])

    def group_sizes(self, name: str) -> list[int]:
        return parquet.group_sizes(self.folder.source(name))

    def on_disk(self) -> dict[str, float]:
        """Every data file, whether it counts or not, and when it was written."""
        return self.folder.files(".parquet")

    def delete(self, name: str) -> None:
        self.folder.delete(name)

    def sync(self) -> None:
        """See that the files written so far can be found after a crash."""
        self.folder.sync()

    def write(self, pieces: Iterable[pa.Table], name: str | None = None) -> File:
        """Write a file, which counts for nothing until it is committed."""
        name = name or new_file_name()
        with self.folder.sink(name) as sink:
            rows = parquet.write(sink, self.schema, pieces)
        return File(name, rows, self.folder.size(name))

    def describe(self, name: str) -> File:
        return File(name, sum(self.group_sizes(name)), self.folder.size(name))

    def append(self, rows: pa.Table) -> None:
        if rows.num_rows:
            self.commit([self.write([rows])])

    @contextmanager
    def fenced(self) -> Iterator[None]:
        """Meanwhile, this thread's commits fail if another writer has changed the table's rows or marks."""
        self._fence.version = self.snapshot().version
        try:
            yield
        finally:
            self._fence.version = None

    def commit(
        self,
        add: Sequence[File],
        remove: Iterable[str] = (),
        *,
        marks: Mapping[str, int] | None = None,
        rearranges: bool = False,
    ) -> None:
        """Atomic, and on disk when it returns. `rearranges` says that the rows stay the same."""
        remove = list(remove)
        now_ms = time.time_ns() // 1_000_000
        actions: list[AddAction | RemoveAction] = [
            AddAction(f.name, f.size, {}, now_ms, not rearranges, f'{{"numRecords":{f.rows}}}') for f in add
        ]
        actions += [RemoveAction(name, not rearranges, now_ms) for name in remove]
        properties = _once([Transaction(name, number) for name, number in (marks or {}).items()])

        def write(delta: DeltaTable) -> None:
            delta.create_write_transaction(
                actions, "append", self.schema, commit_properties=properties, post_commithook_properties=_HOOKS
            )

        self.sync()
        self._commit(write, add, remove)

    def _commit(
        self, write: Callable[[DeltaTable], None], add: Sequence[File] = (), remove: Sequence[str] = ()
    ) -> None:
        for attempt in range(_COMMIT_ATTEMPTS):
            with self.folder.committing(), self._guard, self._using_delta("commit to"):
                delta = self._current()
                version = delta.version() + 1
                self._check_still_valid(version, remove)
                if self._write_commit(delta, write) or self._landed(version, add):
                    # delta-rs does not sync a local commit or its checkpoint.
                    checkpoint = [f"{version:020}.checkpoint.parquet", "_last_checkpoint"]
                    self._log.sync(_commit_file(version), *(checkpoint if _has_checkpoint(version) else ()))
                    if self._fence.version is not None:
                        self._fence.version = version
                    return
            time.sleep(random.uniform(0, min(0.01 * 2**attempt, _LONGEST_PAUSE_S)))
        raise UnavailableError(f"cannot commit to {self.folder.location}: other writers keep coming first")

    def _check_still_valid(self, version: int, remove: Sequence[str]) -> None:
        since = range(0) if self._fence.version is None else range(self._fence.version + 1, version)
        overtaken = not all(_only_rearranges(self._actions(other)) for other in since)
        if overtaken or (remove and not self.snapshot().files.keys() >= set(remove)):
            raise UnavailableError(f"cannot commit to {self.folder.location}: another process changed it meanwhile")

    def _write_commit(self, delta: DeltaTable, write: Callable[[DeltaTable], None]) -> bool:
        try:
            write(delta)
        except CommitFailedError:
            if self.snapshot().version == delta.version():
                raise
            return False
        return True

    def _landed(self, version: int, add: Sequence[File]) -> bool:
        """When a reply is lost, the client sends the write again and is refused because of its own."""
        theirs = {action["add"]["path"] for action in self._actions(version) or () if "add" in action}
        return bool(add) and theirs == {file.name for file in add}

    @contextmanager
    def _using_delta(self, purpose: str) -> Iterator[None]:
        try:
            yield
        except (DeltaError, OSError) as error:
            self._delta = None
            cause = str(error).partition("\n   0: ")[0]  # Without Rust's backtrace.
            raise UnavailableError(f"cannot {purpose} {self.folder.location}: {cause}") from error

    def _is_missing(self) -> bool:
        if self.may_be_missing:
            self.may_be_missing = all(self._log.modified(n) is None for n in (_commit_file(0), "_last_checkpoint"))
        return self.may_be_missing

    def _current(self) -> DeltaTable:
        if self._delta is None:
            self._delta = self._open()
        elif self._delta.version() != self.snapshot().version:
            self._delta.update_incremental()
        return self._delta

    def _open(self) -> DeltaTable:
        return DeltaTable(self.folder.location, storage_options=self.folder.delta_options)

    def _replay_short_log(self) -> Snapshot | None:
        """Most tables have few commits, and delta-rs takes milliseconds to open each. It diagnoses a damaged log."""
        if self._log.modified("_last_checkpoint") is not None:
            return None
        commits = sorted(self._log.files(".json"))
        if not 0 < len(commits) <= _SHORT_LOG or commits != [_commit_file(n) for n in range(len(commits))]:
            return None
        snapshot = Snapshot(-1, {})
        with suppress(ValueError, KeyError, TypeError):
            for version in range(len(commits)):
                actions = self._actions(version)
                if actions is None or not all(isinstance(action, dict) for action in actions):
                    return None
                snapshot = _apply(snapshot, actions)
            return snapshot
        return None

    def _load(self) -> Snapshot:
        with self._using_delta("read"):
            self._delta = self._open()
            listed = pa.table(self._delta.get_add_actions()).select(["path", "num_records", "size_bytes"])
        files = [File(*row.values()) for row in listed.to_pylist()]
        return Snapshot(self._delta.version(), {file.name: file for file in files})

    def _removal(self, version: int) -> tuple[float, list[str]] | None:
        actions, made = self._actions(version), self._log.modified(_commit_file(version))
        if actions is None or made is None:
            return None
        return made, [action["remove"]["path"] for action in actions if "remove" in action]

    def _actions(self, version: int) -> list[dict[str, Any]] | None:
        commit = self._log.read(_commit_file(version))
        return None if commit is None else [orjson.loads(line) for line in commit.splitlines()]


def _once(transactions: list[Transaction] | None = None) -> CommitProperties:
    # delta-rs would retry past any commit that it finds no conflict with, and two that add the same run have
    # none. Without retries, a commit is one conditional write of the version after the one that was checked.
    return CommitProperties(app_transactions=transactions, max_commit_retries=0)


def _commit_file(version: int) -> str:
    return f"{version:020}.json"


def _has_checkpoint(version: int) -> bool:
    return (version + 1) % _CHECKPOINT_EVERY == 0


def _only_rearranges(actions: list[dict[str, Any]] | None) -> bool:
    if actions is None or any("txn" in action for action in actions):
        return False
    return not any(action[kind]["dataChange"] for action in actions for kind in ("add", "remove") if kind in action)


def _file(add: Mapping[str, Any]) -> File:
    return File(add["path"], orjson.loads(add["stats"])["numRecords"], add["size"])


def _apply(snapshot: Snapshot, actions: list[dict[str, Any]]) -> Snapshot:
    removed = {action["remove"]["path"] for action in actions if "remove" in action}
    files = {name: file for name, file in snapshot.files.items() if name not in removed}
    files |= {action["add"]["path"]: _file(action["add"]) for action in actions if "add" in action}
    return Snapshot(snapshot.version + 1, files)
