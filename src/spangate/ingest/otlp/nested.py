"""Protobuf arrays and maps of AnyValues as JSON. A value that repeats, such as an earlier message, is read once."""

import base64
import json
import math
from contextlib import suppress
from typing import Any

import numpy as np
import orjson
from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1.common_pb2 import KeyValueList

from spangate.ingest.otlp import wire
from spangate.ingest.otlp.schema import MAX_VALUE_DEPTH

FORMS = ("array_value", "kvlist_value")
_SCALARS = ("string_value", "int_value", "bool_value", "double_value", "bytes_value")
# An item of an array of doubles, such as an embedding: a tag, a length, a tag and the number.
_DOUBLE_HEAD = b"\x0a\x09\x21"
_DOUBLE_ITEM = np.dtype([("head", "S3"), ("number", "<f8")])


class Renderer:
    """Serves one column, since it remembers values that are not yet redacted."""

    def __init__(self) -> None:
        self._seen: dict[tuple[str, bytes, int], bytes] = {}

    def render(self, form: str, payload: bytes) -> bytes | None:
        """None if the value is broken or too deep."""
        try:
            return self._json(form, payload, 1)
        except DecodeError:
            return None

    def _json(self, form: str, payload: bytes, depth: int) -> bytes:
        if depth > MAX_VALUE_DEPTH:
            raise DecodeError
        if (text := self._seen.get((form, payload, depth))) is None:
            # Copied, because orjson leaves some kilobytes of room in what it returns.
            text = bytes(memoryview(orjson.dumps(self._items(form, payload, depth))))
            self._seen[form, payload, depth] = text
        return text

    def _items(self, form: str, payload: bytes, depth: int) -> list[Any] | dict[str, Any]:
        if form == "array_value":
            return _doubles(payload) or [self._plain(item, depth) for item in wire.parse(wire.ARRAY, payload).values]
        # A map within a list is most often a message. Parsing all its levels at once takes half the time, but
        # fails on bad UTF-8 and at 100 levels of protobuf, which is less than the deepest value allowed here.
        if depth == 2:
            with suppress(DecodeError):
                return _parsed_map(KeyValueList.FromString(payload))
        return {
            entry.key.decode(errors="replace"): self._plain(entry.value, depth)
            for entry in wire.parse(wire.KVLIST, payload).values
        }

    def _plain(self, value: Any, depth: int) -> Any:
        if text := value.string_value:
            return text.decode(errors="replace")
        form = value.WhichOneof("value")
        if form in FORMS:
            return orjson.Fragment(self._json(form, getattr(value, form), depth + 1))
        return scalar(getattr(value, form)) if form in _SCALARS else None


def _parsed_map(parsed: Any) -> dict[str, Any]:
    return {entry.key: (value := entry.value).string_value or _parsed(value) for entry in parsed.values}


def _parsed(value: Any) -> Any:
    form = value.WhichOneof("value")
    if form == "kvlist_value":
        return _parsed_map(value.kvlist_value)
    if form == "array_value":
        return [_parsed(item) for item in value.array_value.values]
    if form == "string_value":
        return value.string_value
    return scalar(getattr(value, form)) if form in _SCALARS else None


def scalar(value: float | bytes) -> float | str:
    """What JSON has no form for becomes text."""
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value if math.isfinite(value) else json.dumps(value)


def _doubles(payload: bytes) -> list[float]:
    """The items if all are finite doubles, and otherwise none."""
    if not payload.startswith(_DOUBLE_HEAD) or len(payload) % _DOUBLE_ITEM.itemsize:
        return []
    items = np.frombuffer(payload, _DOUBLE_ITEM)
    numbers: list[float] = items["number"].tolist()
    return numbers if (items["head"] == _DOUBLE_HEAD).all() and np.isfinite(items["number"]).all() else []
