"""uvicorn waits for a request's headers without a limit on their time or size. This adds both."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from spangate.server.bodies import LONGEST_SILENCE_S

MAX_HEADER_BYTES = 64 << 10


class ImpatientHttp(HttpToolsProtocol):
    _deadline: asyncio.TimerHandle | None = None
    _header_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_headers()

    def data_received(self, data: bytes) -> None:
        waiting = self._deadline
        super().data_received(data)
        # Only what came while the same headers were awaited is known to be no part of a body.
        if waiting is not None and self._deadline is waiting:
            self._header_bytes += len(data)
            if self._header_bytes > MAX_HEADER_BYTES and not self.transport.is_closing():
                self.send_400_response(f"the headers are larger than {MAX_HEADER_BYTES >> 10} KiB")

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._await_headers()

    def on_headers_complete(self) -> None:
        self._stop_waiting()
        super().on_headers_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_waiting()
        super().connection_lost(exc)

    def _await_headers(self) -> None:
        if self._deadline is None:
            self._header_bytes = 0
            self._deadline = self.loop.call_later(LONGEST_SILENCE_S, self.transport.close)

    def _stop_waiting(self) -> None:
        if self._deadline is not None:
            self._deadline.cancel()
            self._deadline = None
