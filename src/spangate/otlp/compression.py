"""Content encodings, undone under a cap on the output."""

import gzip
import io
import zlib

import zstandard

from spangate.errors import MalformedError, TooLargeError
from spangate.otlp.schema import MAX_REQUEST_BYTES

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
    # The library's bounded reader takes a cut-off frame for a whole one, so feed it by hand.
    context = zstandard.ZstdDecompressor()
    frame, plain = context.decompressobj(), bytearray()
    for start in range(0, len(body), _ZSTD_STEP):
        piece = body[start : start + _ZSTD_STEP]
        while piece:
            if frame.eof:
                frame = context.decompressobj()
            plain += frame.decompress(piece)
            piece = frame.unused_data
        if len(plain) > limit:
            return bytes(plain[: limit + 1])
    if not frame.eof:
        raise EOFError("it ends early")
    return bytes(plain)


_ENCODINGS = {"identity": _identity, "gzip": _gzip, "deflate": _deflate, "zlib": _deflate, "zstd": _zstd}
