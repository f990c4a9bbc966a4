"""Rows from an HTTP GET that answers with JSON."""

import json
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from urllib.parse import quote

import httpx

from spangate.contract.checks import URL_KEY, Http, StateCheck
from spangate.verify.source import BYTE_LIMIT, ROW_LIMIT, Keys, Reader, Row, SourceError, UnreachableError, secret


@contextmanager
def reader(source: Http, check: StateCheck, folder: Path) -> Iterator[Reader]:
    headers = httpx.Headers({"Accept": "application/json"})
    headers.update({name: secret(variable) for name, variable in source.headers_env.items()})
    # A compressed body could be small on the wire and without bound in memory.
    headers["Accept-Encoding"] = "identity"

    def read(keys: Keys) -> list[Row]:
        url = URL_KEY.sub(lambda match: _encoded(match[1], keys[match[1]]), source.url)
        deadline = time.monotonic() + check.timeout
        try:
            with client.stream("GET", url) as response:
                if response.status_code == httpx.codes.NOT_FOUND and source.empty_on_404:
                    return []
                return _rows(_body(response, deadline), source, check)
        except (httpx.ConnectError, httpx.ConnectTimeout):
            raise UnreachableError("cannot connect; check the address and its certificate") from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            # httpx's message can quote a header's value.
            raise SourceError(f"the request failed with {type(error).__name__}") from None

    with httpx.Client(headers=headers, timeout=check.timeout, follow_redirects=False) as client:
        yield read


def _encoded(name: str, value: str) -> str:
    # Some servers decode %2F before they resolve the path.
    if {".", ".."} & set(re.split(r"[/\\]", value)):
        raise SourceError(f"eval.key.{name} holds . or .., which would address another resource")
    return quote(value, safe="")


def _body(response: httpx.Response, deadline: float) -> bytes:
    if response.status_code == httpx.codes.NOT_FOUND:
        raise SourceError("the answer was 404; if that means no rows, set empty_on_404: true")
    if response.status_code != httpx.codes.OK:
        raise SourceError(f"the answer was {response.status_code}, not 200")
    if "next" in response.links:
        raise SourceError("the answer has further pages; ask for a larger page")
    body = bytearray()
    for chunk in response.iter_raw():
        body += chunk
        if len(body) > BYTE_LIMIT:
            raise SourceError(f"the answer is larger than {BYTE_LIMIT >> 20} MiB")
        if time.monotonic() > deadline:
            raise SourceError("the answer did not end within the timeout")
    return bytes(body)


def _rows(body: bytes, source: Http, check: StateCheck) -> list[Row]:
    try:
        found = json.loads(body, parse_float=Decimal)
    except (ValueError, ArithmeticError, RecursionError):
        raise SourceError("the answer is not JSON") from None
    for part in source.items.split(".") if source.items else ():
        if not isinstance(found, dict) or part not in found:
            raise SourceError(f"the answer has no {source.items!r}")
        found = found[part]
    if isinstance(found, dict):
        # With nothing to compare, an envelope such as {"data": []} would pass as the one expected row.
        if not check.expect.fields and check.expect.rows != 0:
            raise SourceError("the answer is one object; name its list in items, or a field in expect.fields")
        return [found]
    if not isinstance(found, list) or not all(isinstance(row, dict) for row in found):
        raise SourceError("the answer is neither an object nor a list of objects")
    return found[:ROW_LIMIT]
