"""OTLP over HTTP, in protobuf and JSON."""

from google.protobuf import json_format
from google.protobuf.message import Message
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from spangate.errors import SpangateError
from spangate.ingest.otlp.schema import MAX_REQUEST_BYTES, Rejection, Signal
from spangate.server import bodies, replies, statuses
from spangate.server.access import Role, token_in
from spangate.server.intake import Export
from spangate.server.service import Service

_PROTOBUF, _JSON = "application/x-protobuf", "application/json"
_SIGNALS = {"/v1/traces": Signal.SPANS, "/v1/logs": Signal.LOGS, "/v1/metrics": None}


class OtlpRoutes:
    """Answers everything under /v1/, and never with a redirect: exporters take one for success."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service = app, service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not scope["path"].startswith("/v1/"):
            return await self._app(scope, receive, send)
        response = await self._answer(Request(scope, receive))
        return await response(scope, receive, send)

    async def _answer(self, request: Request) -> Response:
        path, media_type = request.scope["path"].rstrip("/"), bodies.media_type(request)
        if path not in _SIGNALS:
            return self._refuse(media_type, 404, f"send to one of {', '.join(_SIGNALS)}")
        if request.method != "POST":
            return self._refuse(media_type, 405, "send with POST", {"Allow": "POST"})
        if media_type not in (_PROTOBUF, _JSON):
            return self._refuse(media_type, 415, f"send with Content-Type {_PROTOBUF} or {_JSON}")
        signal, encoding = _SIGNALS[path], request.headers.get("content-encoding", "")
        try:
            self._service.access.check_origin(request.headers)
            self._service.access.require(token_in(request.headers), Role.SEND)
            with self._service.intake.room() as claim:
                body = await bodies.read(request, MAX_REQUEST_BYTES, claim)
                export = signal and Export(signal, body, media_type == _JSON, encoding)
                rejection = await self._service.intake.accept(export) if export else Rejection()
        except SpangateError as error:
            status = statuses.status_of(error)
            return self._refuse(media_type, status.http, str(error), statuses.headers(status), status)
        return _reply(media_type, replies.accepted(signal, rejection))

    def _refuse(
        self,
        media_type: str,
        code: int,
        text: str,
        headers: dict[str, str] | None = None,
        status: statuses.Status = statuses.MALFORMED,
    ) -> Response:
        self._service.note_refusal(status)
        return _reply(media_type, statuses.message(status, text), code, headers)


def _reply(media_type: str, body: Message, code: int = 200, headers: dict[str, str] | None = None) -> Response:
    if media_type == _PROTOBUF:
        return Response(body.SerializeToString(), code, headers, _PROTOBUF)
    return Response(json_format.MessageToJson(body, indent=None), code, headers, _JSON)
