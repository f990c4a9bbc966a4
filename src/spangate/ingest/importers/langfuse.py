"""Langfuse's traces, observations and scores, in the attributes that its SDK sends."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from spangate.ingest.importers import cells
from spangate.ingest.importers.spans import Span, awaiting, evaluation, otlp_id, parent_id
from spangate.ingest.otlp.from_json import Json

NO_STEPS = (
    "this Langfuse export has no observations, which hold the model and tool calls. Load them too: export the "
    "Observations table, the observations folder of a blob storage export, or the pages of api.observations.get_many"
)

_OBSERVATION = "langfuse.observation."
_CAPITAL = re.compile(r"(?<=[a-z])[A-Z]")
# Where Langfuse keeps what it had no field for, when a span comes over OTLP.
_ORIGINALS = ("attributes", "resourceAttributes", "scope")
_LISTS = {"tags", "trace_tags", "tool_calls", "tool_call_names", "comments", "observations", "scores", "corrections"}
_LISTS |= {"input", "output", "metadata"}
# Langfuse moves a span's content out of its attributes. Each row has an attribute that tells the instrumentation,
# the type of observation, and where that instrumentation had the input and the output.
_CONTENT = (
    ("openinference.span.kind", None, "input.value", "output.value"),
    ("langsmith.span.kind", None, "gen_ai.prompt", "gen_ai.completion"),
    ("traceloop.span.kind", None, "traceloop.entity.input", "traceloop.entity.output"),
    ("ai.toolCall.name", None, "ai.toolCall.args", "ai.toolCall.result"),
    ("gen_ai.tool.name", "tool", "gen_ai.tool.call.arguments", "gen_ai.tool.call.result"),
)


def recognizes(row: Json) -> bool:
    return _kind(_snake_case(row)) is not None


def ids(row: Json) -> tuple[str, str] | None:
    row = _snake_case(row)
    return (otlp_id(row.get("trace_id"), 32), otlp_id(row.get("id"), 16)) if "type" in row else None


def convert(given: Json) -> Iterator[Span | Json]:
    row = _snake_case(given)
    if (kind := _kind(row)) == "score":
        yield from _score(row)
        return
    span = _observation(row) if kind == "observation" else _trace(row)
    yield span
    yield from _score_columns(given, span)
    if kind == "trace":
        yield from _members(row, span)


def _kind(row: Json) -> str | None:
    if "id" not in row:
        return None
    if {"trace_id", "type", "start_time"} <= row.keys():
        return "observation"
    if {"name", "data_type"} <= row.keys() or {"name", "source", "value", "trace_id"} <= row.keys():
        return "score"
    is_trace = "timestamp" in row and not row.keys().isdisjoint(("tags", "bookmarked", "html_path", "observations"))
    return "trace" if is_trace else None


def _snake_case(row: Json) -> Json:
    """The API and the UI write camelCase. Blob storage and the Python client's `model_dump` write snake_case."""
    return {_snake(name): value for name, value in row.items()}


@lru_cache(maxsize=1024)
def _snake(name: str) -> str:
    return _CAPITAL.sub(r"_\g<0>", name).lower()


def _trace(row: Json) -> Span:
    """A span that says who the run is. It stands beside the observations, which may be loaded without it."""
    start = cells.nanos(row, "timestamp")
    # Langfuse gives a trace this id too, where it lists it among the observations.
    span = Span(otlp_id(row["id"], 32), otlp_id(f"t-{row['id']}", 16), None, _name(row), start, start)
    _describe(span, row | {"trace_name": row.get("name")}, "langfuse.trace.metadata.", is_top=True)
    span.attributes |= {f"langfuse.trace.{side}": _content(row, side) for side in ("input", "output")}
    span.attributes["service.version"] = span.resource.get("service.version")
    return span


