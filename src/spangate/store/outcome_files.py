"""Outcomes, or rows like them, from JSON Lines, a JSON array, or CSV as spreadsheets save it."""

import io
import json
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import IO

from spangate.errors import MalformedError
from spangate.store import outcome_csv
from spangate.store.outcome_csv import Layout, Row
from spangate.store.outcomes import Outcome, parse

_LINES_TO_LOOK_AT = 50
_OUTCOMES = Layout("outcome", parse, ("check", "passed"), tuple(Outcome.model_fields))


def read(file: IO[bytes], name: str) -> Iterator[Outcome | MalformedError]:
    return rows(file, name, _OUTCOMES)


def rows(file: IO[bytes], name: str, layout: Layout[Row]) -> Iterator[Row | MalformedError]:
    lines = io.TextIOWrapper(file, encoding="utf-8-sig", newline="")
    try:
        head = list(islice(lines, _LINES_TO_LOOK_AT))
        first = next((line.strip() for line in head if line.strip()), "{")
        reader = _array if first.startswith("[") else _lines if first.startswith("{") else outcome_csv.read
        yield from reader(chain(head, lines), name, layout)
    except UnicodeDecodeError:
        yield MalformedError(f"{name} is not UTF-8 text; save it as UTF-8 (in Excel, as CSV UTF-8)")


def _lines(lines: Iterable[str], name: str, layout: Layout[Row]) -> Iterator[Row | MalformedError]:
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                yield layout.parse(json.loads(line.removeprefix("\ufeff")), f"{name}:{number}")
        except (ValueError, RecursionError) as error:
            yield MalformedError(f"{name}:{number}: not one JSON object on one line: {getattr(error, 'msg', error)}")


def _array(lines: Iterable[str], name: str, layout: Layout[Row]) -> Iterator[Row | MalformedError]:
    text = "".join(lines)
    try:
        items = json.loads(text)
    except (ValueError, RecursionError) as error:
        yield MalformedError(f"{name}: invalid JSON: {error}")
    else:
        yield from (layout.parse(item, f"{name}, {layout.noun} {number}") for number, item in enumerate(items, 1))
