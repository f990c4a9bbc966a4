"""OTLP over gRPC. Requests stay bytes until the intake decodes many at once."""

import asyncio
from typing import Any

import grpc

from spangate.errors import MalformedError, SpangateError, UnavailableError
from spangate.ingest.otlp.schema import MAX_REQUEST_BYTES, Rejection, Signal
from spangate.server import replies, statuses
from spangate.server.access import Role, token_in
from spangate.server.bodies import LONGEST_SILENCE_S
from spangate.server.intake import Export
from spangate.server.service import Service

SERVICES = {
    "opentelemetry.proto.collector.trace.v1.TraceService": Signal.SPANS,
    "opentelemetry.proto.collector.logs.v1.LogsService": Signal.LOGS,
    "opentelemetry.proto.collector.metrics.v1.MetricsService": None,
}
# A message's size is unknown until all of it is in memory, so only this many are read at a time.
_READ_AT_ONCE = 8
OPTIONS = [
    ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
    ("grpc.server_handshake_timeout_ms", LONGEST_SILENCE_S * 1000),
    # Otherwise a second server on the same port starts without an error, and takes half the traffic.
    ("grpc.so_reuseport", 0),
]


def create(service: Service) -> grpc.aio.Server:
    readers = asyncio.Semaphore(_READ_AT_ONCE)
    handlers = [
        grpc.method_handlers_generic_handler(name, {"Export": _handler(service, signal, readers)})
        for name, signal in SERVICES.items()
    ]
    return grpc.aio.server(handlers=handlers, options=OPTIONS)


async def _read(context: "grpc.aio.ServicerContext[bytes, bytes]", readers: asyncio.Semaphore) -> bytes:
    try:
        async with readers, asyncio.timeout(LONGEST_SILENCE_S):
            body = await context.read()
    except TimeoutError:
        raise UnavailableError(f"the request did not arrive within {LONGEST_SILENCE_S} seconds") from None
    if not isinstance(body, bytes):
        raise MalformedError("the call carried no request")
    return body


def _handler(service: Service, signal: Signal | None, readers: asyncio.Semaphore) -> "grpc.RpcMethodHandler[Any, Any]":
    """On the wire a unary call is a stream of one. Taken as a stream, it can be refused before it is read."""

    async def export(_: object, context: "grpc.aio.ServicerContext[bytes, bytes]") -> bytes:
        try:
            metadata = {key: str(value) for key, value in context.invocation_metadata() or ()}
            service.access.require(token_in(metadata), Role.SEND)
            body = await _read(context, readers)
            with service.intake.room() as claim:
                claim(len(body))
                rejection = await service.intake.accept(Export(signal, body)) if signal else Rejection()
        except SpangateError as error:
            status = statuses.status_of(error)
            service.note_refusal(status)
            details = statuses.message(status, str(error))
            trailers = [("grpc-status-details-bin", details.SerializeToString())]
            if status.retryable:
                # The Python exporter reads the delay from this trailer only; Go reads the standard one.
                trailers.append(("google.rpc.retryinfo-bin", statuses.RETRY_INFO.SerializeToString()))
            await context.abort(status.grpc, details.message, tuple(trailers))
        return replies.accepted(signal, rejection).SerializeToString()

    return grpc.stream_unary_rpc_method_handler(export)
