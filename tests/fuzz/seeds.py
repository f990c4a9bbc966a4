"""Valid inputs for the fuzzer to start from."""

import json
from pathlib import Path

from tests.support.spans import Trace, to_json


def _traces():
    trace = Trace("run", attributes={"eval.trial": 1, "eval.label.x": 1.5, "a": [{"b": b"c"}, True]})
    trace.model("hello", asks=[("1", "refund", {"id": 1})], hears="hi", tokens=(1, 2))
    trace.tool("refund", {"id": 1}, "done", call_id="1", error="Timeout", events=[("exception", {"k": "v"})])
    request = trace.finished()
    binary = request.SerializeToString()
    span = {"traceID": "ab", "spanID": "cd", "operationName": "chat", "startTime": 1, "duration": 2, "processID": "p"}
    span |= {"tags": [{"key": "k", "type": "int64", "value": 1}], "logs": [{"timestamp": 1, "fields": []}]}
    span |= {"references": [{"refType": "CHILD_OF", "traceID": "ab", "spanID": "ef"}]}
    jaeger = {"data": [{"traceID": "ab", "spans": [span], "processes": {"p": {"serviceName": "s", "tags": []}}}]}
    record = {"timeUnixNano": "1", "body": {"kvlistValue": {"values": [{"key": "k", "value": {"doubleValue": 1}}]}}}
    documents = [to_json(request), jaeger, {"resourceLogs": [{"scopeLogs": [{"logRecords": [record]}]}]}]
    return [binary, len(binary).to_bytes(4) + binary, *(json.dumps(document).encode() for document in documents)]


SEEDS = {
    "traces": _traces(),
    "trajectories": _traces()[:1],
    "outcome_file": [
        b'{"run_id": "r", "check": "c", "passed": true, "observed_at": "2026-01-01T00:00:00Z", "expected": {"a": 1}}',
        b'[{"key": {"ticket": 7}, "check": "c", "passed": false, "effect": "missing", "observed_at": 1750000000}]',
        b"Title\r\nrun_id;check;passed;observed_at;key.t;expected\r\nr;c;TRUE;1/31/2026 10:00;;[1]\r\n",
    ],
    "contract": [(Path(__file__).parents[2] / "rules" / "refund.yaml").read_bytes()],
    "redaction": [
        b"""{"password": "x", "a": "{\\"token\\": [1, \\"a@b.co\\"]}", "n": 4111111111111111, "u": "\\u0041"}""",
        b"""[{"name": "api_key", "value": "v"}, ["--secret", "s"], "Bearer abcdefghijklmnopqrstu1 https://u:p@h/?key=1"]""",
    ],
    "log_segment": [bytes(16)],
}
