"""Outcomes, or rows like them, from JSON Lines, other JSON, or CSV as spreadsheets save it."""

import io
import json
import logging
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import IO, Any

from spangate.errors import MalformedError
from spangate.store import outcome_csv
from spangate.store.outcome_fields import Layout, Reading, Row, name_of
from spangate.store.outcomes import Outcome, parse

_logger = logging.getLogger(__name__)
_LINES_TO_LOOK_AT = 50
_OUTCOMES = Layout("outcome", parse, ("check", "passed"), tuple(Outcome.model_fields))
_NEXT_DOCUMENT = re.compile(r"[^\s\ufeff]")


def read(file: IO[bytes], name: str) -> Iterator[Outcome | MalformedError]:
    is_empty = True
    for row in rows(file, name, _OUTCOMES):
        is_empty = False
        yield row
    if is_empty:
        _logger.warning("%s holds no outcomes; check what wrote it", name)


def rows(file: IO[bytes], name: str, layout: Layout[Row]) -> Iterator[Row | MalformedError]:
    lines = io.TextIOWrapper(file, encoding="utf-8-sig", newline="")
    try:
        head = list(islice(lines, _LINES_TO_LOOK_AT))
        first = next((line.strip() for line in head if line.strip()), "{}")
        is_json_lines = first.startswith("{") and first != "{"
        reader = _lines if is_json_lines else _documents if first.startswith(("[", "{")) else outcome_csv.read
        yield from reader(chain(head, lines), Reading(name, layout))
    except UnicodeDecodeError:
        yield MalformedError(f"{name} is not UTF-8 text; save it as UTF-8 (in Excel, as CSV UTF-8)")


def _lines(lines: Iterable[str], reading: Reading[Row]) -> Iterator[Row | MalformedError]:
    for number, line in enumerate(lines, 1):
        place = f"{reading.name}:{number}"
        try:
            if text := line.removeprefix("\ufeff").strip():
                yield _row(json.loads(text), place, reading)
        except (ValueError, RecursionError) as error:
            yield MalformedError(f"{place}: not one JSON object on one line: {getattr(error, 'msg', error)}")


def _documents(lines: Iterable[str], reading: Reading[Row]) -> Iterator[Row | MalformedError]:
    """Arrays, or objects over many lines, one after another as `jq` prints them."""
    text, decoder, end = "".join(lines), json.JSONDecoder(), 0
    items: list[Any] = []
    try:
        while start := _NEXT_DOCUMENT.search(text, end):
            document, end = decoder.raw_decode(text, start.start())
            items += document if isinstance(document, list) else [document]
    except (ValueError, RecursionError) as error:
        yield MalformedError(f"{reading.name}: invalid JSON: {error}")
        return
    for number, item in enumerate(items, 1):
        yield _row(item, f"{reading.name}, {reading.layout.noun} {number}", reading)


def _row(item: Any, place: str, reading: Reading[Row]) -> Row | MalformedError:
    if not isinstance(item, dict):
        return reading.layout.parse(item, place)
    names = list(map(name_of, item))
    try:
        reading.check_names(names, place, "key")
    except MalformedError as error:
        return error
    # An export writes a field that has no value as empty text, or as an empty map.
    values = (
        None if name in ("run_id", "key", "observed_at", "effect", "release") and value in ("", {}) else value
        for name, value in zip(names, item.values(), strict=True)
    )
    return reading.row(list(zip(names, values, strict=True)), place)
