"""The tools that a run's models were offered, in one form whichever tracer recorded them."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import polars as pl

from spangate.trajectory import frames

_SCHEMA_KEYS = ("parameters", "parameters_json_schema", "inputSchema", "input_schema")
_DEEPEST = 6
_OF_RUN = {"run": pl.Int64(), "tool_definitions": pl.String(), "tools_hash": pl.String()}


def of_runs(spans: pl.DataFrame) -> pl.DataFrame:
    """`tool_definitions` as a JSON list of {name, description, parameters} sorted by name, and its hash."""
    spans = frames.where(spans[["run", "tool_definitions"]], frames.is_known(spans["tool_definitions"]))
    if spans.is_empty():
        return frames.nulls(_OF_RUN, 0)
    runs = frames.collect(spans.lazy().unique().group_by("run").agg(pl.col("tool_definitions").sort().str.join("\0")))
    distinct = runs["tool_definitions"].to_arrow().dictionary_encode()
    merged = pl.DataFrame(list(map(_merge, distinct.dictionary.to_pylist())), list(_OF_RUN.items())[1:], orient="row")
    return runs[["run"]].hstack(frames.take(merged, distinct.indices.to_numpy()))


@lru_cache(maxsize=64)
def _merge(recorded: str) -> tuple[str | None, str | None]:
    tools = {tool["name"]: tool for text in recorded.split("\0") for tool in _tools(text, _DEEPEST)}
    try:
        text = json.dumps([tools[name] for name in sorted(tools)], sort_keys=True, separators=(",", ":"))
    except RecursionError:
        return None, None
    return (text, hashlib.sha256(text.encode()).hexdigest()[:16]) if tools else (None, None)


def _tools(value: Any, depth: int) -> Iterator[dict[str, Any]]:
    value = _parsed(value)
    if depth == 0:
        return
    if isinstance(value, list):
        for item in _regrouped(value):
            yield from _tools(item, depth - 1)
    elif isinstance(value, dict):
        if inner := next(filter(None, map(value.get, ("function", "function_declarations", "tool.json_schema"))), None):
            yield from _tools(inner, depth - 1)
        elif isinstance(value.get("name"), str):
            schema = _parsed(next(filter(None, map(value.get, _SCHEMA_KEYS)), None))
            schema = schema["json"] if isinstance(schema, dict) and list(schema) == ["json"] else schema
            yield {"name": value["name"], "description": value.get("description"), "parameters": schema}


def _regrouped(items: list[Any]) -> list[Any]:
    """Flattened attributes, [{key: "0.name", value}, ...], become one mapping for each number."""
    if not all(isinstance(item, dict) and item.keys() == {"key", "value"} for item in items):
        return items
    groups: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for item in items:
        number, _, key = str(item["key"]).partition(".")
        groups[number][key] = item["value"]
    return list(groups.values())


def _parsed(value: Any) -> Any:
    try:
        return json.loads(value, parse_constant=str) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return None
