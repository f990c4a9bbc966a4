"""Log records and span events in one form, as things that may be calls of their own."""

import hashlib
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from spangate.ingest.otlp.schema import ATTRIBUTES, SPANS, TEXT
from spangate.trajectory.entries import Entries

# These are read as the content of the span that they name.
_OF_THEIR_SPAN = r"^gen_ai\.(\w+\.message|choice|content\.\w+|client\.inference\.operation\.details)$"
_NEVER_CALLS = r"^(exception|gen_ai\.evaluation\..*|gen_ai\.\w+\.message)$"
_NAMING = ("event.name", "otel.event.name")
_ORIGIN = ["trace_id", "span_id", "resource", "scope_name", "scope_version", "received_at"]


@dataclass(frozen=True)
class Events:
    """`table` has `name`, `time_unix_nano`, `attributes`, `body` and the columns that say where each came from."""

    table: pa.Table
    # A log record's body is the attribute `body`.
    attributes: Entries


def gather(spans: pa.Table, logs: pa.Table) -> Events | None:
    """The distinct records that are not just the content of a span, or None if there are none."""
    found = [table for table in (_of_spans(spans), _of_logs(spans, logs)) if table is not None and table.num_rows]
    if not found:
        return None
    table = pa.concat_tables(found).combine_chunks()
    keys = pl.DataFrame(table.select(["trace_id", "span_id", "time_unix_nano", "name", "body"]))
    if keys.is_duplicated().any():
        keys = keys.with_columns(attributes=pl.Series(table["attributes"]))
        table = table.filter(keys.select(pl.struct(pl.all()).is_first_distinct()).to_series().to_arrow())
    every = np.arange(table.num_rows)
    bodies = pa.MapArray.from_arrays(
        np.arange(table.num_rows + 1, dtype=np.int32),
        pa.repeat("body", table.num_rows),
        table["body"].combine_chunks(),
    )
    return Events(table, Entries(table.num_rows, [(bodies, every), (table["attributes"], every)]))


def as_spans(records: pa.Table) -> pa.Table:
    """Each record as a span of no length under the span that it names. Its id depends on its content alone."""
    ids = (
        hashlib.sha256(repr(record).encode()).hexdigest()[:16]
        for record in records.select(["span_id", "name", "time_unix_nano", "attributes", "body"]).to_pylist()
    )
    count = records.num_rows
    given = {name: records[name] for name in records.column_names} | {
        "span_id": pa.array(ids, TEXT),
        "parent_span_id": records["span_id"],
        "kind": pa.repeat("internal", count),
        "status": pa.repeat("unset", count),
        **dict.fromkeys(("start_unix_nano", "end_unix_nano"), records["time_unix_nano"]),
        **dict.fromkeys(("flags", "dropped_attributes", "dropped_events", "dropped_links"), pa.repeat(0, count)),
    }
    return pa.table([given.get(field.name, pa.nulls(count, field.type)) for field in SPANS], schema=SPANS)


def _of_spans(spans: pa.Table) -> pa.Table | None:
    lists = spans["events"].combine_chunks()
    events = lists.flatten()
    wanted = ~_is(events.field("name"), f"{_OF_THEIR_SPAN}|{_NEVER_CALLS}")
    if not wanted.any():
        return None
    events = events.filter(wanted)
    owners = spans.select([*_ORIGIN, "start_unix_nano"]).take(pc.list_parent_indices(lists).filter(wanted))
    time = pc.coalesce(pc.multiply(events.field("time").cast(pa.int64()), 1000), owners["start_unix_nano"])
    return _table(owners, events.field("name"), time, events.field("attributes"), pa.nulls(len(events), TEXT))


def _of_logs(spans: pa.Table, logs: pa.Table) -> pa.Table | None:
    if logs.num_rows == 0:
        return None
    names = logs["event_name"].combine_chunks()
    if names.null_count:
        names = pc.coalesce(names, *(pc.map_lookup(logs["attributes"], key, "first") for key in _NAMING), "")
    has_span = pc.is_in(logs["span_id"], value_set=spans["span_id"].combine_chunks()).to_numpy()
    wanted = ~(_is(names, _NEVER_CALLS) | _is(names, _OF_THEIR_SPAN) & has_span)
    logs = logs.filter(wanted)
    return _table(logs, names.filter(wanted), logs["time_unix_nano"], logs["attributes"], logs["body"])


def _is(names: pa.Array, pattern: str) -> np.ndarray:
    distinct = pc.unique(names)
    matching = distinct.filter(pc.match_substring_regex(distinct, pattern))
    found: np.ndarray = pc.is_in(names, value_set=matching).to_numpy(zero_copy_only=False)
    return found


def _table(origin: pa.Table, names: pa.Array, time: pa.Array, attributes: pa.Array, body: pa.Array) -> pa.Table:
    own = {"name": names, "time_unix_nano": time, "attributes": attributes.cast(ATTRIBUTES), "body": body}
    return pa.table({name: origin[name] for name in _ORIGIN} | own)
