"""A rollout's attempts, each of which is a canary, and the alerts of standing monitors."""

from typing import Any

from fastapi import APIRouter
from fastapi.responses import JSONResponse

from spangate.canary.canary import Declaration
from spangate.core.messages import validated
from spangate.reports.canary import CanaryReport
from spangate.server.routes.dependencies import ADMIN, READ, Body, Running, described, replying

router = APIRouter(prefix="/api", tags=["canaries"])
_REPLY = replying(CanaryReport)


@router.post("/rollouts/{name}", dependencies=[ADMIN], openapi_extra=described(Declaration) | _REPLY)
def start_attempt(name: str, body: Body, service: Running) -> JSONResponse:
    """Declare a rollout's canary, or a new one if the last was aborted or closed."""
    declaration = validated(Declaration, body, "the canary")
    canary = service.registry.attempt(name, declaration, service.contracts.current)
    return JSONResponse(service.canary_service.report(canary))


@router.get("/rollouts/{name}", dependencies=[READ], openapi_extra=_REPLY)
def get_attempt(name: str, service: Running) -> JSONResponse:
    """The canary of the rollout's latest attempt."""
    return JSONResponse(service.canary_service.report(service.registry.latest_attempt(name)))


@router.post("/rollouts/{name}/close", dependencies=[ADMIN], openapi_extra=_REPLY)
def close_attempt(name: str, service: Running) -> JSONResponse:
    """Close the canary of the rollout's latest attempt."""
    return JSONResponse(service.canary_service.close(service.registry.latest_attempt(name).name))


@router.get("/alerts", dependencies=[READ])
def list_alerts(service: Running) -> list[dict[str, Any]]:
    """What the standing monitors are alerting on."""
    return [
        {"canary": canary.name, "contract": canary.contract.name, "release": canary.declaration.release}
        | alert.to_json()
        for canary in service.registry.all()
        for alert in canary.alerts.values()
    ]
