"""Cost from a price table, for model calls whose trace gives none."""

from dataclasses import replace
from fnmatch import fnmatchcase

import polars as pl

from spangate.trajectory.calls import Calls
from spangate.trajectory.recipe import Price


def apply(calls: Calls, prices: dict[str, Price]) -> Calls:
    if not prices:
        return calls
    rows = [
        (model, price.input, price.input if price.cached_input is None else price.cached_input, price.output)
        for model in calls.models["model"].drop_nulls().unique()
        if (price := price_of(model, prices))
    ]
    schema = {"model": pl.String, "per_input": pl.Float64, "per_cached": pl.Float64, "per_output": pl.Float64}
    models = calls.models.join(pl.DataFrame(rows, schema, orient="row"), on="model", how="left", maintain_order="left")
    # The input count includes the tokens read from cache.
    cached = pl.min_horizontal(pl.col("cached_tokens").fill_null(0), "input_tokens")
    priced = (
        (pl.col("input_tokens") - cached) * pl.col("per_input")
        + cached * pl.col("per_cached")
        + pl.col("output_tokens") * pl.col("per_output")
    ) / 1e6
    has_total = pl.col("run").is_in(calls.tops.drop_nulls("cost_usd")["run"].implode())
    return replace(
        calls, models=models.with_columns(cost_usd=pl.coalesce("cost_usd", pl.when(~has_total).then(priced)))
    )


def price_of(model: str, prices: dict[str, Price]) -> Price | None:
    """The model's own entry, else the longest glob that matches it."""
    matching = [pattern for pattern in prices if fnmatchcase(model, pattern)]
    return prices.get(model) or (prices[max(matching, key=len)] if matching else None)
