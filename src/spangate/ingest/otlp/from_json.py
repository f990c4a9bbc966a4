"""OTLP/JSON requests to Arrow, by a direct walk: protobuf's own JSON parser misreads hex ids as base64."""

import base64
import json
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import orjson
import pyarrow as pa

from spangate.errors import MalformedError
from spangate.ingest.otlp import schema
from spangate.ingest.otlp.schema import ATTRIBUTES, TEXT, Decoded, Rejection, Signal

Json = dict[str, Any]
Attributes = list[tuple[str, str | None]]

_BAD_SHAPE = (AttributeError, KeyError, TypeError, ValueError, OverflowError)
_HEX = re.compile(r"[0-9a-f]*").fullmatch
_SNAKE = re.compile(r"_([a-z])")
_UINT = pa.uint64()
_ORIGIN = {"resource": ATTRIBUTES, "scope_name": TEXT, "scope_version": TEXT}
_SPAN_COLUMNS = {
    **dict.fromkeys(("trace_id", "span_id", "parent_span_id", "name", "status_message", "trace_state"), TEXT),
    **dict.fromkeys(("kind", "status", "start_unix_nano", "end_unix_nano", "flags"), _UINT),
    **dict.fromkeys(("dropped_attributes", "dropped_events", "dropped_links"), _UINT),
    "attributes": ATTRIBUTES,
    "events": pa.list_(schema.EVENT),
    "links": pa.list_(schema.LINK),
}
_LOG_COLUMNS = {
    **dict.fromkeys(("trace_id", "span_id", "event_name", "body"), TEXT),
    **dict.fromkeys(("time_unix_nano", "observed_time_unix_nano", "severity", "dropped_attributes"), _UINT),
    "attributes": ATTRIBUTES,
}
# Early exporters, and Tempo, use the names in second place.
_LAYOUT = {
    Signal.SPANS: (("resourceSpans", "batches"), ("scopeSpans", "instrumentationLibrarySpans"), "spans"),
    Signal.LOGS: (("resourceLogs",), ("scopeLogs", "instrumentationLibraryLogs"), "logRecords"),
}
_KINDS = {f"SPAN_KIND_{name.upper()}": code for code, name in enumerate(schema.SPAN_KINDS)}
_STATUSES = {f"STATUS_CODE_{name.upper()}": code for code, name in enumerate(schema.STATUS_CODES)}
_SEVERITIES = {
    f"SEVERITY_NUMBER_{name}{suffix}": 4 * level + step + 1
    for level, name in enumerate(("TRACE", "DEBUG", "INFO", "WARN", "ERROR", "FATAL"))
    for step, suffix in enumerate(("", "2", "3", "4"))
}


class _TooDeepError(Exception):
    pass


def parse(body: bytes) -> Json:
    try:
        document = orjson.loads(body)
    except orjson.JSONDecodeError:
        document = _parse_leniently(body)
    if not isinstance(document, dict):
        raise MalformedError("an OTLP/JSON request must be a JSON object")
    return document


def _parse_leniently(body: bytes) -> Any:
    """orjson refuses a whole document for one NaN or lone surrogate, which must cost no other span."""
    try:
        text = json.dumps(json.loads(body.decode("utf-8-sig", "replace")), ensure_ascii=False)
        return json.loads(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))
    except RecursionError:
        raise MalformedError("the JSON is nested too deeply") from None
    except ValueError as error:
        raise MalformedError(f"invalid JSON: {error}") from None


def signal_of(document: Json) -> Signal | None:
    keys = _camel(document).keys()
    return next((signal for signal, (names, _, _) in _LAYOUT.items() if keys & set(names)), None)


