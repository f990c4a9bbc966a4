"""Arrow rows as values that any JSON reader takes."""

import base64
import json
import math
from collections.abc import Iterator
from datetime import date, datetime, time
from decimal import Decimal
from itertools import chain
from typing import Any

import pyarrow as pa

from spangate.core import clock
from spangate.core.rows import Rows, by_name


def values_of(rows: pa.Table | pa.RecordBatch) -> Iterator[tuple[Any, ...]]:
    return zip(*(map(plain, column.to_pylist(maps_as_pydicts="lossy")) for column in rows.columns), strict=True)


def rows_of(rows: pa.Table | pa.RecordBatch) -> Iterator[dict[str, Any]]:
    return by_name(rows.schema.names, values_of(rows))


def streamed(rows: pa.RecordBatchReader) -> Rows:
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    numeric = [position for position, field in enumerate(rows.schema) if any(kind(field.type) for kind in kinds)]
    return Rows(rows.schema.names, numeric, chain.from_iterable(map(values_of, rows)))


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
