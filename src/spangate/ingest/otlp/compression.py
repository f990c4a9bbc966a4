"""Content encodings, undone under a cap on the output."""

import gzip
import io
import zlib
from collections.abc import Iterator
from typing import IO, Any

import zstandard

from spangate.errors import MalformedError, TooLargeError
from spangate.ingest.otlp.schema import MAX_REQUEST_BYTES

# zstd expands at most about 32,000 times, so one step adds at most 32 MiB.
_ZSTD_STEP = 1024


def decompress(body: bytes, encoding: str, limit: int = MAX_REQUEST_BYTES) -> bytes:
    expand = _ENCODINGS.get(encoding.strip().lower() or "identity")
    if expand is None:
        raise MalformedError(f"Content-Encoding {encoding[:40]!r} is not supported; use gzip, deflate or zstd")
    try:
        plain = expand(body, limit)
    except (OSError, EOFError, zlib.error, zstandard.ZstdError) as error:
        raise MalformedError(f"the body is not valid {encoding}: {error}") from None
    if len(plain) > limit:
        raise TooLargeError(f"the request is larger than {limit >> 20} MiB after decompression")
    return plain


def _identity(body: bytes, limit: int) -> bytes:
    return body


def _gzip(body: bytes, limit: int) -> bytes:
    return gzip.GzipFile(fileobj=io.BytesIO(body)).read(limit + 1)


def _deflate(body: bytes, limit: int) -> bytes:
    stream = zlib.decompressobj()
    plain = stream.decompress(body, limit + 1)
    if len(plain) <= limit and not stream.eof:
        raise EOFError("it ends early")
    return plain


def _zstd(body: bytes, limit: int) -> bytes:
    return io.BufferedReader(Pieces(zstd_pieces(io.BytesIO(body)))).read(limit + 1)


def zstd_pieces(stream: IO[bytes]) -> Iterator[bytes]:
    """The library's own reader takes a cut-off frame for a whole one, so this feeds it by hand."""
    context = zstandard.ZstdDecompressor()
    frame = context.decompressobj()
    while piece := stream.read(_ZSTD_STEP):
        while piece:
            if frame.eof:
                frame = context.decompressobj()
            yield frame.decompress(piece)
            piece = frame.unused_data
    if not frame.eof:
        raise EOFError("it ends early")


class Pieces(io.RawIOBase):
    """Bytes that come in pieces, as a stream. What came before an error is read before it is raised."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = filter(None, pieces)
        self._held = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._held = self._held or memoryview(next(self._pieces, b""))
        size = min(len(buffer), len(self._held))
        buffer[:size], self._held = self._held[:size], self._held[size:]
        return size


_ENCODINGS = {"identity": _identity, "gzip": _gzip, "deflate": _deflate, "zlib": _deflate, "zstd": _zstd}
