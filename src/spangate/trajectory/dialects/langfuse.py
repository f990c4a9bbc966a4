"""The Langfuse SDKs: decorators, observations made by hand, the OpenAI wrapper and the LangChain handler.

An observation's input and output are whatever the application passed, so each is tried in several shapes.
"""

from spangate.trajectory.dialects import formats, langchain
from spangate.trajectory.dialects.dialect import Dialect, combined, roles

_TYPE = "lower({langfuse.observation.type})"
_INPUT, _OUTPUT = "{langfuse.observation.input}", "{langfuse.observation.output}"
_TRACE_OUTPUT = "{langfuse.trace.output}"
_USAGE, _COST = "{langfuse.observation.usage_details}", "{langfuse.observation.cost_details}"
_LEVEL, _STATUS = "upper({langfuse.observation.level})", "{langfuse.observation.status_message}"
_METADATA = "langfuse.observation.metadata."
_NODE, _THREAD = f"{{{_METADATA}langgraph_node}}", f"{{{_METADATA}thread_id}}"
# Langfuse takes any observation that names a model for a generation.
_IS_GENERATION = f"coalesce({_TYPE} = 'generation', {{langfuse.observation.model.name}} IS NOT NULL)"
_IS_CALL = f"list_sort(json_keys({_INPUT})) = ['args', 'kwargs']"


def _sum(document: str, keys: str) -> str:
    """The sum of the numbers in a JSON object whose keys match the pattern `keys`."""
    entries = f"""map_entries(from_json({document}, '"MAP(VARCHAR, DOUBLE)"'))"""
    wanted = f"CASE WHEN regexp_full_match(e.key, '{keys}') THEN e.value END"
    return f"list_sum(list_transform({entries}, lambda e: {wanted}))"


_PLAIN_INPUT = "input|(input|prompt)_?[tT]okens|prompt_token_count"
_PLAIN_OUTPUT = "output|(output|completion)_?[tT]okens|candidates_token_count"
_TOTAL = "total|total_?[tT]okens|total_token_count"
# Anthropic counts these apart from the input, even where an application's total leaves them out.
_CACHE = "cache_(read|creation)_input_tokens"


def _tokens(plain: str, details: str) -> str:
    """Langfuse takes details such as `input_cache_read` out of the plain count. Early versions left them in."""
    adds_up = f"{_sum(_USAGE, f'{_PLAIN_INPUT}|{_PLAIN_OUTPUT}')} = {_sum(_USAGE, _TOTAL)}"
    # A count for the priority tier repeats the others.
    repeats = f"coalesce({_sum(_USAGE, f'({details})' + '_priority.*')}, 0)"
    with_details = _sum(_USAGE, f"{plain}|({details})_.+")
    return f"CASE WHEN {adds_up} THEN {_sum(_USAGE, plain)} ELSE {with_details} - {repeats} END"


def _genai(document: str) -> formats.Messages:
    has_parts = f"CASE WHEN json_exists({document}, '$[0].parts[0].type') THEN {document} END"
    return formats.genai(f"CASE WHEN regexp_matches({document}, '^\\s*\\[') THEN {has_parts} END")


def _chat(array: str, default_role: str, then: str | None = None) -> formats.Messages:
    """Chat messages or bare content blocks, with what the LangChain handler adds to them."""
    # The handler lists the offered tools as messages.
    is_message = "json_type(item) = 'OBJECT' AND NOT json_exists(item, '$.content.function')"
    kept = f"list_filter({formats.ITEMS}, lambda item: {is_message})"
    as_chat = """CASE
        WHEN field(item, '$.type') IN ('text', 'tool_use', 'thinking') THEN json_object('content', [item])
        WHEN json_exists(item, '$.additional_kwargs.tool_calls[0]') AND NOT json_exists(item, '$.tool_calls[0]')
            THEN json_merge_patch(item, json_object('tool_calls', json_extract(item, '$.additional_kwargs.tool_calls')))
        ELSE item
    END"""
    reader = f"chat_parts(list_transform({kept}, lambda item: {as_chat}), {default_role})"
    return formats.Messages(array, reader, then)


