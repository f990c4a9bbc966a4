"""The routes behind `--server`: what the commands would do on the store itself."""

from typing import Annotated, Any

import pyarrow as pa
from fastapi import APIRouter, Header, Query, Response
from fastapi.responses import JSONResponse

from spangate.app import operations
from spangate.app.remote_backend import ARROW
from spangate.contract.values import Section
from spangate.core.jsontext import rows_of
from spangate.core.messages import validated
from spangate.server import querying
from spangate.server.access import Role
from spangate.server.routes.dependencies import READ, Body, Running, described

router = APIRouter(prefix="/api", tags=["reading"], dependencies=[READ])


class SqlRequest(Section):
    query: str


@router.post("/sql", openapi_extra=described(SqlRequest))
def sql(body: Body, service: Running, accept: Annotated[str, Header()] = "") -> Response:
    """Run one SELECT. The reply is a JSON list of rows, or an Arrow stream if that is accepted."""
    rows = querying.run(service.store, validated(SqlRequest, body, "the request").query)
    if ARROW not in accept:
        return JSONResponse(list(rows_of(rows)))
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write_table(rows)
    return Response(sink.getvalue().to_pybytes(), media_type=ARROW)


@router.post("/score", openapi_extra=described(operations.ScoreRequest))
def score(body: Body, service: Running, role: Annotated[Role, READ]) -> dict[str, Any]:
    """Only the admin token stores the findings."""
    return operations.score(service.store, validated(operations.ScoreRequest, body, "the request"), role is Role.ADMIN)


@router.post("/gate", openapi_extra=described(operations.GateRequest))
def gate(body: Body, service: Running, role: Annotated[Role, READ]) -> dict[str, Any]:
    """Only the admin token stores the decision, since a canary can be set to rely on it."""
    return operations.gate(service.store, validated(operations.GateRequest, body, "the request"), role is Role.ADMIN)


@router.get("/run")
def show(run_id: Annotated[str, Query(alias="id")], service: Running) -> dict[str, Any]:
    return operations.show(service.store, run_id)


@router.get("/contracts")
def contracts(service: Running) -> dict[str, Any]:
    """The contracts in use, by name."""
    return {name: {"version": each.version, "hash": each.hash} for name, each in service.contracts.current.items()}


@router.get("/doctor")
def doctor(service: Running) -> dict[str, Any]:
    return operations.examine(service.store)


@router.post("/doctor", openapi_extra=described(operations.ContractRequest))
def doctor_with_contract(body: Body, service: Running) -> dict[str, Any]:
    """Also put the latest releases, or the selected ones, through the contract's evidence checks."""
    return operations.examine(service.store, validated(operations.ContractRequest, body, "the request"))
