"""Merge small files into larger ones, and delete files that no reader can still be using."""

import copy
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial

import polars as pl
import pyarrow as pa

from spangate.store import parts, result_upkeep
from spangate.store.damage import DamagedError
from spangate.store.store import Store
from spangate.store.table import File, Table

# Files merge with others of about their size, so that a row is rewritten only a few times. For files under each size on
# disk, the fewest and the most that one merge takes. The largest are cheap to keep and dear to rewrite, so they wait.
_TIERS = ((64 << 10, 8, 64), (512 << 10, 8, 8), (4 << 20, 24, 24))
# A file with this many rows, or decoded bytes, is left as it is. Merging conversations costs as much as storing them.
_ENOUGH_ROWS, _ENOUGH_BYTES = 50_000, 16 << 20
# The most that one merge decodes. Conversations reach it in a file of 2 MB. A part is scored whole, so it gets less.
_MERGED_BYTES, _MERGED_PART_BYTES = 128 << 20, 64 << 20
KEEP_REMOVED_S = 3600

_SAME_ROW = {"spans": ["trace_id", "span_id"], "outcomes": ["outcome_id"]}


def compact(store: Store) -> None:
    """One round of merges. Readers keep the files of their snapshot.

    A damaged file stays as it is, and is an error once the others are merged.
    """
    planned = []
    with store.lock("derive"):
        parts.align_steps(store)
        for name in store.tables:
            with suppress(DamagedError):
                planned += [(name, group) for group in _plan(store, name)] if name != "steps" else []
    for name, group in planned:
        with suppress(DamagedError):
            _merge_if_listed(store, name, group)
    result_upkeep.merge(store)
    for error in store.known_damage():
        raise copy.copy(error)


def add_checksums(store: Store) -> None:
    """Rewrite the files that have none, as they now are."""
    for name, table in store.tables.items():
        for file in mergeable(store, name) if name != "steps" else ():
            own = (table, store["steps"]) if name == "runs" else (table,)
            if not all(each.verifier.verify(file.name) for each in own):
                _merge_if_listed(store, name, [file.name])


def vacuum(store: Store, keep_s: float = KEEP_REMOVED_S) -> None:
    """Delete files that left their table, or never reached it, more than `keep_s` ago."""
    for table in store.tables.values():
        # An hour of commits takes minutes to read from S3. The table remembers them, so do it before taking the lock.
        table.removed_since(time.time() - keep_s)
        table.trim_log()
    with store.lock("derive"):
        parts.align_steps(store)
        for table in store.tables.values():
            cutoff = time.time() - keep_s
            in_use = table.snapshot().files.keys() | table.removed_since(cutoff)
            for name, written in table.on_disk().items():
                if name not in in_use and written < cutoff:
                    table.delete(name)
    result_upkeep.sweep(store)


def mergeable(store: Store, name: str) -> list[File]:
    """The table's files, less those that runs have yet to be derived from."""
    files = dict(store[name].snapshot().files)
    if name in ("spans", "logs", "sampled"):
        for _, underived in store[name].added_since(store["runs"].mark(name)):
            for file in underived:
                files.pop(file.name, None)
    return list(files.values())


def _plan(store: Store, name: str) -> Iterator[list[str]]:
    damaged = {error.file for error in store.known_damage()}
    if name != "runs":
        sound = (file for file in mergeable(store, name) if file.name not in damaged)
        return _groups(sound, store[name].decoded_bytes, _MERGED_BYTES)
    steps = store["steps"].snapshot().files
    sized = [
        File(f.name, steps[f.name].rows, f.size + steps[f.name].size) for f in store["runs"].snapshot().files.values()
    ]
    return _groups(
        (file for file in sized if file.name not in damaged), partial(parts.decoded_bytes, store), _MERGED_PART_BYTES
    )


def _merge_if_listed(store: Store, name: str, group: list[str]) -> None:
    """The lock is taken for each merge, so that runs are built in between."""
    with store.lock("derive"):
        if store[name].snapshot().files.keys() >= set(group):
            _merge(store, name, group)


def _merge(store: Store, name: str, group: list[str]) -> None:
    table = store[name]
    if name == "runs":
        merged = parts.write(store, _stream(table, group), _stream(store["steps"], group))
        parts.commit(store, [merged], group, rearranges=True)
    else:
        merged = table.write(_first_copies(table, group, _SAME_ROW.get(name)))
        with table.drafting([merged]):
            table.commit([merged], group, rearranges=True)


def _groups(files: Iterable[File], decoded_bytes: Callable[[str], int], most_bytes: int) -> Iterator[list[str]]:
    small = sorted((file for file in files if file.rows < _ENOUGH_ROWS), key=lambda file: file.name)
    smallest = 0
    for under, fewest, most in _TIERS:
        names = [file.name for file in small if smallest <= file.size < under]
        smallest, group, size = under, list[str](), 0
        for name in names if len(names) >= _TIERS[0][1] else ():
            if (own := decoded_bytes(name)) > _ENOUGH_BYTES:
                continue
            if len(group) == most or size + own > most_bytes:
                yield group
                group, size = [], 0
            group, size = [*group, name], size + own
        if len(group) >= fewest:
            yield group


def _stream(table: Table, names: list[str]) -> Iterator[pa.Table]:
    for name in names:
        yield from table.stream(name)


def _first_copies(table: Table, names: list[str], key: list[str] | None) -> Iterator[pa.Table]:
    """The files' rows, keeping of each repeat the copy that the views count: the first received."""
    if key is None:
        yield from _stream(table, names)
        return
    keys = pl.DataFrame(pa.concat_tables(table.read(name, [*key, "received_at"]) for name in names))
    ordered = keys.with_row_index().sort("received_at", "index")
    keep = ordered.select("index", first=pl.struct(key).is_first_distinct()).sort("index")["first"].to_numpy()
    position = 0
    for rows in _stream(table, names):
        kept = keep[position : position + rows.num_rows]
        yield rows if kept.all() else rows.filter(kept)
        position += rows.num_rows
