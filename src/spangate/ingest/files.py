"""Export requests from a file, one at a time. The form is told from the content, never from the name."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import IO, Any

import orjson
import zstandard

from spangate.errors import MalformedError, SpangateError, TooLargeError
from spangate.ingest.importers import jaeger, rows, tables
from spangate.ingest.otlp import compression, from_json, from_protobuf, json_arrays
from spangate.ingest.otlp.batch import Request
from spangate.ingest.otlp.from_json import Json
from spangate.ingest.otlp.schema import MAX_REQUEST_BYTES, Signal

_GZIP, _ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
_ZIP = b"PK\x03\x04"
_HEAD_BYTES = 1 << 16
_REQUEST_BYTES = 1 << 20
_IS_BINARY = re.compile(rb"[\x00-\x08\x0e-\x1a]").search
_TOO_LARGE = f"the record is larger than {MAX_REQUEST_BYTES >> 20} MiB; split it"
_UNKNOWN = "not an OTLP, Jaeger, Tempo, Langfuse, Phoenix or LangSmith export"
_OTHER_TEXT = "invalid JSON, and not CSV with the column names that Langfuse, Phoenix or LangSmith exports"


@dataclass(frozen=True)
class Record:
    """A request, or why there is none at this place in the file."""

    place: str
    size: int
    content: Request | SpangateError


@dataclass(frozen=True)
class _Row:
    """A row of a product's export, or a page of rows. If it is damaged, `fields` is what could be made out."""

    place: str
    fields: Json
    is_damaged: bool = False


def records(file: IO[bytes], seen: rows.Seen | None = None) -> Iterator[Record]:
    """Files that load together share `seen`, and their caller reports its problems."""
    own = seen or rows.Seen()
    yield from _converted(_intact(file), own)
    if seen is None:
        yield from (Record("at the end", 0, problem) for problem in own.problems())


def _intact(file: IO[bytes]) -> Iterator[Record | _Row]:
    place = "at the start"
    try:
        for record in _records(_plain(file)):
            place = f"after {record.place}"
            yield record
    except (EOFError, gzip.BadGzipFile, zlib.error, zstandard.ZstdError) as error:
        yield Record(place, 0, MalformedError(f"the compressed data is cut off or damaged: {error}"))


def _converted(found: Iterator[Record | _Row], seen: rows.Seen) -> Iterator[Record]:
    """Rows are gathered into requests, since each request to a server waits for its disk."""
    held: list[Json] = []
    place, size = "", 0
    for row in found:
        if isinstance(row, Record):
            yield row
            continue
        for entry in rows.missed(row.fields) if row.is_damaged else rows.convert(row.fields, seen):
            if isinstance(entry, SpangateError):
                yield Record(row.place, 0, entry)
                continue
            place = place if held else f"from {row.place}"
            held.append(entry)
            size += len(orjson.dumps(entry))
            if size >= _REQUEST_BYTES:
                yield Record(place, size, Request(Signal.SPANS, {"resourceSpans": held}))
                held, size = [], 0
    if held:
        yield Record(place, size, Request(Signal.SPANS, {"resourceSpans": held}))


def _plain(file: Any) -> io.BufferedReader:
    stream = io.BufferedReader(file, _HEAD_BYTES)
    magic = stream.peek(len(_ZSTD))
    if magic.startswith(_GZIP):
        return io.BufferedReader(compression.Pieces(iter(gzip.GzipFile(fileobj=stream).read1, b"")), 1 << 16)
    if magic.startswith(_ZSTD):
        return io.BufferedReader(compression.Pieces(compression.zstd_pieces(stream)), 1 << 16)
    return stream


def _records(stream: io.BufferedReader) -> Iterator[Record | _Row]:
    head = stream.peek(_HEAD_BYTES)[:_HEAD_BYTES]
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        yield Record("line 1", 0, MalformedError("the file is UTF-16; save it as UTF-8"))
    elif head.startswith(_ZIP):
        yield Record("byte 0", 0, MalformedError("this is a zip archive or a workbook; unpack it, or save it as CSV"))
    elif head and int.from_bytes(head[:4].ljust(4, b"\0")) <= MAX_REQUEST_BYTES:
        yield from _framed(stream)
    elif head.startswith(b"\n") and _IS_BINARY(head[:4096]):
        yield from _record("byte 0", stream.read(MAX_REQUEST_BYTES + 1), is_json=False)
    elif head.startswith(tables.PARQUET):
        yield from _table(tables.parquet_rows(stream))
    elif delimiter := tables.csv_delimiter(head):
        yield from _table(tables.csv_rows(stream, delimiter))
    elif json_arrays.opens(head):
        for place, body in json_arrays.elements(stream):
            if body is None:
                yield Record(place, 0, MalformedError("the array is cut off here"))
            else:
                yield from _record(place, body, is_json=True)
    else:
        yield from _json_documents(stream)


