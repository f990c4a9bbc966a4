"""The OpenTelemetry GenAI conventions. Most other dialects borrow some of these names."""

from spangate.trajectory.dialects.dialect import Dialect, roles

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
            otherwise="chain",
        )
    },
)

ATTRIBUTES = Dialect(
    "otel-genai",
    None,
    {
        "role": "CASE WHEN {gen_ai.tool.name} IS NOT NULL THEN 'tool' END",
        "agent": "{gen_ai.agent.name}",
        "model": ("{gen_ai.response.model}", "{gen_ai.request.model}"),
        "provider": ("{gen_ai.provider.name}", "{gen_ai.system}"),
        "response_id": "{gen_ai.response.id}",
        "input_tokens": ("{gen_ai.usage.input_tokens}", "{gen_ai.usage.prompt_tokens}"),
        "cached_tokens": ("{gen_ai.usage.cache_read.input_tokens}", "{gen_ai.usage.cache_read_input_tokens}"),
        "output_tokens": ("{gen_ai.usage.output_tokens}", "{gen_ai.usage.completion_tokens}"),
        "cost_usd": "{gen_ai.usage.cost}",
        "input": "genai_parts({gen_ai.input.messages})",
        "output": "genai_parts({gen_ai.output.messages})",
        "wants_tool": "contains({gen_ai.response.finish_reasons}, 'tool')",
        "tool_definitions": "{gen_ai.tool.definitions}",
        "tool": ("{gen_ai.tool.name}", "regexp_extract({span:name}, '^execute_tool (.+)', 1)"),
        "call_id": "{gen_ai.tool.call.id}",
        "arguments": "{gen_ai.tool.call.arguments}",
        "result": "{gen_ai.tool.call.result}",
        "idempotency_key": "{gen_ai.tool.call.idempotency_key}",
    },
)
