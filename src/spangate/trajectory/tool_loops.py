"""Model calls whose framework reports tokens for the whole tool loop, and not for each call in it."""

import numpy as np
import polars as pl

from spangate.trajectory import facts, frames
from spangate.trajectory.ancestors import NONE
from spangate.trajectory.tree import Tree
from spangate.trajectory.usage import COUNTS

_COUNTED = pl.col("input_tokens").is_not_null() | pl.col("output_tokens").is_not_null()


def per_call(models: pl.DataFrame, tree: Tree) -> pl.DataFrame:
    """Change the model spans so that each call counts once, and the calls' tokens add up to the loop's."""
    return _with_wrappers_total(_without_running_totals(models, tree))


def _without_running_totals(models: pl.DataFrame, tree: Tree) -> pl.DataFrame:
    """In a loop marked `running_usage`, each call repeats the tokens of those before it."""
    found = facts.read(tree.columns, ["running_usage"], tree.in_runs(tree.has_role("chain")))
    marked = found["row"].filter(found["running_usage"])
    if marked.is_empty():
        return models
    # A model call that a tool makes is not one of the loop's, nor is another tracer's span of the same call.
    around = frames.is_among(tree.nodes["row"], marked) | tree.has_role("tool")
    loop = frames.positions(tree.ancestors.nearest(around)[models["row"].to_numpy()])
    belongs = loop.is_in(marked.implode()) & (tree.nodes["scope_name"].gather(loop) == models["scope_name"])
    calls = models.with_columns(loop=pl.when(belongs).then(loop)).drop_nulls("loop").sort("start", "row")

    def own(name: str) -> pl.Expr:
        return pl.col(name) - pl.col(name).forward_fill().shift().over("loop").fill_null(0)

    calls = calls.with_columns(running=(own("input_tokens") >= 0) & (own("output_tokens") >= 0))
    running = pl.col("running").all().over("loop")
    # When streaming, each call's span contains the next call, and reports how the last one ended.
    wraps_next = (pl.col("above").shift(-1).over("loop") == pl.col("row")).fill_null(False)
    calls = calls.with_columns(
        *(pl.when(running).then(own(name).clip(0)).otherwise(name).alias(name) for name in COUNTS),
        pl.when(~wraps_next).then(pl.col("output", "response_id")),
        wants_tool=pl.when(wraps_next).then(True).otherwise("wants_tool"),
        end=pl.when(wraps_next).then(pl.col("start").shift(-1).over("loop")).otherwise("end"),
        above=pl.col("above").first().over("loop"),
    )
    return pl.concat([models.join(calls, on="row", how="anti"), calls.select(models.columns)]).sort("row")


def _with_wrappers_total(models: pl.DataFrame) -> pl.DataFrame:
    """Where only the span around several calls has tokens, the last of the calls takes them all."""
    if not frames.is_among(models["above"], models["row"]).any():
        return models
    wrappers = models.filter(_COUNTED)["row"].implode()
    inner = models.filter(pl.col("above").is_in(wrappers))
    inner = inner.filter(pl.len().over("above") > 1, ~_COUNTED.any().over("above"))
    if inner.is_empty():
        return models
    last = pl.col("row").is_in(inner.sort("start", "row").unique("above", keep="last")["row"].implode())
    at = np.where(models["row"].is_in(inner["row"].implode()), np.searchsorted(models["row"], models["above"]), NONE)

    def around(name: str) -> pl.Expr:
        return pl.col(name).gather(frames.positions(at))

    return models.with_columns(
        *(pl.coalesce(name, around(name) * last) for name in COUNTS),
        *(pl.coalesce(name, around(name)) for name in ("model", "provider")),
    )