def decode(signal: Signal, requests: Sequence[Json], received_us: int) -> Decoded:
    """Raises if any request is malformed or too large; decode them one by one to learn which."""
    read, types = (_span, _SPAN_COLUMNS) if signal is Signal.SPANS else (_log, _LOG_COLUMNS)
    rows: list[tuple[Any, ...]] = []
    origins: list[tuple[Attributes, str, str]] = []
    origin_of: list[int] = []
    rejections = []
    shared = 0
    for request in requests:
        rejection = Rejection()
        for origin, records in _scopes(signal, request):
            size = sum(len(k) + len(v or "") + schema.ENTRY_OVERHEAD for k, v in origin[0])
            shared += len(records) * (size + len(origin[1]) + len(origin[2]))
            schema.check_expansion(shared, len(rows) + len(records))
            for record in records:
                try:
                    rows.append(read(_camel(record)))
                except _BAD_SHAPE as error:
                    rejection = Rejection(rejection.count + 1, rejection.reason or _describe(error))
            origin_of += [len(origins)] * (len(rows) - len(origin_of))
            origins.append(origin)
        rejections.append(rejection)
    positions = pa.array(origin_of, pa.int32())
    columns = _columns(rows, types) | {k: v.take(positions) for k, v in _columns(origins, _ORIGIN).items()}
    finish = schema.finish_spans if signal is Signal.SPANS else schema.finish_logs
    return Decoded(finish(columns, received_us)[0], rejections)


def _columns(rows: Sequence[tuple[Any, ...]], types: dict[str, pa.DataType]) -> schema.Columns:
    columns = zip(*rows, strict=True) if rows else [()] * len(types)
    return {name: pa.array(column, type_) for (name, type_), column in zip(types.items(), columns, strict=True)}


def _describe(error: Exception) -> str:
    return str(error)[:200] if type(error) is ValueError else f"a field has the wrong type ({error!s:.200})"


def _scopes(signal: Signal, request: Json) -> Iterator[tuple[tuple[Attributes, str, str], list[Any]]]:
    resource_names, scope_names, record_name = _LAYOUT[signal]
    try:
        for group in map(_camel, _list(_camel(request), *resource_names)):
            resource, _ = _attributes(_camel(group.get("resource") or {}))
            for scoped in map(_camel, _list(group, *scope_names)):
                scope = scoped.get("scope") or scoped.get("instrumentationLibrary") or {}
                yield (resource, _text(scope, "name"), _text(scope, "version")), _list(scoped, record_name)
    except _BAD_SHAPE as error:
        raise MalformedError(f"not an OTLP/JSON export request: {_describe(error)}") from None


