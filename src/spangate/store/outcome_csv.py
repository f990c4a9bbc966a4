"""Outcomes from CSV. Where a cell could mean two things, the row is an error and not a guess."""

import csv
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from spangate.core.messages import listed
from spangate.errors import MalformedError
from spangate.store.outcome_fields import TRUTH, Reading, Row, name_of

_SEPARATORS = ",;\t|"
_ROUNDED_ID = re.compile(r"\d[.,]\d+E\+\d+")
# The two ways to keep a spreadsheet from taking text for a number or a formula. `sql --format csv` writes the second.
_KEPT_AS_TEXT = re.compile(r"""="(.*)"|'([=+\-@].*)""")
# How databases write a missing value, and how R, pandas and spreadsheets do. A key can well be NA.
_NULL = ("NULL", "\\N")
_NOT_AVAILABLE = (*_NULL, "null", "None", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "-")
_OPTIONAL = ("run_id", "key", "passed", "observed_at", "effect", "source", "release", "reviewer")
_TOTAL = re.compile(r"(?i)((grand |sub-? ?)?totals?|sum|count|average|mean)( [a-z ]+)?:?")
_FIGURE = re.compile(r"[\d.,%/ ]*")
# A comment, a rule, a code fence, or psql's count.
_NO_ROW = re.compile(r"# .*|[-+=:]{3,}|```|\(\d+ rows?\)")


def read(lines: Iterable[str], reading: Reading[Row]) -> Iterator[Row | MalformedError]:
    lines, last_line = iter(lines), ""
    try:
        header_line, separator, columns = _header(lines, reading)
    except MalformedError as error:
        yield error
        return
    # Files that were joined have a byte-order mark before each header.
    rest = ((last_line := line.removeprefix("\ufeff")) for line in lines)
    rows = csv.reader(rest, delimiter=separator, skipinitialspace=separator != "\t", strict=True)
    widths: set[int] = set()
    try:
        for row in rows:
            cells, place = list(map(_trimmed, row)), f"{reading.name}:{header_line + rows.line_num}"
            if all(_NO_ROW.fullmatch(cell) for cell in cells if cell) or list(map(name_of, cells)) == columns:
                continue
            if _is_total(columns, cells):
                reading.warn(place, "ignored a row of totals")
                continue
            try:
                if widths == {len(columns)} and len(cells) < len(columns) and not last_line.endswith(("\n", "\r")):
                    raise ValueError("the file ends in the middle of this row; if it is whole, end it with a new line")
                widths.add(len(cells))
                given = _values(columns, cells)
            except ValueError as error:
                yield MalformedError(f"{place}: {error}")
                continue
            filled = {column for column, _ in given}
            if reading.layout.may_be_unfilled and "passed" not in filled:
                reading.warn(place, "ignored this row, and any other in which passed is empty")
            elif empty := [column for column in reading.layout.required if column not in filled]:
                yield MalformedError(f"{place}: the row has nothing under {listed(empty)}; fill it in, or take it out")
            else:
                yield reading.row(given, place)
    except csv.Error as error:
        yield MalformedError(f"{reading.name}:{header_line + rows.line_num}: invalid CSV: {error}")


def _header(lines: Iterator[str], reading: Reading[Row]) -> tuple[int, str, list[str]]:
    """The first line that names the required columns. Anything above it is a title."""
    required, nearest = reading.layout.required, ""
    for number, line in enumerate(lines, 1):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True), [])
            columns = [name_of(_trimmed(cell)) for cell in cells]
            if not (missing := [name for name in required if name not in columns]):
                reading.check_names(columns, f"{reading.name}:{number}", "column")
                return number, separator, columns
            if not nearest and {"run_id", *required} & set(columns):
                found = listed(map(repr, filter(None, columns)), 10)
                nearest = f"; line {number} has {found}, and lacks {listed(missing)}"
    wanted = listed(dict.fromkeys(("run_id", *required)))
    raise MalformedError(f"{reading.name} is not JSON, and has no CSV header with the columns {wanted}{nearest}")


def _trimmed(cell: str) -> str:
    return cell.strip().strip("\ufeff\u200b")


def _is_total(columns: list[str], cells: list[str]) -> bool:
    """Only a row that cannot be an outcome: a run or a check may well be named `total`."""
    if not any(map(_TOTAL.fullmatch, cells)):
        return False
    row = dict(zip(columns, cells, strict=False))
    if (passed := row.get("passed", "")).isalpha() and passed.lower() in TRUTH:
        return False
    ids = [cell for column, cell in row.items() if cell and column.partition(".")[0] in ("run_id", "key")]
    return not ids or (all(map(_TOTAL.fullmatch, ids)) and bool(_FIGURE.fullmatch(row.get("check", ""))))


def _values(columns: list[str], cells: list[str]) -> list[tuple[str, Any]]:
    if any(cells[len(columns) :]):
        raise ValueError(
            f"the row has {len(cells)} cells and the header {len(columns)}; quote a cell that holds the separator"
        )
    given = []
    for column, cell in zip(columns, cells, strict=False):
        is_key = column.startswith("key.")
        if not cell or cell in (_NULL if is_key else _NOT_AVAILABLE if column in _OPTIONAL else ()):
            continue
        if (is_key or column in ("run_id", "release")) and _ROUNDED_ID.fullmatch(cell):
            raise ValueError(f"{column} {cell} was rounded by a spreadsheet; format the column as text")
        text = (kept[1] or kept[2] or "") if (kept := _KEPT_AS_TEXT.fullmatch(cell)) else cell
        given.append((column, _json_or_text(text) if column in ("expected", "observed", "key") else text))
    return given


def _json_or_text(cell: str) -> Any:
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        return cell
