"""The other side of a sink, on loopback, and runs to send it."""

import base64
import json
import re
import threading
from contextlib import contextmanager
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Literal

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from pydantic import AwareDatetime, BaseModel, ValidationError, model_validator

from tests.support.programs import LOOPBACK
from tests.support.spans import Trace

PUBLIC_KEY, SECRET_KEY = "pk-lf-test", "sk-lf-" + "never-shown"
CONTENT = "Wilhelmina's order"
RULES = [
    {"id": "no-deletes", "severity": "blocker", "forbid_tools": "delete"},
    # Its reason quotes the argument.
    {"id": "known-order", "grounded": {"tool": "refund", "args": "order"}},
]


def run(run_id, tool="lookup", **options):
    trace = Trace(run_id, **options)
    trace.model(hears="Hello")
    trace.tool(tool, {"order": CONTENT}, "ok")
    trace.model(f"{CONTENT} is done")
    trace.root()
    return trace


class Score(BaseModel, extra="forbid"):
    """CreateScoreRequest in Langfuse's API definition, as of its Python SDK 5.4."""

    name: str
    value: float | str
    id: str | None = None
    traceId: str | None = None
    sessionId: str | None = None
    observationId: str | None = None
    datasetRunId: str | None = None
    comment: str | None = None
    metadata: dict[str, Any] | None = None
    environment: str | None = None
    queueId: str | None = None
    dataType: Literal["NUMERIC", "BOOLEAN", "CATEGORICAL", "CORRECTION", "TEXT"] | None = None
    configId: str | None = None
    source: Literal["API", "ANNOTATION"] | None = None
    timestamp: AwareDatetime | None = None

    @model_validator(mode="after")
    def _is_coherent(self):
        assert isinstance(self.value, str) == (self.dataType in ("CATEGORICAL", "CORRECTION", "TEXT"))
        assert self.environment is None or re.fullmatch(r"(?!langfuse)[a-z0-9_-]+", self.environment)
        return self


class Backend:
    """Langfuse's POST /api/public/scores, and an OTLP receiver of logs."""

    def __init__(self):
        self.url, self.bodies, self.events, self.scores = "", [], [], {}
        # A function that returns a status, a body and headers, in place of the usual answer, or None.
        self.fault = lambda: None

    def answer(self, path, headers, body):
        self.bodies.append(body)
        if fault := self.fault():
            return fault
        if path == "/v1/logs" and headers["content-type"] == "application/x-protobuf":
            (group,) = ExportLogsServiceRequest.FromString(body).resource_logs
            self.events += group.scope_logs[0].log_records
            return 200, b"", {}
        if path != "/api/public/scores":
            return 404, b"", {}
        if headers["authorization"] != "Basic " + base64.b64encode(f"{PUBLIC_KEY}:{SECRET_KEY}".encode()).decode():
            return 401, b"", {}
        if len(body) > 1_000_000:
            return 413, b"", {}
        errors, given = [], json.loads(body)
        for each in given:
            try:
                score = Score.model_validate(each)
                self.scores[score.id or object(), score.timestamp or datetime.now().astimezone()] = score
            except ValidationError as error:
                errors.append({"message": str(error)})
        counts = {"accepted": len(given) - len(errors), "rejected": len(errors), "errors": errors}
        return 207 if errors else 202, json.dumps(counts if errors else {"message": "Accepted"}).encode(), {}

    def shown(self):
        return sorted((score.metadata["run_id"], score.name, score.value) for score in self.scores.values())

    def take_events(self):
        found, self.events = list(map(attributes, self.events)), []
        keys = ("spangate.run_id", "gen_ai.evaluation.name", "gen_ai.evaluation.score.label")
        return sorted(tuple(each[key] for key in keys) for each in found)


def attributes(record):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in record.attributes}


@contextmanager
def backend():
    own = Backend()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            status, body, headers = own.answer(
                self.path, self.headers, self.rfile.read(int(self.headers["content-length"]))
            )
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((LOOPBACK, 0), Handler) as server:
        own.url = f"http://{LOOPBACK}:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield own
        finally:
            server.shutdown()
