"""Build traces for tests, as protobuf messages."""

import base64
import json
import random
from dataclasses import dataclass, field

from google.protobuf import json_format
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span

SECOND = 1_000_000_000
START = 1_750_000_000 * SECOND
_ids = random.Random(7)


def any_value(value):
    match value:
        case None:
            return AnyValue()
        case bool():
            return AnyValue(bool_value=value)
        case int():
            return AnyValue(int_value=value)
        case float():
            return AnyValue(double_value=value)
        case str():
            return AnyValue(string_value=value)
        case bytes():
            return AnyValue(bytes_value=value)
        case list():
            return AnyValue(array_value={"values": map(any_value, value)})
    return AnyValue(kvlist_value={"values": key_values(value)})


def key_values(attributes):
    return [KeyValue(key=key, value=any_value(value)) for key, value in attributes.items()]


def present(attributes):
    return {key: value for key, value in attributes.items() if value is not None}


def as_text(value):
    return value if value is None or isinstance(value, str) else json.dumps(value)


def message(role, *parts):
    return {"role": role, "parts": list(parts)}


@dataclass
class Trace:
    """Each step takes one second unless it is given `at=(start, end)`, in seconds from the trace's start."""

    run_id: str | None = None
    release: str | None = "v1"
    attributes: dict = field(default_factory=dict)
    resource: dict = field(default_factory=dict)
    start: int = START
    spans: list = field(default_factory=list)
    clock: float = 0
    trace_id: bytes = field(default_factory=lambda: _ids.randbytes(16))
    root_id: bytes = field(default_factory=lambda: _ids.randbytes(8))

    def span(self, name, attributes=None, *, at=None, parent=None, error=None, events=(), **fields):
        start, end = at or (self.clock, self.clock + 1)
        self.clock = max(self.clock, end)
        span = Span(
            **{
                "trace_id": self.trace_id,
                "span_id": _ids.randbytes(8),
                "parent_span_id": self.root_id if parent is None else getattr(parent, "span_id", parent),
                "name": name,
                "start_time_unix_nano": self.start + round(start * SECOND),
                "end_time_unix_nano": self.start + round(end * SECOND),
                "attributes": key_values(present((attributes or {}) | {"error.type": error})),
                "events": [{"name": name, "attributes": key_values(values)} for name, values in events],
                "status": {"code": 2} if error else None,
            }
            | fields
        )
        self.spans.append(span)
        return span

    def tool(self, name, arguments=None, result=None, *, call_id=None, more=None, **options):
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.id": call_id,
            "gen_ai.tool.call.arguments": as_text(arguments),
            "gen_ai.tool.call.result": as_text(result),
        }
        return self.span(f"execute_tool {name}", attributes | (more or {}), **options)

    def model(self, says=None, *, asks=(), reads=(), hears=None, tokens=None, more=None, **options):
        """`asks` holds (id, name, arguments), and `reads` holds (id, response)."""
        output = [{"type": "text", "content": says}] if says else []
        output += [{"type": "tool_call", "id": id_, "name": n, "arguments": a} for id_, n, a in asks]
        inputs = [message("user", {"type": "text", "content": hears})] if hears else []
        inputs += [message("tool", {"type": "tool_call_response", "id": id_, "response": r}) for id_, r in reads]
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": "small",
            "gen_ai.input.messages": as_text(inputs or None),
            "gen_ai.output.messages": as_text([message("assistant", *output)] if output else None),
            "gen_ai.usage.input_tokens": tokens and tokens[0],
            "gen_ai.usage.output_tokens": tokens and tokens[1],
        }
        return self.span("chat small", attributes | (more or {}), **options)

    def root(self, **options):
        attributes = {"gen_ai.operation.name": "invoke_agent", "eval.run.id": self.run_id} | self.attributes
        options = {"at": (0, max(self.clock, 1)), "parent": b"", "span_id": self.root_id} | options
        return self.span("invoke_agent", attributes, **options)

    def request(self, spans=None):
        resource = present({"service.name": "support-agent", "service.version": self.release} | self.resource)
        scoped = [{"scope": {"name": "tests"}, "spans": self.spans if spans is None else spans}]
        return ExportTraceServiceRequest(
            resource_spans=[{"resource": {"attributes": key_values(resource)}, "scope_spans": scoped}]
        )

    def finished(self):
        self.root()
        return self.request()


def merged(requests):
    return ExportTraceServiceRequest(resource_spans=[group for request in requests for group in request.resource_spans])


def to_json(request):
    return _recode(json_format.MessageToDict(request, use_integers_for_enums=True), lambda s: base64.b64decode(s).hex())


def from_json(document):
    encoded = _recode(document, lambda s: base64.b64encode(bytes.fromhex(s)).decode())
    return json_format.ParseDict(encoded, ExportTraceServiceRequest())


def _recode(value, recode_id):
    if isinstance(value, list):
        return [_recode(item, recode_id) for item in value]
    if not isinstance(value, dict):
        return value
    ids = ("traceId", "spanId", "parentSpanId")
    return {key: recode_id(item) if key in ids else _recode(item, recode_id) for key, item in value.items()}