def _items(array: str) -> formats.Messages:
    """Items of OpenAI's Responses API, where there are any that are no plain messages."""
    is_item = "regexp_matches(type, '^(reasoning|.+_call(_output)?)$')"
    has_items = f"len(list_filter(json_extract_string(given, '$[*].type'), lambda type: {is_item})) > 0"
    return formats.Messages(f"list_filter([{array}], lambda given: {has_items})[1]", "item_parts(valid(messages))")


# The JavaScript handler gives a tool's reply the tool's name as its role, and no id. Replies come in order.
_CALLS = "list_filter(parts, lambda c: c.kind = 'call' AND lower(c.name) = p.role)"
_NTH = "len(list_filter(parts[:i], lambda r: r.role = p.role))"
_WITH_NAMED_RESPONSES = f"""list_transform(parts, lambda p, i: CASE
    WHEN p.role IN ('system', 'user', 'assistant', 'tool') THEN p
    WHEN len({_CALLS}) = 0 THEN p
    ELSE part('response', 'tool', {_CALLS}[{_NTH}].id, {_CALLS}[1].name, p.text)
END)"""

_HISTORY = f"array_in({_INPUT}, ['$.messages', '$.input', '$.contents', '$.kwargs.messages', '$.args[0]'])"
_MAY_HAVE_ITEMS = " OR ".join(f"contains({_INPUT}, '{end}\"')" for end in ("_call", "_call_output", "reasoning"))
_REPLY = f"""CASE WHEN {_OUTPUT} <> '' AND {_IS_GENERATION} THEN CASE
    WHEN list_has_any(json_keys({_OUTPUT}), ['role', 'content', 'tool_calls', 'call_id']) THEN single({_OUTPUT}, ['$'])
    ELSE coalesce(
        array_at({_OUTPUT}, ['$', '$.output']), single({_OUTPUT}, ['$.choices[0]', '$.candidates[0].content'])
    )
END END"""
# Not JSON, and not the stand-in that the SDK writes for an object that it cannot serialize.
_IS_TEXT = "NOT json_valid({0}) AND NOT regexp_matches({0}, '^<[^<>]*>$')"

OBSERVATIONS = Dialect(
    "langfuse",
    "langfuse.observation.type",
    combined(
        langchain.tool_message("langfuse.observation.output"),
        langchain.resume(_INPUT, _THREAD, _NODE),
        {
            "role": (
                # The LangChain handler takes any node with "agent" in its name for an agent.
                f"CASE WHEN {_NODE} = {{span:name}} AND {_TYPE} = 'agent' THEN 'chain' END",
                # An application may call its whole request a generation. Around an agent, that is no call.
                f"CASE WHEN {_TYPE} = 'generation' AND {{langfuse.observation.model.name}} IS NULL"
                " THEN 'has_usage' END",
                roles(_TYPE, model=("generation",), tool=("tool",), agent=("agent",), chain=("embedding",)),
                roles(_TYPE, guardrail=("guardrail", "evaluator"), retrieval=("retriever",)),
                # Its early versions gave tools no type of their own.
                f"CASE WHEN field(tool_message({_OUTPUT}), '$.name') = {{span:name}} THEN 'tool' END",
            ),
            "agent": f"CASE WHEN {_TYPE} = 'agent' THEN {{span:name}} END",
            "tool": "{span:name}",
            "call_id": (f"{{{_METADATA}tool_call_id}}", f"{{{_METADATA}toolCallId}}"),
            "arguments": (
                # A decorator records the Python call. Positional arguments have no names to give.
                f"CASE WHEN {_IS_CALL} THEN coalesce(nullif(field({_INPUT}, '$.args'), '[]'),"
                f" field({_INPUT}, '$.kwargs')) END",
                _INPUT,
            ),
            "result": _OUTPUT,
        },
    ),
    metadata_prefix=_METADATA,
    quotes_text=True,
)

