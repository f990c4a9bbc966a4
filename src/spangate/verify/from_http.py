"""Rows from an HTTP GET that answers with JSON."""

import json
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx

from spangate.contract.checks import URL_KEY, Http, StateCheck
from spangate.verify import paging
from spangate.verify.source import BYTE_LIMIT, ROW_LIMIT, Keys, Reader, Row, SourceError, UnreachableError, secret


@contextmanager
def reader(source: Http, check: StateCheck, folder: Path) -> Iterator[Reader]:
    headers = httpx.Headers({"Accept": "application/json"})
    headers.update({name: secret(variable) for name, variable in source.headers_env.items()})
    # A compressed body could be small on the wire and without bound in memory.
    headers["Accept-Encoding"] = "identity"

    def read(keys: Keys) -> list[Row]:
        url = URL_KEY.sub(lambda match: _encoded(match[1], keys[match[1]]), source.url)
        try:
            return _all_pages(client, httpx.URL(url), source, check)
        except (httpx.ConnectError, httpx.ConnectTimeout):
            raise UnreachableError("cannot connect; check the address and its certificate") from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            # httpx's message can quote a header's value.
            raise SourceError(f"the request failed with {type(error).__name__}") from None

    with httpx.Client(headers=headers, timeout=check.timeout, follow_redirects=False) as client:
        yield read


def _all_pages(client: httpx.Client, first: httpx.URL, source: Http, check: StateCheck) -> list[Row]:
    """The timeout and the limit on size hold for the pages together."""
    deadline, room = time.monotonic() + check.timeout, BYTE_LIMIT
    url: httpx.URL | None = first
    rows: list[Row] = []
    before: list[Row] = []
    asked: set[httpx.URL] = set()
    while url and len(rows) < ROW_LIMIT:
        if url in asked:
            raise SourceError("the next page is one that was already read")
        asked.add(url)
        with client.stream("GET", url) as response:
            if response.status_code == httpx.codes.NOT_FOUND and source.empty_on_404 and url is first:
                return []
            body = _body(response, deadline, room)
        answer, room = _parsed(body), room - len(body)
        page = _rows(answer, source, check)
        # Counting the same rows twice would report a duplicate that is not there.
        if page and page == before:
            raise SourceError("two pages are the same; check that the API reads the parameter under pages")
        rows, before = rows + page, page
        url = paging.following(source, response, answer, page, len(rows))
    return rows[:ROW_LIMIT]


def _encoded(name: str, value: str) -> str:
    # Some servers decode %2F before they resolve the path.
    if {".", ".."} & set(re.split(r"[/\\]", value)):
        raise SourceError(f"eval.key.{name} holds . or .., which would address another resource")
    return quote(value, safe="")


def _body(response: httpx.Response, deadline: float, room: int) -> bytes:
    if response.status_code == httpx.codes.NOT_FOUND:
        raise SourceError("the answer was 404; if that means no rows, set empty_on_404: true")
    if response.status_code != httpx.codes.OK:
        raise SourceError(f"the answer was {response.status_code}, not 200")
    body = bytearray()
    for chunk in response.iter_raw():
        body += chunk
        if len(body) > room:
            raise SourceError(f"the answer is larger than {BYTE_LIMIT >> 20} MiB")
        if time.monotonic() > deadline:
            raise SourceError("the answer did not end within the timeout")
    return bytes(body)


def _parsed(body: bytes) -> Any:
    try:
        return json.loads(body, parse_float=Decimal)
    except (ValueError, ArithmeticError, RecursionError):
        raise SourceError("the answer is not JSON") from None


def _rows(answer: Any, source: Http, check: StateCheck) -> list[Row]:
    try:
        found = paging.at(answer, source.items) if source.items else answer
    except KeyError:
        raise SourceError(f"the answer has no {source.items!r}") from None
    if isinstance(found, dict):
        # With nothing to compare, an envelope such as {"data": []} would pass as the one expected row.
        if not check.expect.fields and check.expect.rows != 0:
            raise SourceError("the answer is one object; name its list in items, or a field in expect.fields")
        return [found]
    if not isinstance(found, list) or not all(isinstance(row, dict) for row in found):
        raise SourceError("the answer is neither an object nor a list of objects")
    return found
