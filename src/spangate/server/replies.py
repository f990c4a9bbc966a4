"""The bodies of successful OTLP responses."""

from google.protobuf.message import Message
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from spangate.ingest.otlp.schema import Rejection, Signal


def accepted(signal: Signal | None, rejection: Rejection) -> Message:
    """With no signal, the request held metrics. SDKs send them to the same endpoint, and log any error."""
    if signal is None:
        ignored = ExportMetricsServiceResponse()
        ignored.partial_success.error_message = "spangate does not store metrics"
        return ignored
    response = ExportTraceServiceResponse() if signal is Signal.SPANS else ExportLogsServiceResponse()
    if rejection.count:
        counter = "rejected_spans" if signal is Signal.SPANS else "rejected_log_records"
        setattr(response.partial_success, counter, rejection.count)
        response.partial_success.error_message = rejection.reason
    return response
