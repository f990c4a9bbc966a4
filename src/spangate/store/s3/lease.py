"""A lock on an object store, which passes to another process when its holder stops renewing it.

Expiry compares no clocks: a waiter takes over once it has itself seen the object stay the same for a whole term.
A holder that was only paused is not told, so a lease saves work and `Table.fenced` keeps the data right.
"""

import random
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from spangate.errors import UnavailableError
from spangate.store.s3.bucket import Bucket

_FREE = b"free"
_POLL_S = 0.1


class Lease:
    def __init__(self, bucket: Bucket, key: str) -> None:
        self._bucket, self._key = bucket, key
        self._term_s = bucket.settings.lease_seconds
        self._holder = uuid.uuid4().hex.encode()
        self._turn = threading.Lock()

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._turn:
            self._take()
            done = threading.Event()
            renewer = threading.Thread(target=self._renew, args=[done], name="lease", daemon=True)
            renewer.start()
            try:
                yield
            finally:
                done.set()
                renewer.join()
                self._replace_own(_FREE)

    def _take(self) -> None:
        seen, since = None, time.monotonic()
        while True:
            state, tag = self._read()
            if state != seen:
                seen, since = state, time.monotonic()
            # Its own claim is there when a reply or a release was lost.
            available = state == _FREE or state.startswith(self._holder) or time.monotonic() - since > self._term_s
            if available and self._bucket.swap(self._key, self._claim(), tag):
                return
            time.sleep(_POLL_S * random.uniform(0.5, 1.5))

    def _renew(self, done: threading.Event) -> None:
        while not done.wait(self._term_s / 4):
            self._replace_own(self._claim())

    def _replace_own(self, state: bytes) -> None:
        """A failure only lets the lease run out."""
        with suppress(UnavailableError, OSError):
            current, tag = self._read()
            if current.startswith(self._holder):
                self._bucket.swap(self._key, state, tag)

    def _claim(self) -> bytes:
        """Never the same twice, so that a waiter sees each renewal."""
        return b"%s %s" % (self._holder, uuid.uuid4().hex.encode())

    def _read(self) -> tuple[bytes, str | None]:
        try:
            return self._bucket.get(self._key)
        except FileNotFoundError:
            return _FREE, None
