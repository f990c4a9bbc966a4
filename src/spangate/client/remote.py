"""A client for a running server's API."""

import json
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

import httpx

from spangate.errors import SpangateError, UnavailableError

_TRIES = 5
_TIMEOUT = httpx.Timeout(10, read=600)


class Remote:
    def __init__(self, url: str) -> None:
        if not url.startswith(("http://", "https://")):
            raise SpangateError(f"{url!r} is not a server's HTTP address, such as http://127.0.0.1:4318")
        token = os.environ.get("SPANGATE_TOKEN")
        self._url = url.rstrip("/")
        self._client = httpx.Client(headers={"Authorization": f"Bearer {token}"} if token else {}, timeout=_TIMEOUT)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def call(self, method: str, path: str, body: Any = None) -> Any:
        content = b"" if body is None else json.dumps(body, default=str).encode()
        with self.send(method, path, content, {"Content-Type": "application/json"}) as response:
            try:
                return json.loads(response.read())
            except ValueError:
                raise SpangateError(f"{self._url} did not answer with JSON; is it a spangate server?") from None

    @contextmanager
    def send(self, method: str, path: str, content: bytes, headers: Mapping[str, str]) -> Iterator[httpx.Response]:
        """Tries again while the server is busy: every call of the API is safe to repeat."""
        try:
            for tries_left in reversed(range(_TRIES)):
                with self._client.stream(method, self._url + path, content=content, headers=headers) as response:
                    if response.status_code == httpx.codes.OK:
                        yield response
                        return
                    if response.status_code != httpx.codes.SERVICE_UNAVAILABLE or not tries_left:
                        raise SpangateError(_cause(response))
                time.sleep(1)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise UnavailableError(f"cannot reach {self._url}: {error}") from None


def _cause(response: httpx.Response) -> str:
    try:
        body = json.loads(response.read())
        cause = str(body.get("error") or body["message"])
    except (ValueError, KeyError, AttributeError):
        return f"{response.url.host} answered {response.status_code} {response.reason_phrase}"
    # A missing run or canary is named, so this is about the route itself.
    if cause == "Not Found":
        return f"{response.url.host} has no route {response.url.path}; check the address, or upgrade the server"
    return cause
