"""Read the facts that hold most of a span's bytes: its messages, its tools, and its raw request and response.

One option is tried at a time, and only on the spans that no earlier option could read. So an attribute that is taken
as it is never passes through DuckDB, which would copy it, and a query that no span needs is never bound.
"""

from collections.abc import Callable, Iterable
from functools import lru_cache, partial

import numpy as np
import polars as pl
import pyarrow as pa

from spangate.trajectory import frames, history
from spangate.trajectory.dialects.dialect import PARTS
from spangate.trajectory.options import Option
from spangate.trajectory.statements import query

FACTS = frozenset({"input", "output", "tool_definitions", "raw_request", "raw_response"})

# As `Columns.get`: an attribute's value in each of some rows, or None if none of them has it.
Getter = Callable[[str, np.ndarray], pa.Array | None]


def read(options: Iterable[Option], get: Getter, rows: np.ndarray) -> pl.Series | None:
    """For each of `rows`, the value of the first option that gives one. None if no row has any."""
    pending, places, found = np.ones(len(rows), bool), [], []
    untried = np.arange(len(rows))
    for option in options:
        if len(untried) == 0:
            break
        if (tried := _try(option, get, rows[untried])) is None:
            continue
        at, values = untried[tried[0]], tried[1]
        if values.has_nulls():
            at, values = at[frames.is_known(values)], values.drop_nulls()
        if len(at):
            places.append(at)
            found.append(values)
            pending[at] = False
            untried = np.flatnonzero(pending)
    return spread(pl.concat(found) if found[1:] else found[0], np.concatenate(places), len(rows)) if found else None


def spread(values: pl.Series, places: np.ndarray, length: int) -> pl.Series:
    """A column of `length` with the values at these places, and NULL at the others."""
    if np.array_equal(places, np.arange(length)):
        return values
    source = np.full(length, -1)
    source[places] = np.arange(len(places))
    return frames.take_values(values, source)


def _try(option: Option, get: Getter, rows: np.ndarray) -> tuple[np.ndarray, pl.Series] | None:
    """The places among `rows` that have what the option needs, and its value for each."""
    at = np.arange(len(rows))
    inputs: dict[str, pa.Array] = {}
    for name in option.needs:
        if (values := get(name, rows[at])) is None or values.null_count == len(values):
            return None
        if values.null_count:
            at, inputs = at[values.is_valid().to_numpy(zero_copy_only=False)], {}
        else:
            inputs[name] = values
    for name in option.reads:
        if name not in inputs and (values := get(name, rows[at])) is not None:
            inputs[name] = values
    if option.attribute:
        found = pl.Series(inputs[option.attribute])
    else:
        table = pa.table({f"c{number}": values for number, values in enumerate(inputs.values())})
        found = query(_select(option, tuple(inputs)), table).to_series()
    if found.dtype == pl.String and not (given := frames.is_true(found != frames.text(""))).all():
        at, found = at[given], found.filter(given)
    if option.messages and len(found):
        found = history.parts(found, partial(parse, option.messages.reader))
        if option.messages.then:
            found = parse(option.messages.then, found, "parts")
    return at, found


@lru_cache(maxsize=256)
def _select(option: Option, names: tuple[str, ...]) -> str:
    return f"SELECT {option.value({name: f'c{number}' for number, name in enumerate(names)})} FROM input"


def parse(expression: str, values: pl.Series, name: str = "messages") -> pl.Series:
    """The parts that an expression finds in each of the values, which it knows by `name`."""
    return query(f"SELECT try(({expression})::{PARTS}) FROM input", values.to_frame(name)).to_series()
