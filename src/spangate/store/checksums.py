"""CRC-32 checksums inside the store's Parquet and JSON files, where other readers pass over them.

Parquet's own page checksums cover neither the pages' headers nor the footer. These cover every byte, in blocks, so a
reader checks the very bytes that it decodes and fetches little else. A file without them is an earlier spangate's.
"""

import io
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext

import pyarrow as pa

from spangate.store.folder import Handle

# In the footer's metadata, so that a file whose seal was overwritten does not pass for one that never had any.
FOOTER_KEY = b"spangate.checksums"
_BLOCK = 128 << 10
# A seal lies between the last row group and the footer: a checksum for each block before it, and then these. They are
# the length of those blocks, a checksum of the file's name and all else that follows them, and `_MAGIC`.
_SEAL_END = struct.Struct("<QI8s")
_MAGIC = b"SPANGATE"
_FILE_END = struct.Struct("<I4s")
_JSON_HEAD = b'"crc32":"%08x",'
_JSON_HEAD_BYTES = len(_JSON_HEAD % 0)
_MISMATCH = "its checksum does not match"


class ChecksumError(ValueError):
    """The bytes are not those that were written."""


def sealed(parquet: pa.Buffer, name: str = "") -> Iterator[bytes | memoryview]:
    """The pieces of a Parquet file with its seal. With a `name`, it is sound only under that name."""
    view = memoryview(parquet)
    length = len(view) - _FILE_END.size - _FILE_END.unpack(view[-_FILE_END.size :])[0]
    data, footer = view[:length], view[length:]
    sums = _block_sums(data)
    yield from (data, sums, _SEAL_END.pack(length, _tail_sum(name, sums, footer), _MAGIC), footer)


def checked(
    source: Handle,
    name: str = "",
    required: bool = False,
    naming: Callable[[], AbstractContextManager[None]] = nullcontext,
) -> pa.NativeFile:
    """The file, whose reads raise ChecksumError if they meet damage. They do so within `naming`."""
    file = _opened(source)
    if is_small := (size := file.size()) <= 2 * _BLOCK:
        file = pa.BufferReader(file.read_at(size, 0))
    if (blocks := _blocks(file, name)) is None:
        if required:
            raise ChecksumError("it has no checksum")
        return file
    if is_small:
        blocks.verify()
        return file
    blocks.naming = naming
    return pa.PythonFile(blocks, "r")


def verify(source: Handle, name: str) -> bool:
    """Read all of a file, and raise ChecksumError if it is damaged. Returns whether it has checksums."""
    if blocks := _blocks(_opened(source), name):
        blocks.verify()
    return blocks is not None


def seal_json(data: bytes, opening: bytes = b"{") -> bytes:
    """Put a checksum of all that follows as the first key of the object, not empty, that `opening` opens."""
    rest = data.removeprefix(opening)
    return opening + _JSON_HEAD % zlib.crc32(rest) + rest


def unseal_json(data: bytes, opening: bytes = b"{") -> bytes:
    """What `seal_json` was given."""
    if not data:
        raise ChecksumError("it is empty")
    start = len(opening) + _JSON_HEAD_BYTES
    head, expected = data[:start], opening + _JSON_HEAD % zlib.crc32(data[start:])
    if head == expected:
        return opening + data[start:]
    # Either the key or the digits show that it was sealed.
    if head.startswith(expected[:-10]) or head.endswith(expected[-10:]):
        raise ChecksumError(_MISMATCH)
    return data


class _Blocks(io.RawIOBase):
    def __init__(self, file: pa.NativeFile, length: int, sums: bytes, tail: bytes) -> None:
        """`tail`, already checked, is what follows the `length` bytes that `sums` are of."""
        self._file, self._length, self._sums, self._tail = file, length, sums, tail
        self._position = 0
        self.naming: Callable[[], AbstractContextManager[None]] = nullcontext
        # The last block read, and where it starts. The next column often starts in it.
        self._last = 0, b""

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._length + len(self._tail))[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start, length = self._position, self._length
        end = length + len(self._tail) if size < 0 else start + size
        data = self._between(start, min(end, length)) + self._tail[max(start - length, 0) : max(end - length, 0)]
        self._position += len(data)
        return data

    def verify(self) -> None:
        for start in range(0, self._length, 64 * _BLOCK):
            self._fetch(start, start + 64 * _BLOCK)

    def _between(self, start: int, end: int) -> bytes:
        at, block = self._last
        known = block[start - at : end - at] if start >= at else b""
        if (start := start + len(known)) >= end:
            return known
        first = start - start % _BLOCK
        with self.naming():
            data = self._fetch(first, end + -end % _BLOCK)
        last = (len(data) - 1) // _BLOCK * _BLOCK
        self._last = first + last, data[last:]
        return known + data[start - first : end - first]

    def _fetch(self, start: int, end: int) -> bytes:
        data: bytes = self._file.read_at(min(end, self._length) - start, start)
        if _block_sums(memoryview(data)) != self._sums[start // _BLOCK * 4 : end // _BLOCK * 4]:
            raise ChecksumError(_MISMATCH)
        return data


def _opened(source: Handle) -> pa.NativeFile:
    return source if isinstance(source, pa.NativeFile) else pa.OSFile(str(source))


def _blocks(file: pa.NativeFile, name: str) -> _Blocks | None:
    """Checks the footer and the seal. None for a file that never had one."""
    size = file.size()

    def last(count: int) -> bytes:
        if count > size:
            raise ChecksumError("it is cut short, or its end is overwritten")
        return bytes(file.read_at(count, size - count))

    footer_bytes, parquet_magic = _FILE_END.unpack(last(_FILE_END.size))
    if parquet_magic != b"PAR1":
        raise ChecksumError("it is cut short, or its end is overwritten")
    end = last(min(_SEAL_END.size + footer_bytes + _FILE_END.size, size))
    if end[_SEAL_END.size - len(_MAGIC) : _SEAL_END.size] != _MAGIC:
        if FOOTER_KEY in end:
            raise ChecksumError(_MISMATCH)
        return None
    length, expected, _ = _SEAL_END.unpack_from(end)
    sums_bytes = -(-length // _BLOCK) * 4
    if length + sums_bytes + len(end) != size:
        raise ChecksumError(_MISMATCH)
    sums = file.read_at(sums_bytes, length)
    if _tail_sum(name, sums, memoryview(end)[_SEAL_END.size :]) != expected:
        raise ChecksumError(_MISMATCH)
    return _Blocks(file, length, sums, sums + end)


def _block_sums(data: memoryview) -> bytes:
    return b"".join(zlib.crc32(data[at : at + _BLOCK]).to_bytes(4, "little") for at in range(0, len(data), _BLOCK))


def _tail_sum(name: str, sums: bytes, footer: memoryview) -> int:
    return zlib.crc32(footer, zlib.crc32(name.encode() + sums))
