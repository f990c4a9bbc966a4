"""Parquet files on a Python file system, as a dataset that DuckDB can query.

Arrow's own scanner reads ahead on threads that call back into Python. If one meets an error while the scan starts, it
waits for the GIL with a lock held, and the process hangs. If one outlives a LIMIT, the process can crash as it exits.
So each row group is read to its end here, on a thread that Python owns.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.dataset as ds

from spangate.core import threads

_FOOTERS_AT_ONCE = 16
_ROW_GROUPS_AT_ONCE = 4


class Dataset(ds.FileSystemDataset):  # type: ignore[misc]
    def scanner(self, columns: list[str] | None = None, filter: ds.Expression | None = None) -> "_Scanner":
        return _Scanner(self, columns, filter)


@dataclass(frozen=True)
class _Scanner:
    dataset: Dataset
    columns: list[str] | None
    filter: ds.Expression | None

    def to_reader(self) -> pa.RecordBatchReader:
        schema = self.dataset.schema
        chosen = schema if self.columns is None else pa.schema(map(schema.field, self.columns))
        return pa.RecordBatchReader.from_batches(chosen, self._batches())

    def _batches(self) -> Iterator[pa.RecordBatch]:
        files = list(self.dataset.get_fragments())
        groups = [group for found in threads.mapped(self._row_groups, files, _FOOTERS_AT_ONCE) for group in found]
        for rows in threads.mapped(self._read, groups, _ROW_GROUPS_AT_ONCE):
            yield from rows.to_batches()

    def _row_groups(self, file: ds.ParquetFileFragment) -> list[ds.ParquetFileFragment]:
        """Those whose statistics do not rule out a match."""
        return list(file.split_by_row_group(self.filter, self.dataset.schema))

    def _read(self, group: ds.ParquetFileFragment) -> pa.Table:
        return group.to_table(self.dataset.schema, self.columns, self.filter, use_threads=False)
