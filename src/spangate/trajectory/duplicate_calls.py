"""Model calls recorded twice: by a framework's tracer, and by the model client's in a trace of its own.

This happens where the framework's tracer does not make its spans current. The two share a response id.
"""

from collections.abc import Iterable
from dataclasses import replace

import polars as pl

from spangate.trajectory.calls import Calls
from spangate.trajectory.tree import Tree

# Mock servers reuse response ids, so the two must also end at about the same time.
_WITHIN_NS = 1_000_000_000
_SIDES = {"echo": "call", "call": "echo"}


def fold(tree: Tree, calls: Calls) -> tuple[Tree, Calls, pl.DataFrame]:
    """Make each echo's trace a silent part of its call's run. Also gives each run's `links`."""
    alone = tree.nodes.filter(pl.len().over("trace_id") == 1).select("row", alone=pl.col("parent_span_id").is_null())
    models = (
        calls.models.select("row", "response_id", "end")
        .drop_nulls()
        .join(tree.nodes.select("row", "run", "run_id", "trace_id", "dialect"), on="row")
        .join(alone, on="row", how="left")
        .with_columns(
            side=pl.when("alone").then(pl.lit("echo")).when(pl.col("dialect") != "otel-genai").then(pl.lit("call"))
        )
        .drop_nulls("side")
        .sort("end", "trace_id")
    )
    link = pl.format("{}:{}:{}", "side", pl.col("end") // _WITHIN_NS, "response_id")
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
    links = models.group_by("run").agg(links=link.unique().sort())
    if echoes.is_empty():
        return tree, calls, links
    nodes = tree.nodes.join(echoes.select("row", "host", "host_id"), on="row", how="left", maintain_order="left")
    nodes = nodes.with_columns(
        pl.when(pl.col("host").is_null()).then(pl.col("role", "dialect")),
        run=pl.coalesce("host", "run"),
        run_id=pl.coalesce("host_id", "run_id"),
        rank=pl.when(pl.col("host").is_null()).then("rank").otherwise(pl.col("rank") + len(nodes)),
    )
    return replace(tree, nodes=nodes), replace(calls, models=calls.models.join(echoes, on="row", how="anti")), links


def counterparts(links: Iterable[str]) -> list[str]:
    """The links that the other record of each call would have."""
    split = (link.split(":", 2) for link in links)
    return [f"{_SIDES[side]}:{int(second) + shift}:{id_}" for side, second, id_ in split for shift in (-1, 0, 1)]