def _members(row: Json, trace: Span) -> Iterator[Span | Json]:
    """A list of traces gives only the ids of their observations. A single trace gives the whole rows."""
    shared = {name: row.get(name) for name in ("release", "user_id", "session_id")} | {"trace_name": row.get("name")}
    for member in cells.items(row.get("observations")):
        if isinstance(member, dict):
            own = _snake_case(member)
            yield own | {name: value for name, value in shared.items() if cells.is_blank(own.get(name))}
        else:
            yield awaiting(trace.trace_id, otlp_id(member, 16))
    yield from (score for score in cells.items(row.get("scores")) if isinstance(score, dict))


def _observation(row: Json) -> Span:
    kind, parent = cells.text(row["type"]).lower(), cells.first(row, "parent_observation_id")
    start, end = cells.nanos(row, "start_time"), cells.nanos(row, "end_time")
    span = Span(otlp_id(row["trace_id"], 32), otlp_id(row["id"], 16), parent_id(parent), _name(row), start)
    span.end = start if kind == "event" else end
    span.has_remote_parent = parent is not None and cells.is_true(row.get("is_root_observation"))
    span.is_detail = parent is not None or kind in ("generation", "tool")
    span.lossy = row.keys().isdisjoint(("level", "input", "output"))
    if cells.text(row.get("level")).upper() == "ERROR":
        span.status, span.message = "ERROR", cells.first(row, "status_message")
    _describe(span, row, f"{_OBSERVATION}metadata.", is_top=parent is None or span.has_remote_parent)
    content = {side: _content(row, side) for side in ("input", "output")}
    fields = {
        "type": kind,
        "level": cells.first(row, "level"),
        "status_message": cells.first(row, "status_message"),
        "model.name": cells.first(row, "model", "provided_model_name"),
        "model.parameters": cells.mapping(row.get("model_parameters")) or None,
        "usage_details": _usage(row) or None,
        "cost_details": _cost(row) or None,
        "prompt.name": cells.first(row, "prompt_name"),
        "prompt.version": cells.first(row, "prompt_version"),
        **content,
    }
    # A copy that is left in the metadata may be cut short.
    restored = _original_content(span.attributes, kind, content)
    span.attributes |= {name: value for name, value in restored.items() if value is not None}
    span.attributes |= {_OBSERVATION + name: value for name, value in fields.items() if value is not None}
    return span


def _name(row: Json) -> str:
    return cells.text(cells.first(row, "name") or "")


def _describe(span: Span, row: Json, metadata_prefix: str, is_top: bool) -> None:
    """Give the span the row's metadata, its original resource and attributes, and what it says of the trace."""
    metadata = dict(cells.mapping(row.get("metadata")))
    attributes, span.resource, span.scope = (_take(metadata, name) for name in _ORIGINALS)
    if "type" in row:
        # A trace has a copy of its top observation's attributes, which would make one call two.
        span.attributes |= attributes
    span.attributes |= {metadata_prefix + name: value for name, value in metadata.items()}
    span.attributes |= cells.eval_attributes(metadata | {"eval": cells.parsed(metadata.get("eval"))})
    release, version = cells.first(row, "release"), cells.first(row, "version")
    said = {
        "session.id": cells.first(row, "session_id"),
        "user.id": cells.first(row, "user_id"),
        "langfuse.trace.name": cells.first(row, "trace_name"),
        "langfuse.trace.tags": cells.items(cells.first(row, "tags", "trace_tags")) or None,
        "langfuse.release": release,
        "langfuse.version": version,
    }
    span.attributes |= {name: value for name, value in said.items() if value is not None}
    # Below the top, a version is that of one part of the application.
    if release := release or span.resource.get("service.version") or (version if is_top else None):
        span.resource["service.version"] = release
    if environment := cells.first(row, "environment"):
        span.resource.setdefault("deployment.environment.name", environment)


def _take(metadata: Json, name: str) -> Json:
    """Remove an object from the metadata. Newer exports spread it over dotted names."""
    if name != "scope" or "name" in cells.mapping(metadata.get(name)):
        found = dict(cells.mapping(metadata.get(name)))
        if found:
            del metadata[name]
    else:
        found = {}
    for key in cells.under(f"{name}.", metadata):
        found[key] = metadata.pop(f"{name}.{key}")
    return found


