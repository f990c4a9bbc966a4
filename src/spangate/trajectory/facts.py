"""Read facts from spans, whatever their dialect, in one query."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
import polars as pl
import pyarrow as pa

from spangate.trajectory.columns import Columns
from spangate.trajectory.dialects.dialect import FACTS, PARTS
from spangate.trajectory.dialects.registry import DIALECTS
from spangate.trajectory.statements import query as query

_REFERENCE = re.compile(r"\{([A-Za-z_][\w.:*-]*)\}")
_LIST_TYPES = {
    "messages:": PARTS,
    "under:": "STRUCT(key VARCHAR, value VARCHAR)[]",
    "events:": "STRUCT(name VARCHAR, body VARCHAR, attributes MAP(VARCHAR, VARCHAR))[]",
}


@dataclass(frozen=True, eq=False)
class Option:
    """One dialect's expression for a fact."""

    fact: str
    expression: str
    # The attributes that a span must have for it, and all that it reads.
    needs: tuple[str, ...]
    reads: tuple[str, ...]

    def sql(self, column_of: Mapping[str, str]) -> str:
        """Its value, given the column of each attribute that occurs. NULL if it cannot be read, and never an error."""
        value = _REFERENCE.sub(lambda match: column_of.get(match[1]) or _absent(match[1]), self.expression)
        needs, type_ = self.needs, FACTS[self.fact]
        if alone := _REFERENCE.fullmatch(self.expression):
            value, needs = f"try_cast({value} AS {type_})", tuple(name for name in needs if name != alone[1])
        else:
            value = f"try(({value})::{type_})"
        if type_ == "VARCHAR" and self.fact != "result":
            value = f"nullif({value}, '')"
        present = " AND ".join(f"{column_of[name]} IS NOT NULL" for name in needs)
        return f"CASE WHEN {present} THEN {value} END" if needs else value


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

    candidates = (option for fact in facts for option in options(fact)) if len(rows) else ()
    usable = tuple(option for option in candidates if all(map(occurs, option.needs)))
    given = [pl.Series("row", rows, pl.Int64)]
    if usable:
        names = tuple(filter(occurs, dict.fromkeys(name for option in usable for name in option.reads)))
        inputs = pa.table({f"c{number}": found[name] for number, name in enumerate(names)} or {"row": rows})
        given += query(_select(usable, names), inputs).get_columns()
    by_name = {column.name: column for column in given}
    return pl.DataFrame([by_name[name] if name in by_name else _nulls(name, len(rows)) for name in ("row", *facts)])


@cache
def options(fact: str) -> tuple[Option, ...]:
    """Every dialect's expressions for a fact, in order of precedence."""
    found = []
    for dialect in DIALECTS:
        for expression in dialect.expressions(fact):
            named = _REFERENCE.findall(expression)
            needs = tuple(dict.fromkeys(filter(None, [dialect.marker, *named[:1]])))
            found.append(Option(fact, expression, needs, (*needs, *named)))
    return tuple(found)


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


def _absent(name: str) -> str:
    """A NULL of the type that the column would have, so that the expression around it still binds."""
    form, colon, _ = name.partition(":")
    return f"NULL::{_LIST_TYPES.get(form + colon, 'VARCHAR')}"
