"""Read a request's body within limits of size and time."""

import asyncio
from collections.abc import Callable

from starlette.requests import ClientDisconnect, Request

from spangate.errors import TooLargeError, UnavailableError

LONGEST_SILENCE_S, _SLOWEST_BODY_S = 10, 60


async def read(request: Request, limit: int, claim: Callable[[int], None]) -> bytes:
    too_large = TooLargeError(f"the request is larger than {limit >> 20} MiB")
    if int(request.headers.get("content-length") or 0) > limit:
        raise too_large
    chunks, size = [], 0
    now = asyncio.get_running_loop().time
    latest = now() + _SLOWEST_BODY_S
    try:
        async with asyncio.timeout(LONGEST_SILENCE_S) as timeout:
            async for chunk in request.stream():
                timeout.reschedule(min(latest, now() + LONGEST_SILENCE_S))
                size += len(chunk)
                if size > limit:
                    raise too_large
                claim(len(chunk))
                chunks.append(chunk)
    except (TimeoutError, ClientDisconnect):
        limits = f"stalled for {LONGEST_SILENCE_S} seconds, or took more than {_SLOWEST_BODY_S}"
        raise UnavailableError(f"the body {limits}") from None
    return b"".join(chunks)


def media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()
