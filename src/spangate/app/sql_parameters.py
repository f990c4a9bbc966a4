"""A query's parameters as JSON. A value of a type that JSON lacks is `{"$TYPE": TEXT}`."""

import math
from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from spangate.errors import MalformedError

_MICROSECOND = timedelta(microseconds=1)
# Each type, how to write it and how to read it. A datetime is also a date, so it comes first.
_TYPES: dict[str, tuple[type, Callable[[Any], str], Callable[[str], object]]] = {
    "$datetime": (datetime, datetime.isoformat, datetime.fromisoformat),
    "$date": (date, date.isoformat, date.fromisoformat),
    "$time": (time, time.isoformat, time.fromisoformat),
    "$microseconds": (timedelta, lambda span: str(span // _MICROSECOND), lambda text: int(text) * _MICROSECOND),
    "$decimal": (Decimal, str, Decimal),
    "$uuid": (UUID, str, UUID),
    "$hex": (bytes, bytes.hex, bytes.fromhex),
    "$float": (float, str, float),
}


def to_json(value: object) -> Any:
    if value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    for tag, (kind, write, _) in _TYPES.items():
        if isinstance(value, kind):
            return {tag: write(value)}
    if isinstance(value, Mapping):
        return {key: to_json(item) for key, item in value.items()}
    if isinstance(value, Sequence):
        return list(map(to_json, value))
    raise MalformedError(f"a parameter of type {type(value).__name__} cannot be sent to a server")


def from_json(value: Any) -> Any:
    try:
        return _read(value)
    except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
        raise MalformedError(f"a parameter cannot be read: {error!s:.200}") from None


def _read(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_read, value))
    if not isinstance(value, dict):
        return value
    if len(value) == 1 and (tag := next(iter(value))) in _TYPES:
        return _TYPES[tag][2](value[tag])
    return {key: _read(item) for key, item in value.items()}
