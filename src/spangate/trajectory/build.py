"""Spans in, runs and steps out. Pure: the order of the spans, and repeats among them, change nothing."""

from dataclasses import dataclass

import polars as pl
import pyarrow as pa

from spangate.store.schemas import RUNS, STEPS
from spangate.trajectory import (
    calls,
    clocks,
    contradictions,
    duplicate_calls,
    evaluations,
    executions,
    identity,
    mapped,
    prices,
    runs,
    steps,
    tree,
    unread,
)
from spangate.trajectory.build_config import BuildConfig
from spangate.trajectory.sessions import rewriting


@dataclass(frozen=True)
class Trajectories:
    runs: pa.Table
    steps: pa.Table


NOTHING = Trajectories(RUNS.empty_table(), STEPS.empty_table())


def build(spans: pa.Table, logs: pa.Table, config: BuildConfig, sampled: pa.Table | None = None) -> Trajectories:
    """`spans` and `logs` must hold every known record of each of its run ids, and `sampled` their sampled runs."""
    rewritten = rewriting.rewrite(spans, logs, config)
    spans, logs = rewritten.spans, rewritten.logs
    spans, logged = unread.in_events(mapped.apply(spans, logs, config.spans), logs, config)
    if spans.num_rows == 0:
        return NOTHING
    grown = tree.build_span_tree(spans, logs, config, logged)
    if grown.nodes["run"].is_null().all():
        return NOTHING
    grown = executions.split(grown, config, sampled)
    grown = clocks.check(grown.with_columns(identity.nearby()))
    grown, found, links = duplicate_calls.fold(grown, calls.find(grown))
    found = prices.apply(found, config.prices)
    ordered = steps.order(contradictions.with_raw_requests(grown, found))
    summary = runs.summarize(grown, found, ordered, config, logged).join(links, on="run", how="left").sort("run")
    summary = evaluations.add_to(summary, grown, logs)
    step_rows = ordered.rows.with_columns(summary["run_id"].gather(summary["run"].search_sorted(ordered.rows["run"])))
    return Trajectories(rewritten.annotate(_to_arrow(summary, RUNS)), _to_arrow(step_rows, STEPS))


def _to_arrow(rows: pl.DataFrame, schema: pa.Schema) -> pa.Table:
    rows = rows.with_columns(
        pl.col("input_tokens", "output_tokens").cast(pl.Int64),
        start_time=pl.col("start") // 1000,
        end_time=pl.col("end") // 1000,
    )
    return pa.table([_column(rows, field) for field in schema], schema=schema)


def _column(rows: pl.DataFrame, field: pa.Field) -> pa.Array:
    if field.name not in rows.columns:
        return pa.nulls(len(rows), field.type)
    values = rows[field.name].rechunk()
    if not pa.types.is_map(field.type):
        return values.to_arrow().cast(field.type)
    lists = values.fill_null([]).to_arrow()
    keys, items = (part.cast(pa.string()) for part in lists.values.flatten())
    return pa.MapArray.from_arrays(lists.offsets.cast(pa.int32()), keys, items)
