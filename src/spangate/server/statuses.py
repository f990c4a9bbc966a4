"""The one place that decides how an error is answered, and so whether senders retry it."""

from typing import NamedTuple

import grpc
from google.protobuf.duration_pb2 import Duration
from google.rpc import error_details_pb2, status_pb2

from spangate.errors import (
    ConflictError,
    ForbiddenError,
    MalformedError,
    NotFoundError,
    TooLargeError,
    UnauthenticatedError,
    UnavailableError,
)

# Exporters give up at once on a delay past their 10-second budget.
RETRY_AFTER_S = 1
RETRY_INFO = error_details_pb2.RetryInfo(retry_delay=Duration(seconds=RETRY_AFTER_S))
_LONGEST_MESSAGE = 2000


class Status(NamedTuple):
    cause: str
    http: int
    grpc: grpc.StatusCode

    @property
    def retryable(self) -> bool:
        return self.grpc is grpc.StatusCode.UNAVAILABLE


# 503 and UNAVAILABLE are the only answers that every exporter retries.
UNAVAILABLE = Status("unavailable", 503, grpc.StatusCode.UNAVAILABLE)
MALFORMED = Status("malformed", 400, grpc.StatusCode.INVALID_ARGUMENT)
_STATUSES: dict[type[Exception], Status] = {
    MalformedError: MALFORMED,
    TooLargeError: Status("too_large", 413, grpc.StatusCode.RESOURCE_EXHAUSTED),
    UnauthenticatedError: Status("unauthenticated", 401, grpc.StatusCode.UNAUTHENTICATED),
    ForbiddenError: Status("forbidden", 403, grpc.StatusCode.PERMISSION_DENIED),
    NotFoundError: Status("not_found", 404, grpc.StatusCode.NOT_FOUND),
    ConflictError: Status("conflict", 409, grpc.StatusCode.ALREADY_EXISTS),
    UnavailableError: UNAVAILABLE,
    OSError: UNAVAILABLE,
}


def status_of(error: Exception) -> Status:
    return next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), MALFORMED)


def headers(status: Status) -> dict[str, str]:
    if status.grpc is grpc.StatusCode.UNAUTHENTICATED:
        return {"WWW-Authenticate": "Bearer"}
    return {"Retry-After": str(RETRY_AFTER_S)} if status.retryable else {}


def message(status: Status, text: str) -> status_pb2.Status:
    body = status_pb2.Status(
        code=status.grpc.value[0], message=text[:_LONGEST_MESSAGE].encode(errors="replace").decode()
    )
    if status.retryable:
        body.details.add().Pack(RETRY_INFO)
    return body
