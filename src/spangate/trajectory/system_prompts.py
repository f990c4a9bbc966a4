"""The system prompt that a span records. Steps do not hold it, since every model call repeats it."""

import json
from typing import Any

import numpy as np
import pyarrow as pa

from spangate.trajectory import facts
from spangate.trajectory.columns import Columns

_ATTRIBUTES = ("gen_ai.system_instructions", "system_prompt")
_ROLES = ("system", "developer")
# Where the raw requests to Anthropic, OpenAI and Gemini have it, apart from their messages.
_FIELDS = ("system", "instructions", "system_instruction", "systemInstruction")


def read(spans: pa.Table, logs: pa.Table) -> list[str | None]:
    """One for each span, from its attributes, else its messages, else its raw request."""
    if spans.num_rows == 0:
        return []
    columns, rows = Columns(spans, logs), np.arange(spans.num_rows)
    found: list[str | None] = [None] * spans.num_rows

    def missing() -> np.ndarray:
        return rows[[not each for each in found]]

    for name in _ATTRIBUTES:
        if len(at := missing()) and (given := columns.get(name, at)) is not None:
            for row, value in zip(at, given.to_pylist(), strict=True):
                found[row] = _text(_parsed(value)) or value
    for row, parts in facts.read(columns, ["input"], missing())[["row", "input"]].iter_rows():
        found[row] = "\n".join(part["text"] or "" for part in parts or () if part["role"] in _ROLES)
    for row, request in facts.read(columns, ["raw_request"], missing())[["row", "raw_request"]].iter_rows():
        found[row] = _in_request(_parsed(request))
    return [each or None for each in found]


def _in_request(request: Any) -> str:
    if isinstance(request, list):
        request = {"messages": request}
    if not isinstance(request, dict):
        return ""
    messages = request.get("messages")
    own = [each for each in messages if _role(each) in _ROLES] if isinstance(messages, list) else []
    return _text([*map(request.get, _FIELDS), *own]) or _in_request(request.get("config"))


def _role(message: Any) -> object:
    return message.get("role") if isinstance(message, dict) else None


def _text(value: Any, depth: int = 6) -> str:
    """Of a string, a part or a message, or a list of those."""
    if isinstance(value, dict):
        value = [value.get(key) for key in ("content", "text", "parts")]
    if isinstance(value, list) and depth:
        return "\n".join(filter(None, (_text(each, depth - 1) for each in value)))
    return value if isinstance(value, str) else ""


def _parsed(text: str | None) -> Any:
    try:
        return json.loads(text or "")
    except (ValueError, RecursionError):
        return None
