"""Token counts with one meaning: input includes cache reads and writes, and output includes thinking."""

import polars as pl

from spangate.core import duck
from spangate.trajectory import facts

COUNTS = ["input_tokens", "cached_tokens", "cache_write_tokens", "output_tokens", "reasoning_tokens", "total_tokens"]

_MOST_BELIEVABLE = 2.0**40
_INPUT, _OUTPUT, _TOTAL = pl.col("input_tokens"), pl.col("output_tokens"), pl.col("total_tokens")


def believable(*names: str) -> pl.Expr:
    return pl.when(pl.col(*names).is_between(0, _MOST_BELIEVABLE)).then(pl.col(*names))


def from_responses(spans: pl.DataFrame) -> pl.DataFrame:
    """Give the spans that have no counts of their own those in their `raw_response`."""
    raw = spans.filter(_INPUT.is_null(), _OUTPUT.is_null()).select("row", "raw_response").drop_nulls()
    if raw.is_empty():
        return spans
    found = facts.query(duck.load(__package__, "usage.sql"), raw)
    return spans.update(found.with_columns(believable(*COUNTS)), on="row")


def inclusive(spans: pl.DataFrame) -> pl.DataFrame:
    """Add the cache and the thinking to the counts that provably leave them out."""
    cache = pl.sum_horizontal("cached_tokens", "cache_write_tokens")
    thinking = pl.col("reasoning_tokens")
    unexplained = _TOTAL - _INPUT - _OUTPUT
    if not spans.select(((cache > _INPUT) | (unexplained > 0) | (thinking > _OUTPUT)).any()).item():
        return spans
    # One call that shows how its tracer counts speaks for that tracer's other calls of the model.
    alike = ["run", "scope_name", "model"]
    beside_cache = (cache > _INPUT) | ((cache > 0) & (unexplained == cache))
    spans = spans.with_columns(_INPUT + pl.when(beside_cache.any().over(alike)).then(cache).otherwise(0))
    beside_thinking = (thinking > _OUTPUT) | ((thinking > 0) & (unexplained == thinking))
    spans = spans.with_columns(
        _OUTPUT + pl.when(beside_thinking.any().over(alike)).then(thinking.fill_null(0)).otherwise(0)
    )
    # What only the total shows is thinking, unless that is known. Anthropic and Bedrock leave out the cache instead.
    source = pl.concat_str("provider", "model", separator=" ", ignore_nulls=True)
    is_input = source.str.contains("(?i)claude|anthropic|bedrock") | (thinking > 0).fill_null(False)
    rest = unexplained.clip(0).fill_null(0)
    return spans.with_columns(
        _INPUT + pl.when(is_input).then(rest).otherwise(0), _OUTPUT + pl.when(is_input).then(0).otherwise(rest)
    )
