"""Read objects that never change in few requests: keep the end of each, which for a small one is all of it."""

import io
import threading

import pyarrow as pa
from cachetools import LRUCache

from spangate.store.s3.bucket import Bucket

_TAIL_BYTES = 2 << 20
_CACHE_BYTES = 96 << 20


class Tails:
    def __init__(self, bucket: Bucket) -> None:
        self._bucket = bucket
        self._guard = threading.Lock()
        self._kept: LRUCache[str, tuple[bytes, int]] = LRUCache(_CACHE_BYTES, lambda kept: len(kept[0]))

    def open(self, key: str) -> pa.NativeFile:
        tail, size = self._tail(key)
        return (
            pa.BufferReader(tail) if len(tail) == size else pa.PythonFile(_Ranged(self._bucket, key, tail, size), "r")
        )

    def size(self, key: str) -> int:
        return self._tail(key)[1]

    def keep(self, key: str, whole: bytes) -> None:
        with self._guard:
            self._kept[key] = whole[-_TAIL_BYTES:], len(whole)

    def forget(self, key: str) -> None:
        with self._guard:
            self._kept.pop(key, None)

    def _tail(self, key: str) -> tuple[bytes, int]:
        with self._guard:
            found = self._kept.get(key)
        if found is None:
            found = self._bucket.tail(key, _TAIL_BYTES)
            with self._guard:
                self._kept[key] = found
        return found


class _Ranged(io.RawIOBase):
    def __init__(self, bucket: Bucket, key: str, tail: bytes, size: int) -> None:
        self._bucket, self._key, self._tail, self._size = bucket, key, tail, size
        self._position = 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start, boundary = self._position, self._size - len(self._tail)
        end = self._position = self._size if size < 0 else min(start + size, self._size)
        fetched = self._bucket.between(self._key, start, min(end, boundary)) if start < min(end, boundary) else b""
        return fetched + self._tail[max(start - boundary, 0) : max(end - boundary, 0)]
