"""The names and values in a row of outcomes or labels, in the spellings that people and exports give them."""

import difflib
import logging
import re
import warnings
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from itertools import product
from typing import Any, Generic, TypeVar

from dateutil import parser as dates

from spangate.errors import MalformedError

_logger = logging.getLogger(__name__)

TRUTH = {
    **dict.fromkeys(("true", "t", "1", "1.0", "yes", "y", "pass", "passed"), True),
    **dict.fromkeys(("false", "f", "0", "0.0", "no", "n", "fail", "failed"), False),
}
_ALIASES = {"check_name": "check", "runid": "run_id", "observedat": "observed_at", "for_release": "release"}
_KEY_COLUMN = re.compile(r"(?i)(?:eval\.)?key[._: ](.+)")
# The fields that decide which run a row is about or whether it counts, with other words for each.
_DECISIVE = {
    "run_id": r"(.+[._])?(run|trace)([._]?(id|uuid))?|id",
    "key": r"keys|ky|kye",
    "observed_at": r"(.+_)?(time|timestamp|date|datetime)(_.?utc.?)?|ts|when|(checked|verified|observed)_(at|on)(_.+)?",
    "release": r"(.+[._])?(release|version)(_(id|name|tag))?|build",
    "source": r"(.+_)?source(_(name|system))?|checker|verifier|(checked|verified)_by",
    "effect": r"(.+_)?effects?(_.+)?",
}
_FAILING_EFFECTS = ("partial", "duplicate", "missing", "reversed")
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)?")
_UNIX_TIME = re.compile(r"\d{10}(\d{3})?(\.\d+)?")
_YEAR_FIRST = re.compile(r"\d{4}\D")
_MOST_WARNINGS = 20

Row = TypeVar("Row")


@dataclass(frozen=True)
class Layout(Generic[Row]):
    """What a file's rows are. `parse` takes a row's fields and its place."""

    noun: str
    parse: Callable[[Any, str], Row | MalformedError]
    required: tuple[str, ...]
    known: tuple[str, ...]
    # Whether a CSV row with an empty `passed` is one that nobody has got to yet.
    may_be_unfilled: bool = False


class Reading(Generic[Row]):
    """One file as it is read. What is left out of it gets a warning, once for each cause."""

    def __init__(self, name: str, layout: Layout[Row]) -> None:
        self.name, self.layout = name, layout
        self._warned: set[str] = set()
        self._checked: list[str] = []

    def warn(self, place: str, cause: str) -> None:
        if cause not in self._warned and len(self._warned) < _MOST_WARNINGS:
            self._warned.add(cause)
            _logger.warning("%s: %s", place, cause)

    def check_names(self, names: list[str], place: str, noun: str) -> None:
        """A name that is not known is left out, unless it may stand for a decisive one that is missing."""
        if names == self._checked:
            return
        seen = set()
        for name in names:
            if name in self.layout.known or name.startswith("key."):
                if name in seen:
                    raise MalformedError(f"{place}: the {noun} {name!r:.80} appears twice")
                seen.add(name)
            elif name and not name.startswith("#"):
                if meant := _meant_by(name, [known for known in self.layout.known if known not in names]):
                    raise MalformedError(
                        f"{place}: unknown {noun} {name!r:.80}; did you mean {meant!r}? "
                        "If not, put # before its name to leave it out"
                    )
                self.warn(place, f"ignored the {noun} {name!r:.80}")
        self._checked = names

    def row(self, given: list[tuple[str, Any]], place: str) -> Row | MalformedError:
        """`given` has the values under names that were checked."""
        fields = {name: value for name, value in given if name in self.layout.known}
        parts = {name[4:]: value for name, value in given if name.startswith("key.") and value is not None}
        if parts and "key" in self.layout.known:
            whole = fields.get("key") or {}
            fields["key"] = whole | parts if isinstance(whole, dict) else whole
        if "passed" in fields:
            fields["passed"] = TRUTH.get(str(fields["passed"]).lower(), fields["passed"])
        if isinstance(run_id := fields.get("run_id"), float) and run_id.is_integer() and abs(run_id) < 2**53:
            # pandas turns a column of whole numbers into floats if one is missing.
            fields["run_id"] = int(run_id)
        if isinstance(fields.get("effect"), str):
            fields["effect"] = fields["effect"].lower()
        try:
            self._check_left_out(given, fields)
            if fields.get("observed_at") is not None:
                fields["observed_at"] = self._moment(str(fields["observed_at"]), place)
        except ValueError as error:
            return MalformedError(f"{place}: {error}")
        return self.layout.parse(fields, place)

    def _check_left_out(self, given: list[tuple[str, Any]], fields: dict[str, Any]) -> None:
        """An effect under any other name would have turned this pass into a failure."""
        if "effect" in self.layout.known and fields.get("passed") is True and not fields.get("effect"):
            for name, value in given:
                is_left_out = name not in self.layout.known and not name.startswith(("key.", "#"))
                if is_left_out and isinstance(value, str) and value.lower() in _FAILING_EFFECTS:
                    raise ValueError(
                        f"{value!r} stands under {name!r:.80}, and as an effect it would be a failure; "
                        "name it effect, or put # before its name to leave it out"
                    )

    def _moment(self, text: str, place: str) -> datetime | str:
        if _ISO_TIME.fullmatch(text) or _UNIX_TIME.fullmatch(text):
            return text
        moment = _read_moment(text)
        if ":" not in text and not (moment.hour or moment.minute):
            self.warn(place, "observed_at has no time of day, so it is midnight, and before that day's runs")
        return moment


@lru_cache(maxsize=1024)
def name_of(written: str) -> str:
    if key := _KEY_COLUMN.fullmatch(written):
        return f"key.{key[1]}"
    plain = re.sub(r"[\s-]+", "_", written.lower())
    return _ALIASES.get(plain, plain)


def _meant_by(name: str, missing: Collection[str]) -> str | None:
    """The missing decisive field that an unknown name may be a slip or another word for."""
    name, missing = name[:80], [known for known in missing if known in _DECISIVE]
    first, *rest = re.split(r"[._:]", name, maxsplit=1)
    if rest and "key" in missing and re.fullmatch(_DECISIVE["key"], first):
        return f"key.{rest[0]}"
    other_words = (known for known in missing if re.fullmatch(_DECISIVE[known], name))
    return next(other_words, None) or next(iter(difflib.get_close_matches(name, missing, 1, 0.8)), None)


def _read_moment(text: str) -> datetime:
    """A whole date in any spelling that has one reading."""
    orders = [False] if _YEAR_FIRST.match(text) else [True] if re.match(r"\d\d?\.\d\d?\.", text) else [False, True]
    # A part that the text lacks comes from the default, and so differs between the two.
    defaults = (datetime.fromisoformat("2001-01-01"), datetime.fromisoformat("2002-03-03"))
    # dateutil takes UTC+2 to be two hours behind UTC, as POSIX does and people do not.
    plain = re.sub(r"(?:UTC|GMT) ?([+-]\d[\d:]*)(?: \(.*\))?", r"\1", text[:200])
    try:
        with warnings.catch_warnings(action="error"):
            readings = {
                dates.parse(plain, default=default, dayfirst=first) for default, first in product(defaults, orders)
            }
    except (ValueError, OverflowError, Warning):
        readings = set()
    if len(readings) != 1:
        problem = "can be read in more than one way" if readings else "is not a date and time"
        raise ValueError(f"observed_at {text!r:.60} {problem}; write it like 2025-01-31 14:05:00")
    return readings.pop()
