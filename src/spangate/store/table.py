"""One Delta table: immutable Parquet files, and a log of commits that says which of them count."""

import random
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import pyarrow as pa
from cachetools import LRUCache

from spangate.errors import UnavailableError
from spangate.store import commits, parquet, room
from spangate.store.commits import File, Head, Snapshot
from spangate.store.folder import Folder
from spangate.store.log_reader import LogReader
from spangate.store.recent import RecentFiles
from spangate.store.verifier import Verifier

# deltalake is imported where it is used, since most commands never need it.
if TYPE_CHECKING:
    from deltalake import DeltaTable

    from spangate.store.ages import Witness

__all__ = ["File", "Snapshot", "Table", "new_file_name"]

_CHECKPOINT_EVERY = 100
_COMMIT_ATTEMPTS = 40
_LONGEST_PAUSE_S = 0.5
_KEPT_FOOTERS = 200_000
_KEPT_HEADS = 128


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
        self.verifier = Verifier(folder, lambda name: name in self.snapshot().files)
        self.log_reader = LogReader(folder, self.verifier)
        self._guard = threading.RLock()
        self._fence = _Fence()
        self._removals: dict[int, tuple[float, list[str]]] = {}
        self._snapshot = Snapshot(-1, {})
        self._groups: LRUCache[str, list[parquet.Group]] = LRUCache(_KEPT_FOOTERS)
        self.recent = RecentFiles()
        # Of a table in a store. It says what a commit records of the other tables.
        self.witness: Witness | None = None
        # Commits that are known to be this table's, which spares reading them again.
        self._heads: deque[Head] = deque(maxlen=_KEPT_HEADS)

    def create(self) -> None:
        """Does nothing if the table exists."""
        with self._explaining("create"):
            if not self._exists():
                self._log.write_new(commits.name_of(0), commits.creating(self._schema_json()))
        self.sync()

    def add_columns(self) -> None:
        """Give the Delta schema the columns and nested fields that it lacks, for readers other than spangate."""
        from deltalake import PostCommitHookProperties, Schema

        with self._delta("read") as delta:
            stored = pa.schema(delta.schema().to_arrow())
        if set(parquet.leaves(self.schema)) - set(parquet.leaves(stored)):
            hooks = PostCommitHookProperties(create_checkpoint=False, cleanup_expired_logs=False)
            with self.folder.committing(), self._delta("commit to") as delta:
                delta.alter.add_columns(Schema.from_arrow(self.schema).fields, post_commithook_properties=hooks)
                self._log.sync(commits.name_of(delta.version()))

    def snapshot(self) -> Snapshot:
        with self._guard:
            if self._is_missing():
                return Snapshot(0, {})
            if self._snapshot.version < 0:
                self._snapshot = self._load()
            while (actions := self.log_reader.actions(self._snapshot.version + 1)) is not None:
                self._advance(actions)
            if self._log.modified(commits.name_of(self._snapshot.version)) is None:
                self._snapshot = self._load()
            return self._snapshot

    @property
    def last_seen(self) -> Head:
        """The latest commit that this process knows of. It reads nothing, and waits for no lock."""
        return self._snapshot.head

    def has(self, head: Head) -> bool:
        """Whether a version that the table has reached is that very commit. One that was cleaned up counts."""
        if head.id is None or head == self.last_seen or head in self._heads:
            return True
        actions = self.log_reader.actions(head.version)
        if actions is not None and commits.info_of(actions).get("txnId") not in (head.id, commits.ANY_ID):
            return False
        self._heads.append(head)
        return True

    def mark(self, name: str) -> int:
        """The number that a commit last recorded under `name`, or 0."""
        return self.marks(name)[name]

    def marks(self, *names: str) -> dict[str, int]:
        """As `mark`, all from one version."""
        recorded = self.snapshot().marks
        return {name: recorded.get(name, 0) for name in names}

    def added_since(self, version: int) -> Iterator[tuple[int, list[File]]]:
        """The files of new rows in each later commit, with the version that they bring a reader up to."""
        latest = self.snapshot()
        for later in range(version + 1, latest.version + 1):
            actions = self.log_reader.actions(later)
            added = commits.with_new_rows(actions or [])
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

    def log_up_to(self, version: int, also_from: int) -> dict[str, bytes]:
        """By name, the files of a log that ends at `version`: its last checkpoint, and the commits from there on.

        Earlier commits are included from `also_from`, where they are still there.
        """
        if self._is_missing():
            return {}
        names = self._log.names_after(commits.before_checkpoint(self._log.read("_last_checkpoint")))
        first, checkpoint = commits.last_checkpoint(names)
        if first > version:
            first, checkpoint = commits.last_checkpoint(
                n for n in self._log.names_after("") if n <= commits.name_of(version)
            )
        needed = [*map(commits.name_of, range(first, version + 1)), *filter(None, [checkpoint])]
        wanted = [*map(commits.name_of, range(also_from, first)), *needed]
        found = {name: data for name, data in zip(wanted, self._log.read_all(wanted), strict=True) if data is not None}
        if missing := [name for name in needed if name not in found]:
            raise FileNotFoundError(f"{self._log.location}/{missing[0]}")
        self.log_reader.verify_copy(found)
        if checkpoint:
            found["_last_checkpoint"] = commits.pointing_to(first, self._log.source(checkpoint))
        return found

    def trim_log(self) -> None:
        """Delete the old commits that a checkpoint covers. It lists the whole log, so no commit waits for it."""
        self._load()
        # The old commits are all that can stand in for a damaged checkpoint.
        if damaged := self.log_reader.damaged_checkpoints:
            for name in ("_last_checkpoint", *map(commits.checkpoint_name, damaged)):
                self._log.delete(name)
            self._checkpoint(max(damaged))
            return
        with self._delta("clean") as delta:
            delta.cleanup_metadata()

    def read(
        self,
        name: str,
        columns: Sequence[str] | None = None,
        groups: Sequence[int] | None = None,
        coded: Collection[str] = (),
    ) -> pa.Table:
        if not coded and (rows := self.recent.read(name, columns, groups)) is not None:
            return rows
        return self._read(name, columns, groups, coded)

    def stream(self, name: str, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """A row group at a time, always from the file."""
        with self.verifier.reading(name) as file:
            groups = parquet.groups(file)
        for group in range(len(groups)):
            yield self._read(name, columns, [group])

    def groups(self, name: str) -> list[parquet.Group]:
        """The rows and decoded bytes of each of a file's row groups."""
        with self._guard:
            found = self._groups.get(name)
        if found is None:
            with self.verifier.reading(name) as file:
                found = parquet.groups(file)
            with self._guard:
                self._groups[name] = found
        return found

    def group_sizes(self, name: str) -> list[int]:
        return [group.rows for group in self.groups(name)]

    def decoded_bytes(self, name: str) -> int:
        """About how much memory a file takes when it is read whole. Conversations take fifty times their file."""
        return sum(group.bytes for group in self.groups(name))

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
            groups = parquet.write(sink, name, self.schema, pieces)
        with self._guard:
            self._groups[name] = groups
        return self.describe(name)

    def describe(self, name: str) -> File:
        return File(name, sum(self.group_sizes(name)), self.folder.size(name))

    def append(self, *pieces: pa.Table) -> None:
        """Write and commit new rows as one file."""
        if any(rows.num_rows for rows in pieces):
            file = self.write(pieces)
            self.recent.keep(file.name, pieces, self.groups(file.name))
            with self.drafting([file]):
                self.commit([file])

    @contextmanager
    def drafting(self, files: Sequence[File]) -> Iterator[None]:
        """If the disk turns out full, delete those of `files` that were not committed. Each try would leave more."""
        try:
            yield
        except Exception as error:
            if room.is_full_disk(error):
                for name in {file.name for file in files} - self.snapshot().files.keys():
                    self.delete(name)
            raise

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
        forgets: Collection[str] = (),
    ) -> None:
        """Atomic, and on disk when it returns. `rearranges` says that the rows stay the same.

        It `forgets` what earlier commits saw of some tables.
        """
        remove = list(remove)

        def commit(before: Snapshot) -> bytes:
            saw = {table: head for table, head in before.saw.items() if table not in forgets}
            saw = self.witness.saw(self, saw) if self.witness else saw
            checkpointed = before if (before.version + 2) % _CHECKPOINT_EVERY == 0 else None
            return commits.changing(add, remove, marks or {}, not rearranges, saw, checkpointed)

        if self.witness:
            self.witness.look()
        if add:
            self.sync()
        version = self._write_commit(commit, remove)
        if self._fence.version is not None:
            self._fence.version = version
        if (version + 1) % _CHECKPOINT_EVERY == 0:
            # The commit stands without it, and a reader only has more of the log to read.
            with suppress(UnavailableError):
                self._checkpoint(version)

    def blank_overlooked_commits(self) -> None:
        """Replace the damaged commits with ones that change nothing. First a later commit must replace every file."""
        for version in sorted(self.log_reader.overlooked or ()):
            self._log.write(commits.name_of(version), commits.standing_in(None if version else self._schema_json()))

    def _schema_json(self) -> str:
        from deltalake import Schema

        return Schema.from_arrow(self.schema).to_json()

    def _read(
        self, name: str, columns: Sequence[str] | None, groups: Sequence[int] | None, coded: Collection[str] = ()
    ) -> pa.Table:
        with self.verifier.reading(name) as file:
            return parquet.read(file, self.schema, groups, columns, self._in_every_file, coded, self.folder.is_remote)

    def _checkpoint(self, version: int) -> None:
        with self._delta("checkpoint", version) as delta:
            delta.create_checkpoint()
            self._log.sync(commits.checkpoint_name(version), "_last_checkpoint")

    def _write_commit(self, commit: Callable[[Snapshot], bytes], remove: Sequence[str]) -> int:
        """One conditional write of the version after the one that was checked. Returns that version."""
        for attempt in range(_COMMIT_ATTEMPTS):
            with self.folder.committing(), self._guard, self._explaining("commit to"):
                before = self.snapshot()
                version, data = before.version + 1, commit(before)
                self._check_still_valid(version, remove)
                if self._log.write_new(commits.name_of(version), data):
                    if self._snapshot is before:
                        self._advance(commits.decode(data))
                    return version
            time.sleep(random.uniform(0, min(0.01 * 2**attempt, _LONGEST_PAUSE_S)))
        raise UnavailableError(f"cannot commit to {self.folder.location}: other writers keep coming first")

    def _advance(self, actions: commits.Actions) -> None:
        self._heads.append(self.last_seen)
        self._snapshot = commits.apply(self._snapshot, [actions])

    def _check_still_valid(self, version: int, remove: Sequence[str]) -> None:
        since = range(0) if self._fence.version is None else range(self._fence.version + 1, version)
        overtaken = not all(commits.only_rearranges(self.log_reader.actions(other)) for other in since)
        if overtaken or (remove and not self.snapshot().files.keys() >= set(remove)):
            raise UnavailableError(f"cannot commit to {self.folder.location}: another process changed it meanwhile")

    @contextmanager
    def _explaining(self, purpose: str, *errors: type[Exception]) -> Iterator[None]:
        explained: tuple[type[Exception], ...] = (OSError, *errors)
        try:
            yield
        except explained as error:
            cause = str(error).partition("\n   0: ")[0]  # Without Rust's backtrace.
            raise UnavailableError(f"cannot {purpose} {self.folder.location}: {cause}") from error

    @contextmanager
    def _delta(self, purpose: str, version: int | None = None) -> Iterator["DeltaTable"]:
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaError

        with self._explaining(purpose, DeltaError):
            yield DeltaTable(self.folder.location, version, storage_options=self.folder.delta_options)

    def _is_missing(self) -> bool:
        self.may_be_missing = self.may_be_missing and not self._exists()
        return self.may_be_missing

    def _exists(self) -> bool:
        return any(self._log.modified(name) is not None for name in (commits.name_of(0), "_last_checkpoint"))

    def _load(self) -> Snapshot:
        self._heads.clear()
        with self._explaining("read", ValueError, KeyError, TypeError, pa.ArrowException):
            return self.log_reader.load()

    def _removal(self, version: int) -> tuple[float, list[str]] | None:
        actions, made = self.log_reader.actions(version), self._log.modified(commits.name_of(version))
        return None if actions is None or made is None else (made, commits.removed(actions))
