"""Arrow rows as values that any JSON reader takes."""

import base64
import json
import math
from collections.abc import Iterator
from datetime import date, datetime, time
from decimal import Decimal
from itertools import chain, count
from typing import Any

import pyarrow as pa

from spangate.core import clock


def values_of(rows: pa.Table | pa.RecordBatch) -> Iterator[tuple[Any, ...]]:
    return zip(*(map(plain, column.to_pylist(maps_as_pydicts="lossy")) for column in rows.columns), strict=True)


def rows_of(rows: pa.Table | pa.RecordBatch) -> Iterator[dict[str, Any]]:
    """A column name that repeats gets a number, so that no value is lost."""
    names: list[str] = []
    for name in rows.schema.names:
        names.append(next(n for n in chain([name], (f"{name}_{i}" for i in count(1))) if n not in names))
    return (dict(zip(names, row, strict=True)) for row in values_of(rows))


def plain(value: Any) -> Any:
    match value:
        case None | bool() | int() | str():
            return value
        case float():
            return value if math.isfinite(value) else json.dumps(value)
        case dict():
            return {str(key): plain(item) for key, item in value.items()}
        case pa.MonthDayNano():
            return f"P{value.months}M{value.days}DT{value.nanoseconds / 1e9}S"
        case list() | tuple():
            return [plain(item) for item in value]
        case Decimal():
            return int(value) if value == int(value) else float(value)
        case datetime() if value.tzinfo:
            return clock.iso(value)
        case date() | time():
            return value.isoformat()
        case bytes():
            return base64.b64encode(value).decode()
    return str(value)
