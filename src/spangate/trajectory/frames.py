"""Filters, lookups and joins on Polars columns that run no query.

Polars plans a query for each `filter`, `join` or `select`, which takes about 0.2 ms however few the rows are. A build
has hundreds of such steps, so the simple ones use NumPy masks and row numbers, which take a small part of that.
"""

from collections.abc import Iterable, Mapping
from functools import cache

import numpy as np
import polars as pl
import pyarrow as pa

from spangate.trajectory.ancestors import NONE

_AS_WRITTEN = pl.QueryOptFlags.none()
_VIEWS = pl.CompatLevel.newest()
_FALSE = pl.Series([False])


def has_values(values: pl.Series) -> bool:
    return values.null_count() < len(values)


def is_known(values: pl.Series) -> np.ndarray:
    if values.has_nulls() and has_values(values):
        return np.asarray(values.to_arrow(compat_level=_VIEWS).is_valid())
    return np.full(len(values), has_values(values))


def is_true(values: pl.Series) -> np.ndarray:
    """False for NULL."""
    if not values.any():
        return np.zeros(len(values), bool)
    return (values.zip_with(values, _FALSE) if values.has_nulls() else values).to_numpy()


def is_any(values: pl.Series, *wanted: str) -> np.ndarray:
    """False for NULL."""
    first, *others = (values == text(each) for each in wanted)
    for other in others:
        first |= other
    return is_true(first)


def numbers(values: pl.Series) -> np.ndarray:
    """Integers, with NONE for NULL."""
    values = values.cast(pl.Int64)
    if not has_values(values):
        return np.full(len(values), NONE)
    return np.asarray(values.to_arrow().fill_null(NONE)) if values.has_nulls() else values.to_numpy()


def positions(rows: np.ndarray) -> pl.Series:
    """The reverse of `numbers`: NULL for NONE."""
    return pl.Series(pa.array(rows, mask=rows == NONE))


def codes(values: pl.Series | pa.ChunkedArray) -> np.ndarray:
    """A number from 0 for each distinct value. NULL is a value too."""
    texts = values.to_arrow() if isinstance(values, pl.Series) else values.combine_chunks()
    return np.asarray(texts.dictionary_encode(null_encoding="encode").indices).astype(np.int64)


def places(wanted: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Where each of `wanted` is in `keys`, or NONE. Both are small integers, such as row or run numbers, or NONE."""
    table = np.full(max(wanted.max(initial=0), keys.max(initial=0)) + 2, NONE)
    table[keys] = np.arange(len(keys))
    table[NONE] = NONE
    found: np.ndarray = table[wanted]
    return found


def is_among(wanted: pl.Series, keys: pl.Series) -> np.ndarray:
    """For small integers, as in `places`."""
    found: np.ndarray = places(numbers(wanted), numbers(keys)) != NONE
    return found


def take(rows: pl.DataFrame, at: np.ndarray) -> pl.DataFrame:
    """A row of NULLs for NONE."""
    return rows[_index(at)] if len(rows) else nulls(rows.schema, len(at))


def take_values(values: pl.Series, at: np.ndarray) -> pl.Series:
    return values[_index(at)] if len(values) else null(values.name, values.dtype, len(at))


def where(rows: pl.DataFrame, mask: np.ndarray) -> pl.DataFrame:
    """The rows in `mask`. If they are adjacent, as when it has all or none, nothing is copied."""
    at = mask.nonzero()[0]
    if len(at) == 0 or at[-1] - at[0] == len(at) - 1:
        return rows.slice(at[0] if len(at) else 0, len(at))
    return take(rows, at)


def only(values: pl.Series, mask: np.ndarray) -> pl.Series:
    """NULL outside `mask`."""
    return values if mask.all() else values.zip_with(pl.Series(mask), null("", values.dtype, 1))


def coalesce(options: Iterable[pl.Series], name: str, rows: int) -> pl.Series:
    """The first text that is not NULL. The options after one that has no NULL are not computed."""
    found = null(name, pl.String(), rows)
    for values in filter(has_values, options):
        found = found.zip_with(pl.Series(is_known(found)), values) if has_values(found) else values.alias(name)
        if not found.has_nulls():
            break
    return found


def attach(rows: pl.DataFrame, more: pl.DataFrame, on: str) -> pl.DataFrame:
    """A left join on a small integer that is unique in `more`. It keeps the order of `rows`."""
    if more.is_empty():
        return rows.hstack([null(each.name, each.dtype, len(rows)) for each in more.get_columns() if each.name != on])
    wanted, keys, more = numbers(rows[on]), numbers(more[on]), without(more, on)
    is_aligned = np.array_equal(wanted, keys) and not rows[on].has_nulls()
    return rows.hstack(more if is_aligned else take(more, places(wanted, keys)))


def put(rows: pl.DataFrame, **columns: pl.Series | np.ndarray) -> pl.DataFrame:
    """As `with_columns`, for columns that are already computed."""
    rows, names, added = rows.clone(), rows.columns, []
    for name, given in columns.items():
        values = given.alias(name) if isinstance(given, pl.Series) else pl.Series(name, given)
        if name in names:
            rows.replace_column(names.index(name), values)
        else:
            added.append(values)
    return rows.hstack(added)


def without(rows: pl.DataFrame, *names: str) -> pl.DataFrame:
    rows = rows.clone()
    for name in names:
        rows.drop_in_place(name)
    return rows


def stack(*parts: pl.DataFrame) -> pl.DataFrame:
    """The rows of all `parts`. One that lacks a column has NULL there, and the others must agree on its type."""
    return pl.concat(parts, how="diagonal", rechunk=True)


def of(columns: list[pl.Series]) -> pl.DataFrame:
    """As `pl.DataFrame`, without its checks of each column."""
    return columns[0].to_frame().hstack(columns[1:])


@cache
def text(constant: str) -> pl.Series:
    """One value, which a comparison or `zip_with` repeats. For constants only, since each is kept."""
    return pl.Series([constant])


def repeat(constant: str, rows: int) -> pl.Series:
    return text(constant).new_from_index(0, rows)


def null(name: str, dtype: pl.DataType, rows: int) -> pl.Series:
    return _one_null(name, dtype).new_from_index(0, rows)


def nulls(schema: Mapping[str, pl.DataType], rows: int) -> pl.DataFrame:
    return of([null(name, dtype, rows) for name, dtype in schema.items()])


def collect(query: pl.LazyFrame) -> pl.DataFrame:
    """Run a chain of steps as one query. Optimizing it would take longer than it saves."""
    return query.collect(engine="in-memory", optimizations=_AS_WRITTEN)


def _index(at: np.ndarray) -> pl.Series:
    missing, index = at == NONE, at.astype(np.uint32)
    return pl.Series(pa.array(index, mask=missing) if missing.any() else index)


@cache
def _one_null(name: str, dtype: pl.DataType) -> pl.Series:
    return pl.Series(name, [None], dtype)
