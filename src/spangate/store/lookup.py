"""Find a table's rows by key without scanning it.

Files never change, so the hashes of each file's keys are read once and kept: 10 bytes a key.
"""

import threading
from collections.abc import Iterable, Sequence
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


def having(rows: pa.Table, column: str, wanted: Keys) -> pa.Table:
    keys, owners = keys_of(rows[column])
    found = pc.is_in(keys, value_set=distinct(wanted)).to_numpy(zero_copy_only=False)
    keep = np.zeros(rows.num_rows, bool)
    keep[owners[found]] = True
    return rows if keep.all() else rows.filter(keep)


class Lookup:
    def __init__(self, table: Table, column: str) -> None:
        self._table = table
        self._column = column
        self._guard = threading.Lock()
        self._index: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    def by_file(
        self, wanted: Keys, columns: Sequence[str] | None = None, files: Iterable[str] | None = None
    ) -> dict[str, pa.Table]:
        """The rows that have any wanted key, from `files` or else from the current snapshot."""
        wanted = distinct(wanted)
        if len(wanted) == 0:
            return {}
        probes = np.sort(_hashes(wanted))
        current = self._table.snapshot().files
        found = {}
        for name in sorted(current if files is None else files):
            pieces = [
                having(self._table.read(name, columns, [group]), self._column, wanted)
                for group in self._groups(name, probes)
            ]
            if any(piece.num_rows for piece in pieces):
                found[name] = pa.concat_tables(pieces)
        with self._guard:
            for gone in self._index.keys() - current.keys():
                del self._index[gone]
        return found

    def rows(self, wanted: Keys, columns: Sequence[str] | None = None, files: Iterable[str] | None = None) -> pa.Table:
        empty = self._table.schema.empty_table().select(columns or self._table.schema.names)
        return pa.concat_tables([empty, *self.by_file(wanted, columns, files).values()])

    def _groups(self, name: str, probes: np.ndarray) -> list[int]:
        with self._guard:
            if name not in self._index:
                self._index[name] = self._build(name)
            hashes, groups = self._index[name]
        first, last = np.searchsorted(hashes, probes, "left"), np.searchsorted(hashes, probes, "right")
        counts = last - first
        matches = np.repeat(last - np.cumsum(counts), counts) + np.arange(counts.sum())
        found: list[int] = np.unique(groups[matches]).tolist()
        return found

    def _build(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        keys, owners = keys_of(self._table.read(name, [self._column])[self._column])
        ends = np.cumsum(self._table.group_sizes(name))
        pairs = pl.DataFrame({"key": keys, "group": np.searchsorted(ends, owners, "right").astype(np.uint16)})
        index = pairs.drop_nulls().with_columns(pl.col("key").hash()).unique().sort("key")
        return index["key"].to_numpy(), index["group"].to_numpy()


def distinct(keys: Keys) -> pa.Array:
    array = keys if isinstance(keys, pa.Array | pa.ChunkedArray) else pa.array(keys, pa.string())
    return pc.unique(array).drop_null()


def _hashes(keys: pa.Array) -> np.ndarray:
    return pl.Series(keys).hash().to_numpy()
