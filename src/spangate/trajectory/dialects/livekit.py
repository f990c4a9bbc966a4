"""LiveKit Agents. Newer versions put content under `lk.pii.`."""

from spangate.trajectory.dialects import formats
from spangate.trajectory.dialects.dialect import Dialect

TOOLS = Dialect(
    "livekit",
    "lk.function_tool.name",
    {
        "role": "'tool'",
        "tool": "{lk.function_tool.name}",
        "call_id": "{lk.function_tool.id}",
        "arguments": ("{lk.pii.function_tool.arguments}", "{lk.function_tool.arguments}"),
        "result": ("{lk.pii.function_tool.output}", "{lk.function_tool.output}"),
        "failed": "nullif({lk.function_tool.is_error} = 'true', false)",
    },
)

# The events are the standard ones, except that each of a message's tool calls is JSON inside a string.
_CALLS = """from_json(e.attributes['tool_calls'], '["VARCHAR"]')::JSON[]"""
_BODY = f"json_merge_patch(to_json(e.attributes), json_object('tool_calls', {_CALLS}))::VARCHAR"
_EVENTS = f"list_transform({{events:gen_ai.}}, lambda e: struct_update(e, body := {_BODY}))"

MODEL_CALLS = Dialect(
    "livekit",
    "lk.llm_metrics",
    {"input": formats.events(_EVENTS, "%.message"), "output": formats.events(_EVENTS, "%.choice")},
)

DIALECTS = (TOOLS, MODEL_CALLS)
