"""Merge small files into larger ones, and delete files that no reader can still be using."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator

import polars as pl
import pyarrow as pa

from spangate.store import parts
from spangate.store.store import Store
from spangate.store.table import File, Table

# Files merge with others of about their size, so that a row is rewritten only a few times.
_FAN_IN = 8
_SMALLEST = 64 << 10
_ENOUGH_BYTES, _ENOUGH_ROWS = 4 << 20, 50_000
KEEP_REMOVED_S = 3600

_SAME_ROW = {"spans": ["trace_id", "span_id"], "outcomes": ["outcome_id"]}


def compact(store: Store) -> None:
    """One round of merges. Readers keep the files of their snapshot."""
    with store.lock("derive"):
        for name, table in store.tables.items():
            if name == "runs":
                _compact_parts(store)
            elif name != "steps":
                for group in _groups(mergeable(store, name)):
                    merged = table.write(_first_copies(table, group, _SAME_ROW.get(name)))
                    table.commit([merged], group, rearranges=True)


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


def mergeable(store: Store, name: str) -> list[File]:
    """The table's files, less those that runs have yet to be derived from."""
    files = dict(store[name].snapshot().files)
    if name in ("spans", "logs", "sampled"):
        for _, underived in store[name].added_since(store["runs"].mark(name)):
            for file in underived:
                files.pop(file.name, None)
    return list(files.values())


def _compact_parts(store: Store) -> None:
    parts.align_steps(store)
    steps = store["steps"].snapshot().files
    sized = [
        File(f.name, steps[f.name].rows, f.size + steps[f.name].size) for f in store["runs"].snapshot().files.values()
    ]
    for group in _groups(sized):
        merged = parts.write(store, _stream(store["runs"], group), _stream(store["steps"], group))
        parts.commit(store, [merged], group, rearranges=True)


def _groups(files: Iterable[File]) -> Iterator[list[str]]:
    tiers: defaultdict[int, list[str]] = defaultdict(list)
    for file in sorted(files, key=lambda file: file.name):
        if file.size < _ENOUGH_BYTES and file.rows < _ENOUGH_ROWS:
            tiers[((file.size // _SMALLEST).bit_length() + 2) // 3].append(file.name)
    for tier, names in tiers.items():
        most = _FAN_IN if tier else _FAN_IN**2
        for start in range(0, len(names) - _FAN_IN + 1, most):
            yield names[start : start + most]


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
        yield rows.filter(keep[position : position + rows.num_rows])
        position += rows.num_rows
