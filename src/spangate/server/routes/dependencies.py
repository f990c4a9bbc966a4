"""What the API's routes take from a request."""

import json
from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from fastapi import Depends, Request
from pydantic import BaseModel

from spangate.errors import MalformedError
from spangate.ingest.otlp import compression
from spangate.server import bodies
from spangate.server.access import Caller, Role, token_in
from spangate.server.service import Service

MAX_BODY_BYTES = 16 << 20


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


Running = Annotated[Service, Depends(_service)]


async def same_origin(request: Request, service: Running) -> None:
    service.access.check_origin(request.headers)


def allowed(*roles: Role) -> Callable[..., Awaitable[Caller]]:
    async def caller_of(request: Request, service: Running) -> Caller:
        return service.access.require(token_in(request.headers), *roles)

    return caller_of


READ, ADMIN = Depends(allowed(Role.READ)), Depends(allowed(Role.ADMIN))
DESCRIBED: list[type[BaseModel]] = []
# Each report's type and its schema, which is filled in when the OpenAPI document is first asked for.
REPLIES: list[tuple[Any, dict[str, Any]]] = []


def described(model: type[BaseModel], many: bool = False) -> dict[str, Any]:
    """OpenAPI for a body that a route validates itself, to answer in this product's own words."""
    DESCRIBED.append(model)
    schema = {"$ref": f"#/components/schemas/{model.__name__}"}
    return {
        "requestBody": {
            "content": {"application/json": {"schema": {"type": "array", "items": schema} if many else schema}}
        }
    }


def replying(reply: Any) -> dict[str, Any]:
    """OpenAPI for a route's report."""
    schema: dict[str, Any] = {}
    REPLIES.append((reply, schema))
    return {"responses": {"200": {"content": {"application/json": {"schema": schema}}}}}


async def _raw_body(request: Request, service: Running) -> bytes:
    with service.intake.room() as claim:
        return await bodies.read(request, MAX_BODY_BYTES, claim)


RawBody = Annotated[bytes, Depends(_raw_body)]


def json_body(request: Request, body: RawBody) -> Any:
    if not body:
        return None
    try:
        return json.loads(compression.decompress(body, request.headers.get("content-encoding", ""), MAX_BODY_BYTES))
    except (ValueError, RecursionError) as error:
        raise MalformedError(f"the body is not valid JSON: {error}") from None


Body = Annotated[Any, Depends(json_body)]
