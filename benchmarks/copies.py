"""Copies of some requests under new ids, made far faster than a server can take them."""

from collections.abc import Iterable, Iterator

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

_IN_TRACE_ID, _IN_RUN_ID = b"\xfe\xed\xfa\xce\xca\xfe", "c######"


def template(request: ExportTraceServiceRequest) -> bytes:
    for group in request.resource_spans:
        for span in (span for scoped in group.scope_spans for span in scoped.spans):
            span.trace_id = span.trace_id[6:] + _IN_TRACE_ID
            for pair in span.attributes:
                if pair.key == "eval.run.id":
                    pair.value.string_value += _IN_RUN_ID
    return request.SerializeToString()


def copy(templates: Iterable[bytes], number: int) -> Iterator[bytes]:
    for each in templates:
        yield each.replace(_IN_TRACE_ID, number.to_bytes(6)).replace(_IN_RUN_ID.encode(), run_id("", number).encode())


def run_id(original: str, number: int) -> str:
    return f"{original}c{number:06}"
