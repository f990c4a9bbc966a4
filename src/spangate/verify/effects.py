"""What the rows show, against what was expected."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from spangate.contract.checks import MAX_ROWS, Expect, Key
from spangate.core import jsontext
from spangate.store.outcomes import Effect
from spangate.verify.source import Keys, Row, SourceError

_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]{1,4})?")
_SHOWN_ROWS, _SHOWN_CHARACTERS = 5, 200


@dataclass(frozen=True)
class Result:
    effect: Effect
    expected: dict[str, Any]
    observed: dict[str, Any]


def row_count(expect: Expect, keys: Keys) -> int | None:
    """None if a key gives it, and is not a possible count."""
    if not isinstance(expect.rows, Key):
        return expect.rows
    count = _number(keys[expect.rows.key])
    return int(count) if count is not None and 0 <= count <= MAX_ROWS and count == int(count) else None


def classify(expect: Expect, keys: Keys, rows: Sequence[Row], had_passed: bool = False) -> Result:
    count = row_count(expect, keys)
    if count is None:
        raise SourceError("the key for expect.rows is not a count")
    wanted = {name: keys[value.key] if isinstance(value, Key) else value for name, value in expect.fields.items()}
    found = [{name: _field(row, name) for name in wanted} for row in rows]
    fits = [all(equal(wanted[name], value) for name, value in row.items()) for row in found]
    effect: Effect
    if len(rows) > count:
        effect = "duplicate"
    elif len(rows) == count and all(fits):
        effect = "complete"
    elif had_passed:
        effect = "reversed"
    else:
        effect = "partial" if rows else "missing"
    expected: dict[str, Any] = {"rows": count}
    observed: dict[str, Any] = {"rows": len(rows)}
    if wanted:
        expected["fields"] = _shown_row(wanted)
        # Sorted, so that a source's order is no change, and with the offending rows first.
        ranked = sorted(zip(fits, map(_shown_row, found), strict=True), key=lambda pair: (pair[0], repr(pair[1])))
        observed["sample"] = [row for _, row in ranked[:_SHOWN_ROWS]]
    return Result(effect, expected, observed)


def equal(expected: object, observed: object) -> bool:
    """A key is always text, so text that spells a number equals that number. Two texts must be the same."""
    if expected is None or observed is None:
        return expected is observed
    if isinstance(expected, bool):
        # SQLite has no booleans.
        return isinstance(observed, int) and observed == expected
    if isinstance(observed, bool):
        return expected in (str(observed), str(observed).lower())
    if isinstance(expected, str) and not isinstance(observed, int | float | Decimal):
        return bool(expected == jsontext.plain(observed))
    number = _number(expected)
    return number is not None and number == _number(observed)


def _number(value: object) -> Decimal | None:
    if isinstance(value, int | float | Decimal) or (isinstance(value, str) and _NUMBER.fullmatch(value)):
        # Through text, so that the float 49.9 is the decimal 49.9.
        number = Decimal(str(value))
        return number if number.is_finite() else None
    return None


def _field(row: Row, name: str) -> Any:
    if name in row:
        return row[name]
    value: Any = row
    for part in name.split("."):
        if not isinstance(value, Mapping) or part not in value:
            raise SourceError(f"a row has no field {name!r}")
        value = value[part]
    return value


def _shown_row(row: Row) -> dict[str, Any]:
    return {name: _shown(value) for name, value in row.items()}


def _shown(value: object) -> Any:
    if isinstance(value, Mapping | list | tuple):
        return "(a list or an object)"
    exact = isinstance(value, Decimal) and not (value.is_finite() and Decimal(repr(float(value))) == value)
    plain = str(value) if exact else jsontext.plain(value)
    size = len(plain if isinstance(plain, str) else json.dumps(plain))
    if size > _SHOWN_CHARACTERS:
        # Not cut short: redaction would not recognise half a secret.
        return f"({size} characters)"
    return plain.encode(errors="replace").decode() if isinstance(plain, str) else plain
