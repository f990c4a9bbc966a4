"""What the API's routes take from a request."""

import json
from typing import Annotated, Any

from fastapi import Depends, Request

from spangate.errors import MalformedError
from spangate.otlp import compression
from spangate.server import bodies
from spangate.server.service import Service

MAX_BODY_BYTES = 16 << 20


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


Running = Annotated[Service, Depends(_service)]


async def _raw_body(request: Request, service: Running) -> bytes:
    with service.intake.room() as claim:
        return await bodies.read(request, MAX_BODY_BYTES, claim)


def _json_body(request: Request, body: Annotated[bytes, Depends(_raw_body)]) -> Any:
    try:
        return json.loads(compression.decompress(body, request.headers.get("content-encoding", ""), MAX_BODY_BYTES))
    except (ValueError, RecursionError) as error:
        raise MalformedError(f"the body is not valid JSON: {error}") from None


Body = Annotated[Any, Depends(_json_body)]
