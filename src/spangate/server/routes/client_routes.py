"""The work that `spangate-client` leaves to its server, since it has no DuckDB, Arrow or templates."""

import io
from typing import Annotated

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse
from pydantic import Base64Bytes

from spangate.app import endpoints
from spangate.app.operations import GateRequest
from spangate.app.server_client import PARQUET
from spangate.contract import load
from spangate.contract.values import Section
from spangate.core import jsontext, parquet_rows
from spangate.core.messages import validated
from spangate.server import querying
from spangate.server.access import Caller
from spangate.server.routes.dependencies import READ, Body, Running
from spangate.server.routes.endpoint_routes import call_by
from spangate.server.web import gates

router = APIRouter(prefix="/api/client", dependencies=[READ], include_in_schema=False)


class ContractFile(Section):
    # Only for naming the file in errors.
    path: str
    content: Base64Bytes


class Query(Section):
    query: str


@router.post("/contract")
def contract(body: Body) -> JSONResponse:
    file = validated(ContractFile, body, "the request")
    read = load.parse(file.content, file.path)
    return JSONResponse({"contract": read.to_json(), "hash": read.hash})


@router.post("/gate")
def gate(body: Body, service: Running, caller: Annotated[Caller, READ]) -> JSONResponse:
    request = validated(GateRequest, body, "the request")
    report = endpoints.GATE.run(call_by(caller, service), request)
    overview = report.pop("overview", {})
    return JSONResponse({"report": report, "page": gates.document(request, report, overview)})


@router.post("/rows")
def rows(body: Body, service: Running) -> JSONResponse:
    table = querying.run(service.store, validated(Query, body, "the request").query)
    found = jsontext.streamed(table.to_reader())
    return JSONResponse({"names": found.names, "numeric": found.numeric, "values": list(found.values)})


@router.post("/parquet")
def parquet(body: Body, service: Running) -> Response:
    table = querying.run(service.store, validated(Query, body, "the request").query)
    parquet_rows.write(table.to_reader(), file := io.BytesIO())
    return Response(file.getvalue(), media_type=PARQUET)
