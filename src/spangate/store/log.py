"""The write-ahead log: rows are synced here before they are acknowledged, and reach the tables later.

A segment is a file of records: length and CRC-32 (little-endian, 4 bytes each), then an Arrow IPC stream
whose schema names its table. Its writer holds a lock on it, so an unlocked segment has lost its writer.

The first record is a head, which says how far the file is synced and when it was written. It is rewritten after each
sync and reaches the disk with the next, so it never says too much. Segments of earlier versions have none.
"""

import os
import re
import struct
import time
import uuid
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO, NamedTuple

import pyarrow as pa

from spangate.core import clock
from spangate.store import disk

_HEADER = struct.Struct("<II")
_HEAD = struct.Struct("<Qqq")
_HEAD_BYTES = _HEADER.size + _HEAD.size
# How every Arrow IPC stream begins and ends.
_BEGIN, _END = b"\xff" * 4, b"\xff" * 4 + bytes(4)
# A schema alone is longer.
_SHORTEST_STREAM = 16
_SECTOR = 512
_ON_THIS_THREAD = pa.ipc.IpcReadOptions(use_threads=False)


class Head(NamedTuple):
    synced_bytes: int
    # When the first and the latest rows were written, in microseconds.
    since: int
    until: int


class Contents(NamedTuple):
    rows: dict[str, list[pa.Table]]
    # Of records that cannot be read, and may have been acknowledged.
    lost_bytes: int


