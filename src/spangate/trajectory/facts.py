"""Read facts from spans, whatever their dialect, in one query."""

from collections.abc import Iterable
from functools import cache, lru_cache

import numpy as np
import polars as pl
import pyarrow as pa

from spangate.trajectory import contents, frames
from spangate.trajectory.columns import Columns
from spangate.trajectory.dialects.dialect import FACTS
from spangate.trajectory.options import Option, needed_keys, possible
from spangate.trajectory.statements import query


def read(columns: Columns, facts: Iterable[str], rows: np.ndarray) -> pl.DataFrame:
    """One row for each of `rows`, with its number as `row` and a column a fact.

    Only expressions whose attributes occur are compiled, so an unused dialect costs nothing.
    """
    facts = tuple(facts)
    found: dict[str, pa.Array | None] = {}

    def occurs(name: str) -> bool:
        if name not in found:
            found[name] = columns.get(name, rows)
        return found[name] is not None

    keys = needed_keys().intersection(columns.attributes.keys)
    given = {"row": pl.Series("row", rows.astype(np.int64))}
    usable: list[Option] = []
    for fact in facts if len(rows) else ():
        options = possible(fact, keys)
        if fact not in contents.FACTS:
            usable += [option for option in options if all(map(occurs, option.needs))]
        elif (values := contents.read(options, columns.get, rows)) is not None:
            given[fact] = values.alias(fact)
    if len(usable) == 1 and usable[0].attribute and FACTS[fact := usable[0].fact] == "VARCHAR" and fact != "result":
        # One attribute as it is needs no query.
        if (values := contents.read(usable, columns.get, rows)) is not None:
            given[fact] = values.alias(fact)
    elif usable:
        names = tuple(filter(occurs, dict.fromkeys(name for option in usable for name in option.reads)))
        inputs = pa.table({f"c{number}": found[name] for number, name in enumerate(names)} or {"row": rows})
        given |= query(_select(tuple(usable), names), inputs).to_dict()
    return frames.of([given[name] if name in given else _nulls(name, len(rows)) for name in ("row", *facts)])


@lru_cache(maxsize=256)
def _select(usable: tuple[Option, ...], names: tuple[str, ...]) -> str:
    column_of = {name: f"c{number}" for number, name in enumerate(names)}
    values: dict[str, list[str]] = {}
    for option in usable:
        values.setdefault(option.fact, []).append(option.sql(column_of))
    selected = (f"coalesce({', '.join(each)}) AS {fact}" for fact, each in values.items())
    return f"SELECT {', '.join(selected)} FROM input"


def _nulls(fact: str, rows: int) -> pl.Series:
    return _null_facts()[fact].new_from_index(0, rows)


@cache
def _null_facts() -> dict[str, pl.Series]:
    """One NULL of each fact's type."""
    nulls = ", ".join(f"NULL::{type_} AS {fact}" for fact, type_ in FACTS.items())
    return query(f"SELECT {nulls} FROM input", pa.table({"row": [0]})).to_dict()
