"""The rows of one snapshot of a table, by number, read a few columns at a time."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pyarrow as pa

from spangate.core import threads
from spangate.store import parquet
from spangate.store.table import File, Table

_SLICE_ROWS = 100_000


class NumberedRows:
    """The rows of some files of a table, numbered from 0 in the order of the files."""

    def __init__(self, table: Table, files: Sequence[File]) -> None:
        self._table, self.files = table, files
        self._starts = np.cumsum([0, *(file.rows for file in files)])
        self.count = int(self._starts[-1])

    def slices(self, columns: Sequence[str], coded: Collection[str] = ()) -> Iterator[tuple[int, pa.Table]]:
        """All the rows, some files at a time, each piece with the number of its first row. Yields at least once.

        The columns of text in `coded` come as dictionaries.
        """
        empty = parquet.with_dictionaries(self._empty(columns).schema, coded).empty_table()
        start, held = 0, [empty]
        pieces = threads.mapped(lambda file: self._table.read(file.name, columns, coded=coded), self.files)
        for piece, end in zip(pieces, self._starts[1:].tolist(), strict=True):
            held.append(piece)
            if end - start >= _SLICE_ROWS and end < self.count:
                yield start, pa.concat_tables(held)
                start, held = end, [empty]
        yield start, pa.concat_tables(held)

    def by_file(self, numbers: np.ndarray) -> Iterator[tuple[File, int, slice]]:
        """Each file that has any of some ascending numbers, with its first row's number and its share of them."""
        bounds = np.searchsorted(numbers, self._starts).tolist()
        for file, start, first, last in zip(self.files, self._starts.tolist(), bounds, bounds[1:], strict=False):
            if first < last:
                yield file, start, slice(first, last)

    def take(self, numbers: np.ndarray, columns: Sequence[str]) -> pa.Table:
        """`numbers` ascend."""
        pieces = (self._table.read(f.name, columns).take(numbers[own] - at) for f, at, own in self.by_file(numbers))
        return pa.concat_tables([self._empty(columns), *pieces])

    def _empty(self, columns: Sequence[str]) -> pa.Table:
        return pa.schema(map(self._table.schema.field, columns)).empty_table()
