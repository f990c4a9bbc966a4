"""`[[runs.spans]]`: a user's own dialect.

The spans that an entry selects gain attributes under `spangate.mapped.`, which one fixed dialect reads. So nothing
from the settings becomes SQL, and a store without entries pays nothing.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl
import pyarrow as pa

from spangate.ingest.otlp.schema import SPANS, TEXT
from spangate.trajectory import events
from spangate.trajectory.dialects.mapped import PREFIX
from spangate.trajectory.entries import Entries
from spangate.trajectory.span_mapping import SpanMapping
from spangate.trajectory.unread_signs import value_at


def apply(spans: pa.Table, logs: pa.Table, mappings: Sequence[SpanMapping]) -> pa.Table:
    """`spans` with what the mappings say of them, and a span for each log record that they make a call."""
    of_spans, of_logs = ([each for each in mappings if each.source == source] for source in ("span", "log"))
    logged = events.gather(spans, logs) if of_logs else None
    if of_spans and spans.num_rows:
        attributes = Entries(spans.num_rows, [(spans["attributes"], np.arange(spans.num_rows))])
        spans = _with_attributes(spans, _said(spans, attributes, of_spans))
    if logged is None:
        return spans
    said = _said(logged.table, logged.attributes, of_logs)
    calls = (said["kind"] != "none").fill_null(False)
    made = _with_attributes(events.as_spans(logged.table.filter(calls.to_arrow())), said.filter(calls))
    return pa.concat_tables([spans.select(SPANS.names), made])


def chosen(records: pa.Table, attributes: Entries, mapping: SpanMapping) -> pl.Series:
    """Which of `records`, spans or events, the mapping is about."""
    conditions = [(value_at(attributes, place), pattern) for place, pattern in mapping.where.items()]
    for column, pattern in (("name", mapping.name), ("scope_name", mapping.scope)):
        if pattern:
            conditions.append((pl.Series(records[column]), pattern))
    holds = pl.repeat(True, records.num_rows, eager=True)
    for values, pattern in conditions:
        holds &= False if values is None else values.str.contains(_as_regex(pattern)).fill_null(False)
    return holds


def _as_regex(pattern: str) -> str:
    return "(?s)^" + "(.*)".join(map(pl.escape_regex, pattern.split("*"))) + "$"


def _said(records: pa.Table, attributes: Entries, mappings: Sequence[SpanMapping]) -> pl.DataFrame:
    """For each record, its kind and parts by the first mapping that is about it."""
    free = pl.repeat(True, records.num_rows, eager=True)
    options: dict[str, list[pl.Expr]] = {"kind": []}
    for mapping in mappings:
        own = free & chosen(records, attributes, mapping)
        free &= ~own
        given: list[tuple[str, pl.Expr | pl.Series | None]] = [("kind", pl.lit(mapping.kind))]
        if own.any():
            given += [(part, value_at(attributes, place)) for part, place in mapping.parts.items()]
        if mapping.kind == "tool" and not mapping.tool and mapping.name and "*" in mapping.name:
            given.append(("tool", pl.Series(records["name"]).str.extract(_as_regex(mapping.name))))
        for part, values in given:
            if values is not None:
                options.setdefault(part, []).append(pl.when(own).then(values))
    return pl.select(pl.coalesce(each).alias(part) for part, each in options.items())


def _with_attributes(spans: pa.Table, said: pl.DataFrame) -> pa.Table:
    if said["kind"].is_null().all():
        return spans
    pairs = pl.concat_list(pl.struct(key=pl.lit(PREFIX + part), value=part) for part in said.columns)
    own = pl.Series(spans["attributes"].cast(pa.list_(pa.struct([pa.field("key", TEXT, False), ("value", TEXT)]))))
    added = pairs.list.filter(pl.element().struct.field("value").is_not_null())
    lists = said.select(pl.concat_list(pl.lit(own).fill_null([]), added)).to_series().rechunk().to_arrow()
    keys, values = (part.cast(TEXT) for part in lists.values.flatten())
    maps = pa.MapArray.from_arrays(lists.offsets.cast(pa.int32()), keys, values)
    return spans.set_column(spans.schema.get_field_index("attributes"), "attributes", maps)
