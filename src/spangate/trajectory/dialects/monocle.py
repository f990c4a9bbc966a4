"""Monocle, which puts content and tokens in events named data.input, data.output and metadata."""

from spangate.trajectory.dialects.dialect import Dialect, roles

_TYPE, _NAME = "{span.type}", "{entity.1.name}"


def _event(name: str, *keys: str) -> str:
    # Each of these events occurs once on a span.
    return "coalesce(" + ", ".join(f"{{events:{name}}}[1].attributes['{key}']" for key in keys) + ")"


_INPUT = _event("data.input", "input", "Inputs", "query")
_OUTPUT = _event("data.output", "response", "output")
_IS_MODEL = f"starts_with({_TYPE}, 'inference')"

# A model's message is {role: content}. The content of a request for tools is a call or a list of them.
_MESSAGE = """list_transform(
    [json_extract(m, '$.*')[1]],
    lambda content: CASE
        WHEN json_exists(content, '$[0].tool_name') THEN list_transform(content::JSON[], lambda c: part(
            'call', 'assistant', field(c, '$.tool_id'), field(c, '$.tool_name'),
            nullif(field(c, '$.tool_arguments'), '')
        ))
        WHEN field(content, '$.type') = 'tool_call' THEN
            [part('call', 'assistant', field(content, '$.id'), field(content, '$.name'), field(content, '$.args'))]
        ELSE chat_parts([json_object('role', json_keys(m)[1], 'content', content)], NULL)
    END
)[1]"""
_ASKED = f"CASE WHEN json_valid({_INPUT}) THEN {_INPUT} ELSE from_python({_INPUT}) END"
_TEXTS = f"from_json({_ASKED}, '[\"VARCHAR\"]')"
# A request's results have no ids. They are kept, so that one for a call that has no span makes the run partial.
_HEARD = """CASE WHEN json_exists(m, '$.tool') THEN [part('response', 'tool', NULL, NULL, field(m, '$.tool'))]
    ELSE said('user', unblocked(first_of(json_extract_string(m, ['$.user', '$.human'])))) END"""
# CrewAI's tools get ["input: {...}", "config: ..."], and an MCP request a list that holds the arguments.
_FIRST = f"regexp_replace({_TEXTS}[1], '^input: ', '')"

DIALECT = Dialect(
    "monocle",
    "monocle_apptrace.version",
    {
        "role": (
            # The client's span inside a framework's, which has the content.
            f"CASE WHEN {_TYPE} = 'inference.modelapi' THEN 'chain' END",
            roles(
                _TYPE,
                model=("inference", "inference.framework"),
                tool=("agentic.tool.invocation", "agentic.mcp.invocation"),
                agent=("agentic.invocation",),
                handoff=("agentic.delegation",),
                retrieval=("retrieval",),
                chain=("embedding", "embedding.modelapi"),
            ),
        ),
        "agent": f"CASE WHEN {_TYPE} = 'agentic.invocation' THEN {_NAME} END",
        "conversation_id": "{scope.agentic.session}",
        "model": f"CASE WHEN {_IS_MODEL} THEN coalesce({{entity.2.name}}, {_NAME}) END",
        "provider": r"regexp_extract({entity.1.type}, '^inference\.(.+)', 1)",
        "input_tokens": _event("metadata", "prompt_tokens", "input_tokens"),
        "output_tokens": _event("metadata", "completion_tokens", "output_tokens"),
        "total_tokens": _event("metadata", "total_tokens"),
        "wants_tool": f"{_event('metadata', 'finish_type')} = 'tool_call'",
        "input": (f"CASE WHEN {_IS_MODEL} THEN nullif(flatten(list_transform({_TEXTS}, lambda m: {_HEARD})), []) END"),
        "output": (
            f"CASE WHEN {_IS_MODEL} AND starts_with({_OUTPUT}, '{{') AND json_valid({_OUTPUT})"
            f" THEN list_transform([{_OUTPUT}], lambda m: {_MESSAGE})[1]"
            f" WHEN {_IS_MODEL} THEN said('assistant', nullif({_OUTPUT}, '')) END"
        ),
        "tool": ("{entity.1.to_agent}", _NAME),
        "over_mcp": f"{_TYPE} = 'agentic.mcp.invocation'",
        "arguments": (
            f"CASE WHEN starts_with({_INPUT}, '[') AND starts_with({_FIRST}, '{{')"
            f" THEN coalesce(from_python({_FIRST}), {_FIRST}) END",
            f"coalesce({_ASKED}, {_INPUT})",
        ),
        "result": f"CASE WHEN NOT starts_with({_OUTPUT}, '<coroutine object ') THEN {_OUTPUT} END",
    },
)
