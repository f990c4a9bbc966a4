"""Background threads that sleep until they are woken, and outlive the failures of their jobs."""

import logging
import math
import os
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from spangate.core import clock
from spangate.errors import SpangateError

_logger = logging.getLogger(__name__)
_PAUSE_AFTER_FAILURE_S = 1.0
_BULK_NICENESS = 5


@dataclass
class Job:
    name: str
    work: Callable[[], object]
    # It sits out the rounds that come sooner than this after its last.
    every_s: float = 0
    # Why it failed last time, or None.
    failure: str | None = None
    ran_at: float = -math.inf


class Worker:
    """Runs its jobs in order, as one round: when it is woken, or else after `interval_s`.

    Rounds start at least `gap_s` apart, so that many wakes share one. Until `start`, only `step` runs a round.
    """

    def __init__(
        self,
        jobs: Sequence[Job],
        on_failure: Callable[[str], None],
        interval_s: float,
        gap_s: float = 0,
        is_bulk: bool = False,
    ) -> None:
        """A worker that `is_bulk` gives way to the others when the cores are busy."""
        self.jobs, self._is_bulk = jobs, is_bulk
        self._on_failure, self._interval_s, self._gap_s = on_failure, interval_s, gap_s
        self._changed = threading.Condition()
        self._due = self._not_before = -math.inf
        self._is_stopping = False
        self._thread = threading.Thread(target=self._repeat, name=jobs[0].name, daemon=True)

    @property
    def is_failing(self) -> bool:
        return any(job.failure for job in self.jobs)

    def start(self) -> None:
        self._thread.start()

    def wake(self, in_s: float = 0) -> None:
        with self._changed:
            if (due := max(clock.monotonic() + in_s, self._not_before)) < self._due:
                self._due = due
                self._changed.notify()

    def stop(self, wait: bool = True) -> None:
        """Finish with one more round, which sees everything that came before this call."""
        with self._changed:
            self._is_stopping = True
            self._changed.notify()
        if wait and self._thread.is_alive():
            self._thread.join()
        elif wait:
            self.step()

    def step(self) -> None:
        for job in self.jobs:
            if self._is_stopping or clock.monotonic() >= job.ran_at + job.every_s:
                job.ran_at = clock.monotonic()
                self._run(job)

    def _repeat(self) -> None:
        # Only Linux keeps a priority for each thread.
        if self._is_bulk and sys.platform == "linux":
            os.nice(_BULK_NICENESS)
        is_last = False
        while not is_last:
            with self._changed:
                while not self._is_stopping and (wait := max(self._due, self._not_before) - clock.monotonic()) > 0:
                    self._changed.wait(wait)
                is_last, now = self._is_stopping, clock.monotonic()
                self._due, self._not_before = now + self._interval_s, now + self._gap_s
            self.step()
            if all(job.failure for job in self.jobs):
                self._not_before = clock.monotonic() + _PAUSE_AFTER_FAILURE_S

    def _run(self, job: Job) -> None:
        try:
            job.work()
        except Exception as error:
            self._on_failure(job.name)
            if job.failure is None:
                expected = isinstance(error, SpangateError | OSError)
                _logger.error("%s failed, and will be tried again: %s", job.name, error, exc_info=not expected)
            job.failure = str(error) or type(error).__name__
        else:
            if job.failure is not None:
                _logger.info("%s works again", job.name)
            job.failure = None