def _table(table: Iterator[tables.TableRow]) -> Iterator[Record | _Row]:
    for place, fields, problem in table:
        if problem:
            yield Record(place, 0, MalformedError(problem))
        yield _Row(place, fields, is_damaged=bool(problem))


def _framed(stream: io.BufferedReader) -> Iterator[Record | _Row]:
    """The Collector's file exporter: a 4-byte big-endian length before each request, compressed or not."""
    offset = 0
    for number in count(1):
        if not (prefix := stream.read(4)):
            return
        place, length = f"record {number} at byte {offset}", int.from_bytes(prefix)
        if length > MAX_REQUEST_BYTES:
            yield Record(place, 0, TooLargeError(_TOO_LARGE))
            return
        body = stream.read(length)
        if len(prefix) < 4 or len(body) < length:
            yield Record(place, 0, MalformedError("the file ends in the middle of this record"))
            return
        offset += 4 + length
        try:
            body = compression.decompress(body, "zstd") if body.startswith(_ZSTD) else body
            yield from _record(place, body, is_json=body.startswith(b"{"))
        except SpangateError as error:
            yield Record(place, 0, error)


def _json_documents(stream: io.BufferedReader) -> Iterator[Record | _Row]:
    """A document a line or, if the first line leaves one open, documents over many lines."""
    held: list[bytes] = []
    first = size = 0
    spans_lines: bool | None = None
    for number, line in _lines(stream):
        if spans_lines is None and line.startswith((b"{", b"[")):
            spans_lines = line.endswith((b"{", b"["))
        if not spans_lines:
            yield from _record(f"line {number}", line, is_json=True)
            continue
        # Inside one document, a comma always stands between a closing and an opening bracket.
        if held and held[-1].endswith((b"}", b"]")) and line.startswith((b"{", b"[")):
            yield from _record(f"line {first}", b"\n".join(held), is_json=True)
            held, size = [], 0
        first = first if held else number
        if size <= MAX_REQUEST_BYTES:
            held.append(line)
            size += len(line) + 1
    if held:
        yield from _record(f"line {first}", b"\n".join(held), is_json=True)


def _lines(stream: io.BufferedReader) -> Iterator[tuple[int, bytes]]:
    """The lines that are not blank. Of one that is too long, just enough is kept to tell."""
    for number in count(1):
        line = rest = stream.readline(MAX_REQUEST_BYTES + 8)
        if not line:
            return
        while len(line) > MAX_REQUEST_BYTES and rest and not rest.endswith(b"\n"):
            rest = stream.readline(1 << 20)
        if stripped := line.removeprefix(codecs.BOM_UTF8).strip():
            yield number, stripped


def _record(place: str, body: bytes, is_json: bool) -> Iterator[Record | _Row]:
    try:
        if len(body) > MAX_REQUEST_BYTES:
            raise TooLargeError(_TOO_LARGE)
        if not is_json:
            yield Record(place, len(body), Request(from_protobuf.signal_of(body), body))
            return
        parsed = json_arrays.parse(body)
    except SpangateError as error:
        is_other_text = is_json and isinstance(error, MalformedError) and not body.lstrip().startswith((b"{", b"["))
        yield Record(place, 0, MalformedError(_OTHER_TEXT) if is_other_text else error)
        yield _Row(place, rows.remains(body), is_damaged=True)
        return
    documents = parsed if isinstance(parsed, list) else [parsed]
    for document in documents:
        try:
            yield from _document(place, len(body) // len(documents), document)
        except SpangateError as error:
            yield Record(place, 0, error)


def _document(place: str, size: int, document: Any) -> Iterator[Record | _Row]:
    if not isinstance(document, dict):
        raise MalformedError(f"{_UNKNOWN}: it is not a JSON object")
    if rows.is_export(document):
        yield _Row(place, document)
        return
    # Tempo's second API wraps the request in "trace".
    document = document["trace"] if isinstance(document.get("trace"), dict) else document
    if jaeger.is_export(document):
        document = jaeger.to_otlp(document)
    if signal := from_json.signal_of(document):
        yield Record(place, size, Request(signal, document))
    elif document and "resourceMetrics" not in document and not rows.is_empty_page(document):
        raise MalformedError(f"{_UNKNOWN}: it has no resourceSpans or resourceLogs, but {list(document)[:8]!r:.200}")
