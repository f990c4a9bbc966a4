"""Writing spans in OpenTelemetry's GenAI conventions. `instrument` uses this, so it needs no library."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

Json = dict[str, Any]
TOOL_RESULT = "gen_ai.tool.call.result"


def text(content: str | None) -> list[Json]:
    """The parts of a message that holds only text."""
    return [] if content is None else [{"type": "text", "content": content}]


def requested_call(call_id: str, name: str | None, arguments: Any) -> Json:
    """The part of a model's message that asks for a tool."""
    return {"type": "tool_call", "id": call_id, "name": name, "arguments": arguments}


def messages(role: str, parts: list[Json]) -> list[Json]:
    """A list of one message, or of none if it has no parts."""
    return [{"role": role, "parts": parts}] if parts else []


def agent_call(name: str | None = None, request: str | None = None, answer: str | None = None) -> Json:
    return {
        "gen_ai.operation.name": "invoke_agent",
        **({"gen_ai.agent.name": name} if name else {}),
        "gen_ai.input.messages": messages("user", text(request)) or None,
        "gen_ai.output.messages": messages("assistant", text(answer)) or None,
    }


def model_call(model: str | None, heard: list[Json], said: list[Json], tokens: Sequence[int] = ()) -> Json:
    """`tokens` are the input's and then the output's."""
    return {
        **dict(zip(("gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens"), tokens, strict=False)),
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": model,
        "gen_ai.input.messages": heard or None,
        "gen_ai.output.messages": said or None,
    }


def tool_call(name: str | None, arguments: Any, call_id: str | None = None, operation: str = "execute_tool") -> Json:
    return {
        "gen_ai.operation.name": operation,
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.id": call_id,
        "gen_ai.tool.call.arguments": arguments,
    }


def for_sdk(attributes: Mapping[str, Any]) -> Json:
    """The SDK takes neither nulls nor objects, so nulls are left out and lists and objects become JSON."""
    return {
        key: json.dumps(value, default=str) if isinstance(value, dict | list) else value
        for key, value in attributes.items()
        if value is not None
    }


def otlp_span(span_id: str, name: str, start_ns: int, end_ns: int, attributes: Mapping[str, Any]) -> Json:
    """A span in OTLP/JSON, with every attribute as text. The caller adds the trace's id."""
    return {
        "spanId": span_id,
        "name": name,
        "startTimeUnixNano": str(start_ns),
        "endTimeUnixNano": str(end_ns),
        "attributes": [
            {"key": key, "value": {"stringValue": _text_of(value)}}
            for key, value in attributes.items()
            if value is not None
        ],
    }


def _text_of(value: Any) -> str:
    written = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    # JSON pasted into YAML spells an emoji as two surrogates. This joins them, and replaces one that stands alone.
    return written.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