class Segment:
    """A segment being written. It keeps its rows in memory, so that committing them reads nothing."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / f"{time.time_ns():x}-{uuid.uuid4().hex[:8]}.log"
        self.rows: defaultdict[str, list[pa.Table]] = defaultdict(list)
        self.size = 0
        self._since = clock.now_us()
        draft = self.path.with_suffix(".new")
        self._file = draft.open("xb", buffering=0)
        try:
            disk.try_lock(self._file)
            self._write(self._head(_HEAD_BYTES))
            os.fsync(self._file.fileno())
            draft.rename(self.path)
            disk.sync(folder)
        except OSError:
            draft.unlink(missing_ok=True)
            self.remove()
            raise

    def append(self, tables: Mapping[str, pa.Table]) -> dict[str, pa.Table]:
        """Returns the rows as it keeps them, once synced. After an OSError the tail may be torn: append no more."""
        payloads = {name: _serialize(name, rows) for name, rows in tables.items()}
        for payload in payloads.values():
            self._write(_header(payload))
            self._write(payload)
        os.fsync(self._file.fileno())
        os.pwrite(self._file.fileno(), self._head(self._file.tell()), 0)
        self.size += sum(map(len, payloads.values()))
        # The given rows share buffers with the whole decoded request, which is as large again and not redacted.
        kept = dict(map(_deserialize, payloads.values()))
        for name, rows in kept.items():
            self.rows[name].append(rows)
        return kept

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
        self._file.close()

    def _head(self, synced_bytes: int) -> bytes:
        head = _HEAD.pack(synced_bytes, self._since, clock.now_us())
        return _header(head) + head

    def _write(self, data: bytes | memoryview) -> None:
        unwritten = memoryview(data)
        while unwritten:
            unwritten = unwritten[self._file.write(unwritten) :]


def read_segment(file: BinaryIO) -> Contents:
    """The rows of every record that matches its checksum, wherever it lies.

    A torn tail is no loss: it was never synced, so it was never acknowledged.
    """
    data = file.read()
    head = read_head(data)
    synced = head.synced_bytes if head else 0
    found: defaultdict[str, list[pa.Table]] = defaultdict(list)
    position, lost = _HEAD_BYTES if head else 0, 0
    for start, end in _records(data, position):
        # A head that cannot be read held no rows.
        if (position, start) != (0, _HEAD_BYTES) and not (head and _is_unsynced_hole(data, position, start, synced)):
            lost += start - position
        name, rows = _deserialize(data[start + _HEADER.size : end])
        found[name].append(rows)
        position = end
    # After a power cut the head may be one append behind, so a record of full length beyond it still counts.
    is_unfinished = head and (not data.endswith(_END) or _is_unsynced_hole(data, position, len(data), synced))
    if position < synced:
        lost += synced - position
    elif not (is_unfinished or _is_torn(data, position)):
        lost += len(data) - position
    return Contents(found, lost)


def read_head(data: bytes) -> Head | None:
    head = data[_HEADER.size : _HEAD_BYTES]
    return Head(*_HEAD.unpack(head)) if len(head) == _HEAD.size and data.startswith(_header(head)) else None


def period(path: Path) -> tuple[int, int]:
    """Between which times a segment was written, in microseconds. A copy without a head may seem later than it is."""
    with path.open("rb") as file:
        if head := read_head(file.read(_HEAD_BYTES)):
            return head.since, head.until
    until, named = path.stat().st_mtime_ns // 1000, re.match(r"([0-9a-f]{16})-", path.name)
    return min(int(named[1], 16) // 1000, until) if named else until, until


def _records(data: bytes, position: int) -> Iterator[tuple[int, int]]:
    """Where each readable record starts and ends."""
    while position < len(data):
        start, end = _next_whole(data, position)
        # Before it may lie records of which only the length is wrong.
        while (begin := data.find(_BEGIN, position + _HEADER.size, start)) >= 0:
            if (mended := _end_by_checksum(data, begin - _HEADER.size, start)) is None:
                break
            yield begin - _HEADER.size, mended
            position = mended
        if start < end:
            yield start, end
        position = end


def _next_whole(data: bytes, position: int) -> tuple[int, int]:
    """The first undamaged record from `position` on, or an empty range at the end."""
    begin = position + _HEADER.size
    while (begin := data.find(_BEGIN, begin)) >= 0:
        length, checksum = _HEADER.unpack_from(data, begin - _HEADER.size)
        end = begin + length
        is_stream = length >= _SHORTEST_STREAM and data[end - len(_END) : end] == _END
        if is_stream and zlib.crc32(memoryview(data)[begin:end]) == checksum:
            return begin - _HEADER.size, end
        begin += 1
    return len(data), len(data)


def _end_by_checksum(data: bytes, start: int, limit: int) -> int | None:
    """Where a record ends, without trusting its length."""
    wanted = _HEADER.unpack_from(data, start)[1]
    end, checksum = start + _HEADER.size, 0
    while (marker := data.find(_END, end, limit)) >= 0:
        end, checksum = marker + len(_END), zlib.crc32(memoryview(data)[end : marker + len(_END)], checksum)
        if checksum == wanted and end - start - _HEADER.size >= _SHORTEST_STREAM:
            return end
    return None


def _is_torn(data: bytes, position: int) -> bool:
    """Whether the rest is the beginning of one record, followed at most by the zeros of blocks never written."""
    written = data[position:].rstrip(b"\0")
    if len(written) <= _HEADER.size:
        # A head is synced before its file is named, so a file of zeros has been overwritten.
        return position > 0 or len(data) < _SECTOR
    if not _BEGIN.startswith(written[_HEADER.size : _HEADER.size + len(_BEGIN)]):
        return False
    whole: int = _HEADER.size + _HEADER.unpack_from(written)[0]
    return len(data) - position < whole or len(written) <= whole - len(_END)


def _is_unsynced_hole(data: bytes, start: int, end: int, synced: int) -> bool:
    """The sectors of a write that was never synced can reach the disk in any order."""
    sectors = range(start - start % _SECTOR, end, _SECTOR)
    pieces = (data[max(at, start) : at + _SECTOR] for at in sectors)
    return start >= synced and any(len(piece) >= _HEADER.size and not any(piece) for piece in pieces)


def _header(payload: bytes | memoryview) -> bytes:
    return _HEADER.pack(len(payload), zlib.crc32(payload))


def _serialize(name: str, rows: pa.Table) -> memoryview:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema.with_metadata({"table": name})) as writer:
        writer.write_table(rows)
    return memoryview(sink.getvalue()).cast("B")


def _deserialize(payload: bytes | memoryview) -> tuple[str, pa.Table]:
    """The table's name, and rows that point into the payload."""
    rows = pa.ipc.open_stream(pa.py_buffer(payload), options=_ON_THIS_THREAD).read_all()
    return rows.schema.metadata[b"table"].decode(), rows.replace_schema_metadata(None)
