"""The OpenFeature Remote Evaluation Protocol, 0.3."""

import hashlib
import json
from contextlib import suppress
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Response
from fastapi.responses import JSONResponse

from spangate.canary import flags
from spangate.canary.canary import Canary
from spangate.canary.supervisor import may_take_traffic
from spangate.errors import NotFoundError, UnavailableError
from spangate.server.access import Role
from spangate.server.routes.dependencies import RawBody, Running, allowed
from spangate.server.service import Service

Json = dict[str, Any]
# The agent asks for its own flags, so its token may.
router = APIRouter(prefix="/ofrep/v1/evaluate", tags=["OFREP"], dependencies=[Depends(allowed(Role.SEND, Role.READ))])


@router.post("/flags")
def evaluate_flags(body: RawBody, service: Running, if_none_match: Annotated[str, Header()] = "") -> Response:
    context, problem = _context(body)
    if problem:
        return JSONResponse(problem, 400)
    content = json.dumps({"flags": _evaluate_all(context, service)})
    headers = {"ETag": f'"{hashlib.sha256(content.encode()).hexdigest()[:32]}"'}
    if if_none_match == headers["ETag"]:
        return Response(status_code=304, headers=headers)
    return Response(content, headers=headers, media_type="application/json")


@router.post("/flags/{key:path}")
def evaluate_flag(key: str, body: RawBody, service: Running) -> Response:
    context, problem = _context(body)
    if problem:
        return JSONResponse({"key": key} | problem, 400)
    if not service.store.is_local and (aborted := _known_abort(key, context, service.registry.last_known())):
        return JSONResponse(aborted)
    return JSONResponse(*_evaluate(key, context, service.registry.all(hurried=True), service, asked_by_name=True))


def _context(body: bytes) -> tuple[Json, Json]:
    try:
        request = json.loads(body or b"{}")
    except (ValueError, RecursionError):
        return {}, {"errorCode": "PARSE_ERROR", "errorDetails": "the body is not valid JSON"}
    context = request.get("context") or {} if isinstance(request, dict) else None
    if not isinstance(context, dict) or not isinstance(context.get("targetingKey"), str | None):
        return {}, {"errorCode": "INVALID_CONTEXT", "errorDetails": "context should hold a targetingKey string"}
    return context, {}


def _evaluate_all(context: Json, service: Service) -> list[Json]:
    try:
        canaries = service.registry.all(hurried=True)
        return [_evaluate(key, context, canaries, service)[0] for key in flags.keys(canaries)]
    except (UnavailableError, OSError) as error:
        # After a failed request a provider keeps its last values, which may be an aborted release.
        canaries = service.registry.last_known()
        known = {key: _known_abort(key, context, canaries) for key in flags.keys(canaries)}
        if not any(known.values()):
            raise
        failure = {"errorCode": "GENERAL", "errorDetails": str(error)}
        return [answer or {"key": key} | failure for key, answer in known.items()]


def _known_abort(key: str, context: Json, canaries: list[Canary]) -> Json | None:
    """An abort is final, so its flag needs no word from an object store, which may be down."""
    with suppress(NotFoundError, flags.NoTargetingKeyError, flags.NoEnvironmentError):
        flag = flags.evaluate(key, None, canaries, lambda _: False, context.get("environment"))
        return _answer(flag) if flag.metadata.get("decision") == "abort" else None
    return None


def _evaluate(
    key: str, context: Json, canaries: list[Canary], service: Service, asked_by_name: bool = False
) -> tuple[Json, int]:
    user, environment = context.get("targetingKey"), context.get("environment")
    try:
        flag = flags.evaluate(key, user, canaries, partial(may_take_traffic, service.store), environment)
    except NotFoundError as error:
        return {"key": key, "errorCode": "FLAG_NOT_FOUND", "errorDetails": str(error)}, 404
    except flags.NoTargetingKeyError:
        return {"key": key, "errorCode": "TARGETING_KEY_MISSING", "errorDetails": "a split needs a targetingKey"}, 400
    except flags.NoEnvironmentError:
        details = "this contract has canaries in several environments; name one in the context's environment"
        return {"key": key, "errorCode": "INVALID_CONTEXT", "errorDetails": details}, 400
    # A request for all flags does not show that this one is used.
    if asked_by_name:
        service.flag_use.notice(flag, user)
    return _answer(flag), 200


def _answer(flag: flags.Flag) -> Json:
    answer = {"key": flag.key, "reason": flag.reason, "variant": flag.variant, "metadata": flag.metadata}
    return answer | ({} if flag.value is None else {"value": flag.value})
