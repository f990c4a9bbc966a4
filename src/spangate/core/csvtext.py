"""Arrow rows as CSV in which text stays text when a spreadsheet opens it."""

import csv
import json
import re
from typing import IO, Any

import pyarrow as pa

from spangate.core.jsontext import values_of

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]").match
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?([eE][+-]?\d+)?").fullmatch


def write(rows: pa.RecordBatchReader, out: IO[str]) -> None:
    writer = csv.writer(out)
    writer.writerow(map(_cell, rows.schema.names))
    for batch in rows:
        writer.writerows(map(_cell, row) for row in values_of(batch))


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return f"'{value}" if _FORMULA(value) and not _NUMBER(value) else value
    return json.dumps(value, ensure_ascii=False) if isinstance(value, bool | dict | list) else value
