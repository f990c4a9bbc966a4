"""When to start a pass. Much of its cost is fixed, so steady traffic is gathered and a lone run is not kept waiting."""

import math
import threading

from spangate.core import clock

# A batch of this size is worth its fixed cost, and a larger one only takes memory.
_FULL_RECORDS, _FULL_BYTES = 50_000, 96 << 20
# Traffic has paused after this many seconds of silence. The more there is, the longer a gap it may be part of.
_LEAST_PAUSE_S, _LONGEST_PAUSE_S, _PAUSE_FOR_A_RECORD_S = 0.05, 1.5, 0.002
# Passes that are not full are spaced to take this share of the time, within these bounds.
_MOST_BUSY, _LEAST_GAP_S, _LONGEST_GAP_S = 0.1, 1.0, 3.0


class Batch:
    """What has been acknowledged since the last pass began. One thread may add while another takes."""

    def __init__(self) -> None:
        self._guard = threading.Lock()
        # Of all the records ever added.
        self.total = 0
        self._records = self._bytes = 0
        self._added_at = self._taken_at = -math.inf
        self._gap_s = 0.0

    def add(self, records: int, size: int) -> None:
        with self._guard:
            self.total += records
            self._records, self._bytes, self._added_at = self._records + records, self._bytes + size, clock.monotonic()

    def due_in(self, longest_wait_s: float) -> float:
        """The seconds until the next pass should start, unless more comes. It is due at 0 or less."""
        if self._records >= _FULL_RECORDS or self._bytes >= _FULL_BYTES:
            return 0
        pause = min(_LEAST_PAUSE_S + self._records * _PAUSE_FOR_A_RECORD_S, _LONGEST_PAUSE_S)
        after_pause = max(self._added_at + pause, self._taken_at + self._gap_s)
        return min(after_pause, self._taken_at + longest_wait_s) - clock.monotonic()

    def take(self) -> None:
        with self._guard:
            self._records, self._bytes, self._taken_at = 0, 0, clock.monotonic()

    def finish(self) -> None:
        self._gap_s = min(max(_LEAST_GAP_S, (clock.monotonic() - self._taken_at) / _MOST_BUSY), _LONGEST_GAP_S)
