"""SQL over HTTP, for `sql --server` and for other programs."""

from typing import Annotated, Any

import pyarrow as pa
from fastapi import APIRouter, Header, Response
from fastapi.responses import JSONResponse

from spangate.app import sql_parameters
from spangate.app.remote_backend import ARROW
from spangate.contract.values import Section
from spangate.core.jsontext import rows_of
from spangate.core.messages import validated
from spangate.server import querying
from spangate.server.routes.dependencies import READ, Body, Running, described

router = APIRouter(prefix="/api", tags=["reading"], dependencies=[READ])


class SqlRequest(Section):
    query: str
    # For each `?` or `$name`. `{"$datetime": "2026-01-31T12:00:00Z"}` gives a type that JSON lacks.
    parameters: list[Any] | dict[str, Any] | None = None


@router.post("/sql", openapi_extra=described(SqlRequest))
def sql(body: Body, service: Running, accept: Annotated[str, Header()] = "") -> Response:
    """Run one SELECT. The reply is a JSON list of rows, or an Arrow stream if that is accepted."""
    request = validated(SqlRequest, body, "the request")
    rows = querying.run(service.store, request.query, sql_parameters.from_json(request.parameters))
    if ARROW not in accept:
        return JSONResponse(list(rows_of(rows)))
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write_table(rows)
    return Response(sink.getvalue().to_pybytes(), media_type=ARROW)
