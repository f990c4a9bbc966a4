"""The cost of model calls whose trace gives none: from the user's price table, else from published prices."""

from dataclasses import replace
from datetime import datetime
from fnmatch import fnmatchcase
from functools import cache

import numpy as np
import polars as pl

from spangate.core import clock
from spangate.trajectory import frames, price_list
from spangate.trajectory.build_config import Price
from spangate.trajectory.calls import Calls
from spangate.trajectory.price_list import Rates

# Published prices change on a date, or at an hour or half hour of the day.
_PERIOD_NS = 1800 * 10**9
_KEY = ["model", "provider", "period"]
_READ = ["row", "model", "provider", "input_tokens", "cached_tokens", "cache_write_tokens", "output_tokens"]
_TIERS = pl.Schema(
    {"model": pl.String, "provider": pl.String, "period": pl.Int64, **{f"per_{n}": pl.Float64 for n in Rates._fields}}
)


def apply(calls: Calls, prices: dict[str, Price]) -> Calls:
    models = calls.models
    # Some tracers write a cost of 0 for a model that they have no price for.
    has_total = frames.is_among(models["run"], calls.tops["run"].filter(calls.tops["cost_usd"] > 0))
    wanted = np.all([frames.is_known(models[name]) for name in ("model", "input_tokens", "output_tokens")], axis=0)
    wanted &= ~has_total & ~frames.is_true(models["cost_usd"] != 0)
    if not wanted.any():
        return calls
    starts = np.where(frames.is_known(models["start"]), frames.numbers(models["start"]), clock.now_us() * 1000)
    unpriced = frames.where(frames.put(models[_READ], period=starts // _PERIOD_NS), wanted)
    rows = [
        (model, provider, period, *rates)
        for model, provider, period in unpriced[_KEY].unique().rows()
        for rates in _rates_of(model, provider, clock.moment(period * _PERIOD_NS // 1000), prices)
    ]
    if not rows:
        return calls
    tiers = unpriced.lazy().join(pl.DataFrame(rows, _TIERS, orient="row").lazy(), on=_KEY, nulls_equal=True)
    reached = tiers.filter(pl.col("input_tokens") > pl.col("per_above")).sort("per_above")
    costs = frames.collect(reached.select("row", _cost()).unique("row", keep="last"))
    priced = frames.attach(models[["row"]], costs, "row")["cost"]
    cost = priced.zip_with(pl.Series(frames.is_known(priced)), models["cost_usd"])
    return replace(calls, models=frames.put(models, cost_usd=cost))


@cache
def _cost() -> pl.Expr:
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
    return cost.alias("cost")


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
