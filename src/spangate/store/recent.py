"""The rows of the files that this process last appended to a table, so that it need not read them back."""

import threading
from collections.abc import Iterable, Sequence
from itertools import accumulate

import pyarrow as pa

from spangate.store.parquet import Group


class RecentFiles:
    """Keeps nothing until it is given a `capacity`, in bytes. The oldest files make room for new ones."""

    def __init__(self) -> None:
        self.capacity = 0
        self._guard = threading.Lock()
        # Each file's row groups, and its size.
        self._files: dict[str, tuple[list[pa.Table], int]] = {}

    def keep(self, name: str, pieces: Sequence[pa.Table], groups: Sequence[Group]) -> None:
        if not self.capacity:
            return
        rows, ends = pa.concat_tables(pieces), accumulate(group.rows for group in groups)
        slices = [rows.slice(end - group.rows, group.rows) for group, end in zip(groups, ends, strict=True)]
        with self._guard:
            self._files[name] = slices, sum(group.bytes for group in groups)
            while sum(size for _, size in self._files.values()) > self.capacity:
                del self._files[next(iter(self._files))]

    def read(self, name: str, columns: Sequence[str] | None, groups: Sequence[int] | None) -> pa.Table | None:
        if (found := self._files.get(name)) is None:
            return None
        rows = pa.concat_tables(found[0] if groups is None else [found[0][group] for group in groups])
        return rows if columns is None else rows.select(list(dict.fromkeys(columns)))

    def forget(self, names: Iterable[str]) -> None:
        with self._guard:
            for name in names:
                self._files.pop(name, None)
