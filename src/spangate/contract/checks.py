"""State checks: where a run's effect is recorded, and what should be there. Nothing here opens or imports a source."""

import math
import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import parse_qsl, urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, StrictFloat, StrictInt, model_validator

from spangate.contract.values import Duration, Flag, Name, Names, Section

MAX_ROWS = 10_000
URL_KEY = re.compile(r"\{([\w.-]+)\}")
# Quoted text and comments are matched too, so that a colon inside them names no key.
SQL_TOKEN = re.compile(
    r"""
    (?<!\w)[eE]'(?:[^'\\]|\\.|'')*+' | '[^']*' | "[^"]*" | `[^`]*` | --[^\n]* | /\*.*?\*/
    | \$(?P<tag>(?:[A-Za-z_]\w*)?)\$.*?\$(?P=tag)\$
    | (?<![:\w]):(?P<key>[A-Za-z_]\w*)
    """,
    re.VERBOSE | re.DOTALL,
)
_SOURCES = ("sqlite", "postgres", "http", "python")


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError("should be the name of an environment variable, not its value")
    return name


def _query_keys(query: str) -> list[str]:
    return list(dict.fromkeys(token["key"] for token in SQL_TOKEN.finditer(query) if token["key"]))


def _query(query: str) -> str:
    if not _query_keys(query):
        raise ValueError("names no key, so every run would get the same rows; write :order for eval.key.order")
    return query


def _url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("should start with http:// or https:// and a host")
    if "{" in parts.netloc:
        raise ValueError("may have a key in its path or query, never in its host or port")
    if "@" in parts.netloc:
        raise ValueError("may not hold a user or a password; use headers_env")
    if re.search(r"[{}#\s]", URL_KEY.sub("", url)):
        raise ValueError("has a stray brace, space or #; percent-encode it")
    if not URL_KEY.search(url):
        raise ValueError("names no key, so every run would get the same rows; write {order} for eval.key.order")
    return url


def _function(name: str) -> str:
    module, _, function = name.partition(":")
    if not all(part.isidentifier() for part in (*module.split("."), function)):
        raise ValueError("should be written like package.module:function")
    return name


class Key(Section):
    """Stands for the run's `eval.key.NAME`."""

    key: Name


def _is_key(value: Any) -> bool:
    return isinstance(value, Key) or (isinstance(value, dict) and list(value) == ["key"])


def _row_count(value: Any) -> Any:
    if _is_key(value) or (type(value) is int and 0 <= value <= MAX_ROWS):
        return value
    raise ValueError(f"should be a whole number from 0 to {MAX_ROWS}, or {{key: NAME}}")


def _field_value(value: Any) -> Any:
    finite = isinstance(value, float) and math.isfinite(value)
    if value is None or finite or isinstance(value, str | int) or _is_key(value):
        return value
    raise ValueError("should be text, a number, true, false, null or {key: NAME}")


Variable = Annotated[Name, AfterValidator(_variable)]
FieldValue = Annotated[StrictBool | StrictInt | StrictFloat | str | Key | None, BeforeValidator(_field_value)]


class _Query(Section):
    query: Annotated[str, AfterValidator(_query)]

    @property
    def keys(self) -> list[str]:
        return _query_keys(self.query)


class Sqlite(_Query):
    path: Name

    @property
    def label(self) -> str:
        return f"sqlite:{self.path}"


class Postgres(_Query):
    dsn_env: Variable

    @property
    def label(self) -> str:
        return f"postgres:{self.dsn_env}"


class Pages(Section):
    """How an API's next page is asked for."""

    # Where the answer has the next page's address or, with `parameter`, a cursor.
    next: Name | None = None
    # The field of a page's last row that is the cursor.
    after: Name | None = None
    # What `parameter` counts, from its value in the url.
    count: Literal["pages", "rows"] | None = None
    parameter: Name | None = None

    @model_validator(mode="after")
    def _has_one_way(self) -> Self:
        if sum(way is not None for way in (self.next, self.after, self.count)) != 1:
            raise ValueError("needs exactly one of next, after and count")
        if not (self.next or self.parameter):
            raise ValueError("needs the query parameter that picks a page, such as parameter: page")
        return self


class Http(Section):
    url: Annotated[str, AfterValidator(_url)]
    headers_env: dict[Name, Variable] = Field(default_factory=dict)
    items: Name | None = None
    # Off by default: a mistyped path is also a 404, and would pass every check that expects no rows.
    empty_on_404: Flag = False
    pages: Pages | None = None

    @model_validator(mode="after")
    def _count_has_a_start(self) -> Self:
        """Some APIs number their pages from 0, and a guess would skip one."""
        given = dict(parse_qsl(urlsplit(self.url).query))
        if self.pages and self.pages.count and not given.get(self.pages.parameter or "", "").isdecimal():
            raise ValueError(f"the url should ask for the first page, with {self.pages.parameter}=0 or =1")
        return self

    @property
    def keys(self) -> list[str]:
        return list(dict.fromkeys(URL_KEY.findall(self.url)))

    @property
    def label(self) -> str:
        return f"http:{urlsplit(self.url).netloc}"


class Python(Section):
    function: Annotated[Name, AfterValidator(_function)]
    keys: Names

    @property
    def label(self) -> str:
        return f"python:{self.function}"


Source = Sqlite | Postgres | Http | Python


class Expect(Section):
    rows: Annotated[StrictInt | Key, BeforeValidator(_row_count)] = 1
    fields: dict[Name, FieldValue] = Field(default_factory=dict, max_length=50)

    @model_validator(mode="after")
    def _fields_need_rows(self) -> Self:
        if self.rows == 0 and self.fields:
            raise ValueError("expects no rows, so no field would be compared; put the condition in the query")
        return self

    @property
    def keys(self) -> list[str]:
        return [value.key for value in (self.rows, *self.fields.values()) if isinstance(value, Key)]


class StateCheck(Section):
    sqlite: Sqlite | None = None
    postgres: Postgres | None = None
    http: Http | None = None
    python: Python | None = None
    expect: Expect = Expect()
    settles_after: Duration = 30.0
    recheck_for: Duration = 3600.0
    timeout: Annotated[Duration, Field(gt=0, le=3600)] = 10.0

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in _SOURCES) != 1:
            raise ValueError(f"needs exactly one of {', '.join(_SOURCES)}")
        return self

    @property
    def source(self) -> Source:
        return next(source for source in (self.sqlite, self.postgres, self.http, self.python) if source is not None)
