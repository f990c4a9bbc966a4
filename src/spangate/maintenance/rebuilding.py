"""Derive every run again, beside the old ones, and change over in one commit."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, cast

from spangate.core import clock
from spangate.errors import SpangateError
from spangate.maintenance import inspection
from spangate.store import parts, result_upkeep
from spangate.store.lookup import Lookup
from spangate.store.store import Store
from spangate.store.table import File, Snapshot, Table
from spangate.trajectory import builder

_DRAFTED = ("runs", "steps")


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


def rebuild(store: Store) -> dict[str, Any]:
    store.absorb_log()
    with store.lock("derive"):
        draft = _Draft(store)
        try:
            builder.catch_up(cast(Store, draft))
        except inspection.UNREADABLE as error:
            raise SpangateError(f"the runs stay as they were: {error}; see spangate store check") from error
        runs, steps = (draft[name].snapshot().files.values() for name in _DRAFTED)
        marks = draft["runs"].snapshot().marks | {"withdrawn": clock.now_us()}
        parts.commit(store, list(runs), store["runs"].snapshot().files, marks=marks)
        result_upkeep.clear(store)
        dropped = _drop_damaged_scorings(store)
    return {"runs": sum(f.rows for f in runs), "steps": sum(f.rows for f in steps), "dropped_scorings": dropped}


def _drop_damaged_scorings(store: Store) -> bool:
    """All or none, since a score without its findings would look clean, and an older one current."""
    listed = {name: store[name].snapshot().files for name in ("scores", "findings")}
    if not any(inspection.damage(store[name], file) for name, files in listed.items() for file in files.values()):
        return False
    for name, files in listed.items():
        if files:
            store[name].commit([], files)
    return True