# Langfuse also reads these from spans that another tracer made, which have no observation type.
ATTRIBUTES = Dialect(
    "langfuse",
    None,
    {
        "role": f"CASE WHEN {{langfuse.observation.model.name}} <> '' AND {_TYPE} IS NULL THEN 'model' END",
        "conversation_id": ("{langfuse.session.id}", _THREAD),
        "user_id": "{langfuse.user.id}",
        "failed": f"nullif({_LEVEL} = 'ERROR', false)",
        # The LangChain handler records LangGraph's interrupt as a message, and not as an error.
        "paused": rf"nullif(regexp_matches({_STATUS}, '^[(\[]Interrupt\('), false)",
        "error_message": _STATUS,
        "model": "{langfuse.observation.model.name}",
        "provider": f"{{{_METADATA}ls_provider}}",
        "response_id": f"CASE WHEN json_exists({_OUTPUT}, '$.choices') THEN field({_OUTPUT}, '$.id') END",
        "input_tokens": _tokens(f"{_PLAIN_INPUT}|{_CACHE}", "input|cached_modality"),
        "raw_response": f"CASE WHEN json_valid({_OUTPUT}) THEN {_OUTPUT} END",
        "cached_tokens": (
            f"first_of(json_extract_string({_USAGE},"
            " ['$.prompt_tokens_details.cached_tokens', '$.input_tokens_details.cached_tokens']))",
            _sum(_USAGE, "(input_)?(cache_read|cached)(_input)?(_tokens)?|cached_modality_.+"),
        ),
        "cache_write_tokens": _sum(_USAGE, "(input_)?cache_(creation|write)(_input)?(_tokens)?|input_ephemeral_.+"),
        "output_tokens": _tokens(f"{_PLAIN_OUTPUT}|thoughts_token_count", "output"),
        # The LangChain handler gives a cost of 0 to every span that fails.
        "cost_usd": f"nullif(coalesce({_sum(_COST, 'total')}, {_sum(_COST, '.*')}),"
        f" CASE WHEN NOT {_IS_GENERATION} THEN 0 END)",
        "input": (
            _genai(_INPUT),
            _items(f"CASE WHEN {_MAY_HAVE_ITEMS} THEN {_HISTORY} END"),
            _chat(_HISTORY, "NULL", _WITH_NAMED_RESPONSES),
            f"CASE WHEN {_IS_TEXT.format(_INPUT)} THEN said('user', {_INPUT}) END",
            f"CASE WHEN json_type({_INPUT}, '$.args[0]') = 'VARCHAR' AND NOT {_IS_GENERATION}"
            f" THEN said('user', field({_INPUT}, '$.args[0]')) END",
        ),
        "output": (
            f"CASE WHEN {_IS_TEXT.format(_TRACE_OUTPUT)} AND NOT {_IS_GENERATION}"
            f" THEN said('assistant', {_TRACE_OUTPUT}) END",
            _genai(_OUTPUT),
            _items(_REPLY),
            _chat(_REPLY, "'assistant'"),
            formats.chat(f"single({_OUTPUT}, ['$.messages[#-1]'])"),
            f"CASE WHEN {_IS_TEXT.format(_OUTPUT)} AND ({_IS_GENERATION} OR {_TYPE} IN ('agent', 'chain', 'span'))"
            f" THEN said('assistant', {_OUTPUT}) END",
            # A model's structured answer.
            f"CASE WHEN NOT list_has_any(json_keys({_OUTPUT}), ['role', 'choices', 'output', 'candidates'])"
            f" AND NOT json_exists({_OUTPUT}, '$[0].type') AND {_IS_GENERATION} THEN said('assistant', {_OUTPUT}) END",
        ),
        "tool_definitions": (
            f"first_of(json_extract_string({_INPUT}, ['$.tools', '$.kwargs.tools']))",
            f"nullif(to_json(list_filter(json_extract({_INPUT}, '$[*].content'),"
            " lambda offered: json_exists(offered, '$.function.name')))::VARCHAR, '[]')",
        ),
        **langchain.versions(f"{{{_METADATA}lc_versions}}"),
    },
    metadata_prefix="langfuse.trace.metadata.",
    quotes_text=True,
)

DIALECTS = (OBSERVATIONS, ATTRIBUTES)
