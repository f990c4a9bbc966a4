"""What single spans say of their tool and release, without building their runs."""

import numpy as np
import polars as pl
import pyarrow as pa

from spangate.ingest.otlp.schema import LOGS
from spangate.trajectory import facts, mapped
from spangate.trajectory.build_config import BuildConfig
from spangate.trajectory.columns import Columns


def outline(spans: pa.Table, config: BuildConfig) -> pl.DataFrame:
    """Each span's `trace_id`, `tool` and `release`, whether it `may_be_top`, and whether it `declares_steps`."""
    spans = mapped.apply(spans, LOGS.empty_table(), config.spans)
    columns = Columns(spans, LOGS.empty_table())

    def attribute(column: str) -> pl.Expr:
        found = (own.get(name) for own in (columns.attributes, columns.resource) for name in config.names_of(column))
        return pl.coalesce(*(pl.Series(values) for values in found if values is not None), pl.lit(None, pl.String))

    return facts.read(columns, ["role", "tool"], np.arange(spans.num_rows)).select(
        trace_id=pl.Series(spans["trace_id"]),
        tool=pl.when(pl.col("role") == "tool").then("tool"),
        release=attribute("release"),
        may_be_top=pl.col("role").eq_missing("agent") | pl.Series(spans["parent_span_id"].is_null()),
        declares_steps=attribute("declared_steps").is_not_null(),
    )
