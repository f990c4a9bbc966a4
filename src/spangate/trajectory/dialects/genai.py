"""The OpenTelemetry GenAI conventions. Most other dialects borrow some of these names."""

from spangate.trajectory.dialects import formats
from spangate.trajectory.dialects.dialect import Dialect, roles

NO_CHAT_MODEL = "(?i)embed|rerank"

_OPERATION = "{gen_ai.operation.name}"
_UNNAMED = f"{_OPERATION} IS NULL"
# What makes a span that names a model a call of it. An input count does not, since an embedding has one.
_REPLIED = (
    "coalesce({gen_ai.usage.output_tokens}, {gen_ai.usage.completion_tokens}, {gen_ai.response.finish_reasons},"
    " {gen_ai.output.messages}, {gen_ai.completion.0.role}, {gen_ai.completion.0.content}) IS NOT NULL"
)
_CALLS_MODEL = (
    "^(a?(text_)?completions?|chat[._ ]?completions?|a?responses|call_llm|llm(_call)?|converse(_stream)?"
    "|anthropic_messages|(generate|stream)_?(text|object)|a?generate_content(_stream)?)$"
)
_WRAPS_CALLS = "agent|workflow|chain|tool"


def _operation(pattern: str) -> str:
    return f"regexp_matches({_OPERATION}, '(?i){pattern}')"


def _with_model(model: str) -> str:
    """The role of a span that names a model, under an operation name that is not standard, or under none."""
    is_request = (
        "coalesce({gen_ai.provider.name}, {gen_ai.system}) IS NOT NULL"
        " AND ({span:kind} = 'client' OR {gen_ai.usage.input_tokens} IS NOT NULL OR {span:status} = 'error')"
    )
    return (
        f"CASE WHEN regexp_matches({model}, '{NO_CHAT_MODEL}') THEN 'chain' WHEN {_operation(_WRAPS_CALLS)} THEN NULL"
        f" WHEN {_operation(_CALLS_MODEL)} OR ({_UNNAMED} AND {_REPLIED}) THEN 'model'"
        f" WHEN {_REPLIED} THEN 'has_usage' WHEN NOT {_UNNAMED} THEN NULL"
        " WHEN coalesce({db.system.name}, {db.system}) IS NOT NULL THEN 'chain'"
        f" WHEN {is_request} THEN 'calls_provider' ELSE 'names_model' END"
    )


def _usage(*names: str) -> tuple[str, ...]:
    return tuple(f"{{gen_ai.usage.{name}}}" for name in names)


OPERATIONS = Dialect(
    "otel-genai",
    "gen_ai.operation.name",
    {
        "role": (
            roles(
                f"lower({_OPERATION})",
                model=("chat", "generate_content", "text_completion"),
                tool=("execute_tool", "call_tool", "tool_call", "invoke_tool"),
                agent=("invoke_agent", "invoke_workflow"),
                handoff=("agent_handoff", "handoff"),
                chain=("create_agent", "fetch_response"),
            ),
            f"CASE WHEN {_operation('embed|rerank')} THEN 'chain'"
            f" WHEN {_operation('guardrail|moderation')} THEN 'guardrail'"
            f" WHEN {_operation('^retriev')} THEN 'retrieval' WHEN {_operation('memory')} THEN 'memory' END",
        )
    },
)

ATTRIBUTES = Dialect(
    "otel-genai",
    None,
    {
        "role": (
            f"CASE WHEN {{gen_ai.tool.name}} IS NOT NULL AND {_UNNAMED} THEN 'tool' END",
            # Alibaba's and Future AGI's tracers give OpenInference's kinds under this name.
            roles(
                "upper({gen_ai.span.kind})",
                model=("LLM",),
                tool=("TOOL",),
                agent=("AGENT",),
                chain=("CHAIN", "EMBEDDING", "RERANKER"),
                retrieval=("RETRIEVER",),
                guardrail=("GUARDRAIL",),
            ),
            # FastMCP gives a request for the list of tools the type "tool", though it calls none.
            roles("{mcp.method.name}", tool=("tools/call",), chain=("tools/list",)),
            _with_model("{gen_ai.request.model}"),
            f"CASE WHEN {{gen_ai.response.model}} IS NOT NULL AND {_REPLIED}"
            f" AND {_operation(_WRAPS_CALLS)} IS NOT true THEN 'has_usage' END",
        ),
        "agent": "{gen_ai.agent.name}",
        "model": ("{gen_ai.response.model}", "{gen_ai.request.model}"),
        "provider": ("{gen_ai.provider.name}", "{gen_ai.system}"),
        "response_id": "{gen_ai.response.id}",
        "input_tokens": _usage("input_tokens", "prompt_tokens"),
        "cached_tokens": _usage(
            "cache_read.input_tokens",
            "cache_read_input_tokens",
            "cache_read_tokens",
            "cached_tokens",
            "input_tokens.cached",
            "details.cache_read_tokens",
            "details.cache_read_input_tokens",
        ),
        "cache_write_tokens": _usage(
            "cache_creation.input_tokens",
            "cache_creation_input_tokens",
            "cache_write.input_tokens",
            "cache_write_input_tokens",
            "cache_write_tokens",
            "input_tokens.cache_write",
            "details.cache_write_tokens",
            "details.cache_creation_input_tokens",
        ),
        "reasoning_tokens": _usage(
            "reasoning.output_tokens",
            "reasoning_tokens",
            "details.reasoning_tokens",
            "details.thoughts_tokens",
            "output_tokens.reasoning",
            "experimental.reasoning_tokens",
        ),
        "total_tokens": (*_usage("total_tokens"), "{llm.usage.total_tokens}"),
        "output_tokens": _usage("output_tokens", "completion_tokens"),
        "cost_usd": "{gen_ai.usage.cost}",
        "input": (formats.genai("{gen_ai.input.messages}"), formats.events("{events:gen_ai.}", "%.message")),
        "output": (formats.genai("{gen_ai.output.messages}"), formats.events("{events:gen_ai.}", "%.choice")),
        "wants_tool": "regexp_matches({gen_ai.response.finish_reasons}, '(?i)tool|function_call')",
        "garbled": "NOT json_valid({gen_ai.output.messages})",
        "tool_definitions": "{gen_ai.tool.definitions}",
        "tool": (
            "{gen_ai.tool.name}",
            "{gen_ai.handoff.to_agent}",
            "{mcp.tool.name}",
            "{tool.name}",
            "regexp_extract({span:name}, '^(?:execute_tool|tools/call) (.+)', 1)",
        ),
        "over_mcp": "{mcp.method.name} = 'tools/call'",
        "call_id": "{gen_ai.tool.call.id}",
        "arguments": "{gen_ai.tool.call.arguments}",
        "result": "{gen_ai.tool.call.result}",
        "idempotency_key": "{gen_ai.tool.call.idempotency_key}",
    },
)
