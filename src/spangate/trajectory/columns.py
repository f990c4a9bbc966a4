"""The attributes, events and resources of a set of spans, as one column for each name that is asked for."""

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from spangate.ingest.otlp.schema import ATTRIBUTES, TEXT
from spangate.trajectory import indexed
from spangate.trajectory.dialects.registry import DIALECTS
from spangate.trajectory.entries import Entries

# These events describe their span, so their attributes are read as the span's own.
_DESCRIBING = [
    "exception",
    "gen_ai.client.inference.operation.details",
    "gen_ai.content.prompt",
    "gen_ai.content.completion",
]
_MESSAGE_EVENTS = r"^gen_ai\.(\w+\.message|choice|client\.inference\.operation\.details)$"
_EVENTS = pa.schema([("row", pa.int64()), ("name", TEXT), ("body", TEXT), ("attributes", ATTRIBUTES)])
_METADATA_PREFIXES = [dialect.metadata_prefix for dialect in DIALECTS if dialect.metadata_prefix]
_SETTABLE = ("eval.", "gen_ai.agent.", "gen_ai.prompt.version", "gen_ai.conversation.id", "user.id", "session.id")


class Columns:
    """A log record counts as an event of the span that it names."""

    def __init__(self, spans: pa.Table, logs: pa.Table) -> None:
        self.spans = spans
        every = np.arange(spans.num_rows)
        logged, self.dropped_from_logs = _log_events(spans, logs)
        self._events = pa.concat_tables([_span_events(spans), logged]) if len(logged) else _span_events(spans)
        describing = self._events.filter(pc.is_in(self._events["name"], pa.array(_DESCRIBING)))
        sources = [(describing["attributes"], describing["row"].to_numpy()), (spans["attributes"], every)]
        self.attributes = Entries(spans.num_rows, sources, rename=_without_metadata_prefix)
        self.resource = Entries(spans.num_rows, [(spans["resource"], every)])
        for dialect in DIALECTS:
            if dialect.quotes_text and dialect.marker:
                self.attributes.unquote_where(dialect.marker)
            elif dialect.quotes_text and dialect.metadata_prefix:
                self.attributes.unquote_under(dialect.metadata_prefix)

    def get(self, name: str, rows: np.ndarray) -> pa.Array | None:
        """One value for each of `rows`, or None if none of them has any.

        `key` is an attribute, and `span:column` a column of the spans. `under:prefix` is a JSON list of the
        attributes with that prefix, `messages:prefix` the same read as numbered messages, and
        `events:prefix` a list of the events whose name has it.
        """
        form, colon, key = name.partition(":")
        if not colon:
            return self.attributes.get(name, rows)
        if form == "span":
            if self.spans[key].null_count == self.spans.num_rows:
                return None
            column = self.spans[key].take(rows)
            return column if column.null_count < len(column) else None
        if form == "events":
            return self._events_of(key, rows)
        if form not in ("under", "messages"):
            return self.attributes.get(name, rows)
        if (entries := self.attributes.prefixed(key, rows)) is None:
            return None
        read = indexed.parts if form == "messages" else indexed.as_json
        return read(entries, len(rows)).to_arrow(compat_level=pl.CompatLevel.newest())

    def _events_of(self, prefix: str, rows: np.ndarray) -> pa.Array | None:
        if self._events.num_rows == 0:
            return None
        names = self._events["name"]
        wanted = pc.and_(pc.starts_with(names, prefix), pc.invert(pc.is_in(names, pa.array(_DESCRIBING))))
        owners = self._events["row"].to_numpy()
        at = np.flatnonzero(wanted.fill_null(False).to_numpy() & np.isin(owners, rows))
        if len(at) == 0:
            return None
        at = at[np.argsort(owners[at], kind="stable")]
        events = self._events if np.array_equal(at, np.arange(len(owners))) else self._events.take(at)
        ends = np.searchsorted(owners[at], rows, "right")
        offsets = np.append(0, ends).astype(np.int32)
        items = events.drop_columns("row").combine_chunks().to_struct_array().chunk(0)
        return pa.ListArray.from_arrays(offsets, items, mask=pa.array(np.diff(offsets) == 0))


