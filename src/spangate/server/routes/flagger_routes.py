"""Flagger's webhooks. Its payload does not say which hook it is, so each has its own URL.

A 200 means "go on" to every hook but `rollback`, where it means "roll back now". A refusal is a 409, since
Flagger retries 429 and 5xx and then loses the body.
"""

import re
from typing import Any, Literal

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from spangate.canary.canary import Canary, Declaration
from spangate.canary.supervisor import may_take_traffic
from spangate.core.messages import validated
from spangate.errors import ConflictError, NotFoundError
from spangate.evidence.reason import Reason
from spangate.evidence.rollout_checks import SAMPLE_RATIO
from spangate.reports.canary import CanaryReport
from spangate.server.access import Role, token_in
from spangate.server.routes.dependencies import Body, Running, described
from spangate.server.service import Service

Hook = Literal["pre-rollout", "rollout", "confirm-traffic-increase", "confirm-promotion", "rollback", "post-rollout"]
_HOLDS_TRAFFIC = {
    "trace_loss",
    "missing_outcomes",
    "scorer_lag",
    "rule_errors",
    "max_exposure",
    "starting",
    SAMPLE_RATIO,
}

router = APIRouter(prefix="/api/flagger", tags=["Flagger"])


class Payload(BaseModel):
    name: str
    namespace: str
    phase: str = ""
    checksum: str = ""
    # Flagger sends no headers of ours, so `token` is here, beside the declaration or the name of a `canary`.
    metadata: dict[str, str] = Field(default_factory=dict)


@router.post("/{hook}", openapi_extra=described(Payload))
def answer_hook(hook: Hook, request: Request, body: Body, service: Running) -> JSONResponse:
    payload = validated(Payload, body, "the webhook")
    token = payload.metadata.get("token") or request.query_params.get("token") or token_in(request.headers)
    caller = service.access.require(token, Role.ADMIN if hook in ("pre-rollout", "post-rollout") else Role.READ)
    canary = _canary(hook, payload, token, service)
    if hook == "post-rollout":
        canary = _end(canary, payload, service, f"Flagger, with {caller.name}")
    report = service.canary_service.report(canary)
    # Flagger asks `rollback` before `pre-rollout`, so a retry would meet the abort of the attempt before it.
    is_past_attempt = canary.closed_at is not None and "canary" not in payload.metadata
    goes_on = {
        "rollback": canary.action == "abort" and not is_past_attempt,
        "confirm-promotion": canary.action == "promote",
        "confirm-traffic-increase": canary.action == "promote" or _may_grow(canary, report, service),
        "post-rollout": True,
    }.get(hook, _is_under_way(canary))
    why = report["reasons"][0]["reason"] if report["reasons"] else ""
    return JSONResponse({"canary": canary.name, "decision": canary.decision, "reason": why}, 200 if goes_on else 409)


def _canary(hook: Hook, payload: Payload, token: str | None, service: Service) -> Canary:
    if "canary" in payload.metadata:
        return service.registry.get(payload.metadata["canary"])
    rollout = ".".join(filter(None, [payload.namespace, payload.name, payload.checksum]))
    if hook != "pre-rollout":
        try:
            return service.registry.latest_attempt(rollout)
        except NotFoundError:
            if "contract" not in payload.metadata:
                raise
    caller = service.access.require(token, Role.ADMIN)
    declared: dict[str, Any] = {key: value for key, value in payload.metadata.items() if key != "token" and value}
    declared["shadow"] = declared.get("shadow") == "true"
    declaration = validated(Declaration, declared, "the metadata")
    _check_is_new(declaration.release, payload, service)
    return service.registry.attempt(rollout, declaration, service.contracts.current, f"Flagger, with {caller.name}")


def _end(canary: Canary, payload: Payload, service: Service, by: str) -> Canary:
    """A release that Flagger rolled back must not stay promoted, or the feature flag would serve it to everyone."""
    # A closed attempt belongs to an earlier rollout. This one failed before it could declare its own.
    if payload.phase == "Failed" and (canary.closed_at is None or "canary" in payload.metadata):
        service.registry.abort(canary.name, [Reason("rollback", "abort", "rollback", "Flagger rolled it back.")], by)
    return service.registry.close(canary.name, by)


def _check_is_new(release: str, payload: Payload, service: Service) -> None:
    """The metadata does not change with the pods. Under a stale release, the primary's runs would promote them."""
    names = re.compile(re.escape(f"{payload.namespace}.{payload.name}.") + r"([^.]+)(\.attempt-\d+)?")
    for canary in reversed(service.registry.all()):
        if (found := names.fullmatch(canary.name)) and canary.decision == "promote" and not canary.shadow:
            if canary.declaration.release == release and found[1] != payload.checksum:
                raise ConflictError(
                    f"release {release!r} was promoted as {canary.name!r}; give this revision a release of its own"
                )
            return


def _is_under_way(canary: Canary) -> bool:
    """One that was closed undecided is no longer watched, so nothing would stop it."""
    return canary.action == "promote" or (canary.action == "hold" and canary.closed_at is None)


def _may_grow(canary: Canary, report: CanaryReport, service: Service) -> bool:
    """Too little data is a reason for more traffic. Evidence that cannot be trusted is not."""
    # Silence before the first run is expected: this hook also guards the first step of traffic.
    holding = _HOLDS_TRAFFIC | ({"silence"} if report["runs"] else set())
    troubled = any(reason["id"] in holding for reason in report["signals"])
    return _is_under_way(canary) and not troubled and may_take_traffic(service.store, canary)
