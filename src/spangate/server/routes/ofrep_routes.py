"""The OpenFeature Remote Evaluation Protocol, 0.3."""

import hashlib
import json
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Response
from fastapi.responses import JSONResponse

from spangate.canary import flags
from spangate.canary.supervisor import may_take_traffic
from spangate.errors import NotFoundError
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
    content = json.dumps({"flags": [_evaluate(key, context, service)[0] for key in flags.keys(service.registry.all())]})
    headers = {"ETag": f'"{hashlib.sha256(content.encode()).hexdigest()[:32]}"'}
    if if_none_match == headers["ETag"]:
        return Response(status_code=304, headers=headers)
    return Response(content, headers=headers, media_type="application/json")


@router.post("/flags/{key:path}")
def evaluate_flag(key: str, body: RawBody, service: Running) -> Response:
    context, problem = _context(body)
    return (
        JSONResponse({"key": key} | problem, 400)
        if problem
        else JSONResponse(*_evaluate(key, context, service, asked_by_name=True))
    )


def _context(body: bytes) -> tuple[Json, Json]:
    try:
        request = json.loads(body or b"{}")
    except (ValueError, RecursionError):
        return {}, {"errorCode": "PARSE_ERROR", "errorDetails": "the body is not valid JSON"}
    context = request.get("context") or {} if isinstance(request, dict) else None
    if not isinstance(context, dict) or not isinstance(context.get("targetingKey"), str | None):
        return {}, {"errorCode": "INVALID_CONTEXT", "errorDetails": "context should hold a targetingKey string"}
    return context, {}


def _evaluate(key: str, context: Json, service: Service, asked_by_name: bool = False) -> tuple[Json, int]:
    user, environment = context.get("targetingKey"), context.get("environment")
    try:
        flag = flags.evaluate(key, user, service.registry.all(), partial(may_take_traffic, service.store), environment)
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
    answer = {"key": key, "reason": flag.reason, "variant": flag.variant, "metadata": flag.metadata}
    return answer | ({} if flag.value is None else {"value": flag.value}), 200
