"""The SQL in a contract, checked against empty tables when it loads."""

from functools import cache, lru_cache
from typing import Annotated

import duckdb
from pydantic import AfterValidator

from spangate.core import duck
from spangate.store import views
from spangate.store.schemas import EVALUATIONS, RUNS, STEPS

RUN = "runs AS run"
# A step with its run's columns beside its own. Where both have a name, `run.NAME` is the run's.
_SHARED = ", ".join(name for name in RUNS.names if name in STEPS.names)
STEP = f"(SELECT steps.*, runs.* EXCLUDE ({_SHARED}), runs AS run FROM steps JOIN runs USING (run_id))"
_EVALUATIONS = EVALUATIONS.insert(0, RUNS.field("run_id"))


@cache
def _tables() -> duck.Connection:
    db = duck.sandbox()
    for name, schema in (("runs", RUNS), ("steps", STEPS), ("calls", STEPS), ("evaluations", _EVALUATIONS)):
        views.create_empty(db, name, schema)
    db.execute("CREATE MACRO pseudonym(text) AS text::VARCHAR")
    return db


def enclosed(expression: str) -> str:
    """Ready to stand inside a larger query. The line break ends a trailing comment."""
    return f"({expression}\n)"


def enclosed_query(query: str) -> str:
    return enclosed(query.rstrip().removesuffix(";"))


@lru_cache(maxsize=256)
def type_of(expression: str, source: str) -> str:
    """The expression's type over `source`. Raises ValueError unless it is one whole, valid expression."""
    try:
        duckdb.SQLExpression(expression)
        duckdb.SQLExpression(enclosed(expression))
        query = f"SELECT {enclosed(expression)} FROM {source} WHERE try({enclosed(expression)}) IS NULL"
        return str(_tables().cursor().sql(query).types[0])
    except duckdb.Error as error:
        raise ValueError(f"is not a valid SQL expression: {duck.first_line(error)}") from None


@lru_cache(maxsize=256)
def columns_of(query: str) -> list[str]:
    """Raises ValueError unless it is one valid query that only reads."""
    try:
        duck.check_reads_only(query)
        return [name.lower() for name in _tables().cursor().sql(f"FROM {enclosed_query(query)}").columns]
    except duckdb.Error as error:
        raise ValueError(f"is not a valid query: {duck.first_line(error)}") from None


def is_about_steps(expression: str) -> bool:
    try:
        type_of(expression, RUN)
    except ValueError:
        return True
    return False


def _condition(expression: str, source: str) -> str:
    if (found := type_of(expression, source)) != "BOOLEAN":
        raise ValueError(f"should be true or false for each row, and is {found}")
    return expression


def _value(expression: str) -> str:
    type_of(expression, RUN)
    return expression


RunValue = Annotated[str, AfterValidator(_value)]
RunCondition = Annotated[str, AfterValidator(lambda expression: _condition(expression, RUN))]
StepCondition = Annotated[str, AfterValidator(lambda expression: _condition(expression, STEP))]
