"""Work that may take longer than a page may: done in the background, and kept with the time that it is true of."""

import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Generic, TypeVar

import duckdb
from cachetools import TTLCache

from spangate.core import clock, duck
from spangate.errors import SpangateError, UnavailableError
from spangate.store.store import Store

T = TypeVar("T")
_KEPT_S = 900
# Receiving and deciding come first: after slow work, its next round waits several times as long.
_REST, _SLOW_S = 4, 2
_MOST_QUEUED = 16


@dataclass(frozen=True)
class Cached(Generic[T]):
    value: T
    as_of: datetime
    # Whether nothing that it was made from has changed since.
    current: bool = True

    @property
    def is_old(self) -> bool:
        """Old enough for a page to renew itself without being asked."""
        return not self.current and (clock.now() - self.as_of).total_seconds() > 30


@dataclass
class _Place(Generic[T]):
    result: Cached[T] | Exception | None = None
    version: Hashable = None
    took_s: float = 0
    rests_until: float = 0
    working: threading.Thread | None = None


def versions(store: Store, *tables: str) -> tuple[int, ...]:
    return tuple(store[name].snapshot().version for name in tables)


class BackgroundCache(Generic[T]):
    """For one kind of work, of which one piece runs at a time. What nobody asks for is forgotten."""

    def __init__(self, most: int) -> None:
        self._places: TTLCache[Hashable, _Place[T]] = TTLCache(most, _KEPT_S)
        self._guard, self._turn = threading.Lock(), threading.Lock()
        self._queued = 0
        self._sweeper: threading.Timer | None = None

    def get(self, key: Hashable, version: Hashable, work: Callable[[], T], deadline: float) -> Cached[T] | None:
        """The newest result by the deadline, or None if there is none yet. Raises what the work raised."""
        with self._guard:
            place = self._places[key] = self._places.get(key) or _Place()
            self._sweep_later()
            outdated = not isinstance(place.result, Cached) or place.version != version
            if outdated and place.working is None and time.monotonic() >= place.rests_until:
                self._start(place, version, work)
            working = place.working if outdated else None
        if working and place.took_s < (patience := deadline - time.monotonic()):
            working.join(patience)
        with self._guard:
            if isinstance(place.result, Exception):
                if place.working is None:
                    raise place.result.with_traceback(None)
                return None
            return place.result and replace(place.result, current=place.version == version)

    def _start(self, place: _Place[T], version: Hashable, work: Callable[[], T]) -> None:
        if self._queued >= _MOST_QUEUED:
            raise UnavailableError("too many pages are being prepared; try again in a moment")
        self._queued += 1
        # Not a daemon: the interpreter must not end under a thread that is inside DuckDB.
        place.working = threading.Thread(target=self._work, args=(place, version, work), name="page", daemon=False)
        place.working.start()

    def _work(self, place: _Place[T], version: Hashable, work: Callable[[], T]) -> None:
        with self._turn:
            as_of, started = clock.now(), time.monotonic()
            result: Cached[T] | Exception
            try:
                stop_if_exiting()
                result = Cached(work(), as_of)
            except duckdb.Error as error:
                result = UnavailableError(f"cannot read the store: {duck.first_line(error)}")
            except Exception as error:
                result = error
            took_s = time.monotonic() - started
        with self._guard:
            place.result, place.version, place.took_s, place.working = result, version, took_s, None
            place.rests_until = time.monotonic() + (_REST * took_s if took_s > _SLOW_S else 0)
            self._queued -= 1

    def _sweep_later(self) -> None:
        if self._sweeper is None:
            self._sweeper = threading.Timer(_KEPT_S / 4, self._sweep)
            self._sweeper.daemon = True
            self._sweeper.start()

    def _sweep(self) -> None:
        with self._guard:
            self._places.expire()
            self._sweeper = None
            if self._places:
                self._sweep_later()


def if_possible(get: Callable[[], Cached[T] | None]) -> tuple[Cached[T] | None, str | None]:
    """The result, or else why there is none. For figures whose failure must not hide a decision."""
    try:
        return get(), None
    except (SpangateError, OSError) as error:
        return None, str(error)


def stop_if_exiting() -> None:
    """Long work calls this between its pieces, so that it does not hold up the server's exit."""
    if not threading.main_thread().is_alive():
        raise UnavailableError("the server is stopping")
