"""What tools say of themselves, read from the spans around a few of their calls.

No semantic convention carries MCP's hints. pydantic-ai records them with the tools in `model_request_parameters`, and
LangChain in the `metadata` of a tool's own span.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from spangate.insight.drafting.effects import Declared
from spangate.store.store import Store

_LISTS_OF_TOOLS = ("gen_ai.tool.definitions", "model_request_parameters")
_NAMES = ("gen_ai.tool.name", "tool.name")
_DESCRIPTIONS = ("gen_ai.tool.description", "tool.description")
_DEEPEST = 6


class Call(NamedTuple):
    tool: str
    trace_id: str
    span_id: str
    # Of its run.
    tool_definitions: str | None


def read(store: Store, calls: list[Call]) -> defaultdict[str, Declared]:
    """Where the records of a tool disagree, the one that says it changes something counts."""
    found: defaultdict[str, list[Declared]] = defaultdict(list)
    callers = {(call.trace_id, call.span_id): call.tool for call in calls}
    lists = dict.fromkeys(call.tool_definitions for call in calls)
    traces = pa.chunked_array([sorted({call.trace_id for call in calls})], pa.string())
    for batch in store.lookup("spans", "trace_id").rows(traces, ["trace_id", "span_id", "attributes"]).to_batches(256):
        for span in batch.to_pylist():
            attributes = dict(span["attributes"] or ())
            lists |= dict.fromkeys(map(attributes.get, _LISTS_OF_TOOLS))
            # Of the spans that a client and a server make for one call, only one is the step.
            names = (callers.get((span["trace_id"], span["span_id"])), *map(attributes.get, _NAMES))
            for tool in set(filter(None, names)):
                found[tool] += [Declared(attributes.get(key)) for key in _DESCRIPTIONS]
                found[tool] += [_declared(each) for each in _objects(attributes.get("metadata"), "annotations")]
    for text in lists:
        for tool in _objects(text, "name"):
            if isinstance(tool["name"], str):
                found[tool["name"]] += [_declared(tool), _declared(tool.get("metadata"))]
    return defaultdict(Declared, {tool: _merged(each) for tool, each in found.items()})


def _objects(text: str | None, key: str) -> Iterator[dict[str, Any]]:
    """The outermost objects that have the key, in some JSON."""

    def within(value: Any, depth: int) -> Iterator[dict[str, Any]]:
        if isinstance(value, dict) and key in value:
            yield value
        elif depth and isinstance(value, dict | list):
            for item in value.values() if isinstance(value, dict) else value:
                yield from within(item, depth - 1)

    try:
        return within(json.loads(text or "null"), _DEEPEST)
    except (ValueError, RecursionError):
        return iter(())


def _declared(tool: Any) -> Declared:
    if not isinstance(tool, dict):
        return Declared()
    given, description = tool.get("annotations"), tool.get("description")
    # readOnlyHint on the wire, read_only_hint in MCP's Python package, and read_only in pydantic-ai.
    hints = {
        key.lower().replace("_", "").removesuffix("hint"): value
        for key, value in (given.items() if isinstance(given, dict) else ())
        if isinstance(value, bool)
    }
    return Declared(
        description if isinstance(description, str) else None, hints.get("readonly"), hints.get("destructive")
    )


def _merged(records: list[Declared]) -> Declared:
    def known(values: Iterable[bool | None]) -> list[bool]:
        return [value for value in values if value is not None]

    return Declared(
        "\n".join(dict.fromkeys(each.description for each in records if each.description)) or None,
        min(known(each.read_only for each in records), default=None),
        max(known(each.destructive for each in records), default=None),
    )
