"""Record `agents/approvals.py` under each tracer into `recordings/`, so that tests need no framework.

    python -m tests.frameworks.record_approvals PYTHON [TRACER ...]

PYTHON has `agents/requirements.txt` and `agents/tracers.txt` installed.
"""

import gzip
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.spans import merged, to_json

HERE = Path(__file__).parent
_PYDANTIC_AI = """
    declared/approve declared/edit declared/reject declared/explain declared/approve,reject
    raised/approve raised/reject raised/explain raised/approve,unasked
    inline/approve inline/reject hidden/approve hidden/reject
"""
_LANGGRAPH = """
    batched/approve batched/edit batched/reject batched/explain batched/respond
    batched/reject,approve batched/approve,unasked
    per_call/approve per_call/edit per_call/reject per_call/reject,approve per_call/approve,unasked
    tool/approve tool/reject tool/perhaps tool/approve,unasked tool/approve,reject
    breakpoint/approve node/approve node/reject careless/reject
"""
SCENARIOS = {"pydantic-ai": _PYDANTIC_AI.split()} | dict.fromkeys(
    ["openinference", "openllmetry", "langsmith", "mlflow"], _LANGGRAPH.split()
)
# A folder in a stack trace or in a span's source location.
_FOLDER = re.compile(r'(?<=")/[^"\\]*/(?=[^"/\\]+\.py\b)')


def recording(tracer):
    return HERE / "recordings" / f"{tracer}.otlp.jsonl.gz"


def environment(tracer, endpoint):
    """Spans go to `endpoint`, and nothing goes anywhere else."""
    return {
        "PATH": os.environ["PATH"],
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{endpoint}/v1/traces",
        "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/protobuf",
        "OTEL_RESOURCE_ATTRIBUTES": "service.name=support,service.version=v1",
        "DO_NOT_TRACK": "1",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "TRACELOOP_TELEMETRY": "false",
        "LANGSMITH_ENDPOINT": endpoint,
        **dict.fromkeys(
            ["LANGSMITH_TRACING", "LANGSMITH_OTEL_ENABLED", "LANGSMITH_OTEL_ONLY"], json.dumps(tracer == "langsmith")
        ),
    }


def record(python, tracer):
    received = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Receiver) as server, tempfile.TemporaryDirectory() as folder:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        command = [python, "-B", HERE / "agents/approvals.py", tracer, *SCENARIOS[tracer]]
        settings = environment(tracer, f"http://127.0.0.1:{server.server_port}")
        subprocess.run(command, env=settings, cwd=folder, check=True, timeout=300)
        server.shutdown()
    text = _FOLDER.sub("", json.dumps(to_json(merged(received)), separators=(",", ":")))
    recording(tracer).write_bytes(gzip.compress(f"{text}\n".encode(), mtime=0))


if __name__ == "__main__":
    for each in sys.argv[2:] or SCENARIOS:
        record(Path(sys.argv[1]).absolute(), each)
