"""What every source has in common: it turns a run's keys into rows, or says why it cannot."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from spangate.contract.checks import MAX_ROWS
from spangate.errors import SpangateError

Row = Mapping[str, Any]
Keys = Mapping[str, str]
Reader = Callable[[Keys], Sequence[Row]]

# One more than a check can expect, which is enough to tell that there are too many.
ROW_LIMIT = MAX_ROWS + 1
BYTE_LIMIT = 8 << 20


class SourceError(SpangateError):
    """The state could not be read, which is neither a pass nor a failure. The message holds no secret."""


class UnreachableError(SourceError):
    """The other runs of this round would fare no better."""


def secret(variable: str) -> str:
    if value := os.environ.get(variable, "").strip():
        return value
    raise UnreachableError(f"the environment variable {variable} is not set")


def named(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> list[Row]:
    if not columns:
        raise SourceError("the query returns no columns; write one SELECT")
    if len(set(columns)) < len(columns):
        raise SourceError("the query returns two columns with one name; rename one with AS")
    return [dict(zip(columns, row, strict=True)) for row in rows]
