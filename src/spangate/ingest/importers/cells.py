"""The values in a row, which JSON, CSV and Parquet each write in their own way."""

import ast
import json
import math
import re
import warnings
from datetime import UTC, datetime, timedelta
from typing import Any

from spangate.errors import MalformedError
from spangate.ingest.otlp import json_arrays
from spangate.ingest.otlp.from_json import Json

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_IS_NUMBER = re.compile(r"\d+(\.\d*)?").fullmatch
is_rounded = re.compile(r"\d([.,]\d+)?E\+\d+").fullmatch
_IS_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d").match


def is_blank(value: Any) -> bool:
    """CSV has only the empty string for a missing value, and pandas has NaN."""
    return value is None or value == "" or (isinstance(value, float) and math.isnan(value))


def first(row: Json, *names: str) -> Any:
    return next((row[name] for name in names if not is_blank(row.get(name))), None)


def text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        # pandas turns a column of whole numbers into floats if one is missing.
        return str(int(value))
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)


def parsed(value: Any) -> Any:
    """What a text holds as JSON, else the value as it is."""
    if isinstance(value, str) and value.startswith(("{", "[", '"')):
        try:
            return json_arrays.parse(value.encode())
        except MalformedError:
            pass
    return value


def structure(value: Any) -> Any:
    """As `parsed`, and also reads a list or dictionary as pandas prints it in a CSV file."""
    value = parsed(value)
    if isinstance(value, str) and value.startswith(("{", "[")):
        try:
            with warnings.catch_warnings(action="ignore"):
                return json_arrays.parse(json.dumps(ast.literal_eval(value)).encode())
        except (MalformedError, SyntaxError, TypeError, ValueError, RecursionError, MemoryError):
            pass
    return value


def mapping(value: Any) -> Json:
    found = structure(parsed(value))
    return found if isinstance(found, dict) else {}


def items(value: Any) -> list[Any]:
    found = structure(value)
    return found if isinstance(found, list) else []


def number(value: Any, name: str) -> float | None:
    if is_blank(value):
        return None
    try:
        found = float(value)
    except (TypeError, ValueError):
        raise ValueError(f"{name} is {value!r:.60}, which is not a number") from None
    return found if math.isfinite(found) else None


def is_true(value: Any) -> bool:
    return str(value).lower() in ("true", "1")


def nanos(row: Json, *names: str) -> int | None:
    """A time. All three products mean UTC where they write no zone."""
    value = first(row, *names)
    if value is None or value == "NaT":
        return None
    if _IS_NUMBER(digits := str(value)):
        # Seconds, or a thousandth, millionth or billionth of one: only one unit gives a year from 1973 to 2262.
        count = float(digits) if "." in digits else int(digits)
        for unit in (10**9, 10**6, 10**3, 1):
            if 10**17 <= count * unit < 2**63:
                return count * unit if isinstance(count, int) else round(count * unit / 1000) * 1000
    elif _IS_ISO_TIME(digits):
        try:
            time = datetime.fromisoformat(digits.removesuffix(" UTC"))
            return (time.replace(tzinfo=time.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1) * 1000
        except ValueError:
            pass
    raise ValueError(f"{names[0]} is {value!r:.60}, which is not a time such as 2026-01-31T09:30:00.250Z")


def flattened(name: str, value: Any) -> Json:
    """Nested objects as dotted names, with the objects in a list numbered, as OpenInference writes them."""
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        return {name: value}
    return {key: leaf for part, inner in value.items() for key, leaf in flattened(f"{name}.{part}", inner).items()}


def under(prefix: str, values: Json) -> Json:
    """The values whose names start with the prefix, without it."""
    return {name.removeprefix(prefix): value for name, value in values.items() if name.startswith(prefix)}


def eval_attributes(metadata: Json) -> Json:
    """spangate's own attributes among an application's metadata, whether dotted or nested."""
    nested = metadata.get("eval")
    dotted = {name: value for name, value in metadata.items() if name.startswith("eval.")}
    return (flattened("eval", nested) if isinstance(nested, dict) else {}) | dotted
