"""The SQL functions that rules call. Naming them imports no rule kind."""

import re

from spangate.core import duck

_IN_PYTHON = ("schema_problem", "has_token", "first_places", "overdrawn")


def macros() -> str:
    return duck.load("spangate.trajectory", "json.sql") + duck.load(__package__, "macros.sql")


def called_by(query: str) -> bool:
    names = {*_IN_PYTHON, *re.findall(r"MACRO (\w+)", macros())}
    return not names.isdisjoint(re.findall(r"\b(\w+)\(", query))
