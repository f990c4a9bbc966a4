"""The spans that rows become, and their OTLP/JSON form."""

import hashlib
import re
from dataclasses import dataclass, field
from typing import Any

from spangate.ingest.importers import cells
from spangate.ingest.otlp.from_json import Json

_IS_HEX = re.compile(r"[0-9a-f]*[1-9a-f][0-9a-f]*").fullmatch
_REMOTE_PARENT_FLAGS = 0x300
_RESOURCE = {
    "service.name": ("otel.resource.service.name",),
    "service.version": ("otel.resource.service.version", "release", "version", "revision_id"),
    "deployment.environment.name": ("otel.resource.deployment.environment.name", "environment", "env"),
}


@dataclass
class Span:
    trace_id: str
    span_id: str
    parent_id: str | None
    name: str
    start: int | None = None
    end: int | None = None
    attributes: Json = field(default_factory=dict)
    status: str = "UNSET"
    message: str | None = None
    # Each is a name, a time and attributes.
    events: list[tuple[str, int | None, Json]] = field(default_factory=list)
    resource: Json = field(default_factory=dict)
    scope: Json = field(default_factory=dict)
    has_remote_parent: bool = False
    # The export left out what the span did, or whether it failed. That makes its run partial.
    lossy: bool = False
    # Whether it is a call, or lies below another span. An export with no such span has no steps.
    is_detail: bool = False


def otlp_id(given: Any, digits: int) -> str:
    """An id that has the right form is kept, as is a UUID for a trace. Any other is hashed."""
    if cells.is_blank(given):
        raise ValueError(f"it has no {'trace id' if digits == 32 else 'id'}")
    text = cells.text(given)
    if cells.is_rounded(text):
        raise ValueError(f"its id {text} was rounded by a spreadsheet; load the export as it was downloaded")
    plain = text.lower().removeprefix("0x")
    plain = plain.replace("-", "") if len(plain) == 36 else plain
    return plain if len(plain) == digits and _IS_HEX(plain) else hashed(text)[:digits]


def parent_id(given: Any) -> str | None:
    return None if given is None else otlp_id(given, 16)


def resource_in(metadata: Json) -> Json:
    """For products that keep no resource: what an application's metadata says in its place."""
    return {attribute: cells.first(metadata, attribute, *keys) for attribute, keys in _RESOURCE.items()}


def hashed(*parts: Any) -> str:
    return hashlib.sha256("\0".join(map(cells.text, parts)).encode()).hexdigest()


def evaluation(
    trace_id: str, about: str | None, key: Any, time: int | None, *, name: Any, value: Any, label: Any, explanation: Any
) -> Span:
    """A score, as an event on a span of its own, since it may come in another file or a later export than its span."""
    result = {"name": name, "score.value": cells.number(value, "the score"), "score.label": label}
    result["explanation"] = explanation
    attributes = {f"gen_ai.evaluation.{part}": given for part, given in result.items() if not cells.is_blank(given)}
    event = ("gen_ai.evaluation.result", time, attributes)
    return Span(trace_id, hashed("score", key)[:16], about, "score", time, time, events=[event])


def awaiting(trace_id: str, span_id: str) -> Span:
    """An empty child of a span that is known to exist. Its run is partial until that span is loaded."""
    return Span(
        trace_id, hashed("awaiting", span_id)[:16], span_id, "expected", attributes={"openinference.span.kind": "CHAIN"}
    )


def to_otlp(span: Span) -> Json:
    events = [
        {"name": name, "timeUnixNano": time, "attributes": _attributes(attributes)}
        for name, time, attributes in span.events
    ]
    record = {
        "traceId": span.trace_id,
        "spanId": span.span_id,
        "parentSpanId": span.parent_id,
        "name": span.name,
        "kind": "SPAN_KIND_INTERNAL",
        "flags": _REMOTE_PARENT_FLAGS if span.has_remote_parent else 0,
        "startTimeUnixNano": span.start,
        "endTimeUnixNano": span.end,
        "status": {"code": f"STATUS_CODE_{span.status}", "message": cells.text(span.message or "")},
        "attributes": _attributes(span.attributes),
        "droppedAttributesCount": int(span.lossy),
        "events": events,
    }
    scope = {part: cells.text(span.scope.get(part) or "") for part in ("name", "version")}
    return {"resource": {"attributes": _attributes(span.resource)}, "scopeSpans": [{"scope": scope, "spans": [record]}]}


def _attributes(values: Json) -> list[Json]:
    """The store keeps every value as text."""
    return [
        {"key": name, "value": {"stringValue": cells.text(value)}}
        for name, value in values.items()
        if value == "" or not cells.is_blank(value)
    ]
