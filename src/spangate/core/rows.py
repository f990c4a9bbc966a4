"""A query's result as plain values, whether it came from Arrow or from a server's JSON."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count
from typing import Any


@dataclass(frozen=True)
class Rows:
    names: list[str]
    # The positions of the columns that hold numbers.
    numeric: list[int]
    # It may be a stream, which can be read only once.
    values: Iterable[Sequence[Any]]


def by_name(columns: Iterable[str], values: Iterable[Sequence[Any]]) -> Iterator[dict[str, Any]]:
    """A column name that repeats gets a number, so that no value is lost."""
    names: list[str] = []
    for name in columns:
        names.append(next(n for n in chain([name], (f"{name}_{i}" for i in count(1))) if n not in names))
    return (dict(zip(names, row, strict=True)) for row in values)
