"""A rollout's attempts, each of which is a canary, and the alerts of standing monitors."""

from typing import Annotated, Any

from fastapi import APIRouter
from fastapi.responses import JSONResponse

from spangate.canary import history
from spangate.canary.canary import Declaration
from spangate.core import clock
from spangate.core.messages import validated
from spangate.errors import NotFoundError
from spangate.reports.canary import CanaryReport
from spangate.server.access import Caller
from spangate.server.routes.dependencies import ADMIN, READ, Body, Running, described, replying

router = APIRouter(prefix="/api", tags=["canaries"])
_REPLY = replying(CanaryReport)


@router.post("/rollouts/{name}", openapi_extra=described(Declaration) | _REPLY)
def start_attempt(name: str, body: Body, service: Running, caller: Annotated[Caller, ADMIN]) -> JSONResponse:
    """Declare a rollout's canary, or a new one if the last was aborted or closed."""
    declaration = validated(Declaration, body, "the canary")
    canary = service.registry.attempt(name, declaration, service.contracts.current, caller.name)
    return JSONResponse(service.canary_service.report(canary))


@router.get("/rollouts/{name}", dependencies=[READ], openapi_extra=_REPLY)
def get_attempt(name: str, service: Running, ended_within: float | None = None) -> JSONResponse:
    """The canary of the rollout's latest attempt.

    With `ended_within`, one that ended more seconds ago is a 404: it is not the attempt that is being declared now.
    """
    canary = service.registry.latest_attempt(name)
    ended = history.ended_at(canary)
    if ended and ended_within is not None and (clock.now() - ended).total_seconds() > ended_within:
        raise NotFoundError(f"the rollout's last attempt, {canary.name!r}, is over, and no new one is declared")
    return JSONResponse(service.canary_service.report(canary))


@router.post("/rollouts/{name}/close", openapi_extra=_REPLY)
def close_attempt(name: str, service: Running, caller: Annotated[Caller, ADMIN]) -> JSONResponse:
    """Close the canary of the rollout's latest attempt."""
    return JSONResponse(service.canary_service.close(service.registry.latest_attempt(name).name, caller.name))


@router.get("/alerts", dependencies=[READ])
def list_alerts(service: Running) -> list[dict[str, Any]]:
    """What the standing monitors are alerting on."""
    return [
        {"canary": canary.name, "contract": canary.contract.name, "release": canary.declaration.release}
        | alert.to_json()
        for canary in service.registry.all()
        for alert in canary.alerts.values()
    ]
