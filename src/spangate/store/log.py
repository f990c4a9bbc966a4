"""The write-ahead log: rows are synced here before they are acknowledged, and reach the tables later.

A segment is a file of records: length and CRC-32 (little-endian, 4 bytes each), then an Arrow IPC stream
whose schema names its table. Its writer holds a lock on it, so an unlocked segment has lost its writer.
"""

import logging
import os
import struct
import time
import uuid
import zlib
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from spangate.store import disk

_HEADER = struct.Struct("<II")
# A schema alone is longer. Up to four bytes of 0xFF, as erased flash reads, would match a checksum of the same.
_SHORTEST_STREAM = 16
_ON_THIS_THREAD = pa.ipc.IpcReadOptions(use_threads=False)
_logger = logging.getLogger(__name__)


class Segment:
    """A segment being written. It keeps its rows in memory, so that committing them reads nothing."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / f"{time.time_ns():x}-{uuid.uuid4().hex[:8]}.log"
        self.rows: defaultdict[str, list[pa.Table]] = defaultdict(list)
        self.size = 0
        draft = self.path.with_suffix(".new")
        self._file = draft.open("xb", buffering=0)
        try:
            disk.try_lock(self._file)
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
            for part in (_HEADER.pack(len(payload), zlib.crc32(payload)), payload):
                unwritten = memoryview(part)
                while unwritten:
                    unwritten = unwritten[self._file.write(unwritten) :]
        os.fsync(self._file.fileno())
        self.size += sum(map(len, payloads.values()))
        # The given rows share buffers with the whole decoded request, which is as large again and not redacted.
        kept = dict(map(_deserialize, payloads.values()))
        for name, rows in kept.items():
            self.rows[name].append(rows)
        return kept

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
        self._file.close()


def read_segment(file: BinaryIO) -> tuple[dict[str, list[pa.Table]], bool]:
    """The rows of every whole record, and whether a record before the last was damaged.

    A torn last record is no loss: it was never synced, so it was never acknowledged.
    """
    data = memoryview(file.read())
    found: defaultdict[str, list[pa.Table]] = defaultdict(list)
    position, damaged = 0, False
    while position + _HEADER.size <= len(data):
        length, checksum = _HEADER.unpack_from(data, position)
        start = position + _HEADER.size
        position = start + length
        payload = data[start:position]
        if length == 0:
            return found, damaged or any(data[start:])
        if len(payload) == length >= _SHORTEST_STREAM and zlib.crc32(payload) == checksum:
            name, rows = _deserialize(bytes(payload))
            found[name].append(rows)
        elif position < len(data):
            damaged = True
    return found, damaged


def set_aside(path: Path) -> None:
    kept = path.rename(path.with_suffix(".damaged"))
    _logger.warning("%s has a damaged record; its readable records were stored, and the file is kept", kept)


def _serialize(name: str, rows: pa.Table) -> memoryview:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema.with_metadata({"table": name})) as writer:
        writer.write_table(rows)
    return memoryview(sink.getvalue()).cast("B")


def _deserialize(payload: bytes | memoryview) -> tuple[str, pa.Table]:
    """The table's name, and rows that point into the payload."""
    rows = pa.ipc.open_stream(pa.py_buffer(payload), options=_ON_THIS_THREAD).read_all()
    return rows.schema.metadata[b"table"].decode(), rows.replace_schema_metadata(None)
