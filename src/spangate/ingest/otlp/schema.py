"""The Arrow form of spans and log records, and the checks that both decoders end in."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spangate.errors import TooLargeError

MAX_REQUEST_BYTES = 64 << 20
MAX_VALUE_DEPTH = 64
# Each record carries its own copy of the resource, so a small request could otherwise expand without end.
MAX_EXPANDED_BYTES = 256 << 20
ENTRY_OVERHEAD = 8
_RECORD_OVERHEAD = 200
# The attribute that marks an event which a sink of spangate sent.
OWN_VERDICT = "spangate.verdict.id"

TEXT = pa.string()
TIME = pa.timestamp("us", "UTC")
ATTRIBUTES = pa.map_(TEXT, TEXT)
EVENT = pa.struct([("name", TEXT), ("time", TIME), ("attributes", ATTRIBUTES)])
LINK = pa.struct([("trace_id", TEXT), ("span_id", TEXT), ("attributes", ATTRIBUTES)])

_ORIGIN = [
    ("resource", ATTRIBUTES),
    ("scope_name", TEXT),
    ("scope_version", TEXT),
    ("received_at", TIME),
]
SPANS = pa.schema(
    [
        ("trace_id", TEXT),
        ("span_id", TEXT),
        ("parent_span_id", TEXT),
        ("name", TEXT),
        ("kind", TEXT),
        ("start_time", TIME),
        ("end_time", TIME),
        ("start_unix_nano", pa.int64()),
        ("end_unix_nano", pa.int64()),
        ("status", TEXT),
        ("status_message", TEXT),
        ("attributes", ATTRIBUTES),
        ("events", pa.list_(EVENT)),
        ("links", pa.list_(LINK)),
        ("flags", pa.int64()),
        ("trace_state", TEXT),
        ("dropped_attributes", pa.int64()),
        ("dropped_events", pa.int64()),
        ("dropped_links", pa.int64()),
        *_ORIGIN,
    ]
)
LOGS = pa.schema(
    [
        ("trace_id", TEXT),
        ("span_id", TEXT),
        ("event_name", TEXT),
        ("time", TIME),
        ("time_unix_nano", pa.int64()),
        ("position", pa.int64()),
        ("severity", pa.int64()),
        ("body", TEXT),
        ("attributes", ATTRIBUTES),
        ("dropped_attributes", pa.int64()),
        *_ORIGIN,
    ]
)

SPAN_KINDS = ("unspecified", "internal", "server", "client", "producer", "consumer")
STATUS_CODES = ("unset", "ok", "error")
INVALID_ID = "a trace id must be 16 bytes and a span id 8 bytes, and neither may be all zero"

# Made once: converting a Python value costs more than a kernel's work on a small request.
_KINDS, _STATUSES = pa.array(SPAN_KINDS), pa.array(STATUS_CODES)
_NULL, _EMPTY, _THOUSAND = pa.scalar(None, TEXT), pa.scalar(""), pa.scalar(1000)
_ZERO_ID = {digits: pa.scalar("0" * digits) for digits in (16, 32)}

Columns = dict[str, pa.Array]


class Signal(StrEnum):
    """What a request carries. The value is the table that stores it."""

    SPANS = "spans"
    LOGS = "logs"


@dataclass(frozen=True)
class Rejection:
    """The records of one request that were not kept."""

    count: int = 0
    reason: str = ""


@dataclass(frozen=True)
class Decoded:
    """The records of several requests, and one `Rejection` a request."""

    rows: pa.Table
    rejections: list[Rejection]


def check_expansion(shared_bytes: int, records: int) -> None:
    if shared_bytes + records * _RECORD_OVERHEAD > MAX_EXPANDED_BYTES:
        raise TooLargeError(
            f"{records} records, each with its resource and scope, take more than "
            f"{MAX_EXPANDED_BYTES >> 20} MiB; send fewer in one request"
        )


def nanos(raw: pa.Array) -> pa.Array:
    """Unsigned nanoseconds as signed ones: NULL where unset or past 2^63."""
    signed = raw.to_numpy(zero_copy_only=False).astype(np.int64)
    return pa.array(signed, mask=signed <= 0)


def timestamps(unix_nano: pa.Array) -> pa.Array:
    return pc.divide(unix_nano, _THOUSAND).view(TIME)


def finish_spans(columns: Columns, received_us: int) -> tuple[pa.Table, np.ndarray]:
    """Turn wire values into stored ones. Returns every span, and which of them are valid."""
    start, end = nanos(columns["start_unix_nano"]), nanos(columns["end_unix_nano"])
    trace_id, span_id = _id(columns["trace_id"], 32), _id(columns["span_id"], 16)
    parent = columns["parent_span_id"]
    is_root = pc.equal(pc.ascii_trim(parent, "0"), _EMPTY)
    columns = columns | {
        "trace_id": trace_id,
        "span_id": span_id,
        # A parent id of the wrong length is kept: it names a parent that is missing, not a root.
        "parent_span_id": _null_where(is_root, parent),
        "kind": _enum(columns["kind"], _KINDS),
        "status": _enum(columns["status"], _STATUSES),
        "start_unix_nano": start,
        "end_unix_nano": end,
        "start_time": timestamps(start),
        "end_time": timestamps(end),
    }
    valid = np.ones(len(trace_id), bool)
    if trace_id.null_count or span_id.null_count:
        valid = pc.and_(trace_id.is_valid(), span_id.is_valid()).to_numpy(zero_copy_only=False)
    return _table(columns, SPANS, received_us), valid


def finish_logs(columns: Columns, received_us: int) -> tuple[pa.Table, np.ndarray]:
    """As `finish_spans`. A log record needs no ids, so all are valid."""
    time = pc.coalesce(nanos(columns["time_unix_nano"]), nanos(columns["observed_time_unix_nano"]))
    columns = columns | {
        "trace_id": _id(columns["trace_id"], 32),
        "span_id": _id(columns["span_id"], 16),
        "time_unix_nano": time,
        "time": timestamps(time),
        "position": pa.array(np.arange(len(time))),
    }
    return _table(columns, LOGS, received_us), np.ones(len(time), bool)


_NULL_WHEN_EMPTY = {"status_message", "trace_state", "scope_name", "scope_version", "event_name"}


def _table(columns: Columns, schema: pa.Schema, received_us: int) -> pa.Table:
    columns["received_at"] = pa.array(np.full(len(columns["trace_id"]), received_us), TIME)
    for name in _NULL_WHEN_EMPTY & columns.keys():
        columns[name] = _null_where(pc.equal(columns[name], _EMPTY), columns[name])
    arrays = [columns[name] for name in schema.names]
    # Only integers differ from their column's type.
    arrays = [
        array if array.type == type_ else pa.array(array.to_numpy().astype(np.int64))
        for array, type_ in zip(arrays, schema.types, strict=True)
    ]
    return pa.Table.from_arrays(arrays, schema=schema)


def _null_where(mask: pa.BooleanArray, text: pa.Array) -> pa.Array:
    if mask.true_count == len(text):
        return pa.nulls(len(text), TEXT)
    return pc.if_else(mask, _NULL, text) if mask.true_count else text


def _id(text: pa.Array, digits: int) -> pa.Array:
    invalid = pc.equal(text, _ZERO_ID[digits])
    if (wrong_length := pc.binary_length(text).to_numpy() != digits).any():
        invalid = pc.or_(invalid, pa.array(wrong_length))
    return _null_where(invalid, text)


def _enum(codes: pa.Array, names: pa.Array) -> pa.Array:
    numbers = (codes.fill_null(0) if codes.null_count else codes).to_numpy()
    return names.take(pa.array(np.where((numbers > 0) & (numbers < len(names)), numbers, 0)))
