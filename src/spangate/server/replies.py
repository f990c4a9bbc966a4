"""The bodies of successful OTLP responses."""

from google.protobuf.message import Message
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from spangate.otlp.schema import Rejection, Signal


def accepted(signal: Signal | None, rejection: Rejection) -> Message:
    """With no signal, the request held metrics. SDKs send them to the same endpoint, and log any error."""
    if signal is None:
        return ExportMetricsServiceResponse(
            partial_success={"error_message": "spangate does not store metrics"}
        )
    response, counter = (
        (ExportTraceServiceResponse, "rejected_spans")
        if signal is Signal.SPANS
        else (ExportLogsServiceResponse, "rejected_log_records")
    )
    if not rejection.count:
        return response()
    return response(partial_success={counter: rejection.count, "error_message": rejection.reason})
