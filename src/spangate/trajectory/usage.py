"""Token counts with one meaning: input includes cache reads and writes, and output includes thinking."""

import polars as pl

from spangate.core import duck
from spangate.trajectory import frames, statements

COUNTS = ["input_tokens", "cached_tokens", "cache_write_tokens", "output_tokens", "reasoning_tokens", "total_tokens"]

_NUMBERS = {*COUNTS, "cost_usd"}
_MOST_BELIEVABLE = 2.0**40
_INPUT, _OUTPUT, _TOTAL = pl.col("input_tokens"), pl.col("output_tokens"), pl.col("total_tokens")
_DETAILS = ("cached_tokens", "cache_write_tokens", "reasoning_tokens", "total_tokens")
_CACHE, _THINKING = pl.sum_horizontal("cached_tokens", "cache_write_tokens"), pl.col("reasoning_tokens")
_UNEXPLAINED = _TOTAL - _INPUT - _OUTPUT
_LEAVES_OUT = ((_CACHE > _INPUT) | (_UNEXPLAINED > 0) | (_THINKING > _OUTPUT)).any()


def believable(spans: pl.DataFrame) -> pl.DataFrame:
    """NULL for each count or cost that is negative or absurd."""
    for name in _NUMBERS.intersection(spans.columns):
        if frames.has_values(values := spans[name]):
            plausible = (values >= 0) & (values <= _MOST_BELIEVABLE)
            spans = (
                spans
                if plausible.all()
                else frames.put(spans, **{name: frames.only(values, frames.is_true(plausible))})
            )
    return spans


def from_responses(spans: pl.DataFrame) -> pl.DataFrame:
    """Give the spans that have no counts of their own those in their `raw_response`, which is then dropped."""
    counted = frames.is_known(spans["input_tokens"]) | frames.is_known(spans["output_tokens"])
    raw = frames.where(spans[["row", "raw_response"]], frames.is_known(spans["raw_response"]) & ~counted)
    spans = frames.without(spans, "raw_response")
    if raw.is_empty():
        return spans
    return spans.update(believable(statements.query(duck.load(__package__, "usage.sql"), raw)), on="row")


def inclusive(spans: pl.DataFrame) -> pl.DataFrame:
    """Add the cache and the thinking to the counts that provably leave them out."""
    if not any(frames.has_values(spans[name]) for name in _DETAILS) or not spans.select(_LEAVES_OUT).item():
        return spans
    cache, thinking, unexplained = _CACHE, _THINKING, _UNEXPLAINED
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
