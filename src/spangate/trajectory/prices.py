"""The cost of model calls whose trace gives none: from the user's price table, else from published prices."""

from dataclasses import replace
from datetime import datetime
from fnmatch import fnmatchcase

import polars as pl

from spangate.core import clock
from spangate.trajectory import price_list
from spangate.trajectory.build_config import Price
from spangate.trajectory.calls import Calls
from spangate.trajectory.price_list import Rates

# Published prices change on a date, or at an hour or half hour of the day.
_PERIOD_NS = 1800 * 10**9
_KEY = ["model", "provider", "period"]


def apply(calls: Calls, prices: dict[str, Price]) -> Calls:
    # Some tracers write a cost of 0 for a model that they have no price for.
    has_total = pl.col("run").is_in(calls.tops.filter(pl.col("cost_usd") > 0)["run"].implode())
    unpriced = calls.models.drop_nulls(["model", "input_tokens", "output_tokens"]).filter(
        pl.col("cost_usd").fill_null(0) == 0, ~has_total
    )
    unpriced = unpriced.with_columns(
        period=(pl.col("start") // _PERIOD_NS).fill_null(clock.now_us() * 1000 // _PERIOD_NS)
    )
    rows = [
        (model, provider, period, *rates)
        for model, provider, period in unpriced.select(_KEY).unique().rows()
        for rates in _rates_of(model, provider, clock.moment(period * _PERIOD_NS // 1000), prices)
    ]
    if not rows:
        return calls
    schema: dict[str, pl.DataType] = {
        **unpriced.select(_KEY).schema,
        **{f"per_{name}": pl.Float64() for name in Rates._fields},
    }
    tiers = unpriced.join(pl.DataFrame(rows, schema, orient="row"), on=_KEY, nulls_equal=True)
    # The input count includes the tokens that were read from the cache, and those written to it.
    tokens = pl.col("input_tokens")
    read = pl.min_horizontal(pl.col("cached_tokens").fill_null(0), tokens)
    written = pl.min_horizontal(pl.col("cache_write_tokens").fill_null(0), tokens - read)
    cost = pl.col("per_call") + (
        (tokens - read - written) * pl.col("per_input")
        + read * pl.col("per_cache_read")
        + written * pl.col("per_cache_write")
        + pl.col("output_tokens") * pl.col("per_output")
    ) / 1e6  # fmt: skip
    costs = tiers.filter(tokens > pl.col("per_above")).sort("per_above").group_by("row").agg(priced=cost.last())
    models = calls.models.join(costs, on="row", how="left", maintain_order="left")
    return replace(calls, models=models.with_columns(cost_usd=pl.coalesce("priced", "cost_usd")).drop("priced"))


def price_of(model: str, prices: dict[str, Price]) -> Price | None:
    """Today's, at the dearest tier."""
    rates = _rates_of(model, None, clock.now(), prices)
    return Price(input=rates[-1].input, output=rates[-1].output) if rates else None


def _rates_of(model: str, provider: str | None, moment: datetime, prices: dict[str, Price]) -> tuple[Rates, ...]:
    """The model's own entry in the user's table, else the longest glob there that matches it, else the list's."""
    matching = [pattern for pattern in prices if fnmatchcase(model, pattern)]
    if (price := prices.get(model) or (prices[max(matching, key=len)] if matching else None)) is None:
        return price_list.rates_of(model, provider, moment)
    read, written = (price.input if each is None else each for each in (price.cached_input, price.cache_write))
    return (Rates(-1, price.input, read, written, price.output),)
