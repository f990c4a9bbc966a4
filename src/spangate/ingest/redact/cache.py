"""What was redacted before. Every model span repeats the earlier messages, which then cost only a look-up."""

import hashlib
import secrets
import sys

from spangate.ingest.redact.documents import Context
from spangate.ingest.redact.names import Role

MAX_BYTES = 32 << 20
_ENTRY_BYTES = 300

Key = tuple[bytes, Role | Context]


class Cache:
    """Holds no secret: only keyed digests, and text that redaction produced or left alone.

    It is emptied when it is full. Threads share it without a lock, since a lost entry is only a miss.
    """

    def __init__(self) -> None:
        # Messages that hold nothing to hide, and leave no secret or exempt container open.
        self.clean: set[str] = set()
        # The redacted text, or None if it is unchanged, and the containers that it leaves open.
        self.results: dict[Key, tuple[str | None, Context]] = {}
        self._hash = hashlib.sha256(secrets.token_bytes(32))
        self._bytes = 0

    def key(self, text: str, place: Role | Context) -> Key:
        digest = self._hash.copy()
        digest.update(text.encode(errors="surrogatepass"))
        return digest.digest(), place

    def add_clean(self, text: str) -> None:
        if self._make_room(text):
            self.clean.add(text)

    def add(self, key: Key, hidden: str | None, after: Context = ()) -> None:
        if self._make_room(hidden):
            self.results[key] = hidden, after

    def _make_room(self, text: str | None) -> bool:
        size = sys.getsizeof(text) + _ENTRY_BYTES
        if size > MAX_BYTES // 4:
            return False
        self._bytes += size
        if self._bytes > MAX_BYTES:
            self.clean.clear()
            self.results.clear()
            self._bytes = size
        return True
