"""Logfire's own instrumentations: of OpenAI Agents, and of the OpenAI, Anthropic and Google clients."""

from spangate.trajectory.dialects.dialect import Dialect, roles

# Any application's span may have a template, so only these exact ones say what a span is.
_TEMPLATE = "{logfire.msg_template}"
_KIND = rf"regexp_extract({_TEMPLATE}, '^(Function|Agent run|Handoff|Guardrail):? .(?:name|from_agent)\b', 1)"
_OF_AGENTS = "{gen_ai.system} = 'openai'"
_EVENTS = "listed({events}, ['$'])"

# `events` lists the request's messages and then the reply's, so the reply is the assistant's messages at its end.
_ASKED = f"list_max(list_transform({_EVENTS}, lambda e, i: CASE WHEN field(e, '$.role') <> 'assistant' THEN i END))"
_AS_ITEM = """coalesce(
    json_extract(e, '$.data'),
    CASE WHEN json_exists(e, '$.tool_calls[0]') THEN json_object(
        'type', 'function_call', 'call_id', field(e, '$.tool_calls[0].id'),
        'name', field(e, '$.tool_calls[0].function.name'), 'arguments', field(e, '$.tool_calls[0].function.arguments')
    ) END,
    json_object('type', 'message', 'role', 'assistant', 'content', field(e, '$.content'))
)"""
_REPLY = f"json_object('output', list_transform({_EVENTS}[{_ASKED} + 1:], lambda e: {_AS_ITEM}))"


def _of(kind: str, value: str) -> str:
    return f"CASE WHEN {_KIND} = '{kind}' THEN {value} END"


def _of_chat_completion(value: str) -> str:
    return f"CASE WHEN starts_with({_TEMPLATE}, 'Chat completion with ') THEN {value} END"


_ROLE = roles(_KIND, tool=("Function",), agent=("Agent run",), handoff=("Handoff",), guardrail=("Guardrail",))

OPENAI_AGENTS = Dialect(
    "logfire",
    None,
    {
        "role": f"CASE WHEN {_TEMPLATE} IS NOT NULL AND {_OF_AGENTS} THEN {_ROLE} END",
        "agent": _of("Agent run", "{name}"),
        "tool": (_of("Function", "{name}"), _of("Handoff", "{to_agent}")),
        "arguments": _of("Function", "{input}"),
        "result": _of("Function", "{output}"),
        "raw_request": (
            f"CASE WHEN json_valid({{raw_input}}) AND {_OF_AGENTS} THEN json_object('input', {{raw_input}}::JSON) END",
            _of_chat_completion("{input}"),
        ),
        "raw_response": (
            f"CASE WHEN {{raw_input}} IS NOT NULL AND {_OF_AGENTS} THEN {_REPLY} END",
            _of_chat_completion("{output}"),
        ),
    },
)

_PIECES = "$[#-1].message.content"

CLIENTS = Dialect(
    "logfire",
    None,
    {
        # The span of a streamed call ends when the stream opens. A log gives the reply when it closes.
        "event": (
            f"CASE WHEN field({{request_data}}, '$.stream') = 'true' AND {_TEMPLATE} IS NOT NULL"
            f" THEN if(starts_with({_TEMPLATE}, 'streaming response from '), 'end', 'start') END"
        ),
        "event_of": "md5({request_data})",
        # Google's reply is a list of texts.
        "output": (
            f"CASE WHEN json_type({{events}}, '{_PIECES}[0]') = 'VARCHAR'"
            f" THEN said('assistant', array_to_string(json_extract_string({{events}}, '{_PIECES}[*]'), '')) END"
        ),
    },
)

DIALECTS = (OPENAI_AGENTS, CLIENTS)