def _without_metadata_prefix(key: str) -> str:
    """Some frameworks let an application set attributes only under a prefix of theirs."""
    rests = (key.removeprefix(prefix) for prefix in _METADATA_PREFIXES if key.startswith(prefix))
    return next((rest for rest in rests if rest.startswith(_SETTABLE)), key)


def _span_events(spans: pa.Table) -> pa.Table:
    lists = spans["events"].combine_chunks()
    events = lists.flatten()
    columns = [pc.list_parent_indices(lists), events.field("name"), pa.nulls(len(events), TEXT)]
    return pa.table([*columns, events.field("attributes")], schema=_EVENTS)


def _log_events(spans: pa.Table, logs: pa.Table) -> tuple[pa.Table, np.ndarray]:
    """The distinct records of these spans in time order, and how many attributes each span's records dropped."""
    if logs.num_rows == 0:
        return _EVENTS.empty_table(), np.zeros(spans.num_rows, np.int64)
    attributes = Entries(logs.num_rows, [(logs["attributes"], np.arange(logs.num_rows))])
    names = [pl.Series(found) for found in map(attributes.get, ("event.name", "otel.event.name")) if found is not None]
    ids = ["trace_id", "span_id"]
    records = (
        pl.DataFrame(logs.select([*ids, "event_name", "time_unix_nano", "position", "body", "dropped_attributes"]))
        .with_columns(name=pl.coalesce("event_name", *names))
        .with_row_index()
        .pipe(_with_model_spans, spans)
        .join(pl.DataFrame(spans.select(ids)).with_row_index("row"), on=ids)
        .drop_nulls("name")
        .sort("time_unix_nano", "position", "body")
        .unique(["row", "time_unix_nano", "name", "body"], keep="first", maintain_order=True)
    )
    events = records.select("row", "name", "body").to_arrow()
    events = events.append_column("attributes", logs["attributes"].take(records["index"].to_numpy()))
    dropped = np.bincount(records["row"], records["dropped_attributes"], spans.num_rows).astype(np.int64)
    return events.cast(_EVENTS), dropped


def _with_model_spans(records: pl.DataFrame, spans: pa.Table) -> pl.DataFrame:
    """A message that names no span belongs to its trace's only model call, or to the only one that was under way."""
    loose = records.filter(pl.col("span_id").is_null(), pl.col("name").str.contains(_MESSAGE_EVENTS))
    if loose.is_empty():
        return records
    attributes = Entries(spans.num_rows, [(spans["attributes"], np.arange(spans.num_rows))])
    model, operation = (
        pl.lit(None, pl.String) if found is None else pl.lit(pl.Series(found))
        for found in map(attributes.get, ("gen_ai.request.model", "gen_ai.operation.name"))
    )
    calls = pl.DataFrame(spans.select(["trace_id", "span_id", "start_unix_nano", "end_unix_nano"])).filter(
        model.is_not_null(), ~operation.fill_null("").str.contains("agent|workflow|tool|embed")
    )
    loose = loose.select("index", "trace_id", time="time_unix_nano")
    only = calls.filter(pl.col("trace_id").is_unique())
    several = calls.filter(pl.col("trace_id").is_duplicated(), pl.col("start_unix_nano") <= pl.col("end_unix_nano"))
    # Of the calls that have started and not ended, this gives the count, and the sum of their numbers.
    timed = loose.drop_nulls().sort("time")
    under_way = _passed(timed, several, "start_unix_nano", True) - _passed(timed, several, "end_unix_nano", False)
    alone = under_way["count"] == 1
    placed = timed.filter(alone).with_columns(several["span_id"].gather(under_way["sum"].filter(alone)))
    placed = pl.concat([loose.join(only.select("trace_id", "span_id"), on="trace_id"), placed])
    return records.update(placed.select("index", "span_id"), on="index")


def _passed(records: pl.DataFrame, calls: pl.DataFrame, edge: str, inclusive: bool) -> pl.DataFrame:
    """For each record, the `count` of its trace's calls whose `edge` is before it, and the `sum` of their numbers."""
    edges = calls.select("trace_id", time=edge, count=pl.lit(1, pl.Int64), sum=pl.int_range(pl.len())).sort("time")
    edges = edges.with_columns(pl.col("count", "sum").cum_sum().over("trace_id"))
    found = records.join_asof(edges, on="time", by="trace_id", allow_exact_matches=inclusive, check_sortedness=False)
    return found.select("count", "sum").fill_null(0)
