"""Canaries and monitors over HTTP. A 200 always has a JSON body: some Argo versions take an empty one for success."""

from typing import Any

from fastapi import APIRouter

from spangate.app.canary_service import BacktestRequest
from spangate.canary.canary import Declaration
from spangate.contract.values import Fraction, Name, Section
from spangate.core.messages import validated
from spangate.server.routes.dependencies import ADMIN, READ, Body, Running, described

Json = dict[str, Any]
router = APIRouter(prefix="/api", tags=["canaries"])


class Weight(Section):
    weight: Fraction


class Abort(Section):
    reason: Name = "Aborted by hand."


@router.get("/canaries", dependencies=[READ])
def list_canaries(service: Running) -> list[Json]:
    return [service.canary_service.report(canary) for canary in service.registry.all()]


@router.put("/canaries/{name}", dependencies=[ADMIN], openapi_extra=described(Declaration))
def declare_canary(name: str, body: Body, service: Running) -> Json:
    """Declare a canary and freeze its contract. Repeating the call changes nothing."""
    return service.canary_service.start(name, validated(Declaration, body, "the canary"), service.contracts.current)


@router.get("/canaries/{name}", dependencies=[READ])
def get_canary(name: str, service: Running) -> Json:
    """`decision` is hold, promote or abort."""
    return service.canary_service.status(name)


@router.put("/canaries/{name}/weight", dependencies=[ADMIN], openapi_extra=described(Weight))
def set_weight(name: str, body: Body, service: Running) -> Json:
    """Set the share of users that the feature flag sends to the release."""
    return service.canary_service.set_weight(name, validated(Weight, body, "the request").weight)


@router.post("/canaries/{name}/abort", dependencies=[ADMIN], openapi_extra=described(Abort))
def abort_canary(name: str, body: Body, service: Running) -> Json:
    return service.canary_service.abort(name, validated(Abort, body or {}, "the request").reason)


@router.post("/canaries/{name}/close", dependencies=[ADMIN])
def close_canary(name: str, service: Running) -> Json:
    """End the canary. A standing monitor then watches its release, unless it was aborted."""
    return service.canary_service.close(name)


@router.post("/rollouts/{name}", dependencies=[ADMIN], openapi_extra=described(Declaration))
def start_attempt(name: str, body: Body, service: Running) -> Json:
    """Declare a rollout's canary, or a new one if the last was aborted or closed."""
    declaration = validated(Declaration, body, "the canary")
    return service.canary_service.report(service.registry.attempt(name, declaration, service.contracts.current))


@router.get("/rollouts/{name}", dependencies=[READ])
def get_attempt(name: str, service: Running) -> Json:
    """The canary of the rollout's latest attempt."""
    return service.canary_service.report(service.registry.latest_attempt(name))


@router.post("/rollouts/{name}/close", dependencies=[ADMIN])
def close_attempt(name: str, service: Running) -> Json:
    """Close the canary of the rollout's latest attempt."""
    return service.canary_service.close(service.registry.latest_attempt(name).name)


@router.get("/alerts", dependencies=[READ])
def list_alerts(service: Running) -> list[Json]:
    """What the standing monitors are alerting on."""
    return [
        {"canary": canary.name, "contract": canary.contract.name, "release": canary.declaration.release}
        | alert.to_json()
        for canary in service.registry.all()
        for alert in canary.alerts.values()
    ]


@router.post("/backtest", dependencies=[READ], openapi_extra=described(BacktestRequest))
def backtest(body: Body, service: Running) -> Json:
    return service.canary_service.backtest(validated(BacktestRequest, body, "the request"))