def _content(row: Json, side: str) -> Any:
    value = cells.first(row, side)
    # Some exports encode a text as JSON once more.
    return cells.parsed(value) if isinstance(value, str) and value.startswith('"') else value


def _original_content(attributes: Json, kind: str, content: Json) -> Json:
    for marker, only_kind, *names in _CONTENT:
        if marker in attributes and only_kind in (None, kind):
            return dict(zip(names, content.values(), strict=True))
    if "gen_ai.operation.name" not in attributes:
        return {}
    return {f"gen_ai.{side}.messages": value for side, value in content.items() if _has_parts(cells.parsed(value))}


def _has_parts(messages: Any) -> bool:
    return isinstance(messages, list) and any(isinstance(message, dict) and "parts" in message for message in messages)


def _usage(row: Json) -> Json:
    if details := _numbers(row, "usage_details"):
        return {name: int(count) for name, count in details.items()}
    # Before it had details, Langfuse wrote zeros for a call without usage, and could count in other units.
    usage = cells.mapping(row.get("usage"))
    counts = {
        "input": cells.number(usage.get("input", row.get("prompt_tokens")), "the input usage"),
        "output": cells.number(usage.get("output", row.get("completion_tokens")), "the output usage"),
    }
    is_known = any(counts.values()) and usage.get("unit") in (None, "TOKENS")
    return {name: int(count or 0) for name, count in counts.items()} if is_known else {}


def _cost(row: Json) -> Json:
    details = _numbers(row, "cost_details")
    total = cells.number(cells.first(row, "calculated_total_cost", "total_cost"), "the cost")
    # A model that Langfuse has no price for costs 0 there.
    return {"total": total or sum(details.values())} | details if total or details else {}


def _numbers(row: Json, name: str) -> dict[str, float]:
    numbers = {key: cells.number(value, name) for key, value in cells.mapping(row.get(name)).items()}
    return {key: number for key, number in numbers.items() if number is not None}


def _score(row: Json) -> Iterator[Span]:
    trace, about = cells.first(row, "trace_id"), cells.first(row, "observation_id")
    subject = _snake_case(cells.mapping(row.get("subject")))
    if subject.get("kind") == "trace":
        trace = subject.get("id")
    elif subject.get("kind") == "observation":
        trace, about = subject.get("trace_id"), subject.get("id")
    kind = cells.text(row.get("data_type")).upper()
    # A score of a session or an experiment is about no one run, and a correction is no score.
    if trace is None or kind == "CORRECTION":
        return
    value, label, comment = row.get("value"), cells.first(row, "string_value"), cells.first(row, "comment")
    if kind in ("CATEGORICAL", "TEXT"):
        # A category has a number only if a score config gives it one.
        label = value if label is None else label
        value = value if value != label and cells.first(row, "config_id") else None
    elif kind == "BOOLEAN":
        value = cells.is_true(cells.text(value))
        label = str(value)
    if kind == "TEXT":
        label, comment = None, label
    yield evaluation(
        otlp_id(trace, 32),
        parent_id(about),
        row["id"],
        cells.nanos(row, "timestamp"),
        name=row["name"],
        value=value,
        label=label,
        explanation=comment,
    )


def _score_columns(row: Json, span: Span) -> Iterator[Span]:
    """The UI's table exports have a column for each score, with a list of values.

    They repeat a trace's scores on each of its observations, so equal values in one trace count once.
    """
    if "comments" not in row:
        return
    for name, cell in row.items():
        for given in cells.items(cell) if _snake(name) not in _LISTS else ():
            if isinstance(given, str | int | float):
                value, label = (None, given) if isinstance(given, str) else (given, None)
                key = [name, cells.text(given)]
                yield evaluation(
                    span.trace_id, None, key, span.start, name=name, value=value, label=label, explanation=None
                )
