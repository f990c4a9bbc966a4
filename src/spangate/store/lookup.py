"""Find a table's rows by key without scanning it.

Files never change, so the hashes of each file's keys are read once and kept: 12 bytes a key.
"""

import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import count, islice
from typing import TypeAlias

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from spangate.store.table import Table

Keys: TypeAlias = pa.Array | pa.ChunkedArray | Sequence[str]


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
    keys, owners = keys_of(rows[column])
    found = pc.is_in(keys, value_set=distinct(wanted)).to_numpy(zero_copy_only=False)
    keep = np.zeros(rows.num_rows, bool)
    keep[owners[found]] = True
    return keep


def having(rows: pa.Table, column: str, wanted: Keys) -> pa.Table:
    keep = among(rows, column, wanted)
    return rows if keep.all() else rows.filter(keep)


class Lookup:
    def __init__(self, table: Table, column: str) -> None:
        self._table = table
        self._column = column
        self._guard = threading.Lock()
        # The file and row group that each place stands for, and the places of each file.
        self._groups: dict[int, tuple[str, int]] = {}
        self._places: dict[str, list[int]] = {}
        self._numbers = count()
        # Sorted hashes with the place of each. Every tier is more than twice the size of the next.
        self._tiers: list[tuple[np.ndarray, np.ndarray]] = []

    def by_file(
        self, wanted: Keys, columns: Sequence[str] | None = None, files: Iterable[str] | None = None
    ) -> dict[str, pa.Table]:
        """The rows that have any wanted key, from `files` or else from the current snapshot."""
        wanted = distinct(wanted)
        if len(wanted) == 0:
            return {}
        found: defaultdict[str, list[pa.Table]] = defaultdict(list)
        for name, group in self._find(np.sort(_hashes(wanted)), files):
            rows = having(self._table.read(name, columns, [group]), self._column, wanted)
            if rows.num_rows:
                found[name].append(rows)
        return {name: pa.concat_tables(pieces) for name, pieces in found.items()}

    def rows(self, wanted: Keys, columns: Sequence[str] | None = None, files: Iterable[str] | None = None) -> pa.Table:
        empty = self._table.schema.empty_table().select(columns or self._table.schema.names)
        return pa.concat_tables([empty, *self.by_file(wanted, columns, files).values()])

    def _find(self, probes: np.ndarray, files: Iterable[str] | None) -> list[tuple[str, int]]:
        with self._guard:
            current = self._table.snapshot().files.keys()
            names = current if files is None else set(files)
            for gone in self._places.keys() - current - names:
                for place in self._places.pop(gone):
                    del self._groups[place]
            for name in names - self._places.keys():
                self._add(name)
            found: set[int] = set()
            for hashes, places in self._tiers:
                first, last = np.searchsorted(hashes, probes, "left"), np.searchsorted(hashes, probes, "right")
                counts = last - first
                matches = np.repeat(last - np.cumsum(counts), counts) + np.arange(counts.sum())
                found.update(np.unique(places[matches]).tolist())
            groups = [self._groups[place] for place in found if place in self._groups]
        return sorted(group for group in groups if group[0] in names)

    def _add(self, name: str) -> None:
        keys, owners = keys_of(self._table.read(name, [self._column])[self._column])
        ends = np.cumsum(self._table.group_sizes(name))
        own = self._places[name] = list(islice(self._numbers, len(ends)))
        self._groups |= {place: (name, group) for group, place in enumerate(own)}
        pairs = pl.DataFrame({"key": keys, "place": np.array(own, np.uint32)[np.searchsorted(ends, owners, "right")]})
        index = pairs.drop_nulls().with_columns(pl.col("key").hash()).unique().sort("key")
        hashes, places = index["key"].to_numpy(), index["place"].to_numpy()
        while self._tiers and len(self._tiers[-1][0]) <= 2 * len(hashes):
            hashes, places = map(np.concatenate, zip(self._tiers.pop(), (hashes, places), strict=True))
            order = np.argsort(hashes, kind="stable")
            order = order[np.isin(places, list(self._groups))[order]]
            hashes, places = hashes[order], places[order]
        self._tiers.append((hashes, places))


def distinct(keys: Keys) -> pa.Array:
    array = keys if isinstance(keys, pa.Array | pa.ChunkedArray) else pa.array(keys, pa.string())
    return pc.unique(array).drop_null()


def _hashes(keys: pa.Array) -> np.ndarray:
    return pl.Series(keys).hash().to_numpy()