def _span(span: Json) -> tuple[Any, ...]:
    trace_id, span_id = _id(span, "traceId"), _id(span, "spanId")
    if len(trace_id) != 32 or len(span_id) != 16 or not trace_id.strip("0") or not span_id.strip("0"):
        raise ValueError(schema.INVALID_ID)
    attributes, dropped = _attributes(span)
    events = []
    for event in map(_camel, _list(span, "events")):
        event_attributes, dropped_from_event = _attributes(event)
        dropped += dropped_from_event
        time = _time(event, "timeUnixNano")
        events.append((_text(event, "name"), time // 1000 if time else None, event_attributes))
    links = [
        (_id(link, "traceId"), _id(link, "spanId"), _attributes(link)[0]) for link in map(_camel, _list(span, "links"))
    ]
    status = span.get("status") or {}
    return (
        trace_id,
        span_id,
        _id(span, "parentSpanId"),
        _text(span, "name"),
        _text(status, "message"),
        _text(span, "traceState"),
        _enum(span.get("kind"), _KINDS),
        _enum(status.get("code"), _STATUSES),
        _time(span, "startTimeUnixNano"),
        _time(span, "endTimeUnixNano"),
        _count(span, "flags"),
        dropped,
        _count(span, "droppedEventsCount"),
        _count(span, "droppedLinksCount"),
        attributes,
        events,
        links,
    )


def _log(record: Json) -> tuple[Any, ...]:
    attributes, dropped = _attributes(record)
    try:
        body = _any_text(record.get("body"))
    except _TooDeepError:
        body, dropped = None, dropped + 1
    return (
        _id(record, "traceId"),
        _id(record, "spanId"),
        _text(record, "eventName"),
        body,
        _time(record, "timeUnixNano"),
        _time(record, "observedTimeUnixNano"),
        _enum(record.get("severityNumber"), _SEVERITIES),
        dropped,
        attributes,
    )


def _attributes(owner: Json) -> tuple[Attributes, int]:
    """The attributes, and how many the sender dropped or were too deep to read."""
    found: dict[str, str | None] = {}
    dropped = _count(owner, "droppedAttributesCount")
    for entry in _list(owner, "attributes"):
        key, value = entry.get("key"), entry.get("value")
        if type(key) is not str:
            key = _text(entry, "key")
        if value and type(text := value.get("stringValue")) is str:
            found[key] = text
            continue
        try:
            found[key] = _any_text(value)
        except _TooDeepError:
            found[key], dropped = None, dropped + 1
    return list(found.items()), dropped


def _any_text(value: Json | None) -> str | None:
    plain = _plain(value, depth=1)
    return plain if plain is None or isinstance(plain, str) else orjson.dumps(plain).decode()


def _plain(value: Json | None, depth: int) -> Any:
    value = _camel(value or {})
    for form, inner in value.items():
        if inner is None:
            continue
        if form == "stringValue":
            return _text(value, form)
        if form == "intValue":
            number = int(inner) if isinstance(inner, str) else inner
            # JavaScript sends every whole double as an intValue, however large.
            return int(number) if number == int(number) and -(2**63) <= number < 2**63 else float(number)
        if form == "doubleValue":
            return double if math.isfinite(double := float(inner)) else json.dumps(double)
        if form == "boolValue":
            return {True: True, False: False, "true": True, "false": False}[inner]
        if form == "bytesValue":
            return base64.b64encode(base64.urlsafe_b64decode(inner + "==")).decode()
        if form in ("arrayValue", "kvlistValue") and depth > schema.MAX_VALUE_DEPTH:
            raise _TooDeepError
        if form == "arrayValue":
            return [_plain(item, depth + 1) for item in _list(inner, "values")]
        if form == "kvlistValue":
            return {_text(e, "key"): _plain(e.get("value"), depth + 1) for e in _list(inner, "values")}
    return None


def _camel(fields: Json) -> Json:
    if "_" not in "".join(fields.keys()):
        return fields
    return {_SNAKE.sub(lambda match: match[1].upper(), key): value for key, value in fields.items()}


def _list(fields: Json, *names: str) -> list[Any]:
    for name in names:
        if (items := fields.get(name)) is not None:
            if type(items) is not list:
                raise ValueError(f"{name} must be an array")
            return items
    return []


def _text(fields: Json, name: str) -> str:
    value = fields.get(name)
    if value is not None and type(value) is not str:
        raise ValueError(f"{name} must be a string")
    return value or ""


def _id(fields: Json, name: str) -> str:
    text = _text(fields, name)
    if _HEX(lower := text.lower()):
        return lower
    # Tempo and protobuf's generic JSON printer write ids in base64; its padding tells it from hex.
    if text.endswith("="):
        return base64.urlsafe_b64decode(text).hex()
    raise ValueError(f"{name} must be hexadecimal")


def _time(fields: Json, name: str) -> int:
    nanos = int(fields.get(name) or 0)
    return nanos if 0 < nanos < 2**63 else 0


def _count(fields: Json, name: str) -> int:
    count = int(fields.get(name) or 0)
    if not 0 <= count < 2**32:
        raise ValueError(f"{name} must fit 32 unsigned bits")
    return count


def _enum(value: Any, names: dict[str, int]) -> int:
    if type(value) is float and value.is_integer():
        value = int(value)
    code = names.get(value) or (value if type(value) is int else int(value) if str(value).isdigit() else 0)
    return code if 0 <= code < 2**31 else 0
