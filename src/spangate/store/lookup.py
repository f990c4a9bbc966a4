"""Find a table's rows by key without scanning it.

Files never change, so the hashes of each file's keys are read once and kept: 16 bytes a key.
"""

import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import count, islice
from typing import NamedTuple, TypeAlias

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from spangate.core import threads
from spangate.store.table import Snapshot, Table

Keys: TypeAlias = pa.Array | pa.ChunkedArray | Sequence[str]
_MANY_PIECES = 16
_MOST_BYTES = np.iinfo(np.uint32).max
# What `Lookup.sizes` adds for each row, since working on a row takes memory however short it is.
ROW_BYTES = 2048


def keys_of(column: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """The keys in a column, and the row of each. A list has a key an item; a map has `name=value`."""
    values = column.combine_chunks()
    if pa.types.is_map(values.type):
        entries = values.cast(pa.list_(pa.struct([values.type.key_field, values.type.item_field])))
        keys = pc.binary_join_element_wise(*entries.flatten().flatten(), "=")
        return keys, pc.list_parent_indices(entries).to_numpy()
    if pa.types.is_list(values.type):
        return values.flatten(), pc.list_parent_indices(values).to_numpy()
    return values, np.arange(len(values))


def among(rows: pa.Table, column: str, wanted: Keys) -> np.ndarray:
    """For each row, whether it has any wanted key."""
    return _among(rows[column], distinct(wanted))


def _among(column: pa.ChunkedArray, wanted: pa.Array) -> np.ndarray:
    keys, owners = keys_of(column)
    found = pc.is_in(keys, value_set=wanted).to_numpy(zero_copy_only=False)
    keep = np.zeros(len(column), bool)
    keep[owners[found]] = True
    return keep


def having(rows: pa.Table, column: str, wanted: Keys) -> pa.Table:
    keep = among(rows, column, wanted)
    return rows if keep.all() else rows.filter(keep)


class _Tier(NamedTuple):
    """An entry for each key of each row group, sorted by hash."""

    hashes: np.ndarray
    places: np.ndarray
    sizes: np.ndarray


class Lookup:
    def __init__(self, table: Table, column: str) -> None:
        self._table = table
        self._column = column
        self._nothing = table.schema.empty_table()
        self._guard = threading.Lock()
        # The file and row group that each place stands for, and the places of each file.
        self._groups: dict[int, tuple[str, int]] = {}
        self._places: dict[str, list[int]] = {}
        self._numbers = count()
        # The last snapshot whose files were all indexed.
        self._indexed: Snapshot | None = None
        # Every tier is more than twice the size of the next.
        self._tiers: list[_Tier] = []

    def by_file(
        self, wanted: Keys, columns: Sequence[str] | None = None, files: Iterable[str] | None = None
    ) -> dict[str, pa.Table]:
        """The rows that have any wanted key, from `files` or else from the current snapshot."""
        wanted = distinct(wanted)
        if len(wanted) == 0:
            return {}
        found: defaultdict[str, list[pa.Table]] = defaultdict(list)
        for name, group in self.groups_with(wanted, files):
            rows = self._table.read(name, columns, [group])
            if (keep := _among(rows[self._column], wanted)).any():
                found[name].append(rows if keep.all() else rows.filter(keep))
        return {name: pa.concat_tables(pieces) for name, pieces in found.items()}

    def rows(self, wanted: Keys, columns: Sequence[str] | None = None, files: Iterable[str] | None = None) -> pa.Table:
        if found := self.by_file(wanted, columns, files):
            return pa.concat_tables(found.values())
        return self._nothing.select(columns or self._nothing.column_names)

    def groups_with(self, keys: pa.Array, files: Iterable[str] | None = None) -> list[tuple[str, int]]:
        """The file and number of each row group that may have any of the keys. It reads no rows."""
        with self._guard:
            _, places, _ = self._find(keys, files)
            return sorted(self._groups[place] for place in np.unique(places).tolist())

    def sizes(self, keys: pa.Array) -> np.ndarray:
        """For each key, about how many bytes of memory its rows take. It reads no rows."""
        with self._guard:
            owners, _, sizes = self._find(keys, None)
        return np.bincount(owners, sizes, len(keys)).astype(np.int64)

    def _find(self, keys: pa.Array, files: Iterable[str] | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each entry that matches, the position of its key in `keys`, its place and its size."""
        snapshot = self._table.snapshot()
        names = snapshot.files.keys() if files is None else set(files)
        if files is not None or snapshot is not self._indexed:
            for gone in self._places.keys() - snapshot.files.keys() - names:
                for place in self._places.pop(gone):
                    del self._groups[place]
            if new := list(names - self._places.keys()):
                self._add(new)
            self._indexed = snapshot if files is None else None
        probes, nothing = _hashes(keys), np.zeros(0, np.uint32)
        order = np.argsort(probes)
        probes, found = probes[order], [(order[:0], nothing, nothing)]
        for tier in self._tiers:
            first, last = np.searchsorted(tier.hashes, probes, "left"), np.searchsorted(tier.hashes, probes, "right")
            counts = last - first
            matches = np.repeat(last - np.cumsum(counts), counts) + np.arange(counts.sum())
            found.append((np.repeat(order, counts), tier.places[matches], tier.sizes[matches]))
        owners, places, sizes = map(np.concatenate, zip(*found, strict=True))
        met = np.unique(places).tolist()
        keep = np.isin(places, [place for place in met if place in self._groups and self._groups[place][0] in names])
        return owners[keep], places[keep], sizes[keep]

    def _entries(self, name: str) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each row group of a file, the sorted hashes of its keys and the size of each key's rows."""
        keys, owners = keys_of(self._table.read(name, [self._column])[self._column])
        if keys.null_count:
            keys, owners = keys.drop_null(), owners[keys.is_valid().to_numpy(zero_copy_only=False)]
        groups, found = self._table.groups(name), []
        pieces = np.split(_hashes(keys), np.searchsorted(owners, np.cumsum([group.rows for group in groups])))
        for group, piece in zip(groups, pieces, strict=False):
            unique, counts = np.unique(piece, return_counts=True)
            sizes = np.minimum(counts * (group.bytes // max(group.rows, 1) + ROW_BYTES), _MOST_BYTES)
            found.append((unique, sizes.astype(np.uint32)))
        return found

    def _add(self, names: list[str]) -> None:
        # All are read first, so that a failure leaves no file counted as indexed without its entries.
        read, merging = list(threads.mapped(self._entries, names)), []
        for name, groups in zip(names, read, strict=True):
            own = self._places[name] = list(islice(self._numbers, len(groups)))
            self._groups |= {place: (name, group) for group, place in enumerate(own)}
            for place, (hashes, sizes) in zip(own, groups, strict=True):
                merging.append(_Tier(hashes, np.full(len(hashes), place, np.uint32), sizes))
        entries = sum(len(tier.hashes) for tier in merging)
        if not entries:
            return
        while self._tiers and len(self._tiers[-1].hashes) <= 2 * entries:
            merging.append(self._tiers.pop())
            entries += len(merging[-1].hashes)
        merged = _Tier(*map(np.concatenate, zip(*merging, strict=True)))
        # A stable sort merges a few sorted pieces in one pass, and is the slower one for many.
        order = np.argsort(merged.hashes, kind="stable" if len(merging) < _MANY_PIECES else None)
        # The entries of files that have gone are dropped only in large merges, where looking for them pays.
        if entries > len(self._groups):
            order = order[np.isin(merged.places, list(self._groups))[order]]
        self._tiers.append(_Tier(*(column[order] for column in merged)))


def distinct(keys: Keys) -> pa.Array:
    array = keys if isinstance(keys, pa.Array | pa.ChunkedArray) else pa.array(keys, pa.string())
    return pc.unique(array).drop_null()


def _hashes(keys: pa.Array) -> np.ndarray:
    return pl.Series(keys).hash().to_numpy()
