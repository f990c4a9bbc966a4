"""Outcomes from CSV. Where a cell could mean two things, the row is an error and not a guess."""

import csv
import json
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import product
from typing import Any, Generic, TypeVar

from dateutil import parser as dates

from spangate.core.messages import suggest
from spangate.errors import MalformedError

_SEPARATORS = ",;\t|"
_ALIASES = {"check_name": "check", "runid": "run_id", "observedat": "observed_at", "for_release": "release"}
_TRUTH = {
    **dict.fromkeys(("true", "t", "1", "1.0", "yes", "y", "pass", "passed"), True),
    **dict.fromkeys(("false", "f", "0", "0.0", "no", "n", "fail", "failed"), False),
}
_KEY_COLUMN = re.compile(r"(?i)(?:eval\.)?key[._: ](.+)")
_ROUNDED_ID = re.compile(r"\d[.,]\d+E\+\d+")
_YEAR_FIRST = re.compile(r"\d{4}\D")

Row = TypeVar("Row")


@dataclass(frozen=True)
class Layout(Generic[Row]):
    """What a file's rows are. `parse` takes a row's fields and its place. Without `known`, any column may appear."""

    noun: str
    parse: Callable[[Any, str], Row | MalformedError]
    required: tuple[str, ...]
    known: tuple[str, ...] | None = None


def read(lines: Iterable[str], name: str, layout: Layout[Row]) -> Iterator[Row | MalformedError]:
    lines = iter(lines)
    try:
        header_line, separator, columns = _header(lines, name, layout)
    except MalformedError as error:
        yield error
        return
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=separator != "\t", strict=True)
    try:
        for row in rows:
            cells, place = [cell.strip() for cell in row], f"{name}:{header_line + rows.line_num}"
            if any(cells) and _columns(cells) != columns:
                try:
                    yield layout.parse(_fields(columns, cells), place)
                except ValueError as error:
                    yield MalformedError(f"{place}: {error}")
    except csv.Error as error:
        yield MalformedError(f"{name}:{header_line + rows.line_num}: invalid CSV: {error}")


def _header(lines: Iterator[str], name: str, layout: Layout[Row]) -> tuple[int, str, list[str]]:
    """The first line that names the required columns. Anything above it is a title."""
    for number, line in enumerate(lines, 1):
        for separator in _SEPARATORS:
            columns = _columns(next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True), []))
            if set(layout.required) <= set(columns):
                _check_columns(columns, layout.known, f"{name}:{number}")
                return number, separator, columns
    *first, last = dict.fromkeys(("run_id", *layout.required))
    raise MalformedError(
        f"{name} is not JSON Lines, and has no CSV header with the columns {', '.join(first)} and {last}"
    )


def _columns(cells: list[str]) -> list[str]:
    def column(cell: str) -> str:
        if key := _KEY_COLUMN.fullmatch(cell):
            return f"key.{key[1]}"
        plain = re.sub(r"[\s-]+", "_", cell.lower())
        return _ALIASES.get(plain, plain)

    return [column(cell.strip()) for cell in cells]


def _check_columns(columns: list[str], known: tuple[str, ...] | None, place: str) -> None:
    for position, column in enumerate(columns):
        if column and column in columns[:position]:
            raise MalformedError(f"{place}: the column {column!r} appears twice")
        if known and column and column not in known and not column.startswith("key."):
            raise MalformedError(f"{place}: unknown column {column!r}; {suggest(column, [*known, 'key.NAME'])}")


def _fields(columns: list[str], cells: list[str]) -> dict[str, Any]:
    if any(cells[len(columns) :]):
        raise ValueError(
            f"the row has {len(cells)} cells and the header {len(columns)}; quote a cell that holds the separator"
        )
    fields: dict[str, Any] = {}
    for column, cell in zip(columns, cells, strict=False):
        if not cell or not column:
            continue
        if column.startswith(("run_id", "key.")) and _ROUNDED_ID.fullmatch(cell):
            raise ValueError(f"{column} {cell} was rounded by a spreadsheet; format the column as text")
        if column.startswith("key."):
            fields.setdefault("key", {})[column.removeprefix("key.")] = cell
        else:
            fields[column] = _READERS.get(column, str)(cell)
    return fields


def _json_or_text(cell: str) -> Any:
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        return cell


def _moment(cell: str) -> datetime | str:
    """A whole date in any spelling that has one reading. Digits alone are left to be read as Unix time."""
    if re.fullmatch(r"\d{10}(\d{3})?(\.\d+)?", cell):
        return cell
    orders = [False] if _YEAR_FIRST.match(cell) else [True] if re.match(r"\d\d?\.\d\d?\.", cell) else [False, True]
    # A part that the cell lacks comes from the default, and so differs between the two.
    defaults = (datetime.fromisoformat("2001-01-01"), datetime.fromisoformat("2002-03-03"))
    try:
        with warnings.catch_warnings(action="error"):
            readings = {
                dates.parse(cell, default=default, dayfirst=first) for default, first in product(defaults, orders)
            }
    except (ValueError, OverflowError, Warning):
        readings = set()
    if len(readings) != 1:
        problem = "can be read in more than one way" if readings else "is not a date and time"
        raise ValueError(f"observed_at {cell!r:.60} {problem}; write it like 2025-01-31 14:05:00")
    return readings.pop()


_READERS: dict[str, Any] = {
    "passed": lambda cell: _TRUTH.get(cell.lower(), cell),
    "observed_at": _moment,
    "effect": str.lower,
    **dict.fromkeys(("expected", "observed", "key"), _json_or_text),
}
