"""Background work that repeats, and that outlives its own failures."""

import logging
import threading
import time
from collections.abc import Callable

from spangate.errors import SpangateError
from spangate.server.metrics import Metrics

_logger = logging.getLogger(__name__)
_PAUSE_AFTER_FAILURE_S = 1.0


class Job:
    def __init__(self, name: str, work: Callable[[], object], interval_s: float, metrics: Metrics) -> None:
        self.name = name
        # Why the last round failed, or None.
        self.failure: str | None = None
        self._work, self._interval_s, self._metrics = work, interval_s, metrics
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._repeat, name=name, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Finish with one more round, which sees everything that came before this call."""
        self._stopping.set()
        self._thread.join()

    def _repeat(self) -> None:
        while True:
            last, started = self._stopping.is_set(), time.monotonic()
            self._round()
            if last:
                return
            remaining = started + self._interval_s - time.monotonic()
            self._stopping.wait(max(remaining, _PAUSE_AFTER_FAILURE_S if self.failure else 0))

    def _round(self) -> None:
        try:
            self._work()
        except Exception as error:
            self._metrics.job_failures.labels(self.name).inc()
            if self.failure is None:
                expected = isinstance(error, SpangateError | OSError)
                _logger.error("%s failed, and will be tried again: %s", self.name, error, exc_info=not expected)
            self.failure = str(error) or type(error).__name__
        else:
            if self.failure is not None:
                _logger.info("%s works again", self.name)
            self.failure = None
