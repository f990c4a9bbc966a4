"""Derive every run again, beside the old ones, and change over in one commit."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, cast

from spangate.core import clock
from spangate.errors import SpangateError
from spangate.maintenance import inspection
from spangate.store import ages, log_reader, parts, result_upkeep
from spangate.store.damage import DERIVED, DamagedError
from spangate.store.lookup import Lookup
from spangate.store.store import Store
from spangate.store.table import File, Snapshot, Table
from spangate.trajectory import builder
from spangate.trajectory.arrivals import SOURCES

_logger = logging.getLogger(__name__)
_DRAFTED, _SCORINGS = ("runs", "steps"), ("scores", "findings")


class _DraftTable:
    """Writes real files, and keeps its commits to itself. It starts empty."""

    def __init__(self, table: Table) -> None:
        self._table = table
        # Runs take their revision from the version, and those who follow the real table compare it with theirs.
        self._snapshot = Snapshot(table.snapshot().version, {})

    def __getattr__(self, name: str) -> Any:
        return getattr(self._table, name)

    def snapshot(self) -> Snapshot:
        return self._snapshot

    def mark(self, name: str) -> int:
        return self._snapshot.marks.get(name, 0)

    def marks(self, *names: str) -> dict[str, int]:
        return {name: self.mark(name) for name in names}

    def commit(
        self, add: Sequence[File], remove: Iterable[str] = (), *, marks: Mapping[str, int] | None = None, **_: bool
    ) -> None:
        gone = set(remove)
        files = {name: file for name, file in self._snapshot.files.items() if name not in gone}
        files |= {file.name: file for file in add}
        self._snapshot = Snapshot(self._snapshot.version, files, self._snapshot.marks | dict(marks or {}))


class _Draft:
    """A store as the builder would find it with no runs derived yet."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.drafts = {name: _DraftTable(store[name]) for name in _DRAFTED}
        self._lookups: dict[tuple[str, str], Lookup] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)

    def __getitem__(self, name: str) -> Table:
        return cast(Table, self.drafts.get(name) or self._store[name])

    def lookup(self, table: str, column: str) -> Lookup:
        return self._lookups.setdefault((table, column), Lookup(self[table], column))

    def lock(self, _name: str) -> AbstractContextManager[None]:
        """`rebuild` holds it."""
        return nullcontext()


def rebuild(store: Store, accepts_loss: bool = False) -> dict[str, Any]:
    """It refuses a store in which a table has lost commits, since `runs` may be all that knows of a violation."""
    store.absorb_log()
    for name in DERIVED:
        with suppress(DamagedError):
            store[name].log_reader.verify()
            store[name].log_reader.load()
    with _deriving(store, DERIVED) as own:
        behind = ages.behind(own.tables)
        lost = ages.irreplaceable(behind)
        ages.refuse(own.location, () if accepts_loss else lost)
        files = _drop_damaged_files(own) if accepts_loss else []
        tables = list(dict.fromkeys([*(each.table for each in lost), *(file.partition("/")[0] for file in files)]))
        before = _steps_by_run(own) if tables else {}
        _replace_runs(own)
        after = _steps_by_run(own) if tables else {}
        if dropped := bool(behind or files) or _has_damaged_scorings(own):
            _drop_scorings(own)
        ages.accept(own.tables, behind)
        rows = {name: sum(file.rows for file in own[name].snapshot().files.values()) for name in _DRAFTED}
    lost_runs = sorted(run for run, steps in before.items() if after.get(run, -1) < steps)
    return rows | {"dropped_scorings": dropped, "lost_tables": tables, "lost_files": files, "lost_runs": lost_runs}


def drop_scorings(store: Store) -> None:
    with _deriving(store, _SCORINGS) as own:
        _drop_scorings(own)
        # A server's scorers start again when this changes.
        own["runs"].commit([], marks={"withdrawn": clock.now_us()})


def ensure_one_age(store: Store) -> None:
    """Derive again the tables that are older than the rest, and raise if any other is."""
    if not (behind := ages.behind(store.tables)):
        return
    ages.refuse(store.location, ages.irreplaceable(behind))
    if not store.writable:
        ages.refuse(store.location, behind, "run spangate store rebuild where the store can be written")
    with store.lock("derive"):
        # Another process may have done it meanwhile.
        behind = ages.behind(store.tables)
        ages.refuse(store.location, ages.irreplaceable(behind))
        for each in behind:
            _logger.warning("in %s, %s; nothing is lost, and it is being derived again", store.location, each)
        if any(each.table in _DRAFTED for each in behind):
            _replace_runs(store)
        if behind:
            _drop_scorings(store)
        ages.accept(store.tables, behind)


@contextmanager
def _deriving(store: Store, replaced: Iterable[str]) -> Iterator[Store]:
    """The store under its `derive` lock, for replacing all files of some tables even if their commits are damaged.

    Those commits are blanked last, so that until then every other reader gets an error and not a part of the table.
    """
    damaged = [name for name in replaced if any(log_reader.FOLDER in f for f in store[name].verifier.found.copy())]
    if damaged:
        store = Store(store.location, store.redaction, store.s3, log_dir=store.log_dir, create=False)
    for name in damaged:
        store[name].log_reader.overlooked = set()
    with store.lock("derive"):
        yield store
        for name in damaged:
            store[name].blank_overlooked_commits()


def _drop_damaged_files(store: Store) -> list[str]:
    """Returns their paths. Canary events stay, since a later one means nothing without those before it."""
    dropped = []
    for name, table in store.tables.items():
        files = () if name in (*DERIVED, "canary_events") else table.snapshot().files.values()
        # A file that only cannot be read now, as for lack of permission, is not among those `found`.
        if damaged := [f.name for f in files if inspection.damage(table, f) and f.name in table.verifier.found]:
            table.commit([], damaged)
            for file in damaged:
                # Else a reader that follows the commits would still open it.
                table.delete(file)
                _logger.warning("%s/%s is damaged, and its rows no longer count", table.folder.location, file)
                dropped.append(f"{name}/{file}")
    return dropped


def _replace_runs(store: Store) -> None:
    draft = _Draft(store)
    try:
        builder.catch_up(cast(Store, draft))
    except (DamagedError, *inspection.UNREADABLE) as error:
        raise SpangateError(f"the runs stay as they were: {error}; see spangate store check") from error
    built = draft["runs"].snapshot()
    marks = dict.fromkeys([builder.ROOTS, *SOURCES], 0) | built.marks | {"withdrawn": clock.now_us()}
    parts.commit(store, list(built.files.values()), store["runs"].snapshot().files, marks=marks)
    result_upkeep.clear(store)


def _steps_by_run(store: Store) -> dict[str, int]:
    found: dict[str, int] = {}
    for name in store["runs"].snapshot().files:
        with suppress(SpangateError, *inspection.UNREADABLE):
            found.update(zip(*store["runs"].read(name, ["run_id", "steps"]).to_pydict().values(), strict=True))
    return found


def _has_damaged_scorings(store: Store) -> bool:
    tables = [store[name] for name in _SCORINGS]
    found = any(inspection.damage(table, file) for table in tables for file in table.snapshot().files.values())
    return found or any(table.log_reader.overlooked for table in tables)


def _drop_scorings(store: Store) -> None:
    """All or none, since a score without its findings would look clean, and an older one current.

    The marks go too, so that a server scores every run again.
    """
    for name in _SCORINGS:
        if (listed := store[name].snapshot()).files:
            store[name].commit([], listed.files, marks=dict.fromkeys(listed.marks, 0))
