"""Runs and their steps, kept in parts: a file in `runs` and the file of the same name in `steps`.

A part holds whole runs and each run is in one part, so a part can be scored by itself. The `runs` table
alone says which parts count; the log of `steps` follows it, for readers other than spangate.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from spangate.store.lookup import Keys
from spangate.store.store import Store
from spangate.store.table import File, new_file_name


def write(store: Store, runs: Iterable[pa.Table], steps: Iterable[pa.Table]) -> File:
    name = new_file_name()
    store["steps"].write(steps, name)
    return store["runs"].write(runs, name)


def decoded_bytes(store: Store, name: str) -> int:
    return store["runs"].decoded_bytes(name) + store["steps"].decoded_bytes(name)


def without(store: Store, name: str, run_ids: pa.Array) -> File:
    """A copy of a part, less some of its runs."""

    def kept(table: str) -> Iterator[pa.Table]:
        for rows in store[table].stream(name):
            yield rows.filter(pc.invert(pc.is_in(rows["run_id"], value_set=run_ids)))

    return write(store, kept("runs"), kept("steps"))


def commit(
    store: Store,
    add: Sequence[File],
    remove: Iterable[str],
    *,
    marks: Mapping[str, int] | None = None,
    rearranges: bool = False,
) -> None:
    """Call with the `derive` lock held."""
    store["steps"].sync()
    store["runs"].commit(add, remove, marks=marks, rearranges=rearranges)
    align_steps(store, rearranges)


def align_steps(store: Store, rearranges: bool = False) -> None:
    wanted, listed = store["runs"].snapshot().files.keys(), store["steps"].snapshot().files.keys()
    if wanted != listed:
        added = [store["steps"].describe(name) for name in wanted - listed]
        store["steps"].commit(added, listed - wanted, rearranges=rearranges)


def find(store: Store, column: str, keys: Keys) -> tuple[pa.Table, pa.Table]:
    """The runs that have any of `keys` in `column`, and their steps."""
    found = store.lookup("runs", column).by_file(keys)
    runs = pa.concat_tables([store["runs"].schema.empty_table(), *found.values()])
    return runs, store.lookup("steps", "run_id").rows(runs["run_id"], files=found)
