"""LangChain4j, as Quarkus, its own Micrometer listener and OpenInference trace it. Each mostly uses standard names."""

from spangate.trajectory.dialects.dialect import Dialect

_FROM_QUARKUS = "{span:scope_name} = 'io.quarkus.opentelemetry'"

QUARKUS = Dialect(
    "quarkus-langchain4j",
    None,
    {
        # A failed call records its exception, and sets no status.
        "failed": f"CASE WHEN {{exception.type}} IS NOT NULL AND {_FROM_QUARKUS} THEN true END",
        "output": f"said('assistant', CASE WHEN {{gen_ai.completion}} <> '' AND {_FROM_QUARKUS}"
        " THEN {gen_ai.completion} END)",
    },
)

_FROM_LISTENER = "{outcome} IS NOT NULL AND {gen_ai.operation.name} = 'chat'"

OBSERVATION = Dialect(
    "langchain4j",
    None,
    {
        "input_tokens": f"CASE WHEN {{input_tokens}} IS NOT NULL AND {_FROM_LISTENER} THEN {{input_tokens}} END",
        "output_tokens": f"CASE WHEN {{output_tokens}} IS NOT NULL AND {_FROM_LISTENER} THEN {{output_tokens}} END",
        "traces_no_tools": f"nullif({_FROM_LISTENER} AND {{output_tokens}} IS NOT NULL, false)",
        # These are the names of a Java enum.
        "provider": "CASE WHEN {outcome} IS NOT NULL"
        " THEN replace(lower({gen_ai.provider.name}), 'open_ai', 'openai') END",
        "model": "CASE WHEN {outcome} IS NOT NULL AND {gen_ai.response.model} = 'unknown'"
        " THEN {gen_ai.request.model} END",
    },
)

OPENINFERENCE = Dialect(
    "openinference", None, {"wants_tool": "contains({llm.response.finish_reasons}, 'TOOL_EXECUTION')"}
)

DIALECTS = (QUARKUS, OBSERVATION, OPENINFERENCE)
