import base64
import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from spangate.errors import MalformedError, SpangateError, TooLargeError
from spangate.ingest.otlp import batch, from_json, schema
from spangate.ingest.otlp.schema import MAX_VALUE_DEPTH, Rejection, Signal
from tests.support.spans import Trace, key_values, merged, to_json

scalars = st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats() | st.text() | st.binary()
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3)
)
attributes = st.dictionaries(st.text(max_size=5), values, max_size=4)
spans = st.fixed_dictionaries(
    {
        "name": st.text(max_size=5),
        "attributes": attributes,
        "event": attributes,
        "span_id": st.binary(min_size=8, max_size=8) | st.binary(max_size=9),
        "kind": st.integers(0, 7),
        "start_time_unix_nano": st.integers(0, 2**64 - 1),
    }
)


def both(*requests):
    binary = batch.decode([batch.Request(Signal.SPANS, r.SerializeToString()) for r in requests], 1)
    text = batch.decode(
        [batch.Request(Signal.SPANS, from_json.parse(json.dumps(to_json(r)).encode())) for r in requests], 1
    )
    assert binary.results == text.results
    assert binary.rows.keys() == text.rows.keys()
    rows = [d.rows["spans"].to_pylist(maps_as_pydicts="strict") if d.rows else [] for d in (binary, text)]
    assert rows[0] == rows[1]
    return rows[0], binary.results


def plain(value):
    """What a value should read as, by the slow and obvious route."""
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    if isinstance(value, list):
        return [plain(item) for item in value]
    return {key: plain(item) for key, item in value.items()} if isinstance(value, dict) else value


def assert_reads_as(stored, sent):
    assert list(stored) == list(sent)
    for key, value in plain(sent).items():
        assert (stored[key] if value is None or isinstance(value, str) else json.loads(stored[key])) == value


@settings(max_examples=120)
@given(st.lists(st.tuples(attributes, st.lists(spans, max_size=3)), min_size=1, max_size=3))
def test_both_decoders_agree_with_a_plain_reading(sent):
    requests, kept, rejected = [], [], []
    for resource, specs in sent:
        trace = Trace(release=None)
        for spec in specs:
            fields = {name: spec[name] for name in ("span_id", "kind", "start_time_unix_nano")}
            trace.span(spec["name"], events=[("e", spec["event"])], **fields).attributes.extend(
                key_values(spec["attributes"])
            )
        requests.append(trace.request())
        requests[-1].resource_spans[0].resource.CopyFrom(
            type(requests[-1].resource_spans[0].resource)(attributes=key_values(resource))
        )
        valid = [spec for spec in specs if len(spec["span_id"]) == 8 and any(spec["span_id"])]
        kept += [(resource, spec) for spec in valid]
        rejected.append(len(specs) - len(valid))
    rows, results = both(*requests)
    assert [result.count for result in results] == rejected
    for row, (resource, spec) in zip(rows, kept, strict=True):
        start = spec["start_time_unix_nano"]
        assert (row["name"], row["span_id"]) == (spec["name"], spec["span_id"].hex())
        assert row["start_unix_nano"] == (start if 0 < start < 2**63 else None)
        assert_reads_as(row["attributes"], spec["attributes"])
        assert_reads_as(row["events"][0]["attributes"], spec["event"])
        assert_reads_as(row["resource"], resource)


@settings(max_examples=300)
@given(st.data())
def test_damaged_protobuf_is_read_or_refused_and_spares_its_neighbours(data):
    trace = Trace()
    trace.tool("lookup", {"id": 1}, more={"list": [1, {"a": "b"}]}, events=[("e", {"k": 1.5})])
    good = trace.finished().SerializeToString()
    at = data.draw(st.integers(0, len(good) - 1))
    bad = good[:at] + data.draw(st.binary(max_size=10)) + good[at + data.draw(st.integers(0, 10)) :]
    decoded = batch.decode([batch.Request(Signal.SPANS, body) for body in (good, bad, good)], 1)
    assert decoded.results[0] == decoded.results[2] == Rejection()
    assert isinstance(decoded.results[1], Rejection | MalformedError)
    decoded.rows["spans"].validate(full=True)
    assert decoded.rows["spans"].num_rows >= 4


def test_arrays_of_doubles_and_their_look_alikes():
    sent = {"a": [0.5, -0.0, 1e300], "b": [0.5, math.inf], "c": [0.5, "7 bytes"], "d": 0.0, "e": -0.0}
    trace = Trace()
    trace.span("s", sent)
    stored = both(trace.request())[0][0]["attributes"]
    assert_reads_as(stored, sent)
    assert (stored["d"], stored["e"]) == ("0.0", "-0.0")


def test_the_last_of_a_repeated_key_wins():
    trace = Trace()
    trace.span("s", {"a": "first", "b": 1}).attributes.extend(key_values({"a": "last"}))
    assert both(trace.request())[0][0]["attributes"] == {"a": "last", "b": "1"}


def test_an_all_zero_parent_is_a_root():
    trace = Trace()
    trace.span("s", parent=bytes(8))
    assert both(trace.request())[0][0]["parent_span_id"] is None


def test_bad_utf8_spoils_only_its_value():
    trace = Trace()
    trace.span("s", {"bad": "aXb", "good": "é"})
    body = trace.request().SerializeToString().replace(b"aXb", b"a\xffb")
    row = batch.decode([batch.Request(Signal.SPANS, body)], 1).rows["spans"].to_pylist(maps_as_pydicts="strict")[0]
    assert row["attributes"] == {"bad": "a\ufffdb", "good": "é"}


