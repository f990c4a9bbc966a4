"""The variables that make an agent send all its spans to our receiver, with their content."""

from collections.abc import Mapping

from spangate.evals.runner.agents import with_resource
from spangate.evals.runner.targets import pointed_at

CAPTURE_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_OPT_IN, _LATEST = "OTEL_SEMCONV_STABILITY_OPT_IN", "gen_ai_latest_experimental"
_CAPTURE = {
    CAPTURE_VARIABLE: "SPAN_ONLY",
    "HAYSTACK_CONTENT_TRACING_ENABLED": "true",
    "SEMANTICKERNEL_EXPERIMENTAL_GENAI_ENABLE_OTEL_DIAGNOSTICS_SENSITIVE": "true",
    # Claude Code's.
    **dict.fromkeys(("OTEL_LOG_USER_PROMPTS", "OTEL_LOG_TOOL_DETAILS", "OTEL_LOG_TOOL_CONTENT"), "1"),
}
# One attribute for each part of each message soon passes the SDK's limit of 128, and makes the run partial.
_LIMITS = dict.fromkeys(("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "OTEL_SPAN_EVENT_COUNT_LIMIT"), "10000")


def for_agent(
    ours: Mapping[str, str], endpoint: str, *, grpc: bool, capture: bool, release: str | None
) -> dict[str, str]:
    """Where spans go is ours to say. What the user has set about their content and size stands."""
    environment = (
        _LIMITS | (_CAPTURE if capture else {}) | pointed_at(ours, endpoint, "grpc" if grpc else "http/protobuf")
    )
    environment.pop("OTEL_SDK_DISABLED", None)
    environment |= {
        "OTEL_TRACES_EXPORTER": "otlp",
        "OTEL_LOGS_EXPORTER": "otlp",
        # MLflow looks for this one.
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": endpoint if grpc else f"{endpoint}/v1/traces",
        "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": environment["OTEL_EXPORTER_OTLP_PROTOCOL"],
    }
    # The opt-in changes what the variable's other values mean: with it, `true` records nothing.
    if capture and environment[CAPTURE_VARIABLE] == _CAPTURE[CAPTURE_VARIABLE] and _LATEST not in ours.get(_OPT_IN, ""):
        environment[_OPT_IN] = ",".join(filter(None, [ours.get(_OPT_IN), _LATEST]))
    return with_resource(environment, {"service.version": release}) if release else environment
