"""Traces saved from Jaeger's UI or query API, rewritten as an OTLP/JSON request."""

from collections import defaultdict
from typing import Any

from spangate.errors import MalformedError
from spangate.ingest.otlp.from_json import Json

_VALUE_FORMS = {"bool": "boolValue", "int64": "intValue", "float64": "doubleValue"}
# Tags that Jaeger made from a span's own fields.
_KIND, _STATUS, _MESSAGE = "span.kind", "otel.status_code", "otel.status_description"
_SCOPE = {"name": ("otel.scope.name", "otel.library.name"), "version": ("otel.scope.version", "otel.library.version")}
_DROPPED = {
    "droppedAttributesCount": "otel.dropped_attributes_count",
    "droppedEventsCount": "otel.dropped_events_count",
}
_FIELDS = {_KIND, _STATUS, _MESSAGE, *_DROPPED.values(), *(tag for tags in _SCOPE.values() for tag in tags)}


def is_export(document: Json) -> bool:
    return isinstance(document.get("data"), list) or {"spans", "processes"} <= document.keys()


def to_otlp(document: Json) -> Json:
    try:
        return {"resourceSpans": [group for trace in document.get("data", [document]) for group in _trace(trace)]}
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError) as error:
        raise MalformedError(f"not a Jaeger trace export: {type(error).__name__}: {error!s:.200}") from None


def _trace(trace: Json) -> list[Json]:
    groups: defaultdict[tuple[str, ...], list[Json]] = defaultdict(list)
    for span in trace["spans"]:
        tags = {tag["key"]: tag.get("value") for tag in span.get("tags") or ()}
        scope = (tags.get(new) or tags.get(old) or "" for new, old in _SCOPE.values())
        groups[span["processID"], *scope].append(_span(span, tags))
    return [
        {
            "resource": _resource(trace["processes"][process]),
            "scopeSpans": [{"scope": {"name": name, "version": version}, "spans": spans}],
        }
        for (process, name, version), spans in groups.items()
    ]


def _resource(process: Json) -> Json:
    service = {"key": "service.name", "value": process["serviceName"]}
    return {"attributes": _attributes([*(process.get("tags") or ()), service])}


def _span(span: Json, tags: dict[str, Any]) -> Json:
    references = sorted(span.get("references") or (), key=lambda reference: reference["refType"] != "CHILD_OF")
    parents = [reference["spanID"] for reference in references if reference["traceID"] == span["traceID"]]
    status = "ERROR" if tags.get("error") in (True, "true") else tags.get(_STATUS, "UNSET")
    start = int(span["startTime"])
    return {
        # Jaeger leaves out leading zeros.
        "traceId": span["traceID"].zfill(32),
        "spanId": span["spanID"].zfill(16),
        "parentSpanId": parents[0].zfill(16) if parents else "",
        "name": span["operationName"],
        "kind": f"SPAN_KIND_{tags.get(_KIND, 'internal').upper()}",
        "startTimeUnixNano": start * 1000,
        "endTimeUnixNano": (start + int(span["duration"])) * 1000,
        "status": {"code": f"STATUS_CODE_{status}", "message": tags.get(_MESSAGE)},
        "attributes": _attributes([tag for tag in span.get("tags") or () if tag["key"] not in _FIELDS]),
        "events": [_event(log) for log in span.get("logs") or ()],
        **{field: tags.get(tag) for field, tag in _DROPPED.items()},
    }


def _event(log: Json) -> Json:
    name = next((field["value"] for field in log["fields"] if field["key"] == "event"), "")
    others = [field for field in log["fields"] if field["key"] != "event"]
    return {"name": name, "timeUnixNano": int(log["timestamp"]) * 1000, "attributes": _attributes(others)}


def _attributes(tags: list[Json]) -> list[Json]:
    return [
        {"key": tag["key"], "value": {_VALUE_FORMS.get(tag.get("type", ""), "stringValue"): tag.get("value")}}
        for tag in tags
    ]
