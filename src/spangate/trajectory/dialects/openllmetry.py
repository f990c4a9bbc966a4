"""OpenLLMetry (Traceloop). Newer versions use the standard names, but keep their envelopes inside them."""

from spangate.trajectory.dialects import formats, langchain
from spangate.trajectory.dialects.dialect import Dialect, combined, roles

_PROPERTY = "traceloop.association.properties."
_INPUT, _OUTPUT = "{traceloop.entity.input}", "{traceloop.entity.output}"


def python_arguments(call: str) -> str:
    """The arguments in {"args": [...], "kwargs": {...}}, or NULL. Positional ones have no names to give."""
    return (
        f"CASE WHEN json_exists({call}, '$.args') AND json_exists({call}, '$.kwargs')"
        f" THEN coalesce(nullif(field({call}, '$.args'), '[]'), field({call}, '$.kwargs')) END"
    )


def _of_agno(name: str, following: str) -> str:
    """A field of Agno's outcome, which is recorded as status='failure' result=None error='locked' and so on."""
    literal = rf"nullif(regexp_extract({_OUTPUT}, '(?s)^status=.*? {name}=(.*) {following}=', 1), '')"
    return f"CASE WHEN {_IS_AGNO} THEN coalesce(field(from_python({literal}), '$'), nullif({literal}, 'None')) END"


_IS_AGNO = "{gen_ai.system} = 'agno'"

AGNO_TOOLS = Dialect(
    "openllmetry",
    "traceloop.span.kind",
    {
        "failed": f"CASE WHEN {_IS_AGNO} AND starts_with({_OUTPUT}, 'status=''failure') THEN true END",
        "result": _of_agno("result", "error"),
        "error_message": _of_agno("error", "updated_session_state"),
    },
)

ENTITIES = Dialect(
    "openllmetry",
    "traceloop.span.kind",
    combined(
        langchain.tool_message("traceloop.entity.output"),
        langchain.resume(
            f"field({_INPUT}, '$.inputs')", f"{{{_PROPERTY}thread_id}}", f"{{{_PROPERTY}langgraph_node}}", _INPUT
        ),
        {
            "role": roles("{traceloop.span.kind}", tool=("tool",), agent=("agent",), handoff=("handoff",)),
            "output": formats.chat(f"single({_OUTPUT}, ['$.outputs.messages[#-1]'])"),
            "tool": ("{gen_ai.tool.name}", "{traceloop.entity.name}"),
            "call_id": (f"{{{_PROPERTY}lc_tool_call_id}}", f"field({_INPUT}, '$.kwargs.tool_call_id')"),
            "arguments": (
                f"CASE WHEN json_exists({_INPUT}, '$.input_str')"
                f" THEN coalesce(field({_INPUT}, '$.inputs'), field({_INPUT}, '$.input_str')) END",
                python_arguments(_INPUT),
                "{gen_ai.tool.call.arguments}",
                _INPUT,
            ),
            "result": (
                f"CASE WHEN json_exists({_OUTPUT}, '$.kwargs') THEN field({_OUTPUT}, '$.output') END",
                "{gen_ai.tool.call.result}",
                _OUTPUT,
            ),
        },
    ),
    metadata_prefix=_PROPERTY,
)

MODEL_CALLS = Dialect(
    "openllmetry",
    "llm.request.type",
    {
        "role": roles("{llm.request.type}", model=("chat", "completion"), chain=("embedding", "rerank")),
        "tool_definitions": "{under:llm.request.functions.}",
        "wants_tool": "regexp_matches({gen_ai.completion.0.finish_reason}, 'tool|function_call')",
    },
)

ANY_SPAN = Dialect(
    "openllmetry",
    None,
    {
        "conversation_id": (f"{{{_PROPERTY}thread_id}}", f"{{{_PROPERTY}session_id}}"),
        "user_id": f"{{{_PROPERTY}user_id}}",
        "input": "{messages:gen_ai.prompt.}",
        "output": "{messages:gen_ai.completion.}",
        **langchain.versions(f"{{{_PROPERTY}lc_versions}}"),
    },
)
