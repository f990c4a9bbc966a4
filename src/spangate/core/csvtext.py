"""Rows as CSV in which text stays text when a spreadsheet opens it."""

import csv
import json
import re
from typing import IO, Any

from spangate.core.rows import Rows

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]").match
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?([eE][+-]?\d+)?").fullmatch


def write(rows: Rows, out: IO[str]) -> None:
    writer = csv.writer(out)
    writer.writerow(map(_cell, rows.names))
    writer.writerows(map(_cell, row) for row in rows.values)


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return f"'{value}" if _FORMULA(value) and not _NUMBER(value) else value
    return json.dumps(value, ensure_ascii=False) if isinstance(value, bool | dict | list) else value
