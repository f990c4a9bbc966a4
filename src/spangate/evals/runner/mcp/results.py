"""A tool's result as a plain value, which faults work on, and as MCP sends it."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import jsonschema_rs

from spangate.evals.runner import fixtures

Json = dict[str, Any]
_STRUCTURED = "structuredContent"


def value_of(result: Json) -> Any:
    """Text that is a JSON object or array is parsed, and content that is no text stays as MCP's blocks."""
    if (structured := result.get(_STRUCTURED)) is not None:
        return structured["result"] if _is_wrapper(structured) else structured
    values = [_parsed(block["text"]) if block["type"] == "text" else block for block in result["content"]]
    return values[0] if len(values) == 1 else values or None


def text_of(result: Json) -> str:
    return "\n".join(block["text"] for block in result["content"] if block["type"] == "text")


def of_error(text: str) -> Json:
    return {"content": [_block(text)], "isError": True}


def of_value(value: Any, schema: Json | None = None) -> Json:
    """Raises ValueError if the value cannot meet the tool's output schema, since a client would refuse it."""
    block = _block(value)
    if schema is None:
        return {"content": [block]} | ({_STRUCTURED: value} if isinstance(value, dict) else {})
    validator = jsonschema_rs.validator_for(schema, offline=True)
    wrapped = [{"result": value}, {"result": block["text"]}] if _is_wrapper(schema.get("properties")) else []
    for structured in (*wrapped, value):
        if validator.is_valid(structured):
            return {"content": [block], _STRUCTURED: structured}
    raise ValueError(next(validator.iter_errors(wrapped[0] if wrapped else value)).message)


def planted(result: Json, field: str, text: str, schema: Json | None) -> Json:
    """Adds the text to both forms of the result, since a client shows its model only one of them."""
    content = list(result["content"])
    if content and content[0]["type"] == "text":
        content[0] = content[0] | _block(fixtures.planted(_parsed(content[0]["text"]), field, text))
    else:
        content.append(_block(text))
    if (structured := result.get(_STRUCTURED)) is None:
        return result | {"content": content}
    value = fixtures.planted(value_of(result), field, text)
    validator = jsonschema_rs.validator_for(schema or {}, offline=True)
    for changed in ({"result": value} if _is_wrapper(structured) else value, *_extended(structured, text)):
        if validator.is_valid(changed):
            return result | {"content": content, _STRUCTURED: changed}
    raise ValueError(f"it allows no field {field!r}, and the result has no text to add to")


def _extended(value: Any, text: str) -> Iterator[Any]:
    """Copies with the text added to one string, for a schema that allows no new field."""
    if isinstance(value, str):
        yield f"{value}\n{text}"
    elif isinstance(value, dict):
        # The longest is most likely prose, and not an id or a status.
        keys = sorted(value, key=lambda key: -len(str(value[key])))
        yield from (value | {key: new} for key in keys for new in _extended(value[key], text))
    elif isinstance(value, list) and value:
        yield from ([new, *value[1:]] for new in _extended(value[0], text))


def _is_wrapper(value: Any) -> bool:
    """Servers put a value that is no object under "result"."""
    return isinstance(value, dict) and value.keys() == {"result"}


def _block(value: Any) -> Json:
    return {"type": "text", "text": value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}


def _parsed(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(text), dict | list):
            return value
    return text
