"""LiteLLM's `otel` callback, in a program or in its proxy, and the callback's second version (`LITELLM_OTEL_V2`)."""

from spangate.trajectory.dialects import formats
from spangate.trajectory.dialects.dialect import Dialect

_CALL_TYPE = "{llm.request.type}"
_MODEL_CALLS = "a?(text_)?completion|a?responses|anthropic_messages|a?generate_content(_stream)?"
_OTHER_CALLS = ".*(embedding|rerank|moderation|image|speech|transcription|ocr|search|file|batch|list_mcp).*"
_MCP_CALL = "from_python({metadata.mcp_tool_call_metadata})"
_INPUT, _OUTPUT = "{gen_ai.input.messages}", "{gen_ai.output.messages}"
_REQUESTS = "list_filter({messages:gen_ai.completion.}, lambda p: p.kind = 'call')"
_ASKS = "regexp_matches({gen_ai.response.finish_reasons}, 'tool|function_call|completed')"

# The history is OpenAI's messages with `parts` for content. Requests are recorded without ids, so replies go by name.
_HISTORY = f"""list_transform([from_json({_INPUT}, '[{{"role": "VARCHAR", "tool_call_id": "VARCHAR",
    "parts": [{{"content": "VARCHAR"}}], "tool_calls": [{{"id": "VARCHAR", "function": {{"name": "VARCHAR"}}}}]}}]')],
    lambda history: flatten(list_transform(history, lambda m, i: list_transform(m.parts, lambda p: CASE
        WHEN m.role = 'tool' THEN part('response', 'tool', NULL, list_filter(
            flatten(list_transform(history[:i], lambda earlier: earlier.tool_calls)), lambda c: c.id = m.tool_call_id
        )[-1].function.name, p.content)
        ELSE part('text', m.role, NULL, NULL, p.content)
    END)))
)[1]"""

# Inside a span of the application, the callback writes on that span by default, and each call overwrites the last.
_OVERWRITTEN = f"{{span:scope_name}} <> 'litellm' AND field({_INPUT}, '$[#-1].role') = 'tool'"


def _count(usage: str, name: str) -> str:
    """A number in the repr of a usage object, whose details may be objects of LiteLLM's own."""
    return rf"regexp_extract({usage}, '\b{name}(?:'': |=)(\d+)', 1)"


REQUESTS = Dialect(
    "litellm",
    "hidden_params",
    {
        "role": f"""CASE
            WHEN regexp_full_match({_CALL_TYPE}, '{_MODEL_CALLS}') THEN 'model'
            WHEN {_CALL_TYPE} = 'call_mcp_tool' THEN 'tool'
            WHEN regexp_full_match({_CALL_TYPE}, '{_OTHER_CALLS}') THEN 'chain'
        END""",
        "user_id": ("{llm.user}", "{metadata.user_api_key_end_user_id}"),
        "cost_usd": ("{gen_ai.cost.total_cost}", "nullif(field({hidden_params}, '$.response_cost')::DOUBLE, 0)"),
        "cached_tokens": _count("{metadata.usage_object}", "cached_tokens"),
        "cache_write_tokens": _count("{metadata.usage_object}", "cache_creation_input_tokens"),
        "input": f"CASE WHEN json_exists({_INPUT}, '$[0].parts') AND contains({_INPUT}, '\"tool_call_id\"')"
        f" THEN {_HISTORY} END",
        # Where the output messages leave out the requests, the numbered attributes have them.
        "output": f"""CASE WHEN len({_REQUESTS}) > 0 AND NOT contains({_OUTPUT}, '"tool_call"') AND {_ASKS}
            THEN list_concat(genai_parts({_OUTPUT}), {_REQUESTS}) END""",
        "wants_tool": f"CASE WHEN {_OVERWRITTEN} THEN true END",
        "traces_no_tools": "true",
        "overwritten": "{span:scope_name} <> 'litellm'",
        "tool": f"field({_MCP_CALL}, '$.name')",
        "arguments": f"field({_MCP_CALL}, '$.arguments')",
        "result": f"field({_MCP_CALL}, '$.result')",
        "over_mcp": f"nullif({_CALL_TYPE} = 'call_mcp_tool', false)",
    },
)


def _raw_request(provider: str) -> Dialect:
    """The child span `raw_gen_ai_request`. It is the only record of a call whose attributes were overwritten."""
    usage, choices = f"{{llm.{provider}.usage}}", f"{{llm.{provider}.choices}}"
    return Dialect(
        "litellm",
        f"llm.{provider}.choices",
        {
            "role": "'model'",
            "model": f"{{llm.{provider}.model}}",
            "provider": f"'{provider}'",
            "response_id": f"{{llm.{provider}.id}}",
            "input_tokens": _count(usage, "prompt_tokens"),
            "cached_tokens": _count(usage, "cached_tokens"),
            "output_tokens": _count(usage, "completion_tokens"),
            "input": formats.Messages(f"{{llm.{provider}.messages}}", "chat_parts(items(from_python(messages)), NULL)"),
            "output": formats.chat(f"single(from_python({choices}), ['$[0]'])", "'assistant'"),
            "wants_tool": f"regexp_matches({choices}, '''finish_reason'': ''(tool|function)_call')",
        },
    )


# It puts OpenAI's messages, unchanged, in the standard attributes.
SECOND_VERSION = Dialect(
    "litellm",
    "litellm.call_type",
    {
        "cost_usd": "{litellm.cost.total}",
        "input": formats.chat(f"CASE WHEN NOT json_exists({_INPUT}, '$[0].parts') THEN {_INPUT} END"),
        "output": formats.chat(f"CASE WHEN NOT json_exists({_OUTPUT}, '$[0].parts') THEN {_OUTPUT} END", "'assistant'"),
    },
)

DIALECTS = (REQUESTS, *map(_raw_request, ("openai", "azure")), SECOND_VERSION)
