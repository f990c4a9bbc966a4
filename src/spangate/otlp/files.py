"""Export requests from a file, one at a time."""

import gzip
import io
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

from spangate.errors import MalformedError, SpangateError, TooLargeError
from spangate.otlp import from_json
from spangate.otlp.batch import Request
from spangate.otlp.schema import MAX_REQUEST_BYTES

_GZIP = b"\x1f\x8b"


@dataclass(frozen=True)
class Record:
    """A request, or why there is none at this place in the file."""

    place: str
    size: int
    content: Request | SpangateError


def records(file: IO[bytes]) -> Iterator[Record]:
    stream = io.BufferedReader(file)  # type: ignore[type-var]
    lines: IO[bytes] = gzip.GzipFile(fileobj=stream) if stream.peek(2).startswith(_GZIP) else stream  # type: ignore[assignment]
    number = 0
    try:
        for number, line in enumerate(iter(lambda: lines.readline(MAX_REQUEST_BYTES + 1), b""), 1):
            if line.strip():
                yield Record(f"line {number}", len(line), _request(line))
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        yield Record(f"line {number + 1}", 0, MalformedError(f"the compressed data is damaged: {error}"))


def _request(line: bytes) -> Request | SpangateError:
    if len(line) > MAX_REQUEST_BYTES:
        return TooLargeError(f"the record is larger than {MAX_REQUEST_BYTES >> 20} MiB")
    try:
        document = from_json.parse(line)
    except SpangateError as error:
        return error
    signal = from_json.signal_of(document)
    return Request(signal, document) if signal else MalformedError("not an OTLP export request: no resourceSpans")
