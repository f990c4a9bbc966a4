"""Outcomes from JSON Lines, a JSON array, or CSV as spreadsheets save it."""

import io
import json
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import IO

from spangate.errors import MalformedError
from spangate.store import outcome_csv
from spangate.store.outcomes import Outcome, parse

_LINES_TO_LOOK_AT = 50


def read(file: IO[bytes], name: str) -> Iterator[Outcome | MalformedError]:
    lines = io.TextIOWrapper(file, encoding="utf-8-sig", newline="")
    try:
        head = list(islice(lines, _LINES_TO_LOOK_AT))
        first = next((line.strip() for line in head if line.strip()), "{")
        reader = _array if first.startswith("[") else _lines if first.startswith("{") else outcome_csv.read
        yield from reader(chain(head, lines), name)
    except UnicodeDecodeError:
        yield MalformedError(f"{name} is not UTF-8 text; save it as UTF-8 (in Excel, as CSV UTF-8)")


def _lines(lines: Iterable[str], name: str) -> Iterator[Outcome | MalformedError]:
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                yield parse(json.loads(line.removeprefix("\ufeff")), f"{name}:{number}")
        except (ValueError, RecursionError) as error:
            yield MalformedError(f"{name}:{number}: not one JSON object on one line: {getattr(error, 'msg', error)}")


def _array(lines: Iterable[str], name: str) -> Iterator[Outcome | MalformedError]:
    text = "".join(lines)
    try:
        items = json.loads(text)
    except (ValueError, RecursionError) as error:
        yield MalformedError(f"{name}: invalid JSON: {error}")
    else:
        yield from (parse(item, f"{name}, outcome {number}") for number, item in enumerate(items, 1))
