"""Durable appends for a server: sync to the log now, commit to the tables in bulk."""

import threading
from collections.abc import Callable, Mapping

import pyarrow as pa

from spangate.core import clock
from spangate.errors import UnavailableError
from spangate.store import room
from spangate.store.log import Segment
from spangate.store.store import Store

MAX_UNCOMMITTED_BYTES = 128 << 20
# A segment becomes one file, and a file of over a quarter of this size is never rewritten by compaction.
_SEGMENT_BYTES = 64 << 20


class Writer:
    """One thread may append while another commits."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._guard = threading.Lock()
        self._open: Segment | None = None
        self._segments: list[Segment] = []
        # Everything acknowledged before this time is in the tables.
        self.committed_until = clock.now_us()
        # Called on the appending thread with the rows of each append, once they are synced. It must not block.
        self.on_append: Callable[[Mapping[str, pa.Table]], None] = lambda tables: None

    @property
    def uncommitted_bytes(self) -> int:
        return sum(segment.size for segment in list(self._segments))

    def uncommitted(self) -> list[tuple[str, pa.Table]]:
        """Acknowledged rows that their tables may not hold yet. Ask this before reading the tables."""
        with self._guard:
            return [(name, rows) for s in self._segments for name, pieces in s.rows.items() for rows in pieces]

    def append(self, tables: Mapping[str, pa.Table]) -> None:
        if self.uncommitted_bytes > MAX_UNCOMMITTED_BYTES:
            raise UnavailableError("the store is behind the incoming data")
        if self._store.is_local and room.is_lent(self._store.path):
            raise UnavailableError("the store's disk is full, and room is being made on it")
        with self._guard:
            try:
                if self._open is None or self._open.size >= _SEGMENT_BYTES:
                    self._open = Segment(self._store.log_folder)
                    self._segments.append(self._open)
                stored = self._open.append(tables)
            except OSError as error:
                if self._open is not None and not self._open.rows:
                    self._segments.remove(self._open)
                    self._open.remove()
                self._open = None
                raise UnavailableError(f"cannot write to the store: {error.strerror}") from error
        self.on_append(stored)

    def commit(self) -> None:
        """Move the log's rows into the tables. What fails stays in the log for the next call."""
        # These first, so that a long outage fills its segments and does not open a file every round.
        with self._guard:
            left_over = [segment for segment in self._segments if segment is not self._open]
        self._commit(left_over)
        with self._guard:
            self._open = None
            segments, until = list(self._segments), clock.now_us()
        self._commit(segments)
        self.committed_until = until

    def _commit(self, segments: list[Segment]) -> None:
        for segment in segments:
            for name in list(segment.rows):
                self._store.append({name: segment.rows[name]})
                with self._guard:
                    del segment.rows[name]
            with self._guard:
                self._segments.remove(segment)
            segment.remove()
