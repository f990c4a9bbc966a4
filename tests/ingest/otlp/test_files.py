import gzip
import io
import json

import pytest
import zstandard
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from spangate.errors import SpangateError
from spangate.ingest import files
from spangate.ingest.otlp import batch
from tests.support.pipeline import decode
from tests.support.spans import Trace, any_value, merged, to_json


def some_request():
    trace = Trace()
    trace.tool("lookup", {"id": "}\n{"})
    return trace.finished()


REQUESTS = [some_request() for _ in range(3)]
BINARY = [request.SerializeToString() for request in REQUESTS]
TEXT = [json.dumps(to_json(request)).encode() for request in REQUESTS]


def framed(bodies):
    return b"".join(len(body).to_bytes(4) + body for body in bodies)


def pretty(indent):
    return "\r\n".join(json.dumps(json.loads(text), indent=indent) for text in TEXT).encode()


FORMS = {
    "lines": b"\n".join(TEXT),
    "lines from Windows": b"\xef\xbb\xbf\r\n" + b"\r\n\r\n".join(TEXT),
    "pretty": pretty(2),
    "pretty without indents": pretty(0),
    "array": b"[\n" + b",\n".join(TEXT) + b"\n]",
    "protobuf": merged(REQUESTS).SerializeToString(),
    "framed protobuf": framed(BINARY),
    "framed zstd protobuf": framed(map(zstandard.compress, BINARY)),
    "framed zstd JSON": framed(map(zstandard.compress, TEXT)),
    "zstd stream of frames": zstandard.compress(framed(BINARY)),
    "zstd streams of lines": b"".join(zstandard.compress(text + b"\n") for text in TEXT),
    "gzip members": b"".join(gzip.compress(text + b"\n") for text in TEXT),
}


def read(data):
    records = list(files.records(io.BytesIO(data)))
    problems = [f"{r.place}: {r.content}" for r in records if isinstance(r.content, SpangateError)]
    return batch.decode([r.content for r in records if isinstance(r.content, batch.Request)], 1).rows, problems


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_spans(form):
    rows, problems = read(FORMS[form])
    assert problems == []
    assert rows["spans"].drop_columns("received_at").equals(decode(*REQUESTS).drop_columns("received_at"))


@pytest.mark.parametrize(
    ("form", "place"),
    [
        ("lines", "line 3:"),
        ("pretty", f"line {2 * pretty(2).count(10) // 3 + 2}:"),
        ("framed protobuf", f"record 3 at byte {len(framed(BINARY[:2]))}:"),
        ("framed zstd JSON", "record 3 at byte"),
        ("zstd streams of lines", "after line 2:"),
        ("gzip members", "after line 2:"),
    ],
)
def test_a_torn_last_record_is_reported_and_the_rest_is_kept(form, place):
    rows, (problem,) = read(FORMS[form][:-40])
    assert problem.startswith(place)
    assert rows["spans"].num_rows == 4


def test_logs_are_told_from_spans_by_their_content():
    record = {"time_unix_nano": 5, "event_name": "e", "body": any_value({"a": [1]}), "trace_id": b"t" * 16}
    logs = ExportLogsServiceRequest(resource_logs=[{"scope_logs": [{"log_records": [record]}]}])
    rows, _ = read(framed([logs.SerializeToString(), BINARY[0], json.dumps(to_json(logs)).encode()]))
    assert rows["logs"]["body"].to_pylist() == ['{"a":[1]}'] * 2
    assert rows["spans"].num_rows == 2


def test_jaeger():
    tags = [
        ("error", "bool", True),
        ("n", "int64", 3),
        ("span.kind", "string", "server"),
        ("otel.scope.name", "string", "s"),
    ]
    span = {"traceID": "ab", "spanID": "2", "operationName": "op", "startTime": 7, "duration": 2, "processID": "p"}
    span["references"] = [{"refType": "CHILD_OF", "traceID": "ab", "spanID": "1"}]
    span["tags"] = [dict(zip(("key", "type", "value"), tag, strict=True)) for tag in tags]
    span["logs"] = [{"timestamp": 8, "fields": [{"key": "event", "value": "exception"}]}]
    rows, _ = read(json.dumps({"data": [{"spans": [span], "processes": {"p": {"serviceName": "shop"}}}]}).encode())
    (row,) = rows["spans"].to_pylist(maps_as_pydicts="strict")
    expected = {"trace_id": "ab".zfill(32), "parent_span_id": "1".zfill(16), "kind": "server", "status": "error"}
    expected |= {"end_unix_nano": 9000, "scope_name": "s", "resource": {"service.name": "shop"}}
    assert {name: row[name] for name in expected} == expected
    assert (row["attributes"]["n"], row["events"][0]["name"]) == ("3", "exception")


@pytest.mark.parametrize(
    "data", [b"Traces of Monday\n", b'{"data": [{"spans": 1}]}', b"[1]", "{}".encode("utf-16"), b"\x00\x00"]
)
def test_what_is_no_trace_file_is_named(data):
    rows, problems = read(data)
    assert (rows, len(problems)) == ({}, 1)
