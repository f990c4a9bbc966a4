"""The rows of one table that a sink has yet to send. The table is the queue, so an outage takes no memory or disk."""

import hashlib
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from spangate.core.clock import SECOND
from spangate.store.table import Table

# When only their times can tell which rows are new, the sink goes back this far, and may send some again.
_SLOWEST_SCORING_US = 600 * SECOND


class Backlog:
    """It follows the table's commits, and keeps each as the range of its rows' times.

    A range still finds its rows after their files are merged. One position in time would not do: a slow scoring is
    committed after a later one.
    """

    def __init__(self, table: Table, time_column: str, saved: dict[str, Any] | None, backfill: bool) -> None:
        self._table, self._time_column = table, time_column
        self._times: dict[str, tuple[int, int]] = {}
        snapshot = table.snapshot()
        if saved is None:
            latest = max((self._times_in(name)[1] for name in snapshot.files), default=0)
            saved = {"version": snapshot.version, "latest": latest, "done": 0, "digest": ""}
            saved |= {"rows": sum(file.rows for file in snapshot.files.values()), "pruned_until": 0}
            saved |= {"start": 0, "owed": [[0, latest]]} if backfill else {"start": latest + 1, "owed": []}
        # In a copy of a store, the saved state can be newer than the table.
        self._version: int = min(saved["version"], snapshot.version)
        # Rows from before `start` were never sent. `latest` is the time of the newest row that was seen.
        self._start: int = saved["start"]
        self._latest: int = saved["latest"]
        self._owed: list[tuple[int, int]] = [(first, last) for first, last in saved["owed"]]
        # The rows that the table should have, and what `latest` was when it last turned out to have fewer.
        self._rows: int = saved["rows"]
        self._pruned_until: int = saved["pruned_until"]
        # Of the first range: its runs, how many of them are sent, and a digest of those.
        self._run_ids: pa.Array | None = None
        self._done: int = saved["done"]
        self._digest: str = saved["digest"]

    @property
    def state(self) -> dict[str, Any]:
        position = {"owed": list(self._owed), "done": self._done, "digest": self._digest}
        pruning = {"rows": self._rows, "pruned_until": self._pruned_until}
        return {"version": self._version, "start": self._start, "latest": self._latest} | position | pruning

    @property
    def owed_since(self) -> int | None:
        """The time of the oldest row that waits. Of a backfill, that of its newest."""
        return min((first or last for first, last in self._owed if last), default=None)

    @property
    def after_gaps(self) -> range:
        """The times, from the first range on, of the rows that were there when others were deleted."""
        return range(self._owed[0][0], self._pruned_until + 1)

    def collect(self) -> None:
        """Take in the table's new commits."""
        seen, offered = self._version, list[int]()
        for version, files in self._table.added_since(seen):
            times = [time for file in files if file.rows for time in self._times_in(file.name)]
            if version == seen:
                # The new rows were merged with old ones before they were seen, so every file is offered.
                offered += times
            elif times:
                self._owe(min(times), max(times))
            elif offered:
                self._owe(max(self._start, self._latest - _SLOWEST_SCORING_US), max(offered))
                self._pruned_until = self._latest
            self._version, self._rows = max(self._version, version), self._rows + sum(file.rows for file in files)
        snapshot = self._table.snapshot()
        if snapshot.version == self._version:
            rows = sum(file.rows for file in snapshot.files.values())
            self._rows, self._pruned_until = rows, self._latest if rows < self._rows else self._pruned_until
        self._times = {name: times for name, times in self._times.items() if name in snapshot.files}

    def next_runs(self, most: int) -> list[str]:
        """The same runs come again until `advance` is called."""
        while self._owed:
            if self._run_ids is None:
                self._run_ids = self._runs_between(*self._owed[0])
                # Erasure or a merge may have moved rows since the position was saved.
                if _chained("", self._run_ids.slice(0, self._done).to_pylist()) != self._digest:
                    self._done, self._digest = 0, ""
            if self._done < len(self._run_ids):
                run_ids: list[str] = self._run_ids.slice(self._done, most).to_pylist()
                return run_ids
            self._finish_range()
        return []

    def advance(self, run_ids: list[str]) -> None:
        self._done, self._digest = self._done + len(run_ids), _chained(self._digest, run_ids)
        if self._run_ids is not None and self._done == len(self._run_ids):
            self._finish_range()

    def choose(self, times: list[int]) -> tuple[int | None, int | None]:
        """A `verdicts.Choose` for `next_runs`: the run's last row in the first range, and its last before that."""
        first, last = self._owed[0]
        inside = [place for place, time in enumerate(times) if first <= time <= last]
        if not inside:
            return None, None
        newest, _ = self.choose_sent(times)
        if newest is not None and newest > inside[-1]:
            # This row was committed after a newer one, which may have been taken for a repeat of it.
            return newest, None
        before = inside[0] - 1
        return inside[-1], before if before >= 0 and times[before] >= self._start else None

    def choose_sent(self, times: list[int]) -> tuple[int | None, None]:
        """A `verdicts.Choose` for sending again, in full, the newest row that is no longer owed."""
        sent = (place for place, time in enumerate(times) if self._start <= time and not self._is_owed(time))
        return max(sent, default=None), None

    def _is_owed(self, time: int) -> bool:
        return time > self._latest or any(first <= time <= last for first, last in self._owed)

    def _owe(self, first: int, last: int) -> None:
        if first > last:
            return
        # What comes during an outage becomes one range. The first range may be partly sent, so it never grows.
        if len(self._owed) > 1 and self._owed[-1][1] == self._latest and first >= self._owed[-1][0]:
            self._owed[-1] = (self._owed[-1][0], max(last, self._latest))
        else:
            self._owed.append((first, last))
        self._latest = max(self._latest, last)

    def _finish_range(self) -> None:
        self._owed, self._run_ids, self._done, self._digest = self._owed[1:], None, 0, ""

    def _runs_between(self, first: int, last: int) -> pa.Array:
        """In the order of the files, so that runs which are sent together are stored together."""
        chunks = []
        for name in sorted(self._table.snapshot().files):
            oldest, newest = self._times_in(name)
            if oldest <= last and newest >= first:
                rows = self._table.read(name, ["run_id", self._time_column])
                times = rows[self._time_column].cast(pa.int64())
                inside = pc.and_(pc.greater_equal(times, first), pc.less_equal(times, last))
                chunks += rows["run_id"].filter(inside).chunks
        return pc.unique(pa.chunked_array(chunks, pa.string()))

    def _times_in(self, name: str) -> tuple[int, int]:
        if name not in self._times:
            found = pc.min_max(self._table.read(name, [self._time_column])[0].cast(pa.int64())).as_py()
            self._times[name] = (found["min"] or 0, found["max"] or 0)
        return self._times[name]


def _chained(digest: str, run_ids: Iterable[str]) -> str:
    for run_id in run_ids:
        digest = hashlib.blake2b((digest + run_id).encode(), digest_size=8).hexdigest()
    return digest
