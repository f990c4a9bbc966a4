"""Read a request's body within limits of size and time."""

import asyncio
from collections.abc import Callable

from starlette.requests import ClientDisconnect, Request

from spangate.errors import TooLargeError, UnavailableError

_SLOWEST_BODY_S = 60


async def read(request: Request, limit: int, claim: Callable[[int], None]) -> bytes:
    too_large = TooLargeError(f"the request is larger than {limit >> 20} MiB")
    if int(request.headers.get("content-length") or 0) > limit:
        raise too_large
    chunks, size = [], 0
    try:
        async with asyncio.timeout(_SLOWEST_BODY_S):
            async for chunk in request.stream():
                size += len(chunk)
                if size > limit:
                    raise too_large
                claim(len(chunk))
                chunks.append(chunk)
    except (TimeoutError, ClientDisconnect):
        raise UnavailableError(f"the body did not arrive within {_SLOWEST_BODY_S} seconds") from None
    return b"".join(chunks)


def media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()
