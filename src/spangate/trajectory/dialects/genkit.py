"""Genkit. The `generate` span around a tool loop repeats its last reply, so only the actions inside it count."""

from spangate.trajectory.dialects import formats
from spangate.trajectory.dialects.dialect import Dialect, roles

_SUBTYPE, _INPUT, _OUTPUT = "{genkit:metadata:subtype}", "{genkit:input}", "{genkit:output}"

_PART = """CASE
    WHEN json_exists(p, '$.toolRequest') THEN part('call', 'assistant', field(p, '$.toolRequest.ref'),
        field(p, '$.toolRequest.name'), field(p, '$.toolRequest.input'))
    WHEN json_exists(p, '$.toolResponse') THEN part('response', 'tool', field(p, '$.toolResponse.ref'),
        field(p, '$.toolResponse.name'), field(p, '$.toolResponse.output'))
    WHEN json_exists(p, '$.text') THEN
        part('text', replace(field(m, '$.role'), 'model', 'assistant'), NULL, NULL, field(p, '$.text'))
END"""


def _of_model(value: str) -> str:
    return f"CASE WHEN {_SUBTYPE} = 'model' THEN {value} END"


def _usage(name: str) -> str:
    return _of_model(f"field({_OUTPUT}, '$.usage.{name}')")


DIALECT = Dialect(
    "genkit",
    "genkit:type",
    {
        "role": roles(
            _SUBTYPE,
            model=("model",),
            tool=("tool", "tool.v2"),
            agent=("flow",),
            retrieval=("retriever",),
            chain=("embedder", "reranker"),
        ),
        "agent": f"CASE WHEN {_SUBTYPE} = 'flow' THEN {{genkit:name}} END",
        "conversation_id": "{genkit:sessionId}",
        # A model's name is plugin/model.
        "model": _of_model("regexp_replace({genkit:name}, '^[^/]*/', '')"),
        "provider": _of_model("regexp_extract({genkit:name}, '^([^/]*)/', 1)"),
        "input_tokens": _usage("inputTokens"),
        "cached_tokens": _usage("cachedContentTokens"),
        "output_tokens": _usage("outputTokens"),
        "reasoning_tokens": _usage("thoughtsTokens"),
        "total_tokens": _usage("totalTokens"),
        "input": formats.contents(_of_model(f"array_at({_INPUT}, ['$.messages'])"), _PART),
        "output": formats.contents(_of_model(f"single({_OUTPUT}, ['$.message', '$.candidates[0].message'])"), _PART),
        "tool": "{genkit:name}",
        "arguments": _INPUT,
        "result": (f"field({_OUTPUT}, '$')", _OUTPUT),
        "failed": "nullif({genkit:state} = 'error', false)",
    },
)
