"""How to make each instrumentation record messages and tool arguments. They disagree on the same variable."""

from collections.abc import Iterable

_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_ON_SPANS = f"Set OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental and {_VARIABLE}=SPAN_ONLY."
_OPENINFERENCE = "Unset the OPENINFERENCE_HIDE_* variables."
_OPENLLMETRY = "Set TRACELOOP_TRACE_CONTENT=true."
_VERCEL = "Leave recordInputs and recordOutputs on in telemetry, or experimental_telemetry before version 7."

BY_REFERENCE = f"spangate does not fetch uploaded content, so have it sent as well. {_ON_SPANS}"

# By the start of the instrumentation scope's name.
_BY_SCOPE = {
    "openinference.": _OPENINFERENCE,
    "gcp.vertex.agent": f"Unset ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS. {_ON_SPANS}",
    "agent_framework": "Set ENABLE_SENSITIVE_DATA=true.",
    "strands.": "Remove gen_ai_unredacted_attributes from OTEL_SEMCONV_STABILITY_OPT_IN.",
    "pydantic-ai": "Use InstrumentationSettings(include_content=True).",
    "Experimental.Microsoft.Extensions.AI": "Set EnableSensitiveData in UseOpenTelemetry.",
    "openlit": f"Leave capture_message_content on in openlit.init, and unset {_VARIABLE}.",
    "io.quarkus.": "Set quarkus.langchain4j.tracing.include-tool-arguments, include-tool-result "
    "and include-completion to true.",
    "com.arize.": "Leave the hide options of OpenInference's TraceConfig off.",
    "livekit": f"Unset {_VARIABLE}.",
}
_BY_DIALECT = {
    "openinference": _OPENINFERENCE,
    "openllmetry": _OPENLLMETRY,
    "vercel-ai": _VERCEL,
    "pydantic-ai": _BY_SCOPE["pydantic-ai"],
    "langsmith": "Unset LANGSMITH_HIDE_INPUTS and LANGSMITH_HIDE_OUTPUTS.",
    "mlflow": "Remove any span processor that masks inputs and outputs from mlflow.tracing.configure.",
    "spring-ai": "Set spring.ai.tools.observations.include-content=true. For answers, add an ObservationFilter "
    "that sets gen_ai.completion; log-completion only writes to the log.",
    "mastra": "Leave hideInput and hideOutput off in tracingOptions.",
    "langfuse": "Unset LANGFUSE_OBSERVE_DECORATOR_IO_CAPTURE_ENABLED, and check the client's mask.",
    "semantic-kernel": "Set SEMANTICKERNEL_EXPERIMENTAL_GENAI_ENABLE_OTEL_DIAGNOSTICS_SENSITIVE=true, "
    "and export the semantic_kernel logger at INFO.",
    "litellm": f"Leave litellm.turn_off_message_logging off. With LITELLM_OTEL_V2, set {_VARIABLE}=span_only.",
    "claude-code": "Set OTEL_LOG_USER_PROMPTS=1 and OTEL_LOG_TOOL_DETAILS=1, and export logs. "
    "Tool results need spans too, with OTEL_LOG_TOOL_CONTENT=1.",
    "codex": "Under [otel] in config.toml, set log_user_prompt = true and an exporter for logs.",
    "gemini-cli": "Leave GEMINI_TELEMETRY_LOG_PROMPTS on, and set GEMINI_TELEMETRY_TRACES_ENABLED=true.",
    "custom": "In [[runs.spans]], name the attributes that hold input, output and arguments.",
}


def for_sources(sources: Iterable[tuple[str | None, str | None]]) -> str:
    """The advice for each pair of a span's instrumentation scope and its run's dialect, without repeats."""
    return " ".join(sorted({_advice(scope or "", dialect or "") for scope, dialect in sources}))


def _advice(scope: str, dialect: str) -> str:
    own = next((advice for start, advice in _BY_SCOPE.items() if scope.startswith(start)), None)
    if scope in ("ai", "gen_ai"):
        own = _VERCEL
    elif scope.startswith(("opentelemetry.util.genai", "opentelemetry.instrumentation.openai_v2")):
        own = _ON_SPANS
    return own or _BY_DIALECT.get(dialect, _ON_SPANS)
