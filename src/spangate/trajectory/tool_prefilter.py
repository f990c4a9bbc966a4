"""A quick look at some spans, without building their runs."""

from collections.abc import Sequence

import numpy as np
import polars as pl
import pyarrow as pa

from spangate.ingest.otlp.schema import LOGS
from spangate.trajectory import facts, mapped
from spangate.trajectory.columns import Columns
from spangate.trajectory.span_mapping import SpanMapping


def tool_spans(spans: pa.Table, mappings: Sequence[SpanMapping] = ()) -> pl.DataFrame:
    """The `trace_id` and `tool` of each span that looks like a tool call."""
    spans = mapped.apply(spans, LOGS.empty_table(), mappings)
    found = facts.read(Columns(spans, LOGS.empty_table()), ["role", "tool"], np.arange(spans.num_rows))
    return found.with_columns(trace_id=pl.Series(spans["trace_id"])).filter(role="tool").drop_nulls("tool")
