"""Scores that something inside the traced system gave a run, from `gen_ai.evaluation.result` events."""

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from spangate.trajectory.entries import Entries
from spangate.trajectory.tree import Tree

_EVENT = "gen_ai.evaluation.result"
_PARTS = {"name": "name", "score": "score.value", "label": "score.label", "explanation": "explanation"}


def add_to(runs: pl.DataFrame, tree: Tree, logs: pa.Table) -> pl.DataFrame:
    """Add `evaluation_results`, in time order, to the runs that have any."""
    found = [part for part in (_on_spans(tree), _in_logs(tree, logs)) if part is not None]
    if not found:
        return runs
    score = pl.col("score").cast(pl.Float64, strict=False)
    results = (
        pl.concat(found, how="diagonal_relaxed")
        .with_columns(score=pl.when(score.is_finite()).then(score))
        # A record that was sent twice, or both as a span's event and as a log record, is one evaluation.
        .unique(["run", "span_id", "time", *_PARTS])
        .sort("time", *_PARTS, nulls_last=True)
        .group_by("run")
        .agg(evaluation_results=pl.struct(*_PARTS))
    )
    return runs.join(results, on="run", how="left", maintain_order="left")


def _on_spans(tree: Tree) -> pl.DataFrame | None:
    lists = tree.columns.spans["events"].combine_chunks()
    events = lists.flatten()
    wanted = pc.equal(events.field("name"), _EVENT)
    if not pc.any(wanted).as_py():
        return None
    events, rows = events.filter(wanted), pc.list_parent_indices(lists).filter(wanted).to_numpy()
    places: pl.DataFrame = tree.nodes[rows].select("run", "span_id", time=pl.Series(events.field("time")))
    return places.hstack(_parts(events.field("attributes")))


def _in_logs(tree: Tree, logs: pa.Table) -> pl.DataFrame | None:
    if logs.num_rows == 0:
        return None
    # Older SDKs name the event by an attribute, so it is told by the one that it must have.
    parts = _parts(logs["attributes"])
    records = pl.DataFrame(logs.select(["trace_id", "span_id", "time", "event_name"])).hstack(parts)
    records = records.filter(pl.col("name").is_not_null() | (pl.col("event_name") == _EVENT))
    if records.is_empty():
        return None
    spans = tree.nodes.select("trace_id", "span_id", "run", "rank").drop_nulls("run")
    first = spans.sort("rank").unique("trace_id", keep="first").select("trace_id", first_run="run")
    placed = records.join(spans, on=["trace_id", "span_id"], how="left").join(first, on="trace_id")
    return placed.select("span_id", "time", *_PARTS, run=pl.coalesce("run", "first_run"))


def _parts(attributes: pa.Array | pa.ChunkedArray) -> pl.DataFrame:
    entries = Entries(len(attributes), [(attributes, np.arange(len(attributes)))])
    found = {name: entries.get(f"gen_ai.evaluation.{key}") for name, key in _PARTS.items()}
    nothing = pa.nulls(len(attributes), pa.string())
    return pl.DataFrame({name: nothing if values is None else values for name, values in found.items()})
