"""The traces that have spans which no stored run reflects yet, and when each is due to be built. Pure.

Building a run reads and rewrites all of it, so a run that is still open waits, and a larger one waits longer.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import compress
from typing import NamedTuple

import numpy as np

from spangate.core.clock import SECOND

# All open runs together are rebuilt at about this rate, in bytes of spans a second, each with an equal share.
_REBUILD_RATE = 256 << 10
# However many share it, an open run waits no longer than this, unless its own size calls for more.
BUSY_WAIT_S = 30
_LONGEST_WAIT_S = 600
# A wait this short is not worth keeping a run from its readers. One that seems finished is unlikely to change again.
_NO_WAIT_S, _NO_WAIT_IF_FINISHED_S = 0.25, 4
# A run that has doubled while it waited, and grown by this much, is due. Such builds add up to twice its size.
_GROWTH_BYTES = 16 << 20
_MOST_TRACES = 100_000


class Arrival(NamedTuple):
    """What one file has of a trace. Times are in microseconds, and starts in nanoseconds."""

    trace: str
    received: int
    # Its root span is there, or there is no such span to wait for.
    ends: bool
    first_start: int | None = None
    # The earliest start of a span whose parent is in another process.
    entry_start: int | None = None
    seems_finished: bool = False


class LongRun(NamedTuple):
    """A stored run that a trace belongs with, and the bytes of its other traces."""

    run_id: str
    size: int


@dataclass(slots=True)
class _Waiting:
    since: int
    # For each source table, the last version that has none of the waiting rows.
    after: dict[str, int] = field(default_factory=dict)
    ended: bool = False
    # The last version of `spans` before its root span.
    root_after: int | None = None
    seems_finished: bool = False
    first_start: int | None = None
    # Its size when it began to wait.
    first_size: int | None = None
    joins: LongRun | None = None


class Deferred(NamedTuple):
    traces: int = 0
    # When the oldest span that no run reflects was received, and when the next trace is due, in microseconds.
    since: int | None = None
    next_due: int | None = None

    def has_due(self, now: int, deferred_before: int) -> bool:
        return self.since is not None and (self.since < deferred_before or (self.next_due or 0) <= now)


class Backlog:
    def __init__(self, versions: Mapping[str, int]) -> None:
        # The version of each source table up to which its rows have been added.
        self.seen = dict(versions)
        self._waiting: dict[str, _Waiting] = {}

    def __len__(self) -> int:
        return len(self._waiting)

    def __contains__(self, trace: str) -> bool:
        return trace in self._waiting

    @property
    def traces(self) -> list[str]:
        """In order of arrival. Arrays of sizes follow this order."""
        return list(self._waiting)

    def add(self, source: str, arrival: Arrival) -> None:
        waiting = self._waiting.get(arrival.trace)
        if waiting is None:
            waiting = self._waiting[arrival.trace] = _Waiting(arrival.received)
        waiting.since = min(waiting.since, arrival.received)
        waiting.after.setdefault(source, self.seen[source])
        waiting.ended |= arrival.ends
        waiting.seems_finished |= arrival.seems_finished
        if arrival.ends and source == "spans" and waiting.root_after is None:
            waiting.root_after = self.seen[source]
        if arrival.first_start is not None:
            waiting.first_start = min(arrival.first_start, waiting.first_start or arrival.first_start)
        # An entry span that started before all the others is the agent's own, and not a service's that it called.
        waiting.seems_finished |= arrival.entry_start is not None and arrival.entry_start == waiting.first_start

    def add_built(self, trace: str) -> None:
        """Its root span arrived, and an earlier process built it then, with the spans that came before."""
        if trace in self._waiting and self._waiting[trace].after.keys() == {"spans"}:
            del self._waiting[trace]

    def note_finished(self, traces: Iterable[str]) -> None:
        """Their stored runs have a top span, so these spans are late ones."""
        for trace in traces:
            if trace in self._waiting:
                self._waiting[trace].seems_finished = True

    def put_off(self, joining: Mapping[str, LongRun]) -> None:
        """These traces turned out to be a small part of a long run, so they wait as late spans of that run would."""
        for trace, run in joining.items():
            waiting = self._waiting[trace]
            waiting.joins, waiting.ended, waiting.seems_finished = run, False, True

    def were_put_off(self) -> np.ndarray:
        return np.fromiter((waiting.joins is not None for waiting in self._waiting.values()), bool, len(self))

    def with_their_runs(self, due: np.ndarray) -> np.ndarray:
        """The `due` traces, and those that were put off for the same run as one of them."""
        runs = [waiting.joins and waiting.joins.run_id for waiting in self._waiting.values()]
        building = set(compress(runs, due)) - {None}
        return np.fromiter((is_due or run in building for run, is_due in zip(runs, due, strict=True)), bool, len(self))

    def remove(self, traces: Iterable[str]) -> None:
        for trace in traces:
            self._waiting.pop(trace, None)

    def built_through(self) -> dict[str, int]:
        """For each source table, the version up to which no row waits."""
        versions = dict(self.seen)
        for waiting in self._waiting.values():
            for source, version in waiting.after.items():
                versions[source] = min(versions[source], version)
        return versions

    def roots_built_through(self) -> int:
        """The version of `spans` up to which no root span waits."""
        return min([self.seen["spans"], *(w.root_after for w in self._waiting.values() if w.root_after is not None)])

    def ended(self) -> np.ndarray:
        """Which traces are due whatever else arrives: those that have ended, and the oldest if too many wait."""
        due = np.fromiter((waiting.ended for waiting in self._waiting.values()), bool, len(self))
        due[: len(self) // 2] |= len(self) > _MOST_TRACES
        return due

    def having_rows_up_to(self, versions: Mapping[str, int]) -> np.ndarray:
        found = (any(v < versions[source] for source, v in w.after.items()) for w in self._waiting.values())
        return np.fromiter(found, bool, len(self))

    def since(self) -> np.ndarray:
        return np.fromiter((waiting.since for waiting in self._waiting.values()), np.int64, len(self))

    def due_at(self, sizes: np.ndarray) -> np.ndarray:
        """When each trace will have waited long enough, given the bytes of all its stored spans."""
        for waiting, size in zip(self._waiting.values(), sizes.tolist(), strict=True):
            waiting.first_size = waiting.first_size or size
        first = np.fromiter((waiting.first_size for waiting in self._waiting.values()), np.int64, len(self))
        finished = np.fromiter((waiting.seems_finished for waiting in self._waiting.values()), bool, len(self))
        ended = self.ended()
        joined = np.fromiter((w.joins.size if w.joins else 0 for w in self._waiting.values()), np.int64, len(self))
        alone = (sizes + joined) / _REBUILD_RATE
        shared = np.maximum(alone, np.minimum(alone * (~ended & ~finished).sum(), BUSY_WAIT_S))
        wait = np.where(finished, alone - _NO_WAIT_IF_FINISHED_S, shared - _NO_WAIT_S).clip(0, _LONGEST_WAIT_S)
        has_grown = sizes - first >= np.maximum(first, _GROWTH_BYTES)
        return np.where(ended | has_grown | (wait == 0), 0, self.since() + (wait * SECOND).astype(np.int64))

    def summary(self, sizes: np.ndarray) -> Deferred:
        if not self._waiting:
            return Deferred()
        return Deferred(len(self), int(self.since().min()), int(self.due_at(sizes).min()))
