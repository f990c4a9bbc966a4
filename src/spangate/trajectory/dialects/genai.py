"""The OpenTelemetry GenAI conventions. Most other dialects borrow some of these names."""

from spangate.trajectory.dialects.dialect import Dialect, roles

_UNNAMED = "{gen_ai.operation.name} IS NULL"


def _usage(*names: str) -> tuple[str, ...]:
    return tuple(f"{{gen_ai.usage.{name}}}" for name in names)


OPERATIONS = Dialect(
    "otel-genai",
    "gen_ai.operation.name",
    {
        "role": roles(
            "{gen_ai.operation.name}",
            model=("chat", "generate_content", "text_completion"),
            tool=("execute_tool",),
            agent=("invoke_agent", "invoke_workflow"),
            handoff=("agent_handoff", "handoff"),
            chain=("embeddings", "create_agent"),
        )
    },
)

ATTRIBUTES = Dialect(
    "otel-genai",
    None,
    {
        "role": (
            f"CASE WHEN {{gen_ai.tool.name}} IS NOT NULL AND {_UNNAMED} THEN 'tool' END",
            f"CASE WHEN {{gen_ai.request.model}} IS NOT NULL AND {_UNNAMED} THEN 'model' END",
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
            "reasoning.output_tokens", "reasoning_tokens", "output_tokens.reasoning", "experimental.reasoning_tokens"
        ),
        "total_tokens": (*_usage("total_tokens"), "{llm.usage.total_tokens}"),
        "output_tokens": _usage("output_tokens", "completion_tokens"),
        "cost_usd": "{gen_ai.usage.cost}",
        "input": ("genai_parts({gen_ai.input.messages})", "event_parts({events:gen_ai.}, '%.message')"),
        "output": ("genai_parts({gen_ai.output.messages})", "event_parts({events:gen_ai.}, '%.choice')"),
        "wants_tool": "regexp_matches({gen_ai.response.finish_reasons}, '(?i)tool|function_call')",
        "garbled": "NOT json_valid({gen_ai.output.messages})",
        "tool_definitions": "{gen_ai.tool.definitions}",
        "tool": (
            "{gen_ai.tool.name}",
            "{gen_ai.handoff.to_agent}",
            "regexp_extract({span:name}, '^execute_tool (.+)', 1)",
        ),
        "over_mcp": "{mcp.method.name} = 'tools/call'",
        "call_id": "{gen_ai.tool.call.id}",
        "arguments": "{gen_ai.tool.call.arguments}",
        "result": "{gen_ai.tool.call.result}",
        "idempotency_key": "{gen_ai.tool.call.idempotency_key}",
    },
)
