"""Phoenix's spans, from its dataframe or its API, with their OpenInference attributes flat again."""

import re
from collections.abc import Iterator
from typing import Any

from spangate.ingest.importers import cells
from spangate.ingest.importers.spans import Span, evaluation, otlp_id, parent_id, resource_in
from spangate.ingest.otlp.from_json import Json

NO_STEPS = (
    "this Phoenix export has only root spans, without their model and tool calls. Load the others too: export "
    "with get_spans_dataframe and no root_spans_only, or download whole traces"
)

_KIND = "openinference.span.kind"
# The columns that hold lists or objects, which CSV turns into text. An application's own have names without a dot.
_IS_NESTED = re.compile(
    r"[^.]+|llm\.((input|output)_messages|tools)|\w+\.(\w*documents|embeddings|annotations|evaluations|tags)"
).fullmatch
# Phoenix parses these, and OpenInference has them as JSON.
_IS_JSON = re.compile(r"metadata|tool\.parameters|llm\.prompt_template\.variables").fullmatch
_ANNOTATION = re.compile(r"((?:trace\.)?(?:annotations|evaluations)\.\d+)\.(?:annotation|evaluation)\.(\w+)").fullmatch


def recognizes(row: Json) -> bool:
    if "traceId" in row and "spans" in row:
        return not row.keys().isdisjoint(("rootSpan", "startTime"))
    has_ids = "context.trace_id" in row or "context" in row
    return has_ids and {"start_time", "span_kind"} <= row.keys() and not isinstance(row["span_kind"], dict)


def ids(row: Json) -> tuple[str, str]:
    context = cells.mapping(row.get("context")) | cells.under("context.", row)
    return otlp_id(context.get("trace_id"), 32), otlp_id(context.get("span_id") or row.get("span_id"), 16)


def convert(row: Json) -> Iterator[Span | Json]:
    if "spans" in row:
        # A trace from the command line.
        yield from row["spans"]
        yield from _annotations(row, otlp_id(row["traceId"], 32), None, cells.nanos(row, "endTime"))
        return
    parent, kind = cells.first(row, "parent_id"), cells.text(cells.first(row, "span_kind") or "UNKNOWN").upper()
    span = Span(*ids(row), parent_id(parent), cells.text(cells.first(row, "name") or ""))
    span.start, span.end = cells.nanos(row, "start_time"), cells.nanos(row, "end_time")
    span.status = cells.text(cells.first(row, "status_code") or "UNSET").upper()
    span.message = cells.first(row, "status_message")
    span.is_detail = parent is not None or kind in ("LLM", "TOOL")
    span.attributes = ({} if kind == "UNKNOWN" else {_KIND: kind}) | _attributes(row)
    span.resource = resource_in(cells.mapping(span.attributes.get("metadata")) | span.attributes)
    # pandas prints the arrays that it has read from Parquet in a form that cannot be read back.
    span.lossy = any(isinstance(span.attributes.get(f"llm.{side}_messages"), str) for side in ("input", "output"))
    span.events = [
        (cells.text(event.get("name") or ""), cells.nanos(event, "timestamp"), _flat(event.get("attributes")))
        for event in cells.items(row.get("events"))
    ]
    yield span
    yield from _annotations(row, span.trace_id, span.span_id, span.end)
    yield from _annotation_attributes(span)


def _attributes(row: Json) -> Json:
    columns = {name: value for name, value in cells.under("attributes.", row).items() if not cells.is_blank(value)}
    given = cells.mapping(row.get("attributes")) | {name: _column(name, value) for name, value in columns.items()}
    attributes = _flat({name: value for name, value in given.items() if not _IS_JSON(name)})
    attributes |= {name: _without_nulls(value) for name, value in given.items() if _IS_JSON(name)}
    # The dialect reads the metadata whole, and settings can map only single attributes.
    metadata = cells.mapping(attributes.get("metadata")) | cells.under("metadata.", attributes)
    if metadata:
        attributes |= {"metadata": metadata, **cells.flattened("metadata", metadata)}
    return cells.eval_attributes(metadata) | attributes


def _column(name: str, value: Any) -> Any:
    if name.startswith(("llm.cost.", "llm.token_count.")) and isinstance(value, str) and value[0] not in "[{":
        # A spreadsheet may have made it 0,25 or $0.25, which would count as not recorded.
        cells.number(value, name)
    return cells.structure(value) if _IS_NESTED(name) and isinstance(value, str) and value[0] in "[{" else value


def _flat(values: Any) -> Json:
    pairs = (pair for name, value in cells.mapping(values).items() for pair in cells.flattened(name, value).items())
    return {name: value for name, value in pairs if value is not None}


def _without_nulls(value: Any) -> Any:
    """Parquet gives each object the keys of all the others in its column."""
    if not isinstance(value, dict):
        return value
    return {name: _without_nulls(inner) for name, inner in value.items() if inner is not None}


def _annotations(row: Json, trace_id: str, about: str | None, time: int | None) -> Iterator[Span]:
    """Those that the command line lists, or the one of a row that was joined with the annotations dataframe."""
    for annotation in cells.items(row.get("annotations")):
        yield _evaluation(trace_id, about, time, annotation | cells.mapping(annotation.get("result")))
    if name := cells.first(row, "annotation_name"):
        joined = {"name": name, "identifier": row.get("identifier"), **cells.under("result.", row)}
        yield _evaluation(trace_id, about, time, joined)


def _annotation_attributes(span: Span) -> Iterator[Span]:
    """The UI's download has them as attributes."""
    found: dict[str, Json] = {}
    for name, value in span.attributes.items():
        if match := _ANNOTATION(name):
            found.setdefault(match[1], {})[match[2]] = value
    for place, annotation in found.items():
        yield _evaluation(span.trace_id, None if place.startswith("trace.") else span.span_id, span.end, annotation)


def _evaluation(trace_id: str, about: str | None, time: int | None, annotation: Json) -> Span:
    # Phoenix allows one annotation for each span, name and identifier.
    key = [about, annotation.get("name"), cells.first(annotation, "identifier")]
    parts = {part: annotation.get(part) for part in ("name", "label", "explanation")}
    return evaluation(trace_id, about, key, time, value=annotation.get("score"), **parts)
