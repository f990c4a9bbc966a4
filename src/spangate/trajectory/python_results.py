"""Tool results that a Python framework recorded with `str()`, as the JSON that rules can look into."""

import polars as pl

from spangate.trajectory import statements

_OPENS_WITH_A_PYTHON_STRING = r"^[\[{]+'"


def as_json(actions: pl.DataFrame) -> pl.DataFrame:
    """A result that holds any other object, such as a date, stays as it is."""
    is_literal = actions["result"].str.contains(_OPENS_WITH_A_PYTHON_STRING)
    if not is_literal.any():
        return actions
    literals = actions.select(literal=pl.when(is_literal).then("result"))
    converted = statements.query("SELECT from_python(literal) FROM input", literals).to_series()
    return actions.with_columns(result=pl.coalesce(converted, "result"))
