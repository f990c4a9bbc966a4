"""The JSON API: outcomes, canaries and operations."""

import json
from importlib.metadata import version
from typing import Annotated, Any

from fastapi import APIRouter, FastAPI, Path, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from spangate import loading
from spangate.errors import MalformedError, SpangateError
from spangate.gate.canaries import Declaration
from spangate.messages import validated
from spangate.server import reading_routes, statuses
from spangate.server.dependencies import Body, Running
from spangate.server.service import Service
from spangate.store.outcomes import Outcome, parse

router = APIRouter()


def create(service: Service) -> FastAPI:
    # The interactive documentation pages load scripts from the network, so they stay off.
    app = FastAPI(title="spangate", version=version("spangate"), docs_url=None, redoc_url=None, redirect_slashes=False)
    app.state.service = service
    app.include_router(router)
    app.include_router(reading_routes.router)
    for kind in (SpangateError, OSError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _error)
    return app


async def _error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)
    status = statuses.status_of(error)
    text = error.errors()[0]["msg"] if isinstance(error, RequestValidationError) else str(error)
    return Response(json.dumps({"error": text}), status.http, statuses.headers(status), "application/json")


CanaryName = Annotated[str, Path(max_length=200)]


@router.post("/api/outcomes")
def report_outcomes(body: Body, service: Running) -> dict[str, int]:
    """Store a JSON array of outcomes, all or none. The reply comes once they are on disk."""
    if not isinstance(body, list):
        raise MalformedError("the body should be a JSON array of outcomes")
    outcomes: list[Outcome] = list(loading.checked(parse(item, f"outcome {n}") for n, item in enumerate(body, 1)))
    service.report_outcomes(outcomes)
    return {"outcomes": len(outcomes)}


@router.put("/api/canaries/{name}")
def declare_canary(name: CanaryName, body: Body, service: Running) -> dict[str, Any]:
    """Declare a canary and freeze its contract. Repeating the call changes nothing."""
    return service.canaries.declare(name, validated(Declaration, body, "the canary"), service.contracts).to_json()


@router.get("/api/canaries/{name}")
def get_canary(name: CanaryName, service: Running) -> dict[str, Any]:
    return service.canaries.get(name).to_json()


@router.get("/healthz")
async def alive() -> dict[str, str]:
    return {"status": "ok"}


@router.get("/readyz")
async def ready(service: Running) -> Response:
    """503 while the store cannot be written or runs cannot be scored."""
    failures = service.failures
    return JSONResponse({"status": "failing" if failures else "ok", "failures": failures}, 503 if failures else 200)


@router.get("/metrics")
def metrics(service: Running) -> Response:
    return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)
