"""Haystack's own tracer: the steps of an Agent, and the chat generators of a pipeline."""

from spangate.trajectory.dialects import formats
from spangate.trajectory.dialects.dialect import Dialect, Facts

_PART = """CASE
    WHEN json_exists(p, '$.tool_call') THEN part('call', 'assistant', field(p, '$.tool_call.id'),
        field(p, '$.tool_call.tool_name'), field(p, '$.tool_call.arguments'))
    WHEN json_exists(p, '$.tool_call_result') THEN part('response', 'tool', field(p, '$.tool_call_result.origin.id'),
        field(p, '$.tool_call_result.origin.tool_name'), field(p, '$.tool_call_result.result'),
        failed := nullif(field(p, '$.tool_call_result.error') = 'true', false))
    WHEN json_exists(p, '$.text') THEN part('text', field(m, '$.role'), NULL, NULL, field(p, '$.text'))
END"""


def _model_call(request: str, response: str) -> Facts:
    def meta(*paths: str) -> tuple[str, ...]:
        return tuple(f"field({response}, '$.replies[0].meta.{path}')" for path in paths)

    return {
        "role": f"CASE WHEN json_exists({response}, '$.replies[0].meta.model') THEN 'model' END",
        "model": meta("model"),
        "input_tokens": meta("usage.prompt_tokens", "usage.input_tokens"),
        "cached_tokens": meta("usage.prompt_tokens_details.cached_tokens", "usage.cache_read_input_tokens"),
        "cache_write_tokens": meta("usage.cache_creation_input_tokens"),
        "output_tokens": meta("usage.completion_tokens", "usage.output_tokens"),
        "total_tokens": meta("usage.total_tokens"),
        "input": formats.contents(f"array_at({request}, ['$.messages'])", _PART),
        "output": formats.contents(f"single({response}, ['$.replies[0]'])", _PART),
    }


AGENTS = Dialect("haystack", "haystack.agent.max_steps", {"role": "'agent'"})

TOOLS = Dialect(
    "haystack",
    "haystack.tool.name",
    {
        "role": "'tool'",
        "tool": "{haystack.tool.name}",
        "arguments": "{haystack.agent.step.tool.input}",
        "result": "{haystack.agent.step.tool.output}",
        "failed": "nullif(lower({haystack.tool.error}) = 'true', false)",
    },
)

# These have no marker, so that a call whose content is off stays unread, and makes its run partial.
MODEL_CALLS = tuple(
    Dialect("haystack", None, _model_call(f"{{haystack.{span}.input}}", f"{{haystack.{span}.output}}"))
    for span in ("agent.step.llm", "component")
)

DIALECTS = (AGENTS, TOOLS, *MODEL_CALLS)
