"""Parse each message once, although every model call of a conversation repeats the messages before it.

A JSON array that begins with all the items of another is parsed only from where that one ends. Its parts are then put
together again as views of the same text, so the result is the same as if every array had been parsed whole.
"""

from collections.abc import Callable

import numpy as np
import polars as pl
import pyarrow as pa

from spangate.trajectory import frames
from spangate.trajectory.statements import text_bytes

# Gives the list of parts in each JSON array of messages, and NULL for an array that it cannot read.
Parse = Callable[[pl.Series], pl.Series]

# Less text than this, in all or on average, is parsed sooner than it is compared.
_FEWEST_BYTES, _FEWEST_BYTES_EACH = 100_000, 1000
_VIEWS = pl.CompatLevel.newest()


def parts(arrays: pl.Series, parse: Parse) -> pl.Series:
    """The same as `parse(arrays)`, where `parse` reads each message without regard to the others. No array is NULL."""
    if text_bytes(arrays.to_arrow(compat_level=_VIEWS)) < max(_FEWEST_BYTES, _FEWEST_BYTES_EACH * len(arrays)):
        return parse(arrays)
    # "]" is greater than ",", so in descending order an array comes just before the first that continues it.
    order = arrays.arg_sort(descending=True).to_numpy()
    ordered = frames.take_values(arrays, order)
    continues, repeats, news = _compared(ordered)
    if not continues.any():
        return parse(arrays)
    parsed = parse(news)
    sizes = parsed.list.len().fill_null(0).to_numpy().astype(np.int64)
    stops = np.cumsum(sizes)
    # Each array's parts are those of the arrays from the `first` of its chain up to itself.
    place = np.arange(len(arrays))
    first = np.maximum.accumulate(np.where(continues, 0, place))
    starts, items = (stops - sizes)[first], _items(parsed)
    unread = np.maximum.accumulate(np.where(~frames.is_known(parsed) & ~repeats, place, -1)) >= first
    # Where a piece gave nothing, the cut may have been wrong, so the arrays that include it are parsed whole.
    if len(doubtful := np.flatnonzero(unread & continues)):
        whole = parse(frames.take_values(ordered, doubtful))
        sizes = whole.list.len().fill_null(0).to_numpy().astype(np.int64)
        stops[doubtful] = len(items) + np.cumsum(sizes)
        starts[doubtful], unread[doubtful] = stops[doubtful] - sizes, ~frames.is_known(whole)
        items = pl.concat([items, _items(whole)])
    back = np.argsort(order)
    starts, sizes = starts[back], np.where(unread, 0, stops - starts)[back]
    wanted = np.arange(sizes.sum()) + np.repeat(starts - (np.cumsum(sizes) - sizes), sizes)
    return as_lists(frames.take_values(items, wanted), sizes, unread[back])


def as_lists(items: pl.Series, sizes: np.ndarray, is_null: np.ndarray) -> pl.Series:
    """Cut `items` into lists of these sizes, without copying their text."""
    flat = items.rechunk().to_arrow(compat_level=_VIEWS)
    return pl.Series(pa.LargeListArray.from_arrays(np.append(0, np.cumsum(sizes)), flat, mask=pa.array(is_null)))


def _compared(ordered: pl.Series) -> tuple[np.ndarray, np.ndarray, pl.Series]:
    """Whether each array continues the one before it, whether it only repeats it, and an array of its new messages."""
    # As bytes, a text is cut at a given length without being read.
    array, stem, rest = pl.col("array"), pl.col("stem"), pl.col("rest")
    adds, repeats = rest.bin.starts_with(b",").fill_null(False), rest.eq_missing(b"]")
    found = frames.collect(
        pl.LazyFrame({"array": ordered.cast(pl.Binary), "text": ordered})
        .with_columns(stem=pl.when(array.bin.ends_with(b"}]")).then(array.bin.head(-1)).shift())
        .with_columns(rest=pl.when(array.bin.starts_with(stem)).then(array.bin.slice(stem.bin.size())))
        .select(
            continues=adds | repeats,
            repeats=repeats,
            news=pl.when(adds).then("[" + rest.cast(pl.String).str.slice(1)).when(~repeats).then("text"),
        )
    )
    return found["continues"].to_numpy(), found["repeats"].to_numpy(), found["news"]


def _items(lists: pl.Series) -> pl.Series:
    return lists.explode(empty_as_null=False, keep_nulls=False)
