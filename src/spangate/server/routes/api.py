"""The JSON API: how its routes are put together, outcomes, and operations."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from spangate.app import loading
from spangate.errors import MalformedError, NotFoundError, SpangateError
from spangate.server import statuses
from spangate.server.access import Role
from spangate.server.routes import (
    client_routes,
    endpoint_routes,
    flagger_routes,
    ofrep_routes,
    openapi,
    rollout_routes,
    sql_routes,
)
from spangate.server.routes.dependencies import READ, Body, Running, allowed, described, same_origin
from spangate.server.service import Service
from spangate.server.web import page_request, site
from spangate.store.outcomes import Outcome, parse

router = APIRouter()
# Outcomes that wait for a silent object store must not take the threads that tell controllers of an abort.
_outcome_threads = ThreadPoolExecutor(40, "outcomes")


def create(service: Service) -> FastAPI:
    app = FastAPI(
        title="spangate",
        version=version("spangate"),
        # The interactive documentation pages load scripts from the network, so they stay off.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        dependencies=[Depends(same_origin)],
    )
    app.state.service = service
    deciding = (endpoint_routes, sql_routes, client_routes, rollout_routes, flagger_routes, ofrep_routes)
    for routes in (router, *(module.router for module in deciding * service.role.decides)):
        app.include_router(routes)
    if service.role.decides:
        site.add_to(app)
    for kind in (SpangateError, OSError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _error)
    openapi.complete(app)
    return app


async def _error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        in_browser = request.app.state.service.role.decides and "text/html" in request.headers.get("accept", "")
        if error.status_code in (404, 405) and in_browser:
            return page_request.refusal(request, NotFoundError("there is no page at this address"))
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)
    status = statuses.status_of(error)
    text = error.errors()[0]["msg"] if isinstance(error, RequestValidationError) else str(error)
    return Response(json.dumps({"error": text}), status.http, statuses.headers(status), "application/json")


@router.post("/api/outcomes", dependencies=[Depends(allowed(Role.REPORT))], openapi_extra=described(Outcome, many=True))
async def report_outcomes(body: Body, service: Running) -> dict[str, int]:
    """Store a JSON array of outcomes, all or none. The reply comes once they are on disk.

    `repeats`, if any, is how many were stored already.
    """
    return await asyncio.wrap_future(_outcome_threads.submit(_store_outcomes, body, service))


def _store_outcomes(body: object, service: Service) -> dict[str, int]:
    if not isinstance(body, list):
        raise MalformedError("the body should be a JSON array of outcomes")
    outcomes = list(loading.checked(parse(item, f"outcome {n}") for n, item in enumerate(body, 1)))
    return service.report_outcomes(outcomes).to_json()


@router.get("/healthz")
async def alive() -> dict[str, str]:
    return {"status": "ok"}


@router.get("/readyz")
async def ready(service: Running) -> Response:
    """503 while the store cannot be written. Other failing jobs are named, and stop no traffic."""
    failing = service.failing_jobs
    status = 503 if "commit" in failing else 200
    return JSONResponse({"status": "failing" if failing else "ok", "failing_jobs": failing}, status)


@router.get("/metrics", dependencies=[READ])
def metrics(service: Running) -> Response:
    return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)
