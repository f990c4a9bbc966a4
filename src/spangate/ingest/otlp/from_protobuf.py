"""OTLP/protobuf requests to Arrow, many requests a call and with no loop over records."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import pyarrow as pa

from spangate.errors import MalformedError
from spangate.ingest.otlp import schema, values, wire
from spangate.ingest.otlp.schema import Columns, Decoded, Rejection, Signal

_LAYOUT = {
    Signal.SPANS: (wire.TRACES, "resource_spans", "scope_spans", "spans"),
    Signal.LOGS: (wire.LOGS, "resource_logs", "scope_logs", "log_records"),
}
_NO_EVENTS, _NO_LINKS = pa.array([], schema.EVENT), pa.array([], schema.LINK)


def signal_of(request: bytes) -> Signal:
    """A file does not say what it holds. Only a span has bytes in its first two fields: its ids."""
    if not wire.is_valid(wire.TRACES, request):
        return Signal.LOGS if wire.is_valid(wire.LOGS, request) else Signal.SPANS
    groups = wire.parse(wire.TRACES, request).resource_spans
    records = (record for group in groups for scoped in group.scope_spans for record in scoped.spans)
    return Signal.SPANS if any(record.trace_id or record.span_id for record in records) else Signal.LOGS


def decode(signal: Signal, requests: Sequence[bytes], received_us: int) -> Decoded:
    """Raises if any request is malformed or too large; decode them one by one to learn which."""
    message, resource_field, scope_field, record_field = _LAYOUT[signal]
    if not all(wire.is_valid(message, request) for request in requests):
        raise MalformedError(f"the body is not a protobuf OTLP export request for {signal}")
    resources, request_of = values.children(wire.decode(message, requests).field(resource_field))
    scopes, resource_of = values.children(resources.field(scope_field))
    records, scope_of = values.children(scopes.field(record_field))
    resource_of = resource_of[scope_of]

    resource, _ = values.attributes(resources.field("resource").field("attributes"))
    scope_name, scope_version = (_text(scopes, "scope", name) for name in ("name", "version"))
    shared = _sizes(resource)[resource_of].sum() + _lengths(scope_name, scope_version)[scope_of].sum()
    schema.check_expansion(int(shared), len(records))
    resource_indices, scope_indices = pa.array(resource_of), pa.array(scope_of)
    columns = {
        "trace_id": values.hex_text(records.field("trace_id")),
        "span_id": values.hex_text(records.field("span_id")),
        "resource": resource.take(resource_indices),
        "scope_name": scope_name.take(scope_indices),
        "scope_version": scope_version.take(scope_indices),
    }
    if signal is Signal.SPANS:
        rows, valid = schema.finish_spans(columns | _span_columns(records), received_us)
    else:
        rows, valid = schema.finish_logs(columns | _log_columns(records), received_us)
    counts = np.bincount(request_of[resource_of][~valid], minlength=len(requests)).tolist()
    rejections = [Rejection(count, schema.INVALID_ID if count else "") for count in counts]
    return Decoded(rows if valid.all() else rows.filter(valid), rejections)


def _span_columns(spans: pa.StructArray) -> Columns:
    attributes, dropped = _attributes(spans)
    events, dropped_from_events = _events(spans.field("events"))
    return {
        "parent_span_id": values.hex_text(spans.field("parent_span_id")),
        "name": _text(spans, "name"),
        "kind": spans.field("kind"),
        "start_unix_nano": spans.field("start_time_unix_nano"),
        "end_unix_nano": spans.field("end_time_unix_nano"),
        "status": spans.field("status").field("code"),
        "status_message": _text(spans, "status", "message"),
        "attributes": attributes,
        "events": events,
        "links": _links(spans.field("links")),
        "flags": spans.field("flags"),
        "trace_state": _text(spans, "trace_state"),
        "dropped_attributes": pa.array(dropped + dropped_from_events),
        "dropped_events": spans.field("dropped_events_count"),
        "dropped_links": spans.field("dropped_links_count"),
    }


def _events(lists: pa.ListArray) -> tuple[pa.Array, np.ndarray | int]:
    """Each span's events, and how many of their attributes were dropped."""
    payloads, span_of = values.children(lists)
    if not len(payloads):
        return pa.ListArray.from_arrays(lists.offsets, _NO_EVENTS), 0
    events = wire.decode(wire.EVENT, payloads.to_pylist())
    attributes, dropped = _attributes(events)
    time = schema.timestamps(schema.nanos(events.field("time_unix_nano")))
    items = pa.StructArray.from_arrays([_text(events, "name"), time, attributes], type=schema.EVENT)
    return pa.ListArray.from_arrays(lists.offsets, items), np.bincount(span_of, dropped, len(lists)).astype(np.int64)


def _links(lists: pa.ListArray) -> pa.Array:
    items = _NO_LINKS
    if len(lists.values):
        links = wire.decode(wire.LINK, lists.values.to_pylist())
        ids = [values.hex_text(links.field(name)) for name in ("trace_id", "span_id")]
        items = pa.StructArray.from_arrays([*ids, _attributes(links)[0]], type=schema.LINK)
    return pa.ListArray.from_arrays(lists.offsets, items)


def _log_columns(records: pa.StructArray) -> Columns:
    attributes, dropped = _attributes(records)
    body, lost = values.any_text(records.field("body"))
    return {
        "event_name": _text(records, "event_name"),
        "time_unix_nano": records.field("time_unix_nano"),
        "observed_time_unix_nano": records.field("observed_time_unix_nano"),
        "severity": records.field("severity_number"),
        "body": body,
        "attributes": attributes,
        "dropped_attributes": pa.array(dropped + lost),
    }


def _attributes(records: pa.StructArray) -> tuple[pa.Array, np.ndarray]:
    """Each record's attributes, and how many the sender dropped or this decoder could not read."""
    attributes, lost = values.attributes(records.field("attributes"))
    return attributes, lost + records.field("dropped_attributes_count").to_numpy()


def _text(records: pa.StructArray, *path: str) -> pa.Array:
    return values.text(reduce(pa.StructArray.field, path, records))


def _lengths(first: pa.Array, second: pa.Array) -> np.ndarray:
    edges = values.edges(first).astype(np.int64) + values.edges(second)
    lengths: np.ndarray = edges[1:] - edges[:-1]
    return lengths


def _sizes(maps: pa.MapArray) -> np.ndarray:
    running = np.concatenate([[0], np.cumsum(_lengths(maps.keys, maps.items) + schema.ENTRY_OVERHEAD)])
    sizes: np.ndarray = np.diff(running[maps.offsets.to_numpy()])
    return sizes
