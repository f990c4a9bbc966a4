"""A route for each operation in `app.endpoints`. A 200 always has a JSON body: Argo may take none for success."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request
from fastapi.responses import JSONResponse

from spangate.app import endpoints
from spangate.contract.values import Section
from spangate.core.messages import validated
from spangate.errors import MalformedError
from spangate.server.access import Caller, Role
from spangate.server.routes.dependencies import ADMIN, READ, Running, described, json_body, replying
from spangate.server.service import Service

router = APIRouter()


def call_by(caller: Caller, service: Service, name: str = "") -> endpoints.Call:
    keep = caller.role is Role.ADMIN
    return endpoints.Call(service.store, service.canary_service, service.contracts.current, name, keep, by=caller.name)


def _add(endpoint: endpoints.Endpoint[Any, Any]) -> None:
    method, address = endpoint.route.split()
    path, _, query = address.partition("?")
    parameter = query.partition("=")[0] or ("name" if "{name}" in path else None)
    model = endpoint.request if issubclass(endpoint.request, Section) else None

    def answer(
        request: Request,
        service: Running,
        caller: Annotated[Caller, ADMIN if endpoint.admin else READ],
        body: Annotated[Any, Depends(json_body if model else lambda: None)],
    ) -> JSONResponse:
        name = (request.query_params if query else request.path_params).get(parameter) if parameter else ""
        if name is None:
            raise MalformedError(f"the address needs ?{parameter}=")
        call = call_by(caller, service, name)
        return JSONResponse(endpoint.run(call, model and validated(model, {} if body is None else body, "the request")))

    documented = replying(endpoint.reply) | (described(model) if model else {})
    if parameter:
        place = "query" if query else "path"
        documented["parameters"] = [{"name": parameter, "in": place, "required": True, "schema": {"type": "string"}}]
    tag = "canaries" if "canaries" in path else "reading"
    router.add_api_route(path, answer, methods=[method], summary=endpoint.summary, tags=[tag], openapi_extra=documented)


for each in endpoints.ROUTED:
    _add(each)
