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
from spangate.errors import ConflictError, NotFoundError, UnavailableError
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
        except UnavailableError:
            # An outage is a likely cause of a rollback, and Flagger will not tell of it again.
            known = service.registry.last_known_attempt(rollout)
            if known and hook == "post-rollout" and payload.phase == "Failed":
                return known
            raise
    caller = service.access.require(token, Role.ADMIN)
    declared: dict[str, Any] = {key: value for key, value in payload.metadata.items() if key != "token" and value}
    declared["shadow"] = declared.get("shadow") == "true"
    declaration = validated(Declaration, declared, "the metadata")
    by, revisions = f"Flagger, with {caller.name}", _revisions(payload, service)
    _check_is_new(declaration.release, payload.checksum, revisions)
    canary = service.registry.attempt(rollout, declaration, service.contracts.current, by)
    for checksum, earlier in revisions:
        if checksum != payload.checksum and earlier.closed_at is None:
            _end_superseded(earlier, declaration.baseline, service, by)
    return canary


def _end(canary: Canary, payload: Payload, service: Service, by: str) -> Canary:
    """A release that Flagger rolled back must not stay promoted, or the feature flag would serve it to everyone."""
    # A closed attempt belongs to an earlier rollout. This one failed before it could declare its own.
    if payload.phase == "Failed" and (canary.closed_at is None or "canary" in payload.metadata):
        service.registry.abort(canary.name, [Reason("rollback", "abort", "rollback", "Flagger rolled it back.")], by)
    return service.registry.close(canary.name, by)


def _end_superseded(canary: Canary, primary: str | None, service: Service, by: str) -> None:
    """Flagger calls no hook when a new revision interrupts a rollout, and `post-rollout` is lost in an outage."""
    if canary.decision == "promote" and primary not in (None, canary.declaration.release):
        why = f"Flagger went on to another revision, with {primary} as the primary."
        service.registry.abort(canary.name, [Reason("rollback", "abort", "rollback", why)], by)
    service.registry.close(canary.name, by)


def _revisions(payload: Payload, service: Service) -> list[tuple[str, Canary]]:
    """The canaries declared for this Flagger object, the newest first, each with its checksum."""
    names = re.compile(re.escape(f"{payload.namespace}.{payload.name}.") + r"([^.]+)(\.attempt-\d+)?")
    canaries = reversed(service.registry.all(hurried=True))
    return [(found[1], each) for each in canaries if payload.checksum and (found := names.fullmatch(each.name))]


def _check_is_new(release: str, checksum: str, revisions: list[tuple[str, Canary]]) -> None:
    """The metadata does not change with the pods. Under a stale release, the primary's runs would promote them."""
    for its_checksum, canary in revisions:
        if canary.decision == "promote" and not canary.shadow:
            if canary.declaration.release == release and its_checksum != checksum:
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
