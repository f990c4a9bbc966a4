"""Values as people read them, for templates."""

import json
from collections.abc import Iterable
from datetime import UTC, datetime

from spangate.contract.metrics import BUDGETS
from spangate.core import clock
from spangate.core.messages import count, duration

_LONGEST_INDENTED = 100_000


def number(value: float) -> str:
    return f"{value:,.0f}"


def moment(time: datetime | str) -> datetime:
    return (datetime.fromisoformat(time) if isinstance(time, str) else time).astimezone(UTC)


def utc(time: datetime | str) -> str:
    return f"{moment(time):%Y-%m-%d %H:%M:%S} UTC"


def lasting(seconds: float) -> str:
    """Roughly, for an age. A limit needs `duration`."""
    for name, size in (("day", 86_400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * size:
            return count(int(seconds // size), name)
    return count(int(seconds), "second")


def ago(time: datetime | str) -> str:
    seconds = (clock.now() - moment(time)).total_seconds()
    return f"{lasting(seconds)} ago" if seconds >= 1 else "just now" if seconds > -60 else f"in {lasting(-seconds)}"


def clipped(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"{text[:longest]}…"


def indented(text: str) -> str:
    """JSON on several lines. What parsing would alter, such as 1.10 or a repeated key, stays as it came."""
    try:
        value = json.loads(text) if len(text) <= _LONGEST_INDENTED else None
        same = (json.dumps(value, ensure_ascii=a, separators=s) for a in (False, True) for s in (None, (",", ":")))
        return json.dumps(value, indent=2, ensure_ascii=False) if value and text in same else text
    except (ValueError, RecursionError):
        return text


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def words(name: str) -> str:
    """A column's name as a heading."""
    return name.replace("_", " ").capitalize().replace(" usd", ", USD")


def unit(budget: str) -> str:
    return BUDGETS[budget].unit


def first(items: Iterable[object]) -> object:
    """None if there is none. Jinja's own filter would fail the page on the day that a list is empty."""
    return next(iter(items), None)


FILTERS = {
    each.__name__: each
    for each in (number, moment, utc, clock.iso, lasting, duration, ago, clipped, indented, as_text, words, unit, first)
}
