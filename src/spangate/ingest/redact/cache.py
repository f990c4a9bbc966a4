"""What was redacted before. Every model span repeats the earlier messages, which then cost only a look-up."""

import hashlib
import secrets
import sys
from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

from spangate.ingest.redact.documents import Context
from spangate.ingest.redact.names import Role

MAX_BYTES = 32 << 20
_ENTRY_BYTES = 300
_MARKED_CHARACTERS = 64
# Lists from one template can share a mark, and each try hashes the list again.
_MOST_TRIES = 4

Key = tuple[bytes, Role | Context]


class Prefix(NamedTuple):
    """The first `length` characters of a text, redacted (None if unchanged), and a key for all of the text."""

    length: int
    hidden: str | None
    next_key: bytes


class Cache:
    """Holds no secret: only keyed digests, and text that redaction produced or left alone.

    It is emptied when it is full. Threads share it without a lock, since a lost entry is only a miss.
    """

    def __init__(self) -> None:
        # Pieces that hold nothing to hide, and leave no secret or exempt container open.
        self.clean: set[str] = set()
        # The redacted text, or None if it is unchanged, and the containers that it leaves open.
        self.results: dict[Key, tuple[str | None, Context]] = {}
        # Lists without their closing bracket, and how many have each mark: a cheap sign that a digest may be known.
        self._prefixes: dict[bytes, tuple[str | None, int]] = {}
        self._marks: dict[int, int] = {}
        self._hash = hashlib.sha256(secrets.token_bytes(32))
        self._bytes = 0

    def key(self, text: str, place: Role | Context) -> Key:
        digest = self._hash.copy()
        digest.update(_encoded(text))
        return digest.digest(), place

    def add_clean(self, text: str) -> None:
        if self._make_room(text):
            self.clean.add(text)

    def add(self, key: Key, hidden: str | None, after: Context = ()) -> None:
        if self._make_room(hidden):
            self.results[key] = hidden, after

    def take_prefix(self, text: str, separator: str) -> Prefix:
        """The longest known start of `text` that ends where a separator begins; its length is 0 if there is none.

        It leaves the cache, so that a conversation takes the room of its latest history and not of all of them.
        """
        for length in chain(islice(self._marked(text, separator), _MOST_TRIES), [0]):
            digest = self._hash.copy()
            digest.update(_encoded(text[:length]))
            if known := self._prefixes.pop(digest.digest(), None):
                hidden, mark = known
                self._bytes -= _size(hidden)
                if (left := self._marks.pop(mark, 0) - 1) > 0:
                    self._marks[mark] = left
                break
        digest.update(_encoded(text[length:]))
        return Prefix(length, known[0] if known else None, digest.digest())

    def add_prefix(self, key: bytes, text: str, hidden: str | None) -> None:
        if self._make_room(hidden):
            mark = _mark(text, len(text))
            self._prefixes[key] = hidden, mark
            self._marks[mark] = self._marks.get(mark, 0) + 1

    def _marked(self, text: str, separator: str) -> Iterator[int]:
        length = len(text)
        while length:
            if _mark(text, length) in self._marks:
                yield length
            length = text.rfind(separator, 0, length) + 1

    def _make_room(self, text: str | None) -> bool:
        size = _size(text)
        if size > MAX_BYTES // 4:
            return False
        self._bytes += size
        if self._bytes > MAX_BYTES:
            for held in (self.clean, self.results, self._prefixes, self._marks):
                held.clear()
            self._bytes = size
        return True


def _size(text: str | None) -> int:
    return sys.getsizeof(text) + _ENTRY_BYTES


def _mark(text: str, length: int) -> int:
    """Python keys the hash of a string anew in each process."""
    return hash(text[max(0, length - _MARKED_CHARACTERS) : length]) ^ length


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
