"""Where both transports end: decode what has queued up as one batch, sync it once, then acknowledge."""

import asyncio
import logging
import queue
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field

from spangate.core import clock
from spangate.errors import ForbiddenError, SpangateError, UnavailableError
from spangate.ingest.otlp import batch, compression, from_json
from spangate.ingest.otlp.schema import Rejection, Signal
from spangate.ingest.redact.redactor import Redactor
from spangate.server.metrics import Metrics
from spangate.store.writer import Writer

MAX_WAITING_BYTES = 128 << 20
_BATCH_BYTES = 8 << 20
# A batch has a fixed cost of some milliseconds, so it waits this long for as many senders as the last one saw.
_LINGER_S = 0.01
_logger = logging.getLogger(__name__)


@dataclass
class Export:
    signal: Signal
    body: bytes
    is_json: bool = False
    encoding: str = ""
    answer: Future[Rejection] = field(default_factory=Future)


class Intake:
    def __init__(self, writer: Writer, redactor: Redactor, metrics: Metrics) -> None:
        self._writer, self._metrics = writer, metrics
        self._redactor = redactor
        self._queue: queue.SimpleQueue[Export | None] = queue.SimpleQueue()
        self._waiting_bytes = 0
        self._senders = 0
        self._closed = False
        # Why this server takes no OTLP, if it takes none.
        self.refusal: str | None = None
        # Why senders should retry later, or None. Called on the event loop for each request, so it must not block.
        self.backpressure: Callable[[int], str | None] = lambda body_bytes: None
        metrics.waiting.set_function(lambda: self._waiting_bytes)
        self._thread = threading.Thread(target=self._work, name="intake", daemon=True)
        self._thread.start()

    @contextmanager
    def room(self) -> Iterator[Callable[[int], None]]:
        """For one request, on the event loop: claim memory as its body arrives, and free it on leaving."""
        held = 0

        def claim(size: int) -> None:
            nonlocal held
            if self._waiting_bytes + size > MAX_WAITING_BYTES:
                raise UnavailableError("the receiver is overloaded")
            self._waiting_bytes += size
            held += size

        try:
            yield claim
        finally:
            self._waiting_bytes -= held

    async def accept(self, export: Export) -> Rejection:
        """Returns once the request's valid records are on disk."""
        if self.refusal:
            raise ForbiddenError(self.refusal)
        if self._closed:
            raise UnavailableError("the receiver is shutting down")
        if reason := self.backpressure(len(export.body)):
            raise UnavailableError(reason)
        self._queue.put(export)
        return await asyncio.wrap_future(export.answer)

    def close(self) -> None:
        self._closed = True
        self._queue.put(None)
        self._thread.join()

    def _work(self) -> None:
        while (first := self._queue.get()) is not None:
            taken: list[Export] = []
            try:
                self._store(self._gather(first, taken))
            except Exception as error:
                if not isinstance(error, UnavailableError):
                    _logger.exception("a batch of requests could not be stored")
                    error = UnavailableError("internal error; see the server's log")
                for export in taken:
                    if not export.answer.done():
                        export.answer.set_exception(error)

    def _gather(self, export: Export | None, taken: list[Export]) -> list[tuple[Export, batch.Request]]:
        gathered, size, deadline = [], 0, time.monotonic() + _LINGER_S
        while export is not None:
            if export.answer.set_running_or_notify_cancel():
                taken.append(export)
                try:
                    body = compression.decompress(export.body, export.encoding)
                    size += len(body)
                    content = from_json.parse(body) if export.is_json and body else body
                    gathered.append((export, batch.Request(export.signal, content)))
                except SpangateError as error:
                    export.answer.set_exception(error)
            if size >= _BATCH_BYTES:
                return gathered
            try:
                export = self._queue.get(len(taken) < self._senders, max(0, deadline - time.monotonic()))
            except queue.Empty:
                return gathered
        self._queue.put(None)
        return gathered

    def _store(self, gathered: list[tuple[Export, batch.Request]]) -> None:
        parts = batch.decode_in_parts([request for _, request in gathered], clock.now_us())
        unanswered = len(gathered)
        while unanswered:
            with self._metrics.stage("decode"):
                decoded = next(parts)
            self._store_part(gathered, decoded)
            unanswered -= len(decoded.results)

    def _store_part(self, gathered: list[tuple[Export, batch.Request]], decoded: batch.Batch) -> None:
        if decoded.rows:
            with self._metrics.stage("redact"):
                redacted = {name: self._redactor.rows(name, rows) for name, rows in decoded.rows.items()}
            with self._metrics.stage("log"):
                self._writer.append(redacted)
        for name, rows in decoded.rows.items():
            self._metrics.accepted.labels(name).inc(rows.num_rows)
        self._senders = len(gathered) + self._queue.qsize()
        for position, result in zip(decoded.positions, decoded.results, strict=True):
            export, _ = gathered[position]
            if isinstance(result, SpangateError):
                export.answer.set_exception(result)
                continue
            if result.count:
                self._metrics.rejected.labels(export.signal).inc(result.count)
            export.answer.set_result(result)