def test_bad_utf8_within_a_message_spoils_only_its_string():
    trace = Trace()
    trace.span("s", {"said": [{"role": "user", "parts": [{"content": "aXb", "n": 1}]}]})
    body = trace.request().SerializeToString().replace(b"aXb", b"a\xffb")
    ((_, said),) = batch.decode([batch.Request(Signal.SPANS, body)], 1).rows["spans"]["attributes"][0].as_py()
    assert json.loads(said) == [{"role": "user", "parts": [{"content": "a\ufffdb", "n": 1}]}]


def json_span(**fields):
    span = {"traceId": "AB" * 16, "spanId": "Cd" * 8, "name": "s"} | fields
    other = {"traceId": "ab" * 16, "spanId": "11" * 8, "name": "other"}
    body = json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [span, other]}]}], "future": 1})
    decoded = batch.decode([batch.Request(Signal.SPANS, from_json.parse(body.encode()))], 1)
    rows = decoded.rows["spans"].to_pylist(maps_as_pydicts="strict")
    assert rows[-1]["name"] == "other"
    return rows[0], decoded.results[0]


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ({"intValue": "25"}, "25"),
        ({"intValue": 25}, "25"),
        ({"int_value": 107505301260286111}, "107505301260286111"),
        ({"doubleValue": 1}, "1.0"),
        ({"doubleValue": "NaN"}, "NaN"),
        ({"doubleValue": math.nan}, "NaN"),
        ({"stringValue": "a\ud800b\x00"}, "a\ufffdb\x00"),
        ({"stringValue": None}, None),
        ({"stringValueStrindex": 3}, None),
        (None, None),
    ],
)
def test_json_values(value, text):
    row, _ = json_span(attributes=[{"key": "k", "value": value}])
    assert row["attributes"] == {"k": text}


def test_json_spellings():
    row, _ = json_span(
        kind="SPAN_KIND_CLIENT",
        status={"code": "STATUS_CODE_ERROR"},
        start_time_unix_nano=1750000000123456789,
    )
    assert (row["trace_id"], row["span_id"], row["kind"], row["status"]) == (
        "ab" * 16,
        "cd" * 8,
        "client",
        "error",
    )
    assert row["start_unix_nano"] == 1750000000123456789


@pytest.mark.parametrize(
    "fields", [{"spanId": "xyz"}, {"attributes": {"a": 1}}, {"name": 3}, {"status": "bad"}, {"flags": -1}]
)
def test_a_misshapen_json_span_costs_only_itself(fields):
    row, rejection = json_span(**fields)
    assert (row["name"], rejection.count) == ("other", 1)
    assert rejection.reason


@pytest.mark.parametrize("body", [b"[]", b"{", b'{"resourceSpans": 3}', b'{"resourceSpans": [3]}', b"[" * 100_000])
def test_malformed_json(body):
    with pytest.raises(MalformedError):
        from_json.decode(Signal.SPANS, [from_json.parse(body)], 1)


def test_a_value_nested_too_deeply_is_counted_as_dropped():
    def field(tag, payload):
        size, varint = len(payload), b""
        while size > 127:
            size, varint = size >> 7, varint + bytes([size & 127 | 128])
        return bytes([tag << 3 | 2]) + varint + bytes([size]) + payload

    binary, text = b"", {}
    for _ in range(MAX_VALUE_DEPTH + 1):
        binary, text = field(5, field(1, binary)), {"arrayValue": {"values": [text]}}
    span = Trace().span("s").SerializeToString() + field(9, field(1, b"k") + field(2, binary))
    decoded = batch.decode([batch.Request(Signal.SPANS, field(1, field(2, field(2, span))))], 1)
    for row in (
        decoded.rows["spans"].to_pylist(maps_as_pydicts="strict")[0],
        json_span(attributes=[{"key": "k", "value": text}])[0],
    ):
        assert (row["attributes"], row["dropped_attributes"]) == ({"k": None}, 1)


def test_a_huge_resource_on_many_spans_is_refused():
    trace = Trace(resource={"big": "x" * (1 << 20)})
    for _ in range(300):
        trace.span("s")
    for body in (trace.request().SerializeToString(), to_json(trace.request())):
        (result,) = batch.decode([batch.Request(Signal.SPANS, body)], 1).results
        assert isinstance(result, TooLargeError)


def test_small_requests_that_decode_to_much_come_in_bounded_parts(monkeypatch):
    monkeypatch.setattr(schema, "MAX_EXPANDED_BYTES", 1 << 20)
    trace = Trace(resource={"big": "x" * 10_000})
    for _ in range(80):
        trace.span("s")
    bodies = [trace.request().SerializeToString()] * 6
    bodies[2] = b"\xff"
    parts = list(batch.decode_in_parts([batch.Request(Signal.SPANS, body) for body in bodies], 1, 1 << 20))
    assert [part.positions for part in parts] == [[0, 1], [2, 3, 4], [5]]
    assert [part.rows["spans"].num_rows for part in parts] == [160, 160, 80]
    assert isinstance(parts[1].results[0], MalformedError)


def test_empty_requests_succeed():
    requests = [ExportTraceServiceRequest(), merged([Trace().request()])]
    assert both(*requests) == ([], [Rejection(), Rejection()])
    assert not isinstance(batch.decode([batch.Request(Signal.LOGS, b"")], 1).results[0], SpangateError)
