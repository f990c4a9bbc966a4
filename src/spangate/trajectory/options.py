"""The dialects' expressions for each fact, as SQL over the columns that a query is given."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, lru_cache

from spangate.trajectory.dialects.dialect import FACTS, PARTS, Expression
from spangate.trajectory.dialects.formats import Messages
from spangate.trajectory.dialects.registry import DIALECTS

_REFERENCE = re.compile(r"\{([A-Za-z_][\w.:*-]*)\}")
_LIST_TYPES = {
    "messages:": PARTS,
    "events:": "STRUCT(name VARCHAR, body VARCHAR, attributes MAP(VARCHAR, VARCHAR))[]",
}


@dataclass(frozen=True, eq=False)
class Option:
    """One dialect's expression for a fact. With `messages`, it gives the JSON array that is then read as those."""

    fact: str
    expression: str
    messages: Messages | None
    # The attributes that a span must have for it, and all that it reads.
    needs: tuple[str, ...]
    reads: tuple[str, ...]
    # The attribute that is the whole expression.
    attribute: str | None

    @classmethod
    def of(cls, fact: str, expression: Expression, marker: str | None = None) -> "Option":
        text, messages = (expression, None) if isinstance(expression, str) else (expression.array, expression)
        named = _REFERENCE.findall(text)
        needs = tuple(dict.fromkeys(filter(None, [marker, *named[:1]])))
        return cls(fact, text, messages, needs, (*needs, *named), named[0] if _REFERENCE.fullmatch(text) else None)

    def value(self, column_of: Mapping[str, str]) -> str:
        """Its value in a span that has what it needs. NULL if it cannot be read, and never an error."""
        value = _REFERENCE.sub(lambda match: column_of.get(match[1]) or _absent(match[1]), self.expression)
        type_ = "VARCHAR" if self.messages else FACTS[self.fact]
        return f"try_cast({value} AS {type_})" if self.attribute else f"try(({value})::{type_})"

    def sql(self, column_of: Mapping[str, str]) -> str:
        """Its value in any span, given the column of each attribute that occurs."""
        value = self.value(column_of)
        if FACTS[self.fact] == "VARCHAR" and self.fact != "result":
            value = f"nullif({value}, '')"
        present = " AND ".join(f"{column_of[name]} IS NOT NULL" for name in self.needs if name != self.attribute)
        return f"CASE WHEN {present} THEN {value} END" if present else value


@cache
def options(fact: str) -> tuple[Option, ...]:
    """Every dialect's expressions for a fact, in order of precedence."""
    return tuple(
        Option.of(fact, expression, dialect.marker) for dialect in DIALECTS for expression in dialect.expressions(fact)
    )


@lru_cache(maxsize=4096)
def possible(fact: str, keys: frozenset[str]) -> tuple[Option, ...]:
    """The options that are not ruled out for spans whose attributes have these `keys`."""
    return tuple(option for option in options(fact) if all(":" in name or name in keys for name in option.needs))


@cache
def needed_keys() -> frozenset[str]:
    return frozenset(name for fact in FACTS for option in options(fact) for name in option.needs)


def _absent(name: str) -> str:
    """A NULL of the type that the column would have, so that the expression around it still binds."""
    form, colon, _ = name.partition(":")
    return f"NULL::{_LIST_TYPES.get(form + colon, 'VARCHAR')}"
