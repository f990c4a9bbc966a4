"""Model calls recorded twice: by a framework's tracer, and by the model client's in a trace of its own.

This happens where the framework's tracer does not make its spans current. The two share a response id.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import polars as pl

from spangate.trajectory import frames, identity
from spangate.trajectory.calls import Calls
from spangate.trajectory.tree import Tree

# Mock servers reuse response ids, so the two must also end at about the same time.
_WITHIN_NS = 1_000_000_000
_SIDES = {"echo": "call", "call": "echo"}
_LINKS = pl.format("{}:{}:{}", "side", pl.col("end") // _WITHIN_NS, "response_id").unique().sort().alias("links")
_NO_LINKS = pl.DataFrame(schema={"run": pl.Int64, "links": pl.List(pl.String)})


def fold(tree: Tree, calls: Calls) -> tuple[Tree, Calls, pl.DataFrame]:
    """Make each echo's trace a silent part of its call's run. Also gives each run's `links`."""
    models = _with_sides(tree, calls.models)
    if models.is_empty():
        return tree, calls, _NO_LINKS
    links = models.group_by("run").agg(_LINKS)
    if models["side"].n_unique() == 1:
        return tree, calls, links
    models = models.sort("end", "trace_id")
    originals = models.filter(side="call").select("response_id", "end", host="run", host_id="run_id")
    echoes = (
        models.filter(side="echo")
        .join_asof(
            originals, on="end", by="response_id", strategy="nearest", tolerance=_WITHIN_NS, check_sortedness=False
        )
        .filter(
            pl.col("host").is_not_null(), (pl.col("run_id") == pl.col("trace_id")) | (pl.col("run") == pl.col("host"))
        )
    )
    if echoes.is_empty():
        return tree, calls, links
    nodes = tree.nodes.join(echoes.select("row", "host", "host_id"), on="row", how="left", maintain_order="left")
    nodes = nodes.with_columns(
        pl.when(pl.col("host").is_null()).then(pl.col("role", "dialect")),
        run=pl.coalesce("host", "run"),
        run_id=pl.coalesce("host_id", "run_id"),
        rank=pl.when(pl.col("host").is_null()).then("rank").otherwise(pl.col("rank") + len(nodes)),
    )
    kept = frames.where(calls.models, ~frames.is_among(calls.models["row"], echoes["row"]))
    return identity.with_nearby(replace(tree, nodes=nodes)), replace(calls, models=kept), links


def _with_sides(tree: Tree, models: pl.DataFrame) -> pl.DataFrame:
    """The calls that may be an `echo`, alone in its trace, or the `call` that a framework's tracer recorded."""
    models = models[["row", "response_id", "end"]]
    if not frames.has_values(models["response_id"]):
        return models.head(0)
    rows, traces = models["row"].to_numpy(), tree.nodes["trace"].to_numpy()
    alone = ((np.bincount(traces)[traces] == 1) & ~tree.is_known("parent_span_id"))[rows]
    framed = frames.is_true(tree.nodes["dialect"] != "otel-genai")[rows]
    models = models.hstack(frames.take(tree.nodes[["run", "run_id", "trace_id"]], rows))
    models = frames.put(models, side=frames.take_values(pl.Series(["call", "echo"]), alone.astype(np.int64)))
    return frames.where(
        models, (alone | framed) & frames.is_known(models["response_id"]) & frames.is_known(models["end"])
    )


def counterparts(links: Iterable[str]) -> list[str]:
    """The links that the other record of each call would have."""
    split = (link.split(":", 2) for link in links)
    return [f"{_SIDES[side]}:{int(second) + shift}:{id_}" for side, second, id_ in split for shift in (-1, 0, 1)]
