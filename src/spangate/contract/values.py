"""The small types that a contract is written in."""

import math
import re
from datetime import datetime, timedelta
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema

from spangate.core import clock
from spangate.errors import SpangateError

_UNITS = {
    0.001: "ms msec millisecond milliseconds",
    1: "s sec secs second seconds",
    60: "m min mins minute minutes",
    3600: "h hr hrs hour hours",
    86400: "d day days",
    604800: "w week weeks",
}
_SECONDS = {unit: length for length, units in _UNITS.items() for unit in units.split()}
# A capital M alone could be a month.
_DURATION_PART = re.compile(rf"(\d+(?:\.\d+)?)\s*(?!M\b)((?i:{'|'.join(_SECONDS)}))(?![A-Za-z])\s*", re.ASCII)
_NUMBER = re.compile(r"[+-]?(\d{1,30}(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_TRUTH = {**dict.fromkeys(("true", "yes", "on"), True), **dict.fromkeys(("false", "no", "off"), False)}
_NUMBER_OR_TEXT = WithJsonSchema({"type": ["number", "string"]})


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


def unquoted(value: Any) -> Any:
    """The number in a text such as '0.05', which is how templates and the environment give one. Else the value."""
    if isinstance(value, str) and (found := _NUMBER.fullmatch(value.strip())):
        return int(found[0]) if found[0].lstrip("+-").isdigit() else float(found[0])
    return float(value) if isinstance(value, float) else value


def _truth(value: Any) -> Any:
    return _TRUTH.get(value.strip().lower(), value) if isinstance(value, str) else value


def _whole(value: Any) -> Any:
    value = unquoted(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def seconds(value: Any) -> float:
    value = unquoted(value)
    if isinstance(value, str) and value.strip() and not _DURATION_PART.sub("", value.strip()):
        return sum(float(number) * _SECONDS[unit.lower()] for number, unit in _DURATION_PART.findall(value))
    if _is_number(value) and value >= 0:
        return float(value)
    raise ValueError(f"{value!r:.60} is not a duration; write it like 500ms, 8s, 10m or 1h30m")


def moment(given: str | None) -> datetime | None:
    """A time, or a duration that means that long ago."""
    if given is None:
        return None
    try:
        return (
            clock.now() - timedelta(seconds=seconds(given)) if given[-1:] in "smhd" else datetime.fromisoformat(given)
        )
    except (ValueError, OverflowError):
        raise SpangateError(
            f"{given!r} is not a time; write it like 2025-01-31T14:05:00Z, or 2h for two hours ago"
        ) from None


def duration_text(length: float) -> str:
    """In the largest unit that divides it, such as 90s or 10m."""
    unit = next((unit for unit in "dhm" if length % _SECONDS[unit] == 0), "s")
    return f"{length / _SECONDS[unit]:.15g}{unit}"


def fraction(value: Any, least: float = 0) -> float:
    value = unquoted(value)
    if isinstance(value, str) and (percent := re.fullmatch(r"(-?(?:\d+(?:\.\d+)?|\.\d+))\s*%", value.strip())):
        value = round(float(percent[1]) / 100, 12)
    if _is_number(value) and least <= value <= 1:
        return float(value)
    raise ValueError(f"{value!r:.60} is not a rate; write one between {least} and 1, such as 0.95 or 95%")


def signed_fraction(value: Any) -> float:
    return fraction(value, -1)


def number(value: Any) -> float:
    if _is_number(value := unquoted(value)):
        return float(value)
    raise ValueError(f"{value!r:.60} is not a number")


def _is_number(value: Any) -> bool:
    return (
        isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e300 and math.isfinite(value)
    )


def _listed(value: Any) -> Any:
    if isinstance(value, str) and "," in value:
        raise ValueError(f"{value!r:.60} would be one name; write a list in brackets, such as [a, b]")
    return [value] if isinstance(value, str) else value


def _names_or_mapping(value: Any) -> Any:
    """Checked here, so that a mistake gets one message and not one for each of the forms."""
    value = _listed(value)
    names = [*value, *value.values()] if isinstance(value, dict) else value if isinstance(value, list) else []
    if names and all((isinstance(name, str) or _is_number(name)) and 0 < len(str(name)) <= 500 for name in names):
        return value
    raise ValueError("should be a name, a list of names, or a mapping from name to name such as {pod: name}")


def _compiles(pattern: str) -> str:
    # The light client has this module, and no DuckDB.
    import duckdb

    from spangate.core import duck

    try:
        duck.scratch().execute("SELECT regexp_matches('', ?)", [pattern])
    except duckdb.Error as error:
        raise ValueError(f"is not an RE2 pattern, which has no look-around: {duck.first_line(error)}") from None
    return pattern


Name = Annotated[str, Field(min_length=1, max_length=500)]
_ONE_OR_MORE = {"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}]}
Names = Annotated[list[Name], Field(min_length=1), BeforeValidator(_listed), WithJsonSchema(_ONE_OR_MORE)]
MaybeNames = Annotated[list[Name], BeforeValidator(_listed), WithJsonSchema(_ONE_OR_MORE)]
_MAPPING = {"type": "object", "additionalProperties": {"type": "string"}}
NamesOrMapping = Annotated[
    list[Name] | dict[Name, Name],
    BeforeValidator(_names_or_mapping),
    WithJsonSchema({"anyOf": [*_ONE_OR_MORE["anyOf"], _MAPPING]}),
]
Flag = Annotated[bool, Field(strict=True), BeforeValidator(_truth)]
Count = Annotated[int, Field(ge=0, lt=2**63, strict=True), BeforeValidator(_whole)]
Duration = Annotated[float, BeforeValidator(seconds), _NUMBER_OR_TEXT]
Fraction = Annotated[float, BeforeValidator(fraction), _NUMBER_OR_TEXT]
Amount = Annotated[float, BeforeValidator(number), Field(ge=0)]
Pattern = Annotated[str, AfterValidator(_compiles)]
