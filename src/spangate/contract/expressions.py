"""The SQL expressions in a contract, checked when it loads."""

from functools import cache
from typing import Annotated

import duckdb
from pydantic import AfterValidator

from spangate import duck
from spangate.store import views
from spangate.store.schemas import RUNS, STEPS


@cache
def _tables() -> duck.Connection:
    db = duck.sandbox()
    views.create_empty(db, "runs", RUNS)
    views.create_empty(db, "steps", STEPS)
    return db


def enclosed(expression: str) -> str:
    """Ready to stand inside a larger query. The line break ends a trailing comment."""
    return f"({expression}\n)"


def type_of(expression: str, source: str) -> str:
    """The expression's type over `source`. Raises ValueError unless it is one whole, valid expression."""
    try:
        duckdb.SQLExpression(expression)
        duckdb.SQLExpression(enclosed(expression))
        query = f"SELECT {enclosed(expression)} FROM {source} WHERE try({enclosed(expression)}) IS NULL"
        return str(_tables().cursor().sql(query).types[0])
    except duckdb.Error as error:
        raise ValueError(f"is not a valid SQL expression: {duck.first_line(error)}") from None


def condition(expression: str, source: str) -> str:
    if (found := type_of(expression, source)) != "BOOLEAN":
        raise ValueError(f"should be true or false for each row, and is {found}")
    return expression


def over_runs(expression: str) -> str:
    return condition(expression, "runs AS run")


RunCondition = Annotated[str, AfterValidator(over_runs)]
