"""The elements of JSON arrays that are too large to parse whole, found by counting brackets."""

import codecs
import io
import re
from collections.abc import Iterator
from typing import Any

import orjson

from spangate.ingest.otlp import from_json
from spangate.ingest.otlp.schema import MAX_REQUEST_BYTES

_CHUNK_BYTES = 1 << 20
# An array, or an object whose first member is one of rows, as a page of an API is.
_OPENING = re.compile(rb'\[|\{\s*"(?:data|items|runs|traces|observations)"\s*:\s*\[').match
_SEPARATOR = re.compile(rb"[\s,]*+").match
# Everything up to the next bracket outside a string. It also stops at a string that does not end on its line.
_TO_BRACKET = re.compile(rb'(?:[^"\[\]{}]++|"(?:[^"\\\n]++|\\.)*+")*+').match
_STRAY = re.compile(rb"[^\n\[\]{]*+").match


def parse(body: bytes) -> Any:
    """Any JSON value, read as leniently as a request is."""
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError:
        if body.startswith(b"{"):
            return from_json.parse(body)
        return from_json.parse(b'{"":%b}' % body)[""]


def opens(head: bytes) -> bool:
    return _OPENING(head.removeprefix(codecs.BOM_UTF8).lstrip()) is not None


def elements(stream: io.BufferedReader) -> Iterator[tuple[str, bytes | None]]:
    """Each element, and each document between the arrays, with its place. What is damaged is given as it is.

    None stands for the missing end of an array.
    """
    text = _Text(stream)
    yield from _elements(text)
    if text.error:
        raise text.error


def _elements(text: "_Text") -> Iterator[tuple[str, bytes | None]]:
    while text.skip_separators():
        if not (opening := _OPENING(text.data, text.at)):
            yield f"line {text.line}", text.take_value()
            continue
        text.take(opening.end())
        number, start, element = 0, text.line, b""
        while (next_byte := text.skip_separators()) and next_byte != b"]":
            # The line before was cut off, and this one starts the next page.
            if text.starts_line() and _OPENING(text.data, text.at):
                break
            number += 1
            yield f"line {text.line}, item {number}", (element := text.take_value())
        if next_byte != b"]":
            # An array that ends inside an element is reported with that element.
            if not text.was_damaged(element):
                yield f"line {start}, after item {number}", None
            continue
        text.take(text.at + 1)
        if opening[0] != b"[":
            yield f"line {text.line}", b'{"data":[]' + text.take_value(depth=1)


class _Text:
    """A window on a stream. `at` is the position in `data`, and `line` its line in the stream."""

    def __init__(self, stream: io.BufferedReader) -> None:
        self._stream = stream
        self.data, self.at, self.line = b"", 0, 1
        self._indent = b""
        self._damaged: bytes | None = None
        self.error: Exception | None = None
        self._extend()
        self.data = self.data.removeprefix(codecs.BOM_UTF8)

    def take(self, end: int) -> bytes:
        taken, self.at = self.data[self.at : end], end
        self.line += taken.count(b"\n")
        return taken

    def skip_separators(self) -> bytes:
        """Returns the next byte, which is empty at the end. Enough follows it to tell an opening."""
        while True:
            _, newline, indent = self.take(_end(_SEPARATOR(self.data, self.at))).rpartition(b"\n")
            self._indent = indent if newline else self._indent
            if len(self.data) - self.at > 256 or not self._extend():
                return self.data[self.at : self.at + 1]

    def starts_line(self) -> bool:
        return self.data[max(0, self.at - 1) : self.at] == b"\n"

    def was_damaged(self, value: bytes) -> bool:
        return value is self._damaged

    def take_value(self, depth: int = 0) -> bytes:
        """The value that starts here, or the rest of one that is `depth` brackets deep."""
        if not depth and self.data[self.at] not in b"[{":
            return self.take(max(_end(_STRAY(self.data, self.at)), self.at + 1))
        length, closing = 0, b"]" if not depth and self.data[self.at] in b"[" else b"}"
        while True:
            stop = _end(_TO_BRACKET(self.data, self.at + length))
            length, found = stop - self.at, self.data[stop : stop + 1]
            if found in (b"", b'"'):
                if self.data.find(b"\n", stop) >= 0 or len(self.data) - self.at > MAX_REQUEST_BYTES:
                    return self._take_damaged()
                if not self._extend():
                    return self._take_damaged()
                continue
            length += 1
            depth += 1 if found in b"[{" else -1
            if not depth:
                return self.take(stop + 1) if found == closing else self._take_damaged()

    def _take_damaged(self) -> bytes:
        """Reading goes on at the next line that opens a value with no deeper an indent, if there is one."""
        restart = re.compile(rb"\n(?=[ \t]{0,%d}[\[{])" % len(self._indent)).search
        kept = b""
        while not (found := restart(self.data, self.at)):
            kept += self.take(max(self.at, len(self.data) - 256))[: max(0, MAX_REQUEST_BYTES + 1 - len(kept))]
            if not self._extend():
                break
        self._damaged = kept + self.take(found.start() if found else len(self.data))
        return self._damaged

    def _extend(self) -> bool:
        # Reading as much as is held keeps the work linear where a long string is scanned again.
        more = self._read(max(_CHUNK_BYTES, (len(self.data) - self.at) // 2))
        kept_from = max(0, self.at - 1)
        self.data, self.at = self.data[kept_from:] + more, self.at - kept_from
        return bool(more)

    def _read(self, size: int) -> bytes:
        """What precedes damage in a compressed stream is returned before the error is raised."""
        pieces: list[bytes] = []
        while size > 0 and not self.error:
            try:
                piece = self._stream.read1(size)
            except Exception as error:
                self.error = error
                break
            if not piece:
                break
            pieces.append(piece)
            size -= len(piece)
        return b"".join(pieces)


def _end(match: re.Match[bytes] | None) -> int:
    assert match, "the pattern matches the empty string"
    return match.end()
