"""The way into the store. Spans wait in memory, and reach the disk redacted, with the next journal entry."""

import logging
import threading
from collections.abc import Sequence

from spangate.app import loading
from spangate.app.backend import Backend, Local
from spangate.core import clock
from spangate.errors import UnavailableError
from spangate.ingest.files import Record
from spangate.ingest.otlp import batch
from spangate.store import outcomes
from spangate.store.outcomes import Outcome
from spangate.store.writer import Writer

_HELD_BYTES = 8 << 20
_LOGGED_BYTES = 32 << 20
_logger = logging.getLogger(__name__)


class Recorder:
    """Safe to share between threads."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._store = backend.store if isinstance(backend, Local) else None
        # A local store's log syncs in a millisecond, and a commit to its tables takes fifty.
        self._writer = Writer(self._store) if self._store and self._store.is_local else None
        self._records: list[Record] = []
        self._outcomes: list[Outcome] = []
        self._holding, self._writing = threading.Lock(), threading.Lock()
        self._sealed = False

    def hold(self, records: Sequence[Record] = (), reported: Sequence[Outcome] = ()) -> None:
        with self._holding:
            if self._sealed:
                raise UnavailableError("the evaluation was stopped")
            self._records += records
            self._outcomes += reported
            full = sum(record.size for record in self._records) > _HELD_BYTES
        if full:
            self.sync()

    def seal(self) -> None:
        """Take nothing more."""
        self._sealed = True

    def sync(self) -> None:
        """Returns once all that was held is durable. Spans go first, so that no outcome is ahead of its run."""
        with self._writing:
            with self._holding:
                records, reported, self._records, self._outcomes = self._records, self._outcomes, [], []
            for problem in self._write(records, reported).listed():
                _logger.warning(problem)

    def commit(self) -> None:
        """Make all of it visible to queries."""
        self.sync()
        if self._writer:
            self._writer.commit()

    def _write(self, records: list[Record], reported: list[Outcome]) -> loading.Report:
        if self._store is None or self._writer is None:
            report = loading.Report()
            if records:
                report = loading.ingest(self._store, records) if self._store else self._backend.ingest(records)
            if reported:
                self._backend.load_outcomes(reported)
            return report
        report, redactor, now = loading.Report(), self._store.redactor, clock.now_us()
        decoded = batch.decode([each.content for each in records if isinstance(each.content, batch.Request)], now)
        for record, result in zip(records, decoded.results, strict=True):
            report.take(record.place, result)
        tables = {name: redactor.rows(name, rows) for name, rows in decoded.rows.items()}
        if reported:
            tables["outcomes"] = outcomes.to_rows(reported, now, redactor)
        if tables:
            self._writer.append(tables)
        if self._writer.uncommitted_bytes > _LOGGED_BYTES:
            self._writer.commit()
        return report
