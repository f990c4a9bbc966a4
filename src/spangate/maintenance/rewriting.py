"""Change rows in files that cannot change, by committing copies. Call these with the `derive` lock held."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import pyarrow as pa

from spangate.store import compaction, lookup, room
from spangate.store.local_folder import LocalFolder
from spangate.store.store import Store
from spangate.store.table import File, Table


def holding(store: Store, table: str, column: str, keys: lookup.Keys) -> set[str]:
    """The files that have a row with any of the keys."""
    return set(store.lookup(table, column).by_file(keys, [column]))


def rewrite(
    table: Table,
    names: Iterable[str],
    change: Callable[[pa.Table], pa.Table],
    add: Sequence[File] = (),
    marks: Mapping[str, int] | None = None,
) -> int:
    """Pass some files' rows through `change`, in one commit. Returns how many rows it dropped.

    On a disk that has no room for all the copies, each file has its own commit, and is deleted after it.
    """
    files = [table.snapshot().files[name] for name in sorted(names)]
    is_local = isinstance(table.folder, LocalFolder)
    if add or not is_local or room.free_bytes(Path(table.folder.location)) > 2 * sum(file.size for file in files):
        return _rewrite(table, files, change, add, marks)
    dropped = 0
    for file in sorted(files, key=lambda file: file.size):
        dropped += _rewrite(table, [file], change, (), marks)
        table.delete(file.name)
    return dropped


def _rewrite(
    table: Table,
    files: Sequence[File],
    change: Callable[[pa.Table], pa.Table],
    add: Sequence[File],
    marks: Mapping[str, int] | None,
) -> int:
    before = {file.name: file for file in files}
    copies: list[File] = []
    with table.drafting(copies):
        copies.extend(table.write(map(change, table.stream(name))) for name in before)
        if before or add:
            # No copy holds a new row, so those who follow the table must not take it for one.
            table.commit([*add, *(copy for copy in copies if copy.rows)], before, marks=marks, rearranges=not add)
    for copy in copies:
        if not copy.rows:
            table.delete(copy.name)
    return sum(file.rows for file in before.values()) - sum(copy.rows for copy in copies)


def drop(store: Store, table: str, column: str, keys: lookup.Keys, add: Sequence[File] = ()) -> int:
    """Remove the rows that have any of the keys."""
    files = holding(store, table, column, keys)
    return rewrite(store[table], files, lambda rows: rows.filter(~lookup.among(rows, column, keys)), add)


def underived(store: Store, table: str) -> set[str]:
    """The files that the stored runs do not reflect yet."""
    files = set(store[table].snapshot().files)
    return files - {file.name for file in compaction.mergeable(store, table)}


def unsettled_traces(store: Store) -> pa.Array:
    """The traces whose stored runs are about to change."""
    files = [(store[table], name) for table in ("spans", "logs") for name in underived(store, table)]
    found = [lookup.distinct(table.read(name, ["trace_id"])["trace_id"]) for table, name in files]
    return lookup.distinct(pa.chunked_array(found, pa.string()))
