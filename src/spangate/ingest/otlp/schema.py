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
    return pc.divide(unix_nano, 1000).cast(TIME)


def finish_spans(columns: Columns, received_us: int) -> tuple[pa.Table, np.ndarray]:
    """Turn wire values into stored ones. Returns every span, and which of them are valid."""
    start, end = nanos(columns["start_unix_nano"]), nanos(columns["end_unix_nano"])
    trace_id, span_id = _id(columns["trace_id"], 32), _id(columns["span_id"], 16)
    parent = columns["parent_span_id"]
    is_root = pc.equal(pc.ascii_trim(parent, "0"), "")
    columns = columns | {
        "trace_id": trace_id,
        "span_id": span_id,
        # A parent id of the wrong length is kept: it names a parent that is missing, not a root.
        "parent_span_id": pc.if_else(is_root, None, parent),
        "kind": _enum(columns["kind"], SPAN_KINDS),
        "status": _enum(columns["status"], STATUS_CODES),
        "start_unix_nano": start,
        "end_unix_nano": end,
        "start_time": timestamps(start),
        "end_time": timestamps(end),
    }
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
        columns[name] = pc.if_else(pc.equal(columns[name], ""), None, columns[name])
    return pa.table([columns[field.name].cast(field.type) for field in schema], schema=schema)


def _id(text: pa.Array, digits: int) -> pa.Array:
    valid = pc.and_(pc.equal(pc.binary_length(text), digits), pc.not_equal(text, "0" * digits))
    return pc.if_else(valid, text, None)


def _enum(codes: pa.Array, names: tuple[str, ...]) -> pa.Array:
    numbers = pc.fill_null(codes, 0).to_numpy()
    return pa.array(names).take(np.where((numbers > 0) & (numbers < len(names)), numbers, 0))
